"""Kept connections. aiohttp's connector opens them, with its DNS, TLS and proxies.

aiohttp's own pool would hand out a connection just as the server closes it, and a send is never repeated. So this one
uses an idle connection again only where its origin's `Patience` allows.
"""

import asyncio
import functools
import resource
import select
import socket
import ssl
from collections import OrderedDict
from dataclasses import dataclass, field
from time import monotonic
from weakref import WeakValueDictionary

import aiohttp
from aiohttp.client_proto import ResponseHandler
from msgspec import Struct
from yarl import URL

from gateway.chores import repeat
from gateway.outbound.patience import BRIEF, LONGEST, Patience

_MOST_ORIGINS = 4096
_SWEEP_SECONDS = 1
_READER_SECONDS = 0.2  # between looks at whether a reader has caught up
_HUNG_UP = getattr(select, "POLLRDHUP", select.POLLHUP)
# TCP's own probes keep an idle connection in the tables of NATs and firewalls, and find a peer that has vanished.
_PROBES = [
    (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1),
    (socket.IPPROTO_TCP, getattr(socket, "TCP_KEEPIDLE", None) or vars(socket)["TCP_KEEPALIVE"], 10),  # macOS's name
    (socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 5),
    (socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 6),
]


class _Protocol(ResponseHandler):
    def connection_lost(self, exc: BaseException | None) -> None:
        """TLS reports a close even while reading is paused, and aiohttp would drop what it has yet to parse."""
        if self._reading_paused and self.transport:
            self.force_close()
            self._loop.call_later(_READER_SECONDS, self.connection_lost, exc)
        else:
            super().connection_lost(exc)


class Origin(Struct, frozen=True):
    """A server, and the way to it. Requests share connections only if all of this is the same."""

    url: str
    tls: ssl.SSLContext | None = None
    proxy: str | None = None
    server_name: str | None = None  # for TLS, where `url` has an address


@dataclass(slots=True, weakref_slot=True)
class Group:
    """The connections to one origin."""

    # What the connector is asked for. It has the headers that every request needs, a proxy's credentials among them.
    opening: aiohttp.ClientRequest
    target_prefix: str
    patience: Patience
    ready: "OrderedDict[Connection, None]" = field(default_factory=OrderedDict)
    # An idle connection that was too old to use. It stays open, to show how long the origin keeps one.
    witness: "Connection | None" = None


class Connection(Struct, eq=False):
    group: Group
    opened: aiohttp.connector.Connection
    protocol: ResponseHandler
    descriptor: int
    round_trip: float  # at most: the time that it took to open
    age: float = 0  # how long it had idled before its latest request
    content: aiohttp.StreamReader | None = None  # the body of its latest reply

    @property
    def spoiled(self) -> bool:
        """Whether the server has closed it or written to it. The kernel knows of a close before the event loop does."""
        if self.protocol.should_close or not self.protocol.is_connected():
            return True
        poll = select.poll()
        poll.register(self.descriptor, _HUNG_UP)
        return bool(poll.poll(0))

    @property
    def has_unsent(self) -> bool:
        return bool((transport := self.protocol.transport) and transport.get_write_buffer_size())

    def close(self) -> None:
        if self.has_unsent:  # closing would wait for ever on a server that has stopped reading
            self.protocol.abort()
        self.opened.close()


class Pool:
    """Past `most_idle` idle connections, or an eighth of the process's descriptors, the oldest is closed."""

    def __init__(self, connector: aiohttp.TCPConnector, most_idle: int) -> None:
        self.idle_since: OrderedDict[Connection, float] = OrderedDict()
        self._connector = connector
        connector._factory = functools.partial(_Protocol, loop=asyncio.get_running_loop())  # type: ignore[assignment]
        self._most_idle = min(most_idle, resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 8)
        # A group lives only as long as its connections, since it holds a TLS context that a reload may have replaced.
        self._groups: WeakValueDictionary[Origin, Group] = WeakValueDictionary()
        # Apart from the groups, so that what was learnt outlives a reload, which makes new TLS contexts.
        self._patience = functools.lru_cache(_MOST_ORIGINS)(lambda url, proxy: Patience())
        self._sweeping = asyncio.create_task(repeat(self._sweep, _SWEEP_SECONDS))

    def _new_group(self, origin: Origin) -> Group:
        url, proxy = URL(origin.url, encoded=True), URL(origin.proxy) if origin.proxy else None
        opening = aiohttp.ClientRequest(
            "GET", url, proxy=proxy, ssl=origin.tls or True, server_hostname=origin.server_name
        )
        # RFC 9112, 3.2.2: a proxy that makes no tunnel needs the whole URL.
        prefix = origin.url if proxy and url.scheme == "http" else ""
        return Group(opening, prefix, self._patience(origin.url, origin.proxy))

    def take(self, origin: Origin) -> Connection | None:
        """An idle connection that is safe to use. Those that are passed over are closed, or become the witness."""
        group, now = self._groups.get(origin), monotonic()
        while group and group.ready:
            connection, _ = group.ready.popitem(last=False)
            if (age := self._inspect(connection, now)) is None:
                continue
            if group.witness and age > BRIEF:
                self._inspect(group.witness, now)
            if group.patience.allows(age, connection.round_trip, now):
                del self.idle_since[connection]
                connection.age = age
                return connection
            if group.witness:
                self._drop(connection)
            else:
                group.witness = connection
        return None

    async def open(self, origin: Origin, seconds: float | None) -> Connection:
        group = self._groups[origin] = self._groups.get(origin) or self._new_group(origin)
        asked = monotonic()
        try:
            opened = await self._connector.connect(group.opening, [], aiohttp.ClientTimeout(connect=seconds))
        except TimeoutError as error:
            raise aiohttp.ConnectionTimeoutError(f"Connection timeout to host {origin.url}") from error
        protocol, transport = opened.protocol, opened.transport
        if protocol is None or protocol.closed is None or transport is None or transport.is_closing():
            opened.close()
            raise aiohttp.ServerDisconnectedError
        endpoint = transport.get_extra_info("socket")
        for option in _PROBES:
            endpoint.setsockopt(*option)
        connection = Connection(group, opened, protocol, endpoint.fileno(), monotonic() - asked)
        protocol.closed.add_done_callback(functools.partial(self._lost, connection))
        return connection

    def give_back(self, connection: Connection) -> None:
        """For a connection whose request and reply are both complete."""
        if connection.protocol.should_close or self._connector.closed:
            connection.close()
            return
        self.idle_since[connection] = monotonic()
        connection.group.ready[connection] = None
        if len(self.idle_since) > self._most_idle:
            self._drop(next(iter(self.idle_since)))

    def discard(self, connection: Connection) -> None:
        """Close it, whether it is idle or in use."""
        if connection in self.idle_since:
            self._drop(connection)
        else:
            connection.protocol.abort()
            connection.close()

    async def close(self) -> None:
        self._sweeping.cancel()
        for connection in list(self.idle_since):
            self._drop(connection)
        await self._connector.close()

    def _inspect(self, connection: Connection, now: float) -> float | None:
        """How long an idle connection has idled, or None if it is gone. The origin's `Patience` learns from either."""
        age, patience = now - self.idle_since[connection], connection.group.patience
        if connection.spoiled:
            patience.closed(age, now)
            self._drop(connection)
            return None
        patience.lasted(age)
        return age

    def _lost(self, connection: Connection, closed: asyncio.Future[None]) -> None:
        if not closed.cancelled():
            closed.exception()  # or asyncio would log it
        if connection in self.idle_since:
            self._inspect(connection, monotonic())
        elif (content := connection.content) and not content.is_eof() and not content.exception():
            # After a malformed chunk or our own close, aiohttp would leave the body's reader waiting.
            content.set_exception(aiohttp.ClientPayloadError("The connection closed before the body ended"))

    def _drop(self, connection: Connection) -> None:
        group = connection.group
        del self.idle_since[connection]
        group.ready.pop(connection, None)
        if group.witness is connection:
            group.witness = None
        connection.protocol.abort()
        connection.close()

    async def _sweep(self) -> None:
        now = monotonic()
        for connection in [it for it, since in self.idle_since.items() if now - since > LONGEST]:
            if self._inspect(connection, now) is not None:
                self._drop(connection)
