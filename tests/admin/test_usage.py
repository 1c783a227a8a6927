import asyncio
import time

import pytest

from gateway.admin import usage
from gateway.admin.console.recent import SLOT_SECONDS, SLOTS, Recent
from gateway.admin.usage import UsageCounter, totals
from gateway.config.redis import Redis
from gateway.protocol.errors import GatewayError, Problem
from gateway.store.contract import OTHER_CLIENTS, Usage, UsageKey, UsageRow
from gateway.store.embedded import EmbeddedStore
from gateway.store.redis import RedisStore
from gateway.telemetry.call import CallReport
from tests.support.upstream import Upstream, ask, send, until

_SEND = {"binding": "jsonrpc", "method": "SendMessage"}


def call(client="app", dialect="0.3", agent="a", **fields):
    return CallReport("r", 0, agent=agent, dialect=dialect, client=client, **{"caller": client, **_SEND, **fields})


def refused(problem, **fields):
    return call(outcome="refused", error=GatewayError(problem, "no"), **fields)


async def counts(store):
    return {tuple(key): used[:2] for key, used in totals(await store.read_usage())}


@pytest.fixture
async def store():
    store = EmbeddedStore(None)
    await store.open()
    yield store
    await store.close()


async def test_calls_reach_the_store_only_in_batches_and_only_once(store):
    counter, began = UsageCounter(store), int(time.time())
    for it in (call(), call(), refused(Problem.RATE_LIMITED), call(dialect="1.0"), call(agent="b")):
        counter.count(it, 0)
    assert await counts(store) == {}
    await counter.flush()
    await counter.flush()
    assert await counts(store) == {
        ("app", "a", "0.3"): (3, 1),
        ("app", "a", "1.0"): (1, 0),
        ("app", "b", "0.3"): (1, 0),
    }
    assert all(began <= row.usage.last_seen <= time.time() for row in await store.read_usage())


async def test_callers_without_a_client_are_told_apart(store):
    counter = UsageCounter(store)
    for it in (call(""), call("", caller="ada"), refused(Problem.UNAUTHENTICATED, client="")):
        counter.count(it, 0)
    await counter.flush()
    assert {key[0]: used for key, used in (await counts(store)).items()} == {
        "(anonymous)": (1, 0),
        "(no client id)": (1, 0),
        "(not authenticated)": (1, 1),
    }
    tallies = [tallies["a"] for _, tallies in counter.recent.window(time.time())]
    assert (sum(it.calls for it in tallies), sum(it.v0 for it in tallies)) == (3, 2)


async def test_names_and_their_number_are_bounded_and_no_call_is_lost(store, monkeypatch):
    monkeypatch.setattr(usage, "MAX_KEYS", 10)
    counter = UsageCounter(store)
    for client in [*(f"{'x' * 128}{n}" for n in range(20)), *map(str, range(30))]:
        counter.count(call(client), 0)
    await counter.flush()
    found = await counts(store)
    assert len(found) == 11
    assert (found["x" * 128, "a", "0.3"], found[OTHER_CLIENTS, "a", "0.3"]) == ((20, 0), (21, 0))


async def test_counts_wait_out_an_outage_of_redis(redis_server):
    store = RedisStore(Redis(url=redis_server.url, timeout=20))
    await store.open()
    try:
        counter = UsageCounter(store)
        redis_server.kill()
        await until(lambda: not store.healthy)
        counter.count(call(), 0)
        await counter.flush()
        await asyncio.to_thread(redis_server.start)
        await until(lambda: store.healthy)
        await counter.flush()
        assert await counts(store) == {("app", "a", "0.3"): (1, 0)}
    finally:
        await store.close()


def test_totals_add_up_days_and_put_the_latest_first():
    old, busy = UsageKey("old", "a", "0.3"), UsageKey("busy", "a", "1.0")
    rows = [UsageRow(1, old, Usage(9, 0, 50)), UsageRow(2, busy, Usage(2, 1, 200)), UsageRow(1, busy, Usage(3, 1, 90))]
    assert totals(rows) == [(busy, Usage(5, 2, 200)), (old, Usage(9, 0, 50))]


def test_recent_calls_leave_after_ten_minutes():
    recent, start = Recent(), 1_000_000
    for slot in range(3 * SLOTS):
        recent.count(call(), None, start + slot * SLOT_SECONDS, identified=True)
    last = start + (3 * SLOTS - 1) * SLOT_SECONDS
    assert [at for at, _ in recent.window(last)] == list(range(SLOTS))
    assert [at for at, _ in recent.window(last + 590)] == [0]
    assert recent.window(last + 600) == []


async def test_probes_and_junk_are_not_taken_for_0_3_clients(start_gateway, http, tmp_path):
    async with Upstream() as upstream:
        gateway = await start_gateway({"agents": {"a": upstream.agent()}})
        for body in (None, b"junk", send("1.0")):
            await ask(http, gateway.url, body)
        store = EmbeddedStore(tmp_path / "state")
        await store.open()
        assert await until(lambda: counts(store)) == {(usage.ANONYMOUS, "a", "1.0"): (1, 0)}
        await store.close()


async def test_grpc_calls_count_as_1_0_whatever_their_status(store):
    counter, grpc = UsageCounter(store), {"binding": "grpc", "dialect": "1.0", "status": 200}
    counter.count(call(**grpc), 0)
    counter.count(refused(Problem.UNAUTHENTICATED, client="", method="", **grpc), 0)
    await counter.flush()
    assert await counts(store) == {("app", "a", "1.0"): (1, 0), (usage.UNAUTHENTICATED, "a", "1.0"): (1, 1)}
    assert [(it["a"].v0, it["a"].v1) for _, it in counter.recent.window(time.time()) if it["a"].v1] == [(0, 1)]
