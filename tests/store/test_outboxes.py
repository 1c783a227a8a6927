"""The contract of outboxes, on SQLite and on each shape of Redis."""

import asyncio
import os

from gateway.store import formats
from gateway.store.outboxes import Address, Backlog, Counts, Row

ANN, BOB = b"ann-0001", b"bob-0001"


def row(number, owner=ANN, **more):
    return Row(bytes([number]) * 32, owner, os.urandom(8), b"sealed", formats.today() + 1, b"ticket", **more)


def address(of):
    return Address(of.owner, of.key)


async def test_no_change_is_lost_between_processes(opened, place):
    async def count(outboxes):
        for _ in range(10):
            while True:
                before, after = await outboxes.read(row(1).key), row(1)
                after.value = b"x" + (before.value if before else b"")
                if await outboxes.write(after, before.version if before else b""):
                    break

    stores = [await opened(place) for _ in range(3)]
    await asyncio.gather(*(count(it.outboxes) for it in stores))
    assert (await stores[0].outboxes.read(row(1).key)).value == b"x" * 30


async def test_a_lease_has_one_holder_until_it_lapses_or_is_given_up(clock, store):
    outboxes, now = store.outboxes, formats.now()
    due, later, idle = row(1, due=now), row(2, due=now + 100), row(3)
    for it in (due, later, idle):
        assert await outboxes.write(it, b"")
    assert await outboxes.read(due.key) == due
    assert await outboxes.due(100) == (one := [address(due)])

    assert await outboxes.hold(b"first", [*one, address(row(9))], now + 10, take=True) == [True, False]
    assert (await outboxes.hold(b"second", one, now + 10, take=True), await outboxes.due(100)) == ([False], [])
    assert await outboxes.write(row(1, due=now), due.version)
    assert ((await outboxes.read(due.key)).holder, await outboxes.due(100)) == (b"first", [])

    clock.advance(11)
    assert await outboxes.due(100) == one
    assert await outboxes.hold(b"second", one, now + 20, take=False) == [False]
    assert await outboxes.hold(b"second", one, now + 20, take=True) == [True]
    assert await outboxes.hold(b"first", one, 0, take=False) == [False]
    assert await outboxes.hold(b"second", one, 0, take=False) == [True]
    assert await outboxes.hold(b"second", one, now + 20, take=False) == [False], "a late renewal takes nothing back"
    assert await outboxes.due(100) == one


async def test_counts_follow_writes_and_deletes(store):
    outboxes = store.outboxes
    rows = [row(it, due=1, waiting_since=100 + it, followed=it > 5) for it in range(10)]
    for it in [*rows, row(255, BOB, due=1, followed=True)]:
        await outboxes.write(it, b"")
    assert [await outboxes.counts_of(it) for it in (ANN, BOB)] == [Counts(10, 4), Counts(0, 1)]
    assert await outboxes.backlog() == Backlog(Counts(10, 5), 100)

    await outboxes.write(row(0), rows[0].version)
    await outboxes.delete(rows[9].key)
    assert await outboxes.backlog() == Backlog(Counts(8, 4), 101)
    assert len(await outboxes.due(100)) == 9
    assert not await outboxes.write(row(9), rows[9].version)


async def test_replacing_a_deleted_blob_does_not_bring_it_back(store):
    await store.put_blob(b"key", b"first", 1)
    await store.replace_blob(b"key", b"second")
    assert await store.get_blob(b"key") == b"second"
    await store.delete_blob(b"key")
    await store.replace_blob(b"key", b"third")
    assert await store.get_blob(b"key") is None
