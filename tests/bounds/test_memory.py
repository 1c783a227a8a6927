import asyncio
import random

import pytest

from gateway.bounds.intake import Intake
from gateway.bounds.memory import UNCOUNTED_BYTES, Budget
from gateway.config.schema import Limits
from gateway.protocol.errors import GatewayError

MIB = 1 << 20
LIMITS = Limits(buffered_bytes=10 * MIB, body_bytes=5 * MIB, stall_seconds=2)


async def settle():
    for _ in range(10):
        await asyncio.sleep(0)


async def started(work):
    task = asyncio.create_task(work)
    await settle()
    return task


async def holding(budget, size, on_stall=None, shares=None):
    memory = budget.reserve(LIMITS, shares or {}, on_stall)
    await memory.grow(size, wait_for_room=True)
    return memory


def is_empty(budget):
    return not (budget.used or budget.gate.held_by or budget.leader or budget.large or budget.waiting)


@pytest.mark.parametrize("seed", range(20))
async def test_replies_of_any_size_all_finish_within_twice_the_limit_with_no_watchdog(seed):
    budget, rng, peak, finished, ticks = Budget(), random.Random(seed), 0, 0, 0

    async def receive(memory, size):
        nonlocal peak
        while size:
            size -= (piece := min(size, rng.choice([100, 50_000, MIB, 4 * MIB])))
            await memory.grow(piece, wait_for_room=True)
            peak = max(peak, budget.used)

    async def call():
        nonlocal finished
        with budget.reserve(LIMITS, {rng.choice("ab"): 4, rng.randrange(5): 8}) as memory:
            for _ in range(3):
                reads = rng.choice([1, 3])  # as a list of tasks makes them
                size = rng.choice([1000, 3 * MIB, 10 * MIB - memory.held]) // reads
                async with asyncio.TaskGroup() as group:
                    for _ in range(reads):
                        group.create_task(receive(memory, size))
                memory.note_write(size)
                await settle()
                memory.release(rng.choice([0, 10_000]))
        finished += 1

    calls = [await started(call()) for _ in range(30)]
    for leaving in calls[::5]:
        leaving.cancel()
    while seed % 2 and not all(it.done() for it in calls) and (ticks := ticks + 1) < 100_000:
        budget.abort_stalled(rng.random())  # this only changes who leads, since no call has `on_stall`
        await settle()
    await asyncio.wait(calls, timeout=10)
    assert all(it.cancelled() or it.result() is None for it in calls)
    assert finished >= 24
    assert 10 * MIB < peak <= 22.5 * MIB
    assert is_empty(budget)


async def test_while_replies_wait_large_requests_are_refused_and_small_calls_go_on():
    budget = Budget()
    full, leader = await holding(budget, 10 * MIB), await holding(budget, MIB)
    waiting = await started(holding(budget, MIB))
    with budget.reserve(LIMITS, {}) as request:
        await request.grow(200_000, wait_for_room=False)
        with pytest.raises(GatewayError, match="too many large bodies"):
            await request.grow(200_000, wait_for_room=False)
    assert not waiting.done()
    full.close()
    await settle()
    waiting.result().close()
    leader.close()
    assert is_empty(budget)


async def test_nobody_waits_for_a_leader_that_is_being_written():
    budget = Budget()
    _, leader = await holding(budget, 10 * MIB), await holding(budget, 9 * MIB)
    waiting = await started(holding(budget, 6 * MIB))
    leader.keep_only(3 * MIB)
    leader.note_write(1000)
    await settle()
    assert waiting.result().leads


async def test_a_long_line_does_not_delay_another_callers_reply():
    budget = Budget()
    _, leader = await holding(budget, 10 * MIB), await holding(budget, MIB)
    flood = [await started(holding(budget, MIB, shares={"flood": 4})) for _ in range(5)]
    modest = await started(holding(budget, MIB, shares={"modest": 4}))
    leader.close()
    await settle()
    flood[0].result().close()
    await settle()
    assert [it.done() for it in (*flood, modest)] == [True, False, False, False, False, True]
    for it in flood:
        it.cancel()


async def test_an_agent_whose_leader_was_slow_lets_the_others_lead_first():
    budget = Budget()
    _, leader = await holding(budget, 10 * MIB), await holding(budget, MIB, shares={"slow": 4})
    slow = await started(holding(budget, MIB, shares={"slow": 4}))
    quick = [await started(holding(budget, MIB, shares={"quick": 4})) for _ in range(5)]
    budget.abort_stalled(5)
    for following in quick:
        leader.close()
        await settle()
        leader = following.result()
        budget.abort_stalled(0.1)
    leader.close()
    (await asyncio.wait_for(holding(budget, MIB, shares={"quick": 4}), 5)).close()  # it was out of line for a moment
    budget.abort_stalled(2)
    await settle()
    assert slow.result().leads


async def test_a_leader_that_gives_its_overflow_back_while_it_waits_leads_again():
    budget, shares = Budget(), {"agent": 4}
    _, written = await holding(budget, 10 * MIB), await holding(budget, 8 * MIB)
    written.note_write(1)
    leader = await holding(budget, MIB, shares=shares)
    waits = [
        await started(leader.grow(5 * MIB, wait_for_room=True)),
        await started(holding(budget, 5 * MIB, None, shares)),
    ]
    budget.abort_stalled(1)
    leader.release()
    written.close()
    await settle()
    assert [it.done() for it in waits] == [True, False]
    waits[1].cancel()


async def test_only_a_stalled_transfer_is_aborted_and_only_while_others_need_room():
    budget, aborted = Budget(), []
    sizes = {"request": 3 * MIB, "stalled": 2 * MIB, "trickling": 2 * MIB, "slow": 2 * MIB, "small": 100_000}
    held = {name: await holding(budget, size, lambda name=name: aborted.append(name)) for name, size in sizes.items()}
    held["request"].kept = held["request"].held

    def let_pass(seconds):
        for _ in range(seconds):
            held["slow"].note_write(300_000)
            held["trickling"].note_write(10)
            budget.abort_stalled(1)

    let_pass(60)
    assert aborted == []
    with budget.reserve(LIMITS, {}) as upload, pytest.raises(GatewayError):
        await upload.grow(5 * MIB, wait_for_room=False)
    let_pass(1)
    assert sorted(aborted) == ["stalled", "trickling"]


async def test_waiting_for_room_is_no_stall():
    budget, aborted = Budget(), []
    waiter = await holding(budget, 10 * MIB - 100_000, lambda: aborted.append("waiter"))
    await holding(budget, MIB, lambda: aborted.append("leader"))
    await holding(budget, 200_000)
    waiting = await started(waiter.grow(50_000, wait_for_room=True))
    for _ in range(3):
        budget.abort_stalled(1)
    assert (aborted, waiting.done()) == (["leader"], False)
    waiting.cancel()


async def test_what_is_held_before_the_shares_are_known_moves_to_them():
    budget = Budget()
    with await holding(budget, MIB) as memory:
        memory.count_for({"alice": 4})
        assert budget.gate.held_by == {"alice": MIB - UNCOUNTED_BYTES}
    assert is_empty(budget)


async def message():
    return b"x" * MIB


@pytest.mark.parametrize("is_reply", [False, True])
async def test_stalled_grpc_reads_make_way_and_a_reply_is_not_lost_by_it(is_reply):
    budget, intake, aborted, go_on = Budget(), Intake(), [], asyncio.Event()

    async def late():
        await go_on.wait()
        return await message()

    def receive(read, sender):
        memory = budget.reserve(LIMITS, {}, lambda: (aborted.append(sender), reads[sender].cancel()))
        return started(intake.receive(read, memory, sender, is_reply=is_reply))

    reads = {sender: await receive(late, sender) for sender in ("alice", "bob")}
    intake.clear_stalled(60)
    reads["carol"] = await receive(message, "carol")
    assert not reads["carol"].done()
    intake.clear_stalled(1)
    await settle()
    assert reads["carol"].result()
    go_on.set()
    assert aborted == ([] if is_reply else ["alice"])
    assert all([await it for sender, it in reads.items() if sender not in aborted])
    assert (intake.gate.used, intake.gate.held_by) == (0, {})


async def test_a_leader_reads_on_when_every_place_is_held_by_a_reply_that_waits_for_it():
    budget, intake = Budget(), Intake()
    _, leader = await holding(budget, 10 * MIB), await holding(budget, MIB)
    others = [await started(intake.receive(message, budget.reserve(LIMITS, {}), it, is_reply=True)) for it in "ab"]
    own = await started(intake.receive(message, leader, "a", is_reply=True))
    intake.clear_stalled(0.1)
    await settle()
    assert own.result()
    for it in others:
        it.cancel()
