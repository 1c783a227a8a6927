"""Outboxes as the store sees them: a sealed value, a time at which it is due, and a lease.

The store knows nothing of notifications. It offers three things, on which the promises about push notifications rest:

1. A write succeeds only if nobody has written since its read, so no change is lost between processes.
2. One process at a time holds an outbox's lease.
3. An outbox is listed as due once its time has come and no lease is running. So a lease that lapses hands it over.

Times are seconds since 1970, by the clock of the process that writes or asks.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct


class Address(NamedTuple):
    owner: bytes  # 8 bytes, by which the outbox counts against a caller's bounds
    key: bytes


class Row(Struct):
    """`holder` and `held_until` are the lease, which a write leaves as it is."""

    key: bytes
    owner: bytes
    version: bytes  # new at each write
    value: bytes
    last_day: int
    ticket: bytes = b""  # sealed; lets any process open `value` and its registration
    due: float = 0  # zero if there is nothing to do
    waiting_since: float = 0  # zero if no notification waits
    followed: bool = False
    holder: bytes = b""
    held_until: float = 0


class Counts(NamedTuple):
    waiting: int = 0  # outboxes in which a notification waits
    followed: int = 0


class Backlog(NamedTuple):
    counts: Counts = Counts()
    waiting_since: float = 0  # the earliest of all, or zero


class Outboxes(ABC):
    """Methods raise `StoreDown`."""

    @abstractmethod
    async def read(self, key: bytes) -> Row | None: ...

    @abstractmethod
    async def write(self, row: Row, expected: bytes) -> bool:
        """Write if the stored version is `expected`, which is empty for a row that does not exist."""

    @abstractmethod
    async def delete(self, key: bytes) -> None: ...

    @abstractmethod
    async def due(self, count: int) -> list[Address]:
        """About `count` outboxes that are due and not held, those that have waited longest first."""

    @abstractmethod
    async def hold(self, holder: bytes, addresses: Sequence[Address], until: float, *, take: bool) -> list[bool]:
        """Set the end of each lease that `holder` has; with `take`, also of each that nobody has. Zero gives it up."""

    @abstractmethod
    async def counts_of(self, owner: bytes) -> Counts: ...

    @abstractmethod
    async def backlog(self) -> Backlog: ...
