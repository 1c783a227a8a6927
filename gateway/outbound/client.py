"""One HTTP request on a kept connection. It follows no redirect, keeps no cookie, and has no limit to use up."""

import contextlib
from collections.abc import Callable, Mapping
from time import monotonic
from typing import Self

from multidict import istr

from gateway.outbound.connecting import Connector
from gateway.outbound.errors import ConnectionLost
from gateway.outbound.origins import Origin
from gateway.outbound.pool import Pool, Pooled
from gateway.outbound.response import Response

_MOST_IDLE = 2048
_KEEP_ALIVE = istr("Keep-Alive")


class Client:
    def __init__(self, connector: Connector | None = None, *, most_idle: int = _MOST_IDLE) -> None:
        self.pool = Pool(connector or Connector(), most_idle)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.pool.close()

    async def request(
        self,
        origin: Origin,
        method: str,
        target: str,
        headers: Mapping[str, str],
        body: bytes = b"",
        *,
        connect_seconds: float | None = None,
        retry: bool = False,
        on_sent: Callable[[], None] | None = None,
        timed_out: Callable[[], bool] | None = None,
    ) -> Response:
        """Returns once the reply's headers have come. Raises an `HttpError`.

        `target` is a path and a query, as they go on the wire. With `retry`, a request that loses its connection is
        made once more, on a new one. `on_sent` is called as the first byte leaves. If the request is cancelled,
        `timed_out` tells whether that is because the server took too long.
        """
        group = self.pool.group(origin)
        head = group.route.request_head(method, target, headers, len(body))
        pooled = self.pool.take(group) or await self.pool.open(group, connect_seconds)
        if on_sent:
            on_sent()
        if retry:
            with contextlib.suppress(ConnectionLost):
                return await _exchange(pooled, head, body, timed_out)
            pooled = await self.pool.open(group, connect_seconds)
        return await _exchange(pooled, head, body, timed_out)


async def _exchange(pooled: Pooled, head: bytes, body: bytes, timed_out: Callable[[], bool] | None) -> Response:
    idle_timeout, idled = pooled.group.idle_timeout, pooled.idled
    try:
        response = await pooled.connection.exchange(head, body)
    except BaseException as error:
        # Only a loss or a silence is evidence about the origin. A caller who hangs up is none.
        lost = isinstance(error, ConnectionLost) and not pooled.connection.discarded
        if lost or (timed_out and timed_out()):
            idle_timeout.unanswered(idled, monotonic())
        raise
    idle_timeout.answered(idled, response.headers.get(_KEEP_ALIVE))
    return response
