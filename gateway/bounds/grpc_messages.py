"""Bounds on the messages that gRPC's library holds, where the budget cannot see or free them.

The library tells neither a message's size nor its progress until it has all of it, and it never drops a message that
it was given to send. Each of the kinds below may take `limits.buffered_bytes`, and waits for no other kind.

| Kind | When its bound is reached |
|---|---|
| Uploads that are being received | The next is not asked for yet, and a slow one is refused to make way |
| Replies that are being received | The next is not asked for yet |
| First events that are being received | The next is not asked for yet, for up to a second if its agent is slow |
| Later events that wait for the budget | The next large one is dropped |
| Large messages that callers have not read yet | The next stays in the budget, where a stall can end it |
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Protocol

from msgspec import Struct

from gateway.bounds.fairness import Claim, Gate
from gateway.bounds.memory import SMALL_BYTES, Reservation
from gateway.config.schema import Limits
from gateway.protocol.errors import GatewayError, Problem

# Factors for `Shares`. One peer gets only half where a slow one is hard to tell from a stalled one.
_HALF = 1
_FOUR_FIFTHS = 4
# This is ample for a small message, which gRPC has taken in before it is asked for.
_SHORT_READ_SECONDS = 0.25
# Some agents send a stream's headers long before its first event. Their other streams wait only this long for them.
_FIRST_EVENT_SECONDS = 1
_IN_THE_WAY = GatewayError(
    Problem.UNAVAILABLE,
    "The message came slowly while too many others were being received (`limits.stall_seconds`, `limits.body_bytes`).",
    cause="limits.stall_seconds",
    fault="overloaded",
    retry_after=1,
)


def places(limits: Limits) -> int:
    """How many messages of unknown size may be received at one time."""
    return max(2, limits.buffered_bytes // limits.body_bytes)


class Holder(Protocol):
    """The call that reads a message."""

    memory: Reservation

    def abort(self, reason: GatewayError) -> None: ...


class _Read(Struct, eq=False):
    place: Claim
    holder: Holder
    sender: Hashable
    seconds: float = 0  # how long it has had its place


class Intake:
    """gRPC takes in only a small window of a message before it is asked for it, so each read first needs a place."""

    def __init__(self, *, of_replies: bool) -> None:
        self.gate = Gate()
        self.reads: dict[_Read, None] = {}  # those with a place whose message is not whole yet, the oldest first
        self.turns: dict[asyncio.Future[None], _Read] = {}  # those that wait for a place
        self._of_replies = of_replies

    async def receive(self, read: Callable[[], Awaitable[object]], holder: Holder, sender: Hashable) -> bytes | None:
        """Call `read` once `sender` has a place, and count its message for `holder`. None if there was none."""
        place, memory = Claim(self.gate, {sender: _HALF}), holder.memory
        reading = _Read(place, holder, sender)
        try:
            if not place.take(1, limit := places(memory.limits)):
                await self._wait(place.wait_for(1, limit, (sender, *memory.shares)), reading)
            self.reads[reading] = None
            message = await read()
            self.reads.pop(reading, None)
            if not isinstance(message, bytes):
                return None
            await memory.grow(len(message), wait_for_room=self._of_replies)
            return message
        finally:
            self.reads.pop(reading, None)
            place.close()

    async def _wait(self, turn: asyncio.Future[None], reading: _Read) -> None:
        self.turns[turn] = reading
        try:
            await reading.holder.memory.wait_for_gateway(turn)
        finally:
            del self.turns[turn]

    def let_pass(self, chosen: Callable[[_Read], bool]) -> None:
        """Let the chosen waiters read without a place."""
        for turn, reading in self.turns.items():
            if chosen(reading) and not turn.done():
                turn.set_result(None)


class GrpcMessages:
    def __init__(self) -> None:
        self.uploads = Intake(of_replies=False)
        self.replies = Intake(of_replies=True)
        self.first_events = Intake(of_replies=True)
        self.events = Gate()
        self.unread = Gate()

    async def count_event(self, size: int, memory: Reservation, agent: str) -> bool:
        """Count a later event, which comes unannounced. False if too many wait for room, so it must be dropped."""
        if size <= SMALL_BYTES:
            await memory.grow(size, wait_for_room=True)
            return True
        waiting = Claim(self.events, {agent: _FOUR_FIFTHS})
        try:
            if kept := waiting.take(size, memory.limits.buffered_bytes):
                await memory.grow(size, wait_for_room=True)
        finally:
            waiting.close()
        return kept

    def unread_by(self, caller: Hashable) -> Claim:
        """An empty claim, for a message that gRPC is about to send to `caller`."""
        return Claim(self.unread, {caller: _HALF})

    def clear_stalled(self, seconds: float) -> None:
        """The watchdog calls this once every `seconds`."""
        for reading in (*self.uploads.reads, *self.replies.reads, *self.first_events.reads):
            reading.seconds += seconds
        if self.uploads.turns and self.uploads.reads:
            self._refuse_an_upload()
        if self.replies.turns:
            self._let_replies_pass()
        if self.first_events.turns:
            self._let_first_events_pass()

    def _refuse_an_upload(self) -> None:
        """While all places are taken, the newest read has only a short time. So small calls pass through its place."""
        reads = list(self.uploads.reads)
        oldest, newest, limits = reads[0], reads[-1], reads[0].holder.memory.limits
        if len(reads) >= places(limits) and newest.seconds >= _SHORT_READ_SECONDS:
            refused = oldest if oldest.seconds >= limits.stall_seconds else newest
            refused.holder.abort(_IN_THE_WAY)

    def _let_replies_pass(self) -> None:
        for reading in self.replies.reads:
            # The agent may have sent its headers early and still be working, so the read goes on without a place.
            if reading.seconds >= reading.holder.memory.limits.stall_seconds:
                reading.place.close()
        self.replies.let_pass(lambda it: it.holder.memory.leads)  # the holders of all places may be waiting for it

    def _let_first_events_pass(self) -> None:
        slow = [it for it in self.first_events.reads if it.place.amount and it.seconds >= _FIRST_EVENT_SECONDS]
        agents = {it.sender for it in slow}
        self.first_events.let_pass(lambda it: it.sender in agents or it.holder.memory.leads)
        for reading in slow:
            reading.place.close()
