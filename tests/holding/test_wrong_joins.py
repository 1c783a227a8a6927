"""A send never gets an answer that belongs to another send."""

import json
import uuid

import pytest

from tests.guarantees.stage import Stage, shared, shared_loop, summary
from tests.support.upstream import Upstream, send

pytestmark = shared_loop
either = pytest.mark.parametrize("keyed", [False, True], ids=["no key", "key"])


@shared
async def upstream():
    async with Upstream() as running:
        yield running


@shared
async def stage(upstream, tmp_path_factory):
    agent = upstream.agent(timeouts={"unchanged": 1})
    async with Stage(tmp_path_factory.mktemp("joins"), {"agents": {"a": agent}}) as running:
        yield running


def new_key():
    return {"Idempotency-Key": str(uuid.uuid4())}


@either
async def test_an_error_that_ends_a_stream_is_its_answer(stage, upstream, keyed):
    """The agent leaves its task `working` for ever, so a retry that followed the task would hang."""
    tasks = []

    async def answer(call):
        if "message" not in call.json["params"]:
            return call.result(tasks[-1])
        tasks.append(upstream.task(str(uuid.uuid4()), str(uuid.uuid4()), "working"))
        stream = await call.open_stream({"task": tasks[-1]})
        await stream.write(f"data: {json.dumps(call.error(-32603, f'run {len(tasks)} failed'))}\n\n".encode())
        return stream

    upstream.answer, headers = answer, new_key() if keyed else {}
    body = send("1.0", stream=True, messageId="1")
    told = [(await stage.call("alice", "a", body, headers=headers)).error["message"] for _ in range(3)]
    assert told == [f"run {1 if keyed else run} failed" for run in (1, 2, 3)]


@either
@pytest.mark.parametrize("streams", [False, True], ids=["no stream", "a stream of one task"])
async def test_a_stream_that_ends_with_the_next_question_is_answered(stage, upstream, streams, keyed):
    upstream.answer = upstream.complete
    task, answers = await stage.new_task("alice", "a"), []

    def answer(call):
        method = call.json["method"]
        if method == "GetTask":
            return call.result(task)
        if method != ("SendStreamingMessage" if streams else "SendMessage"):
            return call.error(-32004)
        answers.append(call.json["params"]["message"])
        question = {"messageId": f"q{len(answers)}", "role": "ROLE_AGENT", "parts": [{"text": "Sure?"}]}
        task.update(history=answers, status={"state": "TASK_STATE_INPUT_REQUIRED", "message": question})
        return call.open_stream({"task": task}) if streams else call.result({"task": task})

    upstream.answer, headers = answer, new_key() if keyed else {}
    yes = send("1.0", stream=True, taskId=task["id"], messageId="1" if keyed else str(uuid.uuid4()))
    replies = [await stage.call("alice", "a", yes, headers=headers) for _ in range(2)]
    asked = [it.result["task"]["status"]["message"]["messageId"] for it in replies]
    assert asked == ["q1", "q1" if keyed else "q2"]


@pytest.mark.parametrize("parts", [({"data": {"n": 1}}, {"data": {"n": 2}}), ({"raw": "AAAA"}, {"raw": "BBBB"})])
async def test_a_lost_task_is_told_from_another_with_the_same_message_id_and_text(stage, upstream, parts):
    lost = []

    def answer(call):
        if call.json["method"] == "ListTasks":
            return call.result({"tasks": lost[::-1]})
        reply = upstream.complete(call)
        if "message" in call.json["params"]:
            lost.append(reply["result"]["task"])
            call.request.transport.abort()
        return reply

    upstream.answer = answer
    sends = [(send("1.0", messageId="1", parts=[{"text": "Bill this"}, it]), new_key()) for it in parts]
    for body, key in sends:
        assert summary(await stage.call("alice", "a", body, headers=key)) == (502, "UPSTREAM_FAILED", "unknown")
    found = [(await stage.call("alice", "a", body, headers=key)).result["task"]["id"] for body, key in sends]
    assert found == [it["id"] for it in lost]
