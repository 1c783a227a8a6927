"""A Redis primary crashes, hangs or steps down, and the store follows its replica."""

import asyncio
import contextlib
import signal

import pytest

from gateway.store.contract import StoreDown
from tests.store import conftest
from tests.store.calls import rates
from tests.store.test_redis_faults import ANN, BOB, owner_of, until
from tests.support.redis_topologies import Cluster, SentinelSet

opened = conftest.opened


async def test_a_cluster_is_used_again_once_a_hanging_seed_is_replaced(opened, tmp_path):
    with contextlib.ExitStack() as stack:
        cluster = await asyncio.to_thread(stack.enter_context, Cluster(tmp_path))
        store, seed = await opened(cluster.config | {"timeout": 2}), cluster.servers[0]
        await asyncio.gather(*(owner_of(store, number) for number in range(50)))
        await asyncio.to_thread(cluster.ready_replica, seed)
        seed.process.send_signal(signal.SIGSTOP)
        stack.callback(seed.process.send_signal, signal.SIGCONT)
        await until(lambda: not store.healthy)
        await until(lambda: store.healthy)
        assert set(await asyncio.gather(*(owner_of(store, number, BOB) for number in range(50)))) == {ANN}


@pytest.mark.parametrize("kill", [True, False], ids=["crash", "planned"])
@pytest.mark.parametrize("topology", [SentinelSet, Cluster])
async def test_a_failover_under_load_ends_with_every_record_served_again(opened, tmp_path, topology, kill):
    with contextlib.ExitStack() as stack:
        servers = await asyncio.to_thread(stack.enter_context, topology(tmp_path))
        store = await opened(servers.config | {"timeout": 2})
        await asyncio.gather(*(owner_of(store, number) for number in range(100)))
        failover = asyncio.create_task(asyncio.to_thread(servers.failover, kill))
        while not failover.done():
            with contextlib.suppress(StoreDown):
                assert await owner_of(store, 1, BOB) == ANN
            assert not (await store.admit(ANN, rates("a", 10**6, 0), (), 30)).wait
            await asyncio.sleep(0.01)
        old = await failover
        promoted = [server for server in servers.primaries() if server is not old]
        await until(lambda: all(b"cmd=eval" in servers.ask(server, "CLIENT", "LIST") for server in promoted))
        await until(lambda: store.healthy)
        assert set(await asyncio.gather(*(owner_of(store, number, BOB) for number in range(100)))) == {ANN}
        assert await owner_of(store, "after", BOB) == BOB
        assert (await store.list_tasks(ANN, "agent", "", 1, "")).total == 100
