"""The fields that LangGraph and Agno read and A2A does not define."""

import pytest

from tests.real.frameworks.calls import answer_in, answer_to, key_of, say, state_of, text_of, unwrapped
from tests.support.upstream import ask, rpc


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("version", ["0.3", "1.0"])
async def test_a_command_resumes_langgraphs_interrupt(gateway, http, version, stream):
    url, key = f"{gateway.url}/agents/langgraph", key_of("alice")
    task = unwrapped((await ask(http, url, say(version, "ask me"), key)).result)
    assert state_of(task).replace("_", "-") == "input-required"
    ids = {"taskId": task["id"], "contextId": task["contextId"]}
    reply = await ask(http, url, say(version, "the text", command={"resume": "the command"}, stream=stream, **ids), key)
    results = [it["result"] for it in reply.events] if stream else [reply.result]
    assert answer_to("the command") in answer_in(*results)


@pytest.mark.parametrize(("get", "cancel"), [("tasks/get", "tasks/cancel"), ("GetTask", "CancelTask")])
async def test_agno_gets_and_cancels_a_task_that_is_named_with_its_context(gateway, http, get, cancel):
    url, key = f"{gateway.url}/agents/agno", key_of("alice")
    task = (await ask(http, url, say("0.3", "one", contextId=f"session-{get}"), key)).result
    named = {"id": task["id"], "contextId": task["contextId"]}
    fetched = (await ask(http, url, rpc(get, named), key)).result
    assert answer_to("one") in text_of(*fetched["history"]) and fetched["contextId"] == f"session-{get}"
    assert (await ask(http, url, rpc(get, named), key_of("bob"))).error["code"] == -32001
    assert "contextId is required" in (await ask(http, url, rpc(get, {"id": task["id"]}), key)).error["message"]
    assert state_of((await ask(http, url, rpc(cancel, named), key)).result) == "canceled"
