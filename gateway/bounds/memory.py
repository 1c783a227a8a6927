"""The memory that bodies and events take, counted against `limits.buffered_bytes`.

1. A request that finds no room is refused, since nothing has been sent yet. A reply cannot be asked for again, so it
   waits, and a release wakes it.
2. Replies that each hold a part could wait for each other for ever. So one waiting reply, the leader, may go on into
   an overflow that is as large as the limit. The next one leads as soon as this one starts to leave for its caller.
   A leader thus waits only for writes to callers, and a write never waits for this budget. The lead goes to the agent
   or caller that has had it for the shortest time, so one whose replies are slow cannot keep it.
3. While anyone is short of room, a large transfer that has stalled for `limits.stall_seconds` is aborted.
4. Small calls may pass the limit by a quarter, so they go on while large ones wait.
"""

import asyncio
import gc
from collections import Counter
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self, TypeVar

from msgspec import Struct

from gateway.bounds.fairness import Claim, Gate, Shares
from gateway.config.schema import Limits
from gateway.protocol import jsontext
from gateway.protocol.errors import GatewayError, Problem

T = TypeVar("T")

# The first bytes of each reservation are not counted, which keeps the usual send and event off the shared counters.
# `limits.open_calls` bounds their sum.
UNCOUNTED_BYTES = 4 << 10
# A call that holds no more than this is small. A transfer that moves less in `limits.stall_seconds` has stalled.
SMALL_BYTES = 256 << 10
# Work on a body above this size runs on a thread.
LARGE_BYTES = 128 << 10
# A read of this size means that more data is ready, so the next read would not let other calls run.
_FULL_READ = 32 << 10


def limit_for_small_calls(limits: Limits) -> int:
    return limits.buffered_bytes * 5 // 4


class Budget:
    """The process's memory for bodies and events."""

    def __init__(self) -> None:
        self.gate = Gate()
        self.overflow = 0
        self.leader: Reservation | None = None
        self.waiting: dict[asyncio.Future[None], tuple[Reservation, int]] = {}  # the oldest first
        self._led: Counter[Hashable] = Counter()  # each party's leads, and the watchdog's ticks during them
        self._serving = False
        self.refused = False  # a request has found no room since the last `abort_stalled`
        self.large: set[Reservation] = set()
        self.worker = ThreadPoolExecutor(1, "translate")

    @property
    def used(self) -> int:
        return self.gate.used + self.overflow

    def reserve(self, limits: Limits, shares: Shares, on_stall: Callable[[], None] | None = None) -> "Reservation":
        """An empty reservation. Use it in `with`, which gives everything back.

        `on_stall` must end the holder's work. A holder without one is never aborted, so it must have a deadline if it
        uses `wait_for_room`.
        """
        return Reservation(self, limits, Claim(self.gate, shares), on_stall)

    def wake(self) -> None:
        """Give room to those that wait. This is done once for all the changes in one pass of the event loop."""
        if self.waiting and not self._serving:
            self._serving = True
            asyncio.get_running_loop().call_soon(self._serve)

    def _serve(self) -> None:
        self._serving = False
        waits = [(turn, *asked) for turn, asked in self.waiting.items() if not turn.done()]
        waits.sort(key=lambda it: self._led[it[1].party])
        for position, (turn, reservation, size) in enumerate(waits):
            is_next_leader = position == 0 and not self.leader
            try:
                if not reservation.take(size, is_reply=True, may_overflow=is_next_leader or reservation.leads):
                    continue
            except GatewayError as error:
                turn.set_exception(error)
                continue
            turn.set_result(None)
            if is_next_leader and reservation.held > UNCOUNTED_BYTES:  # a smaller one has no release to end its lead
                self.leader = reservation
                self._led[reservation.party] += 1

    def abort_stalled(self, seconds: float) -> None:
        """The watchdog calls this once every `seconds`. Counting its ticks blames nobody for a blocked event loop."""
        if self.leader:
            self._led[self.leader.party] += 1
        elif not self.waiting:
            self._led.clear()
        short_of_room, self.refused = self.refused or bool(self.waiting), False
        for reservation in list(self.large):
            reservation.check_progress(seconds, abort=short_of_room)


class Reservation(Struct, eq=False):
    """One holder's part of the budget."""

    _budget: Budget
    limits: Limits
    _claim: Claim
    on_stall: Callable[[], None] | None
    held: int = 0
    kept: int = 0  # the part of `held` that is the request's, which `release` leaves alone
    copies: int = 1  # how many times the caller's dialect writes each part of a reply
    _overflow: int = 0  # what is held beyond `UNCOUNTED_BYTES` is here or in `_claim`
    _own_waits: int = 0
    _moved: int = 0  # bytes read or written during `_idle_seconds`
    _idle_seconds: float = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def shares(self) -> Shares:
        return self._claim.shares

    @property
    def party(self) -> Hashable:
        """Whom its time as the leader counts for: its agent, or its caller if there is only one agent."""
        return next(iter(self.shares), None)

    @property
    def leads(self) -> bool:
        return self._budget.leader is self

    def count_for(self, shares: Shares) -> None:
        self._claim.move_to(shares)

    async def grow(self, size: int, *, wait_for_room: bool) -> None:
        """Count `size` more bytes. Replies use `wait_for_room`; without it, a lack of room raises a 503."""
        if self.held + size <= UNCOUNTED_BYTES:
            self.held += size
            return
        if size >= _FULL_READ:
            await asyncio.sleep(0)
        self._moved += size
        if self.take(size, is_reply=wait_for_room, may_overflow=wait_for_room and self.leads):
            return
        budget = self._budget
        if not wait_for_room:
            budget.refused = True
            message = "The gateway holds too many large bodies (`limits.buffered_bytes`)."
            raise GatewayError(Problem.UNAVAILABLE, message, fault="overloaded", retry_after=1)
        turn = asyncio.get_running_loop().create_future()
        budget.waiting[turn] = self, size
        budget.wake()
        try:
            await self.wait_for_gateway(turn)
        finally:
            del budget.waiting[turn]
            budget.wake()  # if this wait was the next to lead, and has failed, another one is next now

    async def grow_to_translate(self, body: jsontext.Buffer, *, wait_for_room: bool) -> int:
        """Count what translating `body` will take besides its text, and return that."""
        size = await self.work(jsontext.weigh, body) * self.copies
        await self.grow(size, wait_for_room=wait_for_room)
        return size

    def take(self, size: int, *, is_reply: bool, may_overflow: bool) -> bool:
        """Count `size` more bytes if there is room now. Raises if there never can be."""
        budget, limit, held = self._budget, self.limits.buffered_bytes, self.held + size
        if held - self.kept > limit:
            message = f"The body needs more memory than the limit of {limit} bytes (`limits.buffered_bytes`)."
            raise GatewayError(Problem.INVALID_AGENT_RESPONSE if is_reply else Problem.TOO_LARGE, message)
        more = max(held - UNCOUNTED_BYTES, 0) - self._claim.amount - self._overflow
        if not more or self._claim.fits(more, limit if held > SMALL_BYTES else limit_for_small_calls(self.limits)):
            self._claim.add(more)
        elif may_overflow and budget.overflow + more <= limit:
            budget.overflow += more
            self._overflow += more
        else:
            return False
        self.held = held
        if held > SMALL_BYTES or may_overflow:
            budget.large.add(self)
        return True

    def note_write(self, size: int) -> None:
        """Call before each write to the caller. What is being written has stopped growing, so it stops leading."""
        self._moved += size
        if (budget := self._budget).leader is self:
            budget.leader = None
            budget.wake()

    def release(self, keep: int = 0) -> None:
        """Give back everything but `kept`, and `keep` more bytes."""
        held = self.kept + keep
        if self.held <= UNCOUNTED_BYTES:
            self.held = min(self.held, held)
        elif held < self.held:
            self._shrink_to(held)

    def give_back(self, size: int) -> None:
        self.release(max(self.held - self.kept - size, 0))

    def keep_only(self, size: int) -> None:
        """The reply is encoded and takes `size` bytes, so the request and the translation's memory are free."""
        self.kept = 0
        self.release(size)

    def close(self) -> None:
        if self.held:
            self.keep_only(0)

    def _shrink_to(self, held: int) -> None:
        budget, counted = self._budget, max(held - UNCOUNTED_BYTES, 0)
        # Only the leader may wait while it holds overflow. So what a stream keeps after a write, which is the start of
        # its next event, moves to the gate.
        overflow = max(counted - self._claim.amount, 0) if self.leads else 0
        budget.overflow += overflow - self._overflow
        self._claim.add(counted - overflow - self._claim.amount)
        self.held, self._overflow = held, overflow
        if self.leads and not overflow and held - self.kept <= SMALL_BYTES:
            budget.leader = None
        if not (overflow or self.leads or held > SMALL_BYTES):
            budget.large.discard(self)
            self._moved, self._idle_seconds = 0, 0
        budget.wake()

    def check_progress(self, seconds: float, *, abort: bool) -> None:
        """Note that `seconds` have passed, and with `abort`, end a transfer that has stalled."""
        # A call that holds only its request is waiting for its agent to work, which is no stall.
        in_transfer = self.leads or self._overflow or self.held - self.kept > SMALL_BYTES
        if self._own_waits or not in_transfer or self._moved >= SMALL_BYTES:
            self._moved, self._idle_seconds = 0, 0
        else:
            self._idle_seconds += seconds
        if abort and self.on_stall and self._idle_seconds >= self.limits.stall_seconds:
            self._idle_seconds = 0
            self.on_stall()

    async def work(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run a step of translation; for a large body, on a thread, so that other calls go on meanwhile."""
        if self.held <= LARGE_BYTES:
            return function(*arguments)
        job = self._budget.worker.submit(_without_collector, function, *arguments)
        return await self.wait_for_gateway(asyncio.wrap_future(job))

    async def wait_for_gateway(self, result: asyncio.Future[T]) -> T:
        """Wait for something of the gateway's own, such as room or the thread. That time does not count as a stall."""
        self._own_waits += 1
        try:
            return await result
        finally:
            self._own_waits -= 1


def _without_collector(function: Callable[..., T], *arguments: Any) -> T:
    """Translation makes no cycles, and each collection during it would walk all that it has built so far."""
    gc.disable()
    try:
        return function(*arguments)
    finally:
        gc.enable()
