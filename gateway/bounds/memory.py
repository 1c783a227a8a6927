"""The memory that bodies and events take, counted against `limits.buffered_bytes`.

A request that finds no room is refused, since nothing has been sent. A reply is paid for, so it waits. The first reply
in line may pass the bound: otherwise replies that each hold a part would wait on each other for ever.
"""

import asyncio
import gc
from collections import Counter
from collections.abc import Callable, Hashable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from msgspec import Struct

from gateway.protocol import jsontext
from gateway.protocol.errors import GatewayError, Problem

T = TypeVar("T")

# Small calls draw on a pool of their own, so that large bodies cannot starve them.
SMALL_POOL_BYTES = 64 << 20
_SMALL_CALL_BYTES = 1 << 18
# Work on a body above this size runs on a thread.
LARGE_BYTES = 1 << 17
# Whose part of the shared bounds a call uses, each with how many times what is left free it may hold. At 4, one that is
# alone gets four fifths.
Shares = Mapping[Hashable, int]
_FULL_READ = 1 << 15
_WAIT_SECONDS = 0.02


class Budget:
    """The process's total. `held_by` has it by agent and by caller."""

    def __init__(self) -> None:
        self.used = 0
        self.small = 0
        self.held_by: Counter[Hashable] = Counter()
        self.line: dict[Memory, None] = {}
        self.worker = ThreadPoolExecutor(1, "translate")


class Memory(Struct, eq=False):
    """One call's part of the budget."""

    budget: Budget
    limit: int
    shares: Shares = {}
    held: int = 0
    kept: int = 0  # the part of `held` that is the request's, which `release` leaves alone
    copies: int = 1  # how many times the caller's dialect writes each part of a reply
    _charged: int = 0  # the part of `held` that is not from the small pool

    def take_small(self, size: int) -> bool:
        """Count a read that needs no wait. A full read needs `take`, so that a fast sender lets other calls run."""
        return size < _FULL_READ and self._from_small_pool(size)

    def _from_small_pool(self, size: int) -> bool:
        if self.held + size > _SMALL_CALL_BYTES or self.budget.small > SMALL_POOL_BYTES:
            return False
        self.budget.small += size
        self.held += size
        return True

    async def take(self, size: int, *, paid: bool) -> None:
        """Count `size` more bytes of a request, or of a reply that is `paid` for."""
        await asyncio.sleep(0)
        if self._from_small_pool(size):
            return
        if self.held - self.kept + size > self.limit:
            message = f"The body needs more memory than the limit of {self.limit} bytes (`limits.buffered_bytes`)."
            raise GatewayError(Problem.INVALID_AGENT_RESPONSE if paid else Problem.TOO_LARGE, message)
        if paid:
            await self._wait_for_room(size)
        elif not self._has_room(size):
            message = "The gateway holds too many large bodies (`limits.buffered_bytes`)."
            raise GatewayError(Problem.UNAVAILABLE, message, fault="overloaded", retry_after=1)
        self.held += size
        self._charge(size)

    def _has_room(self, size: int) -> bool:
        budget = self.budget
        # What the first in line holds of replies is on top of the bound, so that it takes nothing from the others.
        first = next(iter(budget.line), self)
        on_top = 0 if first is self else max(first._charged - first.kept, 0)
        free = self.limit - (budget.used - on_top) - size
        return free >= 0 and all(
            budget.held_by[share] in (0, self._charged) or budget.held_by[share] + size <= factor * free
            for share, factor in self.shares.items()
        )

    async def _wait_for_room(self, size: int) -> None:
        line = self.budget.line
        while not self._has_room(size):
            line.setdefault(self)
            if next(iter(line)) is self:
                return
            await asyncio.sleep(_WAIT_SECONDS)

    def _charge(self, size: int) -> None:
        budget = self.budget
        self._charged += size
        budget.used += size
        for share in self.shares:
            budget.held_by[share] += size
            if not budget.held_by[share]:
                del budget.held_by[share]

    async def weigh(self, body: jsontext.Buffer, *, paid: bool) -> int:
        """Count what translating `body` will take besides its text, and return that."""
        size = await self.work(jsontext.weigh, body) * self.copies
        if not self.take_small(size):
            await self.take(size, paid=paid)
        return size

    def release(self, keep: int = 0) -> None:
        """Give back all of the replies so far, but `keep` bytes."""
        budget = self.budget
        if (size := self.held - self.kept - keep) <= 0:
            return
        self.held -= size
        if self._charged:
            charged = min(size, self._charged)
            self._charge(-charged)
            size -= charged
        budget.small -= size
        if budget.line and (not self._charged or budget.used <= self.limit):
            budget.line.pop(self, None)

    def give_back(self, size: int) -> None:
        self.release(max(self.held - self.kept - size, 0))

    def close(self) -> None:
        self.kept = 0
        self.release()
        if self.budget.line:
            self.budget.line.pop(self, None)

    async def work(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run a step of translation; for a large body, on a thread, so that other calls go on meanwhile."""
        if self.held <= LARGE_BYTES:
            return function(*arguments)
        return await asyncio.wrap_future(self.budget.worker.submit(_without_collector, function, *arguments))


def _without_collector(function: Callable[..., T], *arguments: Any) -> T:
    """Translation makes no cycles, and each collection during it would walk all that it has built so far."""
    gc.disable()
    try:
        return function(*arguments)
    finally:
        gc.enable()
