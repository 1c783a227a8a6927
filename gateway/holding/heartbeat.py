"""Whether a first try is still running, in any process.

A try's id is its process's random id and a number that grows. While a process has tries that are unanswered, it writes
one key each second: a count of its beats, and the number of the oldest of them. So a record whose last change was lost
in an outage also stops looking alive. No clocks are compared.
"""

import os
from time import monotonic
from typing import Final

from gateway.bounds.leases import CALLER_LEFT, Lease
from gateway.store.contract import Store, StoreDown

BEAT_SECONDS: Final = 1
_MISSED_BEATS: Final = 5
_KEY_SECONDS: Final = 60


class Heartbeat:
    """This process's. It outlives reloads."""

    def __init__(self, store: Store) -> None:
        self._store, self._process = store, os.urandom(8)
        self._tries = self._beats = 0
        self._open: dict[bytes, tuple[Lease, float]] = {}  # oldest first

    def open_try(self, lease: Lease, seconds: float) -> bytes:
        """Returns its id. If its caller leaves, it goes on until `seconds` from now."""
        self._tries += 1
        try_id = self._process + self._tries.to_bytes(8)
        self._open[try_id] = lease, monotonic() + seconds
        return try_id

    def close_try(self, try_id: bytes) -> None:
        self._open.pop(try_id, None)

    async def beat(self) -> None:
        now = monotonic()
        for lease, due in self._open.values():
            if lease.left and due < now:  # a stream has no deadline of its own while the agent sends comments
                lease.abort(CALLER_LEFT)
        if oldest := next(iter(self._open), None):
            self._beats += 1
            await self._store.swap(self._process, None, self._beats.to_bytes(8) + oldest[8:], _KEY_SECONDS)


class Watch:
    """Listens for one try. It counts looks and not seconds, so a pause of its own process is not taken for death."""

    def __init__(self, store: Store, try_id: bytes) -> None:
        self._store, self.try_id = store, try_id
        self._last, self._missed, self._next_look = b"", 0, 0.0

    async def has_stopped(self) -> bool:
        if monotonic() >= self._next_look:
            beat = await self._store.swap(self.try_id[:8], b"", b"")
            if beat is None:
                raise StoreDown("the heartbeat of a send's first try could not be read")
            is_alive = self._next_look and beat not in (b"", self._last) and beat[8:] <= self.try_id[8:]
            self._missed = 0 if is_alive else self._missed + 1
            self._last, self._next_look = beat, monotonic() + BEAT_SECONDS
        return self._missed > _MISSED_BEATS
