"""The HTTP client for upstreams and issuers. It keeps no cookies, and no limit that one agent could use up."""

import asyncio
import select
from collections.abc import AsyncIterator
from typing import Any

import aiohttp
from aiohttp.connector import Connection

# A send is never repeated, so it must not race the upstream's closing of an idle connection. Common servers close one
# after 2 s (gunicorn) or 5 s (uvicorn, Node); ours are dropped before that.
IDLE_SECONDS = 1.5
SLICE = 1 << 18
_HUNG_UP = getattr(select, "POLLRDHUP", select.POLLHUP)
_MAX_STALE = 100
_ALWAYS_BUFFERED = 1 << 13  # the kernel takes this much, whether or not the peer reads


class Connector(aiohttp.TCPConnector):
    """Never hands out a connection that the kernel knows to be closed, though the event loop has not seen it yet."""

    async def connect(self, req: aiohttp.ClientRequest, traces: Any, timeout: aiohttp.ClientTimeout) -> Connection:
        connection = await super().connect(req, traces, timeout)
        for _ in range(_MAX_STALE):
            if not _hung_up(connection):
                break
            connection.close()
            connection = await super().connect(req, traces, timeout)
        if int(req.headers.get("Content-Length", 0)) > _ALWAYS_BUFFERED and (transport := connection.transport):
            connection.add_callback(lambda: _abandon_unsent(transport))
        return connection


def _abandon_unsent(transport: asyncio.Transport) -> None:
    """Closing would wait for ever on a server that has stopped reading the request."""
    if transport.get_write_buffer_size():
        transport.abort()


def _hung_up(connection: Connection) -> bool:
    transport = connection.transport
    if transport is None or transport.is_closing():
        return True
    poll = select.poll()
    poll.register(transport.get_extra_info("socket"), _HUNG_UP)
    return bool(poll.poll(0))


def open_session() -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=Connector(limit=0, keepalive_timeout=IDLE_SECONDS, happy_eyeballs_delay=0.25),
        cookie_jar=aiohttp.DummyCookieJar(),
        read_bufsize=1 << 16,
        max_field_size=1 << 15,
    )


async def in_slices(body: bytes) -> AsyncIterator[bytes]:
    """Lets a large body leave at the peer's pace, with no second copy of it in the transport."""
    for start in range(0, len(body), SLICE):
        yield body[start : start + SLICE]
