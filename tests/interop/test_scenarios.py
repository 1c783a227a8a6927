"""Every scenario, for a few pairings of caller and upstream, with `version: auto`.

`tests/real/interop` runs them for the other pairings. Where an SDK is at fault, a scenario says so, and
`test_sdk_faults.py` in that folder shows the fault without the gateway.
"""

import base64
import json
import time
import uuid

import pytest

from tests.interop.callers import (
    CALLERS,
    JS_V03_REST,
    JS_V10_REST,
    JSONRPC,
    PYTHON_CALLERS,
    PYTHON_V03,
    PYTHON_V03_REST,
    PYTHON_V10,
    PYTHON_V10_REST,
    REST,
    UPSTREAMS,
    SdkError,
)
from tests.interop.expectations import NOT_CANCELABLE, NOT_FOUND, UNSUPPORTED, refused
from tests.interop.views import assemble
from tests.support.processes import free_port

ALL_PAIRINGS = [
    (kind, upstream, door)
    for door, kinds in {"anonymous": PYTHON_CALLERS, "authenticated": CALLERS}.items()
    for kind in kinds
    for upstream in UPSTREAMS
]
# Each SDK calls an agent of the other version. Between them they use both bindings on both sides, and both doors.
PAIRINGS = [
    (PYTHON_V03, PYTHON_V10_REST, "authenticated"),
    (PYTHON_V10, PYTHON_V03, "anonymous"),
    (JS_V03_REST, PYTHON_V10, "authenticated"),
    (JS_V10_REST, PYTHON_V03, "authenticated"),
]
# Never called: the tasks that these webhooks are set on stay as they are.
HOOKS = f"http://127.0.0.1:{free_port()}"
COUNTED = " one two\n\nthr\u2028ée "
DATA = {"data": {"rows": [{"kind": "file", "total": 7.5}], "role": "user"}}
BYTES = {"raw": "+/8AAQ==", "filename": "chart.png", "mediaType": "image/png"}
LINK = {"url": "https://files.example/q3", "filename": "q3.csv", "mediaType": "text/csv"}


def only_for(condition):
    """Run a scenario for the pairings whose SDK has the method, rather than skip it for the rest."""

    def restrict(scenario):
        scenario.condition = condition
        return scenario

    return restrict


def applies(scenario, pairing):
    return not hasattr(scenario, "condition") or scenario.condition(*pairing)


def pytest_generate_tests(metafunc):
    """Uses the `PAIRINGS` of the module that is being collected, which may have imported these scenarios."""
    chosen = [pairing for pairing in metafunc.module.PAIRINGS if applies(metafunc.function, pairing)]
    ids = [f"{kind}-to-{upstream}-{door}" for kind, upstream, door in chosen]
    metafunc.parametrize("pairing", chosen, ids=ids, indirect=True, scope="module")


@pytest.fixture(scope="module")
def pairing(request):
    return request.param


@pytest.fixture(scope="module")
def agent(pairing, agents):
    return agents[pairing[1]]


@pytest.fixture(scope="module")
def base(pairing, doors):
    return f"{doors[pairing[2]].url}/agents/{pairing[1]}"


@pytest.fixture(scope="module")
def caller(pairing, clients, base, tokens):
    return clients.connect(pairing[0], base, token=tokens["alice"] if pairing[2] == "authenticated" else None)


def poll(caller, task_id, state):
    deadline = time.monotonic() + 60
    while (task := caller.get(task_id)).state != state:
        assert time.monotonic() < deadline, task
        time.sleep(0.02)
    return task


def assert_well_formed(caller, events, state):
    """One task throughout, at most one Task and only at the start, and an end that the version recognises."""
    assert len({(event.task_id, event.context_id) for event in events}) == 1
    assert events[0].task_id and events[0].context_id
    assert "task" not in [event.kind for event in events[1:]]
    assert events[-1].state == state
    if caller.version == "1.0":
        assert events[0].kind == "task"
    else:
        assert [bool(event.json.get("final")) for event in events] == [False] * (len(events) - 1) + [True]


def test_card_names_only_the_gateway(caller, agent, base):
    card = caller.card
    assert (card["name"], [skill["id"] for skill in card["skills"]]) == ("Errand runner", ["errands"])
    assert card["capabilities"]["streaming"] and card["capabilities"]["pushNotifications"]
    assert agent.url not in json.dumps(card)
    if caller.version == "1.0":
        offered = [(it["protocolVersion"][:3], it["protocolBinding"], it["url"]) for it in card["supportedInterfaces"]]
        assert offered[0][0] == "1.0"
    else:
        offered = [("0.3", card["preferredTransport"], card["url"])]
        offered += [("0.3", it["transport"], it["url"]) for it in card["additionalInterfaces"]]
    assert {binding for version, binding, _ in offered if version == caller.version} == {JSONRPC, REST}
    assert all(url.startswith(base) for *_, url in offered)


def test_extended_card_is_rewritten_too(caller, agent, base):
    card = caller.call("GetExtendedAgentCard")
    assert [skill["id"] for skill in card["skills"]] == ["errands", "audit"]
    assert (card["url"] if caller.version == "0.3" else card["supportedInterfaces"][0]["url"]).startswith(base)
    assert agent.url not in json.dumps(card)


def test_send_waits_for_the_finished_task(caller):
    task = caller.send("do ünïcode ✓")
    assert (task.kind, task.state, task.text) == ("task", "completed", "Done: do ünïcode ✓")
    assert (task.artifacts[0]["name"], task.artifacts[0]["metadata"]["turn"]) == ("Answer", 1)


def test_send_carries_metadata(caller, agent):
    message_id, metadata = str(uuid.uuid4()), {"Location": {"timeZone": "Asia/Kolkata", "timeZoneOffset": 330}}
    caller.send("do", messageId=message_id, metadata=metadata)
    assert agent.received(message_id).json["metadata"] == metadata


def test_agent_may_answer_with_a_message(caller):
    reply = caller.send("reply please")
    assert (reply.kind, reply.text) == ("message", "You said: reply please")
    assert [(event.kind, event.text) for event in caller.stream("reply now")] == [("message", "You said: reply now")]


def test_failed_task_keeps_its_reason(caller):
    task = caller.send("fail")
    assert (task.state, task.status_text) == ("failed", "Out of paper")


def test_context_carries_over_to_the_next_task(caller):
    first = caller.send("do this")
    second = caller.send("do that", contextId=first.context_id)
    assert second.context_id == first.context_id and second.task_id != first.task_id
    assert second.artifacts[0]["metadata"]["turn"] == 2


def test_task_waiting_for_input_is_continued(caller):
    asked = caller.send("ask")
    assert (asked.state, asked.status_text) == ("input-required", "Which city?")
    done = caller.send("Oslo", taskId=asked.task_id, contextId=asked.context_id)
    assert (done.task_id, done.state, done.text) == (asked.task_id, "completed", "Done: Oslo")


def test_stream_ends_at_a_question_and_another_continues_it(caller):
    asked = list(caller.stream("ask"))
    assert_well_formed(caller, asked, "input-required")
    assert asked[-1].status_text == "Which city?"
    done = list(caller.stream("Lima", taskId=asked[0].task_id, contextId=asked[0].context_id))
    assert_well_formed(caller, done, "completed")
    assert (done[0].task_id, assemble(done)) == (asked[0].task_id, "Done: Lima")


def test_stream_delivers_each_chunk_with_its_flags(caller):
    events = list(caller.stream("count"))
    assert_well_formed(caller, events, "completed")
    chunks = [event for event in events if event.kind == "artifact-update"]
    assert "".join(chunk.text for chunk in chunks) == COUNTED
    assert [bool(chunk.json.get("lastChunk")) for chunk in chunks] == [False, False, True]
    if caller.kind != JS_V03_REST:  # It drops `append`.
        assert [bool(chunk.json.get("append")) for chunk in chunks] == [False, True, True]
    if caller.kind.sdk == "python-0.3":
        assert caller.read(events[-1].json["assembled"]).text == COUNTED


def test_stream_is_live_and_survives_keep_alive_comments(caller, agent):
    stream = caller.stream("wait")
    events = [next(stream), next(stream)]
    assert events[-1].state == "working"
    time.sleep(0.1)  # Twice the gateway's `keepalive_seconds`.
    agent.release(events[0].task_id)
    events += stream
    assert_well_formed(caller, events, "completed")
    assert assemble(events) == "Done: wait"


def test_send_without_waiting_is_polled(caller, agent):
    task = caller.send("wait", wait=False)
    assert task.state in ("submitted", "working")
    poll(caller, task.task_id, "working")
    agent.release(task.task_id)
    assert poll(caller, task.task_id, "completed").text == "Done: wait"


def test_get_honours_history_length(caller):
    asked = caller.send("ask")
    caller.send("Oslo", taskId=asked.task_id, contextId=asked.context_id)
    assert caller.get(asked.task_id).history == ["ask", "Which city?", "Oslo"]
    assert caller.get(asked.task_id, historyLength=1).history == ["Oslo"]
    if caller.version == "1.0":
        assert caller.get(asked.task_id, historyLength=0).history == []


def test_subscription_follows_a_running_task(caller, agent):
    task = caller.send("tick", wait=False)
    stream = caller.subscribe(task.task_id)
    events = [next(stream)]
    agent.release(task.task_id)
    events += stream
    assert_well_formed(caller, events, "completed")
    assert (events[0].task_id, assemble(events)) == (task.task_id, "Done: tick")


def test_subscription_to_a_task_waiting_for_input_shows_the_question(caller):
    asked = caller.send("ask")
    stream = caller.subscribe(asked.task_id)
    # A 1.0 subscription may stay open until the task goes on.
    events = [next(stream)] if caller.version == "1.0" else list(stream)
    assert_well_formed(caller, events, "input-required")
    assert events[-1].status_text == "Which city?"


def test_subscription_to_a_finished_task_follows_the_callers_version(caller):
    task = caller.send("do")
    if caller.version == "1.0":
        with refused(caller, UNSUPPORTED):
            list(caller.subscribe(task.task_id))
    else:
        events = list(caller.subscribe(task.task_id))
        assert [event.kind for event in events] == ["task", "status-update"] and assemble(events) == "Done: do"
        assert_well_formed(caller, events, "completed")


def test_cancel_stops_a_running_task(caller):
    task = caller.send("wait", wait=False)
    poll(caller, task.task_id, "working")
    assert caller.cancel(task.task_id).state == "canceled"
    assert caller.get(task.task_id).state == "canceled"


def as_the_sdk_can(caller, part):
    """JavaScript's 0.3 REST client has no field for a file's name."""
    return {key: value for key, value in part.items() if (key, caller.kind) != ("filename", JS_V03_REST)}


def test_files_and_data_reach_the_agent(caller, agent):
    message_id = str(uuid.uuid4())
    caller.send("do", parts=[DATA, BYTES, LINK], messageId=message_id)
    # Python's 0.3 REST client encodes in base64 what already is.
    sent = BYTES | {"raw": base64.b64encode(b"+/8AAQ==").decode()} if caller.kind == PYTHON_V03_REST else BYTES
    assert agent.received(message_id).parts[1:] == [as_the_sdk_can(caller, part) for part in (DATA, sent, LINK)]


def test_data_and_links_reach_the_caller(caller):
    assert caller.send("samples").parts == [as_the_sdk_can(caller, part) for part in (DATA, LINK)]


def test_binary_file_reaches_the_caller(caller):
    if caller.kind == PYTHON_V03_REST:  # It takes the file's own bytes for base64 text.
        with pytest.raises(SdkError, match="can't decode byte 0xfb in position 0"):
            caller.send("chart")
    else:
        assert caller.send("chart").parts == [as_the_sdk_can(caller, BYTES)]


def test_unknown_task_is_the_sdks_own_error(caller):
    for call in (caller.get, caller.cancel, lambda name: caller.send("do", taskId=name)):
        with refused(caller, NOT_FOUND):
            call("no-such-task")


def test_unknown_task_is_the_sdks_own_error_in_a_stream(caller):
    with refused(caller, NOT_FOUND):
        list(caller.stream("do", taskId="no-such-task"))
    # Python's 0.3 REST client ignores the status of a subscription.
    with pytest.raises(SdkError, match="Invalid SSE") if caller.kind == PYTHON_V03_REST else refused(caller, NOT_FOUND):
        list(caller.subscribe("no-such-task"))


def test_finished_task_cannot_be_cancelled(caller):
    task = caller.send("do")
    with refused(caller, NOT_CANCELABLE):
        caller.cancel(task.task_id)


@only_for(lambda kind, *_: kind.version == "1.0")
def test_finished_task_cannot_be_continued(caller):
    task = caller.send("do")
    with refused(caller, UNSUPPORTED):
        caller.send("more", taskId=task.task_id, contextId=task.context_id)


def webhook(name):
    return {"id": name, "url": f"{HOOKS}/{name}", "token": f"secret-{name}"}


def test_webhook_reads_back_as_it_was_set(caller):
    task_id = caller.send("ask").task_id
    for config in (caller.set_webhook(task_id, webhook("first")), caller.get_webhook(task_id, "first")):
        assert (config["taskId"], config["id"], config["url"]) == (task_id, "first", webhook("first")["url"])


@only_for(lambda kind, *_: kind.sdk != "python-0.3")
def test_webhooks_are_listed_and_deleted(caller):
    task_id = caller.send("ask").task_id
    for name in ("first", "second"):
        caller.set_webhook(task_id, webhook(name))
    listed = {config["id"]: config["url"] for config in caller.list_webhooks(task_id)}
    assert listed == {name: webhook(name)["url"] for name in ("first", "second")}
    caller.delete_webhook(task_id, "first")
    assert [config["id"] for config in caller.list_webhooks(task_id)] == ["second"]


def can_list(upstream, door):
    return upstream.version == "1.0" or door == "authenticated"


@only_for(lambda kind, *rest: kind.version == "1.0" and can_list(*rest))
def test_tasks_are_listed_by_context_state_and_page(caller):
    done = caller.send("do")
    asked = caller.send("ask", contextId=done.context_id)

    def page(**params):
        result = caller.call("ListTasks", {"contextId": done.context_id, **params})
        return [task["id"] for task in result.get("tasks", [])], result.get("nextPageToken")

    assert page() == ([asked.task_id, done.task_id], None)
    assert page(status="TASK_STATE_COMPLETED")[0] == [done.task_id]
    first, token = page(pageSize=1)
    assert (first, page(pageSize=1, pageToken=token)[0]) == ([asked.task_id], [done.task_id])


@only_for(lambda kind, *rest: kind.version == "1.0" and not can_list(*rest))
def test_listing_a_0_3_agents_tasks_needs_known_callers(caller):
    with refused(caller, UNSUPPORTED):
        caller.call("ListTasks")
