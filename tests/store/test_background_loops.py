"""An unexpected exception ends none of the store's background loops."""

import asyncio
import signal

import pytest

from gateway.store import formats
from gateway.store.batching import BatchingStore
from gateway.store.contract import Reference, StoreDown
from gateway.store.redis.clients import Client
from gateway.store.windows import Windows
from tests.store.calls import ANN
from tests.support.upstream import until

TASK = [Reference("scope", "task", "t", True, "agent")]


@pytest.fixture
def fail_once(monkeypatch):
    """Returns the list of the function's calls."""

    def patch(owner, name):
        real, calls = getattr(owner, name), []

        def failing(*arguments, **options):
            calls.append(arguments)
            if len(calls) == 1:
                raise KeyError("unexpected")
            return real(*arguments, **options)

        monkeypatch.setattr(owner, name, failing)
        return calls

    return patch


async def test_redis_is_used_again_although_a_probe_raised(opened, redis_server, fail_once, caplog):
    store = await opened({"url": redis_server.url, "timeout": 0.5})
    redis_server.process.send_signal(signal.SIGSTOP)
    with pytest.raises(StoreDown):
        await store.admit(ANN, (), TASK, 30)
    probes = fail_once(Client, "follow_failover")
    await until(lambda: probes)
    redis_server.process.send_signal(signal.SIGCONT)
    await until(lambda: store.healthy)
    assert (await store.admit(ANN, (), TASK, 30)).records[0].owner == ANN
    assert "KeyError" in caplog.text


@pytest.mark.parametrize("place", ["embedded", "standalone"], indirect=True)
async def test_a_batch_that_raises_fails_its_own_calls_and_no_later_ones(store, fail_once):
    fail_once(BatchingStore, "_answer")
    with pytest.raises(StoreDown):
        await store.admit(ANN, (), TASK, 30)
    async with asyncio.timeout(30):
        assert (await store.admit(ANN, (), TASK, 30)).records[0].owner == ANN


@pytest.mark.parametrize(("owner", "name"), [(Windows, "forget_idle"), (formats, "today")])
async def test_sqlites_probe_and_daily_sweep_go_on(opened, tmp_path, fail_once, owner, name):
    await opened(tmp_path)
    calls = fail_once(owner, name)
    await until(lambda: len(calls) > 1)
