"""The 0.3 Python SDK's agent, spoken to over REST alone, and in 0.2."""

import uuid

import pytest

from tests.interop.callers import PYTHON_V03, PYTHON_V03_REST, PYTHON_V10
from tests.interop.expectations import NOT_CANCELABLE, NOT_FOUND, refused
from tests.interop.views import assemble
from tests.support.processes import Gateway, free_port


@pytest.fixture(scope="module")
def agent(agents):
    return agents[PYTHON_V03]


@pytest.fixture(scope="module")
def gateway(agent, tmp_path_factory):
    port = free_port()
    card = {"url": f"{agent.url}/.well-known/agent.json"}
    config = {
        "agents": {
            "rest": {"url": agent.url, "binding": "rest"},
            "0-2": {"url": f"{agent.url}/rpc", "version": "0.2", "card": card},
        },
        "push": {"relay_url": f"http://127.0.0.1:{port}", "allow_hosts": ["127.0.0.1"]},
    }
    with Gateway(tmp_path_factory.mktemp("older"), config, port=port) as running:
        yield running


@pytest.fixture(scope="module", params=[PYTHON_V03, PYTHON_V03_REST, PYTHON_V10], ids=str)
def caller(request, clients, gateway):
    return clients.connect(request.param, f"{gateway.url}/agents/rest")


def test_a_send_waits_and_its_task_can_be_read(caller, agent):
    message_id = str(uuid.uuid4())
    task = caller.send("do ünïcode", messageId=message_id, metadata={"zone": "UTC"})
    assert (task.state, task.text) == ("completed", "Done: do ünïcode")
    assert agent.received(message_id).json["metadata"] == {"zone": "UTC"}
    assert caller.get(task.task_id).text == task.text


def test_a_stream_gives_the_text_of_its_task(caller):
    events = list(caller.stream("count"))
    assert events[-1].state == "completed"
    assert assemble(events) == caller.get(events[0].task_id).text != ""


def test_a_task_is_followed_and_cancelled(caller):
    task = caller.send("tick", wait=False)
    assert next(caller.subscribe(task.task_id)).task_id == task.task_id
    assert caller.cancel(task.task_id).state == "canceled"


def test_a_webhook_reads_back(caller):
    task_id, webhook = caller.send("ask").task_id, {"id": "first", "url": f"http://127.0.0.1:{free_port()}/hook"}
    caller.set_webhook(task_id, webhook)
    assert caller.get_webhook(task_id, "first")["url"] == webhook["url"]


def test_errors_without_a_code_get_one(caller):
    with refused(caller, NOT_FOUND):
        caller.get("unknown")
    with refused(caller, NOT_CANCELABLE):
        caller.cancel(caller.send("do").task_id)


@pytest.mark.parametrize("entry", ["rest", "0-2"])
def test_the_extended_card_is_fetched_by_get(clients, gateway, entry):
    card = clients.connect(PYTHON_V10, f"{gateway.url}/agents/{entry}").call("GetExtendedAgentCard")
    assert [skill["id"] for skill in card["skills"]] == ["errands", "audit"]
