"""Which outboxes this process works on. It takes an outbox's lease, renews it while the work runs, and gives it up.

Work that ends in an error keeps its lease until that lapses, so it is tried again some seconds later, by any process.
"""

import asyncio
import contextlib
import logging
import os
from collections.abc import Awaitable, Callable
from typing import Final

from msgspec import Struct

from gateway.chores import repeat
from gateway.protocol.errors import GatewayError
from gateway.store import formats
from gateway.store.contract import Store, StoreDown
from gateway.store.outboxes import Address, Backlog, Row

logger = logging.getLogger(__name__)

LEASE_SECONDS: Final = 10
_RENEW_SECONDS: Final = 3
_LOOK_SECONDS: Final = 0.25
_BACKLOG_SECONDS: Final = 2
_TAKEN_AT_ONCE: Final = 100


class _Turn(Struct):
    task: asyncio.Task[None]
    holding: bool
    wanted: bool = True  # the outbox has changed since the work on it began


class Leaseholder:
    """`work` does all that is due in one outbox. It outlives reloads."""

    def __init__(self, store: Store, work: Callable[[Address], Awaitable[None]]) -> None:
        self._store, self._work = store, work
        self._name = os.urandom(8)
        self._turns: dict[Address, _Turn] = {}
        self._chores: list[asyncio.Task[None]] = []
        self.backlog = Backlog()  # of all processes, as last read
        # Events that are too large to store, by notification id, for as long as the agent's request waits.
        self.large_events: dict[str, bytes] = {}

    def start(self) -> None:
        chores = (self._take_due, 0), (self._renew, _RENEW_SECONDS), (self._read_backlog, _BACKLOG_SECONDS)
        self._chores = [asyncio.create_task(repeat(step, pause)) for step, pause in chores]

    async def close(self) -> None:
        """Stop all work and give up the leases, so that another process goes on at once."""
        held = [address for address, turn in self._turns.items() if turn.holding]
        tasks = [*self._chores, *(turn.task for turn in self._turns.values())]
        self._chores = []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        with contextlib.suppress(StoreDown):
            await self._store.outboxes.hold(self._name, held, 0, take=False)

    def holds(self, row: Row) -> bool:
        """Whether this process has the lease, for long enough to begin a post."""
        return row.holder == self._name and row.held_until > formats.now() + 1

    def work_on(self, address: Address, *, holding: bool = False) -> asyncio.Task[None]:
        """Do what is due in the outbox now, unless another process holds it. The task never raises."""
        if turn := self._turns.get(address):
            turn.wanted = True
        else:
            turn = self._turns[address] = _Turn(asyncio.create_task(self._take_turn(address)), holding)
        return turn.task

    async def _take_turn(self, address: Address) -> None:
        turn, outboxes = self._turns[address], self._store.outboxes
        try:
            while turn.wanted:
                turn.wanted = False
                if not turn.holding:
                    [turn.holding] = await outboxes.hold(self._name, [address], _lease_end(), take=True)
                if turn.holding:
                    await self._work(address)
                    turn.holding = False
                    await outboxes.hold(self._name, [address], 0, take=False)
        except (StoreDown, GatewayError):
            pass  # the store is down, or the process has no room now
        except Exception:
            logger.exception("the work on a webhook's outbox failed, and will be tried again")
        finally:
            del self._turns[address]

    async def _take_due(self) -> None:
        """Each batch gets some time before the next is taken, so a crowd that falls due is shared between processes."""
        started = []
        with contextlib.suppress(StoreDown):
            if self._store.sealer and (due := await self._store.outboxes.due(_TAKEN_AT_ONCE)):
                held = await self._store.outboxes.hold(self._name, due, _lease_end(), take=True)
                started = [self.work_on(it, holding=True) for it, is_held in zip(due, held, strict=True) if is_held]
        await (asyncio.wait(started, timeout=_LOOK_SECONDS) if started else asyncio.sleep(_LOOK_SECONDS))

    async def _renew(self) -> None:
        """Work stops if its lease has gone to another process, or its outbox was deleted."""
        turns = {address: turn for address, turn in self._turns.items() if turn.holding}
        with contextlib.suppress(StoreDown):
            held = await self._store.outboxes.hold(self._name, [*turns], _lease_end(), take=False)
            for turn, is_held in zip(turns.values(), held, strict=True):
                if turn.holding and not is_held:
                    turn.task.cancel()

    async def _read_backlog(self) -> None:
        if self._store.sealer:
            with contextlib.suppress(StoreDown):
                self.backlog = await self._store.outboxes.backlog()


def _lease_end() -> float:
    return formats.now() + LEASE_SECONDS
