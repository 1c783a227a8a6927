"""SIGTERM: readiness fails, open calls finish, and what outlives the drain is told so."""

import asyncio
import signal
import uuid

import aiohttp

from tests.guarantees.stage import Stage, facts, get_task, repeating, summary
from tests.support.upstream import Upstream, ask, frames, send, until


class Slow(Upstream):
    """It finishes a task once `may_finish` is set, or else after `seconds`."""

    def __init__(self, seconds=None):
        super().__init__(answer=self._answer)
        self.may_finish, self._seconds = asyncio.Event(), seconds

    async def _answer(self, call):
        if "message" not in call.json["params"]:
            return self.complete(call)
        task = self.task(str(uuid.uuid4()), str(uuid.uuid4()))
        self.tasks[task["id"]] = task
        if streams := call.json["method"] == "SendStreamingMessage":
            await call.open_stream({"task": task | {"status": {"state": "TASK_STATE_WORKING"}}})
        await (asyncio.sleep(self._seconds) if self._seconds else self.may_finish.wait())
        if not streams:
            return call.result({"task": task})
        await call.emit({"statusUpdate": {"status": task["status"]}})
        return call.stream


async def open_calls(stage, upstream):
    stream = (await stage.connect("alice", "a", send(stream=True))).send()
    await stream.reader.readuntil(b"working")
    call = asyncio.create_task(stage.call("alice", "a", send()))
    await until(lambda: upstream.open == 2)
    return stream, call


async def probe(stage, path):
    return (await ask(stage.http, stage.admin_url + path)).status


async def refuses_connections(stage):
    try:
        (await stage.connect()).writer.close()
    except ConnectionError:
        return True


async def test_readiness_fails_and_open_calls_and_streams_finish(tmp_path):
    async with Slow() as upstream, Stage(tmp_path, {"agents": {"a": upstream.agent()}}) as stage:
        stream, call = await open_calls(stage, upstream)
        assert await probe(stage, "/readyz") == 200
        stage.process.send_signal(signal.SIGTERM)
        await until(lambda: refuses_connections(stage))
        assert (await probe(stage, "/readyz"), await probe(stage, "/healthz")) == (503, 200)
        upstream.may_finish.set()
        assert (await call).result["status"]["state"] == "completed"
        assert frames((await stream.rest()).decode())[-1]["result"]["final"] is True
        assert await stage.exited() == 0
        assert [line["outcome"] for line in stage.log() if "outcome" in line] == ["ok", "ok"]


async def test_a_stream_that_outlives_the_drain_ends_with_an_error_that_names_its_task(tmp_path):
    async with Slow() as upstream:
        config = {"agents": {"a": upstream.agent()}, "shutdown": {"drain": 0.3}}
        async with Stage(tmp_path, config) as stage:
            stream, call = await open_calls(stage, upstream)
            assert await stage.terminate() == 0
            rest, task_id = await stream.rest(), next(iter(upstream.tasks))
            error = frames(rest.decode())[-1]["error"]
            assert rest.endswith(b"0\r\n\r\n")
            assert error["data"]["taskId"] == task_id
            assert task_id in error["message"]
            assert summary(await call) == (503, "UNAVAILABLE", "unknown")
            assert "Retry-After" not in (await call).headers
            assert [line["reason"] for line in stage.log() if "outcome" in line] == ["UNAVAILABLE"] * 2

            await asyncio.to_thread(stage.start)
            assert (await stage.call("alice", "a", get_task(task_id))).result["id"] == task_id
            assert facts(await stage.call("bob", "a", get_task(task_id)))["reason"] == "TASK_NOT_FOUND"


async def test_a_rolling_restart_of_two_replicas_fails_no_call(tmp_path, redis_server, http):
    """Callers keep their connections alive and never retry. Their balancer goes by `/readyz`."""
    async with Slow(0.2) as upstream:
        config = {"agents": {"a": upstream.agent()}, "redis": {"url": redis_server.url, "timeout": 10}}
        config["shutdown"] = {"delay": 2}  # long enough for the balancer to notice on a busy machine
        async with Stage(tmp_path, config) as first, Stage(tmp_path, config) as second:
            ready, turns, sends = [first, second], 0, []

            async def call(body):
                nonlocal turns
                turns += 1
                return await ask(http, ready[turns % len(ready)].url, body, {"X-API-Key": "key-alice"})

            async def converse():
                sends.append(body := send("1.0", stream=len(sends) % 2 == 0))
                reply = await call(body)
                assert "COMPLETED" in str(reply.result)
                task = (reply.events or [reply.json])[0]["result"]["task"]
                assert (await call(get_task(task["id"]))).result["id"] == task["id"]

            async def is_ready(stage):
                try:
                    return await probe(stage, "/readyz") == 200
                except aiohttp.ClientError:
                    return False

            async with repeating(converse, 12) as more:
                for stage in (first, second):
                    await more(24)
                    stage.process.send_signal(signal.SIGTERM)
                    while await is_ready(stage):
                        await asyncio.sleep(0.02)
                    ready.remove(stage)
                    assert await stage.exited() == 0
                    await asyncio.to_thread(stage.start)
                    await until(lambda stage=stage: is_ready(stage))
                    ready.append(stage)
                await more(24)
            heard = [call.json for call in upstream.calls if "message" in call.json["params"]]
            heard_ids, sent_ids = (sorted(it["params"]["message"]["messageId"] for it in its) for its in (heard, sends))
            assert heard_ids == sent_ids
