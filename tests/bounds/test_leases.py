"""Deadlines and aborts reach a call as ordinary errors, and neither can be lost."""

import asyncio
import contextlib

import pytest

from gateway.bounds.leases import CallerLeft, Leases
from gateway.config.schema import Limits
from gateway.protocol.errors import GatewayError, Problem
from gateway.telemetry.call import CallReport

LATE = GatewayError(Problem.UPSTREAM_TIMEOUT, "late")
LATER = GatewayError(Problem.UPSTREAM_TIMEOUT, "later")
REVOKED = GatewayError(Problem.FORBIDDEN, "revoked")
DRAINING = GatewayError(Problem.UNAVAILABLE, "draining")


@pytest.fixture
async def lease():
    leases = Leases()

    async def watch():
        while True:
            await leases.expire()

    watchdog = asyncio.create_task(watch())
    with contextlib.closing(leases.begin(Limits(), CallReport("", 0))) as lease:
        yield lease
    watchdog.cancel()


async def wait():
    await asyncio.sleep(10)


async def swallow_a_cancellation():
    with contextlib.suppress(asyncio.CancelledError):
        await wait()


def abort_soon(lease, reason):
    asyncio.get_running_loop().call_soon(lease.abort, reason)


async def test_a_deadline_raises_a_copy_of_its_error_and_ends_with_its_scope(lease):
    with pytest.raises(GatewayError, match="late") as raised, lease.deadline(0, LATE):
        await wait()
    assert raised.value is not LATE
    with lease.scope():
        await asyncio.sleep(0.3)
    assert asyncio.current_task().cancelling() == 0


@pytest.mark.parametrize(("outer", "inner", "message"), [(0, 60, "late"), (60, 0, "later")])
async def test_the_earliest_deadline_applies(lease, outer, inner, message):
    with pytest.raises(GatewayError, match=f"^{message}$"), lease.deadline(outer, LATE), lease.deadline(inner, LATER):
        await wait()


async def test_a_swallowed_deadline_comes_again(lease):
    with pytest.raises(GatewayError, match="late"), lease.deadline(0, LATE):
        await swallow_a_cancellation()
        await wait()


async def test_deadlines_and_revocations_still_work_after_a_swallowed_cancellation(lease):
    with lease.deadline(0, LATE):
        await swallow_a_cancellation()
    with pytest.raises(GatewayError, match="later"), lease.deadline(0, LATER):
        await wait()
    abort_soon(lease, REVOKED)
    with pytest.raises(GatewayError, match="revoked"), lease.scope():
        await wait()


@pytest.mark.parametrize("waits_again", [False, True])
async def test_a_swallowed_abort_still_ends_the_call(lease, waits_again):
    abort_soon(lease, REVOKED)
    with pytest.raises(GatewayError, match="revoked"), lease.scope():
        await swallow_a_cancellation()
        if waits_again:
            await wait()
            pytest.fail("the call was not cancelled again")


async def test_an_abort_that_was_caught_is_raised_by_the_next_scope(lease):
    abort_soon(lease, REVOKED)
    with contextlib.suppress(GatewayError), lease.scope():
        await wait()
    with pytest.raises(GatewayError, match="revoked"), lease.deadline(60, LATE):
        pytest.fail("the block was entered")


@pytest.mark.parametrize("reasons", [(DRAINING, REVOKED), (REVOKED, DRAINING)])
async def test_a_drain_does_not_hide_a_revocation(lease, reasons):
    for reason in reasons:
        abort_soon(lease, reason)
    with pytest.raises(GatewayError, match="revoked"), lease.scope():
        await wait()


async def test_a_last_answer_can_be_written_only_to_a_caller_that_is_there(lease):
    lease.abort(DRAINING)
    lease.let_finish()
    with lease.scope():
        await asyncio.sleep(0)
    lease.caller_left()
    lease.let_finish()
    with pytest.raises(CallerLeft):
        lease.raise_if_aborted()


async def test_someone_elses_cancellation_stays_a_cancellation(lease):
    async def call():
        with lease.scope():
            await wait()

    task = asyncio.create_task(call())
    await asyncio.sleep(0)
    lease.abort(REVOKED)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
