"""A listening socket with aiohttp's low-level server on it."""

import socket
import ssl
from collections.abc import Awaitable, Callable

from aiohttp import web

from gateway.config.schema import Limits
from gateway.config.values import Address

_BACKLOG = 4096
_CLOSING_SECONDS = 0.5


class Listener:
    def __init__(self, handler: Callable[[web.BaseRequest], Awaitable[web.StreamResponse]], limits: Limits) -> None:
        server = web.Server(
            handler,
            handler_cancellation=True,
            access_log=None,
            keepalive_timeout=limits.idle_seconds,
            max_field_size=limits.header_bytes,
            read_bufsize=1 << 16,
        )
        self._limits = limits
        self._runner = web.ServerRunner(server, shutdown_timeout=_CLOSING_SECONDS)
        self._site: web.SockSite | None = None

    async def open(self, address: Address, context: ssl.SSLContext | None = None) -> Address:
        """Returns the address in use, which differs for port 0. Raises `OSError`."""
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        listening = socket.create_server(address, family=family, dualstack_ipv6=address.host == "::")
        if hasattr(socket, "TCP_USER_TIMEOUT"):
            # Connections inherit it, so the kernel ends one whose last bytes stay unread after its call has ended.
            milliseconds = int(2000 * self._limits.write_seconds)
            listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
        await self._runner.setup()
        self._site = web.SockSite(self._runner, listening, ssl_context=context, backlog=_BACKLOG)
        await self._site.start()
        return Address(address.host, listening.getsockname()[1])

    async def stop_accepting(self) -> None:
        if self._site:
            await self._site.stop()

    async def close(self) -> None:
        await self._runner.cleanup()
