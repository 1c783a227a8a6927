"""Redis stalls, closes and resets in the middle of an answer, before and after the agent is called."""

import asyncio
import uuid
from types import SimpleNamespace

import pytest

from tests.guarantees.faulty import FAULTS, FaultyRelay
from tests.guarantees.stage import Stage, get_task, shared, shared_loop, summary
from tests.support.processes import Redis
from tests.support.upstream import Upstream, rpc, send, until

pytestmark = shared_loop


@shared
async def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("store-faults")
    with Redis(folder) as redis:
        async with FaultyRelay(redis.port) as relay, Upstream() as upstream:
            config = {
                "redis": {"url": f"redis://127.0.0.1:{relay.port}/0"},
                "agents": {
                    "a": upstream.agent(rate_limit={"per_caller_concurrent": 1}),
                    "open": upstream.agent(url=f"{upstream.url}/open", isolation=False, rate_limit={"per_minute": 99}),
                    "spread": upstream.agent(url=f"{upstream.url}/spread", isolation=False, replicas=[upstream.origin]),
                },
                "limits": {"store_seconds": 30},
            }
            async with Stage(folder, config) as stage:
                await stage.call("alice", "a", get_task("none"))
                await stage.note_rest()
                yield SimpleNamespace(stage=stage, relay=relay, upstream=upstream)


async def recover(world):
    world.relay.fault, world.upstream.answer = None, world.upstream.complete
    await until(lambda: world.stage.metric("store_up"))
    for caller in ("alice", "bob"):
        await world.stage.new_task(caller, "a")


async def outage_is_noticed(world):
    async def noticed():
        return not await world.stage.metric("store_up")

    await until(noticed)


def break_the_store_once_paid(world, fault, calls):
    """The agent answers when that many calls have come, and by then the store is broken."""
    all_here = asyncio.Barrier(calls)

    async def answer(call):
        await all_here.wait()
        world.relay.fault = fault
        reply = world.upstream.complete(call)
        return await reply if asyncio.iscoroutine(reply) else reply

    world.upstream.answer = answer


@pytest.mark.parametrize("fault", FAULTS)
async def test_with_the_store_down_calls_get_503_before_anything_is_sent(world, fault):
    stage, heard = world.stage, len(world.upstream.calls)
    world.relay.fault = fault
    try:
        for body in (send(), send("1.0", stream=True), get_task("any"), rpc("ListTasks", {})):
            reply = await stage.call("alice", "a", body)
            assert summary(reply) == (503, "UNAVAILABLE", "not_sent" if "message" in body["params"] else None)
            assert "Retry-After" in reply.headers
            assert (await stage.logged(reply.headers["X-Request-Id"]))["outcome"] == "gateway_failed"
        assert len(world.upstream.calls) == heard
        assert (await stage.call("alice", "open", send())).result
    finally:
        await recover(world)


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_paid_reply_waits_out_a_short_outage(world, fault):
    stage, heard = world.stage, len(world.upstream.calls)
    break_the_store_once_paid(world, fault, 2)
    calls = [asyncio.create_task(stage.call(it, "a", send(stream=it == "bob"))) for it in ("alice", "bob")]
    try:
        await outage_is_noticed(world)
        assert not any(call.done() for call in calls)
    finally:
        world.relay.fault = None
    hers, his = await asyncio.gather(*calls)
    assert len(world.upstream.calls) - heard == 2
    await recover(world)
    for caller, other, task in (("alice", "bob", hers.result), ("bob", "alice", his.events[0]["result"])):
        assert (await stage.call(caller, "a", get_task(task["id"]))).result
        assert (await stage.call(other, "a", get_task(task["id"]))).error["code"] == -32001


async def test_a_stream_records_its_task_and_then_needs_no_store(world):
    upstream, relay, may_go_on = world.upstream, world.relay, asyncio.Event()
    task = upstream.task(str(uuid.uuid4()), str(uuid.uuid4()), "working")

    async def answer(call):
        relay.sent = b""
        stream = await call.open_stream({"task": task})
        await may_go_on.wait()
        for _ in range(50):
            await call.emit({"statusUpdate": {"status": task["status"]}})
        await call.emit({"statusUpdate": {"status": {"state": "TASK_STATE_COMPLETED"}}})
        return stream

    upstream.answer = answer
    try:
        peer = (await world.stage.connect("alice", "a", send(stream=True))).send()
        await peer.reader.readuntil(b"working")
        relay.fault = "close"
        may_go_on.set()
        rest = await peer.rest()
        assert (rest.count(b"status-update"), rest.count(b"completed")) == (51, 1)
        assert relay.sent.count(task["id"].encode()) <= 2, "once for its owner, and once for the send's repeats"
    finally:
        await recover(world)


async def test_after_a_long_outage_a_paid_reply_is_withheld_and_no_retry_is_invited(world):
    stage, config, heard = world.stage, world.stage.config, len(world.upstream.calls)
    await stage.reload({**config, "limits": {"store_seconds": 0.3}})
    break_the_store_once_paid(world, "close", 1)
    try:
        reply = await stage.call("alice", "a", send())
        assert len(world.upstream.calls) - heard == 1
        assert list(world.upstream.tasks)[-1] not in reply.text
        assert summary(reply) == (503, "UNAVAILABLE", "unknown")
        assert "Retry-After" not in reply.headers
        assert "try again" not in reply.text.lower()
    finally:
        await stage.reload(config)
        await recover(world)


async def test_an_agent_with_replicas_is_not_paid_for_a_reply_that_cannot_be_recorded(world):
    stage, config = world.stage, world.stage.config
    await stage.reload({**config, "limits": {"store_seconds": 0.3}})
    world.relay.fault = "close"
    try:
        assert (await stage.call("alice", "a", send())).status == 503
        assert summary(await stage.call("alice", "spread", send())) == (503, "UNAVAILABLE", "not_sent")
    finally:
        await stage.reload(config)
        await recover(world)


async def test_a_caller_that_leaves_during_an_outage_leaves_nothing_behind(world):
    break_the_store_once_paid(world, "stall", 1)
    try:
        peer = (await world.stage.connect("alice", "a", send())).send()
        await until(lambda: world.relay.fault)
        peer.writer.close()
        await outage_is_noticed(world)
        world.relay.fault = None
        line = await world.stage.logged(peer.request_id)
        assert (line["outcome"], line["outlived"]) == ("disconnected", True)
    finally:
        await recover(world)
    await world.stage.at_rest()
