"""`claim_all` on every kind of store."""

import asyncio

import pytest

from gateway.store.contract import Record, Reference
from tests.store.calls import ANN

BOB = b"bobbobbo"


def conversation(task, context, claim=True):
    return [Reference("a", "task", task, claim, "a", context), Reference("a", "context", context, claim)]


async def owners(store, task, context):
    verdict = await store.admit(b"stranger", (), conversation(task, context, claim=False), 1)
    return [record and record.owner for record in verdict.records]


async def listed(store, owner):
    return (await store.list_tasks(owner, "a", "", 100, "")).ids


async def test_free_ids_and_ones_own_are_claimed_together(store):
    assert (await store.claim_all(ANN, conversation("t1", "c"), 1, b"pod1")).records == [Record(ANN, b"pod1")] * 2
    assert not (await store.claim_all(ANN, conversation("t2", "c"), 1)).has_other_owner(ANN)
    assert await listed(store, ANN) == ["t2", "t1"]


@pytest.mark.parametrize("more", [0, 300])
@pytest.mark.parametrize(("task", "context", "expected"), [("new", "c", [None, ANN]), ("t", "new", [ANN, None])])
async def test_one_id_of_another_owner_stops_every_claim(store, task, context, expected, more):
    await store.claim_all(ANN, conversation("t", "c"), 1)
    others = [Reference("a", "task", str(number), True, "a") for number in range(more)]
    verdict = await store.claim_all(BOB, others + conversation(task, context), 1)
    assert [record and record.owner for record in verdict.records] == [None] * more + expected
    assert (await owners(store, task, context), await listed(store, BOB)) == (expected, [])


async def test_an_expired_record_stops_nothing(clock, store):
    await store.claim_all(ANN, conversation("t", "c"), 1)
    clock.advance(days=2)
    await store.claim_all(BOB, conversation("t", "c"), 1)
    assert await owners(store, "t", "c") == [BOB, BOB]


async def test_of_two_callers_that_race_for_a_context_only_the_winner_gets_its_task(opened, place):
    stores = {ANN: await opened(place), BOB: await opened(place)}
    races = [(owner, f"{owner.hex()}-{number}", f"c{number}") for number in range(40) for owner in stores]
    await asyncio.gather(*(stores[owner].claim_all(owner, conversation(*ids), 1) for owner, *ids in races))
    for owner, *ids in races:
        task_owner, context_owner = await owners(stores[ANN], *ids)
        assert task_owner == (owner if context_owner == owner else None)
