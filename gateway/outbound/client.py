"""One HTTP request on a kept connection, written and parsed by aiohttp.

It follows no redirect, keeps no cookie, and has no limit that one agent could use up. `aiohttp.ClientSession` is not
used: with all of those turned off, its layers still cost a fifth of a whole send's CPU.
"""

import asyncio
import contextlib
from collections.abc import Mapping
from time import monotonic
from typing import Self

import aiohttp
from aiohttp.abc import AbstractResolver
from aiohttp.http import HttpProcessingError, StreamWriter
from msgspec import Struct
from multidict import CIMultiDictProxy, istr

from gateway.outbound.pool import Connection, Origin, Pool

# What a request, or a read of its reply, may raise.
BROKEN = (aiohttp.ClientError, HttpProcessingError, OSError)

_MOST_IDLE = 2048
_SLICE = 1 << 18
_CONTENT_LENGTH, _KEEP_ALIVE = istr("Content-Length"), istr("Keep-Alive")


class Response(Struct, eq=False):
    """A reply whose headers have come. Its connection is kept if its body ends before it is closed."""

    status: int
    headers: CIMultiDictProxy[str]
    content: aiohttp.StreamReader
    _pool: Pool
    _connection: Connection | None
    _upload: asyncio.Task[None] | None
    _carrier: Connection

    def close(self) -> None:
        if (connection := self._connection) is None:
            return
        self._connection = None
        # A server may answer before it has read the request. The next one must not follow half of that.
        if (self._upload and self._upload.cancel()) or connection.has_unsent or not self.content.is_eof():
            connection.close()
        else:
            self._pool.give_back(connection)

    def discard_connection(self) -> None:
        self._pool.discard(self._carrier)

    def close_soon(self, seconds: float) -> None:
        """For a body that nobody needs: it gets a moment to end, so that the connection can be kept."""
        if self._connection is not None:
            asyncio.get_running_loop().call_later(seconds, self.close)


class Client:
    def __init__(
        self,
        *,
        most_idle: int = _MOST_IDLE,
        inflates: bool = True,
        resolver: AbstractResolver | None = None,
        socket_factory: aiohttp.SocketFactoryType | None = None,
    ) -> None:
        self.pool = Pool(aiohttp.TCPConnector(limit=0, resolver=resolver, socket_factory=socket_factory), most_idle)
        self._inflates = inflates
        self._loop = asyncio.get_running_loop()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.pool.close()

    async def request(
        self,
        origin: Origin,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes = b"",
        connect_seconds: float | None = None,
    ) -> Response:
        """`target` is a path and a query, as they go on the wire. Only a GET is ever made twice."""
        connection = self.pool.take(origin) or await self.pool.open(origin, connect_seconds)
        if method == "GET":
            with contextlib.suppress(aiohttp.ClientConnectionError):
                return await self._exchange(connection, method, target, headers, body)
            connection = await self.pool.open(origin, connect_seconds)
        return await self._exchange(connection, method, target, headers, body)

    async def _exchange(
        self, connection: Connection, method: str, target: str, headers: Mapping[str, str], body: bytes
    ) -> Response:
        group, protocol, upload = connection.group, connection.protocol, None
        sent = group.opening.headers.copy()
        for name, value in headers.items():  # `update` would keep both of two names that differ only in case
            sent[name] = value
        if method != "GET":
            sent[_CONTENT_LENGTH] = str(len(body))
        try:
            protocol.set_response_params(
                read_until_eof=True, auto_decompress=self._inflates, read_bufsize=1 << 16, max_field_size=1 << 15
            )
            writer = StreamWriter(protocol, self._loop)
            await writer.write_headers(f"{method} {group.target_prefix}{target} HTTP/1.1", sent)
            await writer.write(body[:_SLICE], drain=False)
            if len(body) > _SLICE:
                upload = asyncio.create_task(_write_rest(writer, body))
            reply, content = await protocol.read()
            while 100 <= reply.code < 200 and reply.code != 101:  # an interim reply
                reply, content = await protocol.read()
        except BaseException as error:
            if upload:
                upload.cancel()
            connection.close()
            group.patience.unanswered(connection.age, monotonic())
            if isinstance(error, HttpProcessingError):
                raise aiohttp.ClientResponseError(group.opening.request_info, (), status=error.code) from None
            raise
        group.patience.answered(connection.age, reply.headers.get(_KEEP_ALIVE))
        connection.content = content
        response = Response(reply.code, reply.headers, content, self.pool, connection, upload, connection)
        content.on_eof(response.close)
        return response


async def _write_rest(writer: StreamWriter, body: bytes) -> None:
    """A large body leaves at the server's pace, with no second copy of it in the transport."""
    with contextlib.suppress(*BROKEN):  # the wait for the reply fails too, and tells why
        for start in range(_SLICE, len(body), _SLICE):
            await writer.drain()
            await writer.write(memoryview(body)[start : start + _SLICE], drain=False)
