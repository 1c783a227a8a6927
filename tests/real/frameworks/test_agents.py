"""Each framework's agent, called through the gateway in both dialects."""

import json
import uuid

import pytest

from tests.real.frameworks.calls import answer_in, answer_to, key_of, say, state_of, text_of, unwrapped
from tests.real.frameworks.environments import FORGETFUL, FRAMEWORKS
from tests.support.upstream import V1, ask, rpc, until

pytestmark = pytest.mark.parametrize("version", ["0.3", "1.0"])
every_agent = pytest.mark.parametrize("agent", FRAMEWORKS)


@pytest.fixture
def call(gateway, http, agent):
    return lambda body: ask(http, f"{gateway.url}/agents/{agent}", body, key_of("alice"))


def get_task(version, task_id):
    return rpc("GetTask" if version == "1.0" else "tasks/get", {"id": task_id})


async def outcome(call, version, body):
    """A 0.3 agent may answer early, and a 0.3 caller then polls. A 1.0 caller is promised the outcome."""
    task = unwrapped((await call(body)).result)

    async def finished():
        polled = (await call(get_task(version, task["id"]))).result
        return state_of(polled) == "completed" and polled

    return task if version == "1.0" or state_of(task) == "completed" else await until(finished)


@every_agent
async def test_its_card_names_the_gateway(gateway, frameworks, http, agent, version):
    base = f"{gateway.url}/agents/{agent}"
    reply = await ask(http, f"{base}/.well-known/agent-card.json", headers={"A2A-Version": version})
    assert {it["url"].rstrip("/") for it in reply.json["supportedInterfaces"]} == {base}
    assert frameworks[agent] not in reply.text


@every_agent
async def test_a_conversation_goes_on(call, agent, version):
    first = await outcome(call, version, say(version, "one"))
    second = await outcome(call, version, say(version, "two", contextId=first["contextId"]))
    assert (state_of(first), answer_in(first)) == ("completed", answer_to("one"))
    assert answer_in(second) == (answer_to("two") if agent in FORGETFUL else answer_to("one", "two"))
    assert second["contextId"] == first["contextId"]


@every_agent
async def test_a_stream_gives_the_whole_answer(call, version):
    results = [it["result"] for it in (await call(say(version, "one", stream=True))).events]
    assert answer_in(*results) == answer_to("one")
    assert state_of(unwrapped(results[-1])) == "completed"
    assert "task" in results[0] if version == "1.0" else results[-1]["final"]


# Agno finds a task only by a `contextId` in the params, which A2A does not have.
@pytest.mark.parametrize("agent", sorted(set(FRAMEWORKS) - {"agno"}))
async def test_a_task_is_fetched_by_its_caller_alone(call, gateway, http, agent, version):
    task = await outcome(call, version, say(version, "one"))
    fetched = (await call(get_task(version, task["id"]))).result
    assert answer_to("one") in text_of(*fetched.get("artifacts", ()), *fetched.get("history", ()))
    refused = await ask(http, f"{gateway.url}/agents/{agent}", get_task(version, task["id"]), key_of("bob"))
    assert refused.error["code"] == -32001


@pytest.mark.parametrize("agent", ["ag2", "agent-framework", "strands"])
async def test_a_subscriber_gets_each_chunk_once(call, gateway, http, folder, agent, version):
    release = folder / uuid.uuid4().hex
    said, url = f"hold:{release.name}", f"{gateway.url}/agents/{agent}"
    headers = key_of("alice") | (V1 if version == "1.0" else {})

    async def bodies(reply):
        async for line in reply.content:
            if line.startswith(b"data:"):
                yield unwrapped(json.loads(line[5:])["result"])

    async with http.post(url, json=say(version, said, stream=True), headers=headers) as sending:
        async for body in bodies(sending):
            if said in text_of(body.get("artifact", {})):
                break
        subscribe = rpc("SubscribeToTask" if version == "1.0" else "tasks/resubscribe", {"id": body["taskId"]})
        async with http.post(url, json=subscribe, headers=headers) as subscribed:
            seen = [await anext(events := bodies(subscribed))]
            release.touch()
            seen += [it async for it in events]
    text = "".join(text_of(it.get("artifact", {}), *it.get("artifacts", ())) for it in seen)
    assert text == answer_to(said)
    assert state_of(seen[-1]) == "completed"
