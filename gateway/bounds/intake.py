"""A bound on the gRPC messages that are being received.

gRPC tells neither a message's size nor its progress until it holds all of it. Before it is asked for one, it takes in
only a small window. So each read needs one of a few places, and keeps it until the budget has counted the message.
"""

import asyncio
from collections.abc import Awaitable, Callable, Hashable

from msgspec import Struct

from gateway.bounds.fairness import Claim, Gate, Lines
from gateway.bounds.memory import Reservation
from gateway.config.schema import Limits

# One sender can take about half of the places that are free, since a slow one is hard to tell from a stalled one.
_SHARE_FACTOR = 1


def places(limits: Limits) -> int:
    return max(2, limits.buffered_bytes // limits.body_bytes)


class _Read(Struct, eq=False):
    place: Claim
    memory: Reservation
    is_reply: bool
    turn: asyncio.Future[None] | None = None
    seconds: float = 0  # how long it has had its place


class Intake:
    """Uploads and replies share the places."""

    def __init__(self) -> None:
        self.gate = Gate()
        self._waiting = Lines()
        self._reads: dict[_Read, None] = {}  # the oldest first

    async def receive(
        self, read: Callable[[], Awaitable[object]], memory: Reservation, sender: Hashable, *, is_reply: bool
    ) -> bytes | None:
        """Call `read` once `sender` has a place, and count its message in `memory`. None if there was no message."""
        place = Claim(self.gate, {sender: _SHARE_FACTOR})
        self._reads[reading := _Read(place, memory, is_reply)] = None
        try:
            if not _take_place(reading):
                reading.turn = self._waiting.join((sender, *memory.shares), lambda: _take_place(reading))
                memory.busy += 1
                try:
                    await reading.turn
                finally:
                    memory.busy -= 1
            message = await read()
            del self._reads[reading]  # a wait for memory is no stall
            if not isinstance(message, bytes):
                return None
            await memory.grow(len(message), wait_for_room=is_reply)
            return message
        finally:
            self._reads.pop(reading, None)
            self._free(place)

    def _free(self, place: Claim) -> None:
        place.close()
        if self._waiting:
            self._waiting.serve_one()

    def clear_stalled(self, seconds: float) -> None:
        """The watchdog calls this once every `seconds`. A read that takes too long makes way for those that wait."""
        aborted = False  # one place is enough to let the others through
        for reading in list(self._reads):
            memory = reading.memory
            if not reading.place.amount:
                if memory.leads and reading.turn and not reading.turn.done():
                    reading.turn.set_result(None)  # the holders of all places may be waiting for this leader
                continue
            reading.seconds += seconds
            if not self._waiting or reading.seconds < memory.limits.stall_seconds:
                continue
            if reading.is_reply:
                # The agent may have sent its headers early and still be working, so the read goes on without a place.
                self._free(reading.place)
            elif self.gate.used >= places(memory.limits) and memory.on_stall and not aborted:
                memory.on_stall()
                aborted = True


def _take_place(reading: _Read) -> bool:
    if fits := reading.place.fits(1, places(reading.memory.limits)):
        reading.place.add(1)
    return fits
