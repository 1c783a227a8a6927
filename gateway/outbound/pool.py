"""Kept connections.

An ordinary pool can hand out a connection just as the server closes it, and a send is never repeated. So this one uses
an idle connection again only where what it has learnt of the origin's `IdleTimeout` allows.
"""

import asyncio
import functools
import resource
from collections import OrderedDict
from dataclasses import dataclass, field
from time import monotonic
from weakref import WeakValueDictionary

from msgspec import Struct

from gateway.chores import repeat
from gateway.outbound.connecting import Connector
from gateway.outbound.connection import Connection
from gateway.outbound.idle_timeout import ALWAYS_SAFE, LONGEST_IDLE, IdleTimeout
from gateway.outbound.origins import Origin, Route

# A connection that is older than this when a reply ends is closed, so that busy origins follow DNS too.
GREATEST_AGE = 75.0

_MOST_ORIGINS = 4096
_SWEEP_SECONDS = 1


@dataclass(slots=True, weakref_slot=True)
class Group:
    """The connections to one origin."""

    route: Route
    idle_timeout: IdleTimeout
    ready: "OrderedDict[Pooled, None]" = field(default_factory=OrderedDict)
    # A connection that had idled too long to be used. It stays open, to show how long the origin keeps one.
    witness: "Pooled | None" = None


class Pooled(Struct, eq=False):
    """A connection, and what the pool knows of it."""

    connection: Connection
    group: Group
    opened: float
    round_trip: float  # at most: the time that it took to open
    idled: float = 0  # for how long, before its latest request


class Pool:
    """Past `most_idle` idle connections, or an eighth of the process's descriptors, the oldest is closed."""

    def __init__(self, connector: Connector, most_idle: int) -> None:
        self.idle_since: OrderedDict[Pooled, float] = OrderedDict()
        self._all: set[Pooled] = set()
        self._connector = connector
        self._most_idle = min(most_idle, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8)
        # A group lives only as long as its connections, since it holds a TLS context that a reload may have replaced.
        self._groups: WeakValueDictionary[Origin, Group] = WeakValueDictionary()
        # Apart from the groups, so that what was learnt outlives a reload, which makes new TLS contexts.
        self._idle_timeouts = functools.lru_cache(_MOST_ORIGINS)(lambda url, proxy: IdleTimeout())
        self._sweeping = asyncio.create_task(repeat(self._sweep, _SWEEP_SECONDS))

    def group(self, origin: Origin) -> Group:
        if (group := self._groups.get(origin)) is None:
            group = self._groups[origin] = Group(Route(origin), self._idle_timeouts(origin.url, origin.proxy))
        return group

    def take(self, group: Group) -> Pooled | None:
        """An idle connection that is safe to use. Those that are passed over are closed, or become the witness."""
        now = monotonic()
        while group.ready:
            pooled, _ = group.ready.popitem(last=False)
            if (idled := self._inspect(pooled, now)) is None:
                continue
            if group.witness and idled > ALWAYS_SAFE:
                self._inspect(group.witness, now)
            if group.idle_timeout.allows(idled, pooled.round_trip, now):
                del self.idle_since[pooled]
                pooled.idled = idled
                return pooled
            if group.witness:
                self._drop(pooled)
            else:
                group.witness = pooled
        return None

    async def open(self, group: Group, seconds: float | None) -> Pooled:
        """The connection comes back to the pool by itself, whenever a reply ends on it."""
        asked = monotonic()
        connection = await self._connector.connect(group.route, seconds)
        now = monotonic()
        self._all.add(pooled := Pooled(connection, group, now, now - asked))
        connection.on_reply_end = functools.partial(self._give_back, pooled)
        connection.on_close = functools.partial(self._closed, pooled)
        return pooled

    def close(self) -> None:
        self._sweeping.cancel()
        self._most_idle = 0  # for a connection that is still being opened
        for pooled in list(self._all):
            self._drop(pooled)

    def _give_back(self, pooled: Pooled) -> None:
        now = monotonic()
        if not pooled.connection.reusable or now - pooled.opened > GREATEST_AGE:
            pooled.connection.close()
            return
        self.idle_since[pooled] = now
        pooled.group.ready[pooled] = None
        if len(self.idle_since) > self._most_idle:
            self._drop(next(iter(self.idle_since)))

    def _inspect(self, pooled: Pooled, now: float) -> float | None:
        """How long an idle connection has idled, or None if it is gone. Its `IdleTimeout` learns from either."""
        if pooled.connection.has_news():
            pooled.connection.close()
            return None
        idled = now - self.idle_since[pooled]
        pooled.group.idle_timeout.lasted(idled)
        return idled

    def _closed(self, pooled: Pooled) -> None:
        if pooled in self.idle_since and not pooled.connection.discarded:
            now = monotonic()
            pooled.group.idle_timeout.closed(now - self.idle_since[pooled], now)
        self._forget(pooled)

    def _drop(self, pooled: Pooled) -> None:
        """Close a connection for the pool's own reasons, which say nothing about the origin."""
        self._forget(pooled)
        pooled.connection.close()

    def _forget(self, pooled: Pooled) -> None:
        self._all.discard(pooled)
        self.idle_since.pop(pooled, None)
        pooled.group.ready.pop(pooled, None)
        if pooled.group.witness is pooled:
            pooled.group.witness = None

    async def _sweep(self) -> None:
        now = monotonic()
        for pooled in [it for it, since in self.idle_since.items() if now - since > LONGEST_IDLE]:
            if self._inspect(pooled, now) is not None:
                self._drop(pooled)
