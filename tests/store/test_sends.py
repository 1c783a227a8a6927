"""Swaps and kept answers, in every store."""

import asyncio
import uuid

from gateway.store import formats
from gateway.store.contract import Reference
from gateway.store.copying import Copy
from gateway.store.redis.scripts import Command

ANN, BOB = b"ann-----", b"bob-----"


async def read(store, key):
    return await store.swap(key, b"", b"")


async def test_a_swap_changes_only_what_it_expects_and_swaps_keep_their_order(store):
    steps = [  # expected, value, and what is found
        (b"one", b"lost", b""),
        (b"", b"one.1", b""),
        (b"", b"lost", b"one.1"),
        (b"two", b"lost", b"one.1"),
        (b"one.1.", b"lost", b"one.1"),
        (b"one", b"one.2", b"one.1"),
        (None, b"\0{two}", b"one.2"),
        (b"\0", b"", b"\0{two}"),
        (b"", b"", b""),
    ]
    found = [it[2] for it in steps]
    assert [await store.swap(b"apart", expected, value, 60) for expected, value, _ in steps] == found
    together = [store.swap(b"together", expected, value, 60) for expected, value, _ in steps]
    verdict = await store.admit(ANN, (), [Reference("a", "task", "t", True)], 1)
    assert ([it.result() for it in together], verdict.records[0].owner) == (found, ANN)


async def test_of_many_swaps_in_two_processes_one_wins(opened, place):
    stores = [await opened(place), await opened(place)]
    found = await asyncio.gather(*(stores[it % 2].swap(b"key", b"", b"%d" % it, 60) for it in range(600)))
    assert found.count(b"") == 1
    assert set(found) == {b"", b"%d" % found.index(b"")}


async def test_a_closed_store_gives_no_result(store):
    await store.close()
    assert await store.swap(b"key", b"", b"value", 60) is None


async def test_an_owners_oldest_answers_make_room_and_all_can_be_deleted(store, monkeypatch):
    monkeypatch.setattr(formats, "ANSWER_BYTES_AN_OWNER", 5000)
    await store.keep_answer(BOB, b"0", b"bob's", 60)
    names = [b"%d" % it for it in range(5)]
    for name in names:
        await store.keep_answer(ANN, name, name * 2000, 60)
    assert [await store.read_answer(ANN, it) for it in names] == [None, None, None, b"3" * 2000, b"4" * 2000]
    await store.delete_answers(ANN)
    assert [await store.read_answer(ANN, it) for it in names] == [None] * 5
    assert await store.read_answer(BOB, b"0") == b"bob's"


async def test_sqlite_forgets_both_when_their_time_is_up(opened, tmp_path, clock):
    store = await opened(tmp_path)
    await store.swap(b"key", b"", b"value", 60)
    await store.keep_answer(ANN, b"name", b"answer", 60)
    clock.advance(59)
    assert (await read(store, b"key"), await store.read_answer(ANN, b"name")) == (b"value", b"answer")
    clock.advance(1)
    assert (await read(store, b"key"), await store.read_answer(ANN, b"name")) == (b"", None)


async def test_both_are_copied_to_redis_with_their_time(opened, tmp_path, standalone):
    source, target = await opened(tmp_path), await opened(standalone.config | {"prefix": uuid.uuid4().hex})
    await source.swap(b"key", b"", b"value", 600)
    await source.keep_answer(ANN, b"name", b"answer", 600)
    await Copy(source, target).run(lambda _: None)
    assert (await read(target, b"key"), await target.read_answer(ANN, b"name")) == (b"value", b"answer")
    for key in (target.keys.send(b"key"), target.keys.answer(ANN, b"name"), target.keys.answer(ANN, b"")):
        assert 0 < await target.ask(Command(("TTL", key))) <= 600
