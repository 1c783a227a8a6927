"""A call that fails because Redis does not answer is not charged to its quotas."""

import asyncio
import contextlib
import signal

import pytest

from gateway.store.batching import BATCH_SIZE
from gateway.store.contract import Limit, Reference, StoreDown
from gateway.store.redis import scripts
from gateway.store.redis.clients import Client
from tests.guarantees.stage import Stage, summary
from tests.store.calls import ANN
from tests.support.upstream import Upstream, send, until

TASK = [Reference("scope", "task", "t", True, "agent")]


def quotas(agent, bound=100):
    return [Limit(agent, b"", "minute", 100), Limit(agent, ANN, "day", bound), Limit(agent, b"", "month", 100)]


async def used(store, *agents):
    return await store.used([limit for agent in agents for limit in quotas(agent)[1:]])


@contextlib.contextmanager
def paused(server):
    server.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        server.process.send_signal(signal.SIGCONT)


async def test_sends_refused_while_redis_is_paused_leave_the_quota_whole(tmp_path, redis_server):
    async with Upstream() as upstream:
        agents = {"a": upstream.agent(quota={"per_day": 4})}
        async with Stage(tmp_path, {"agents": agents, "redis": {"url": redis_server.url}}) as stage:
            await stage.new_task("alice", "a")
            with paused(redis_server):
                refused = await asyncio.gather(*(stage.call("alice", "a", send()) for _ in range(3)))
            assert {(status, delivery) for status, _, delivery in map(summary, refused)} == {(503, "not_sent")}
            await until(lambda: [line for line in stage.log() if "store is back" in line["message"]])
            assert [(await stage.call("alice", "a", send())).status for _ in range(4)] == [200, 200, 200, 429]


async def test_only_what_the_failed_batch_charged_is_given_back(opened, redis_server):
    store = await opened({"url": redis_server.url, "timeout": 1})
    for agent in "ab":
        await store.admit(ANN, quotas(agent), (), 30)
    with paused(redis_server):
        calls = [store.admit(ANN, quotas(agent, bound=3), (), 30) for agent in "aaaaab"]
        assert all(isinstance(it, StoreDown) for it in await asyncio.gather(*calls, return_exceptions=True))
    await until(lambda: store.healthy)
    assert await used(store, "a", "b") == [1, 1, 1, 1]


@pytest.mark.parametrize("place", ["standalone", "cluster", "sharded"], indirect=True)
@pytest.mark.parametrize("runs", ["before its cancellation", "after its cancellation", "after the next batch"])
async def test_a_batch_without_an_answer_costs_nothing_whenever_it_runs(store, monkeypatch, runs):
    await store.admit(ANN, quotas("a"), (), 30)
    execute, lost = Client.execute, []

    async def lose_one(client, commands):
        if lost or not any(it.source == scripts.ADMIT.source for it in commands):
            return await execute(client, commands)
        lost.extend(commands)
        if runs == "before its cancellation":
            await execute(client, commands)
        raise TimeoutError

    monkeypatch.setattr(Client, "execute", lose_one)
    with pytest.raises(StoreDown):
        await store.admit(ANN, quotas("a"), TASK, 30)
    await until(lambda: store.healthy)
    if runs == "after its cancellation":
        await store.execute(lost)
    assert await used(store, "a") == [1, 1]
    assert not (await store.admit(ANN, quotas("a"), (), 30)).wait
    if runs == "after the next batch":
        await store.execute(lost)
    assert await used(store, "a") == [2, 2]


async def test_refunds_that_fall_into_an_outage_are_made_once(opened, redis_server):
    store = await opened({"url": redis_server.url, "timeout": 1})
    verdicts = [await store.admit(ANN, quotas("a"), (), 30) for _ in range(3)]
    with paused(redis_server):
        await store.refund(quotas("a"), verdicts[0])  # it is sent, and times out
        await store.refund(quotas("a"), verdicts[1])  # the outage is known, so it waits

    async def refunded():
        return store.healthy and await used(store, "a") == [1, 1]

    await until(refunded)


async def test_a_call_that_takes_two_batches_is_refunded_if_the_second_fails(opened, redis_server, monkeypatch):
    store, execute, batches = await opened({"url": redis_server.url}), Client.execute, []
    await store.admit(ANN, quotas("a"), (), 30)

    async def lose_the_second(client, commands):
        if any(it.source == scripts.ADMIT.source for it in commands):
            batches.append(commands)
            if len(batches) == 2:
                raise TimeoutError
        return await execute(client, commands)

    async def refunded():
        return store.healthy and await used(store, "a") == [1, 1]

    monkeypatch.setattr(Client, "execute", lose_the_second)
    with pytest.raises(StoreDown):
        await store.admit(ANN, quotas("a"), TASK * (BATCH_SIZE + 1), 30)
    await until(refunded)
