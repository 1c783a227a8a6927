"""Posting to callers' webhooks, and never to a private address.

The address is checked again when the socket is opened, so changing a name's DNS after registration does not get past
the check. Redirects are not followed.
"""

import asyncio
import ipaddress
import socket
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from aiohappyeyeballs import AddrInfoType
from yarl import URL

from gateway.outbound.client import Client
from gateway.outbound.connecting import Connector, Resolve
from gateway.outbound.errors import ConnectFailed, HttpError
from gateway.outbound.origins import Origin
from gateway.protocol.errors import GatewayError, Problem, plain_refusal
from gateway.protocol.model import Json

_LOOKUP_SECONDS = 5
POST_SECONDS = 20
_LINGER_SECONDS = 1
_MOST_IDLE = 256
_MAX_TEXT = 8192
# `is_global` admits some of these: they embed an IPv4 address, or are reserved.
_SPECIAL = [
    *map(ipaddress.ip_network, ("::/96", "::ffff:0:0/96", "64:ff9b::/96", "64:ff9b:1::/48", "2002::/16", "fec0::/10")),
    *map(ipaddress.ip_network, ("192.0.0.0/24", "168.63.129.16/32")),
]


def is_public(host: str) -> bool:
    address = ipaddress.ip_address(host)
    return address.is_global and not address.is_multicast and not any(address in network for network in _SPECIAL)


def _public_socket(address: Any) -> socket.socket:
    family, kind, protocol, _, (host, *_) = address
    if not is_public(host):
        raise OSError("the webhook's address is not public")
    return socket.socket(family, kind, protocol)


def _refused(complaint: str) -> GatewayError:
    return plain_refusal(Problem.INVALID_PARAMS, f"The webhook's {complaint}.")


def is_accepted(status: int) -> bool:
    return 200 <= status < 300


def not_accepted(status: int) -> GatewayError:
    return GatewayError(Problem.WEBHOOK_FAILED, f"The webhook answered {status}.", cause=f"webhook: HTTP {status}")


class Webhooks:
    def __init__(self, resolve: Resolve | None = None) -> None:
        self._threads = ThreadPoolExecutor(8, "webhook-dns")
        self._resolve = resolve or self._resolve_on_own_threads
        self._guarded, self._allowed = (
            Client(Connector(self._resolve, socket_factory), most_idle=_MOST_IDLE)
            for socket_factory in (_public_socket, None)
        )

    async def close(self) -> None:
        self._guarded.pool.close()
        self._allowed.pool.close()
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _resolve_on_own_threads(self, host: str, port: int) -> Sequence[AddrInfoType]:
        """Callers choose these names, so a slow one must not hold up the lookups of upstreams."""
        return await asyncio.wrap_future(self._threads.submit(socket.getaddrinfo, host, port, type=socket.SOCK_STREAM))

    async def check(self, webhook: Json, allow_hosts: Collection[str]) -> None:
        """Raises `GatewayError` for a push configuration that the gateway would not deliver to."""
        authentication = webhook.get("authentication", {})
        texts = [webhook.get("token", ""), authentication.get("credentials", ""), *authentication.get("schemes", ())]
        if sum(map(len, texts)) > 2 * _MAX_TEXT or not all(text.isascii() and text.isprintable() for text in texts):
            raise _refused(f"token and authentication must be printable ASCII, at most {2 * _MAX_TEXT} bytes in all")
        url = _parse(webhook.get("url", ""))
        if url.host in allow_hosts:
            return
        if url.scheme != "https":
            raise _refused("URL must be https, unless the operator lists its host in `push.allow_hosts`")
        try:
            addresses = [str(ipaddress.ip_address(url.host or ""))]
        except ValueError:
            addresses = await self._addresses(url)
        # An unknown name and a private one get the same message, so that a caller cannot learn which private names
        # exist.
        if not addresses or not all(map(is_public, addresses)):
            raise _refused("host must resolve to public addresses, unless the operator lists it in `push.allow_hosts`")

    async def _addresses(self, url: URL) -> list[str]:
        try:
            async with asyncio.timeout(_LOOKUP_SECONDS):
                found = await self._resolve(url.raw_host or "", url.port or 0)
        except (OSError, UnicodeError):
            return []
        return [address[0] for *_, address in found]

    async def post(self, address: str, headers: dict[str, str], body: bytes, allow_hosts: Collection[str]) -> int:
        """The webhook's status."""
        url = _parse(address)
        allowed = url.host in allow_hosts
        if not allowed and url.scheme != "https":
            raise GatewayError(Problem.FORBIDDEN, "The webhook's host is no longer allowed.")
        http = self._allowed if allowed else self._guarded
        try:
            async with asyncio.timeout(POST_SECONDS) as deadline:
                origin = Origin(str(url.origin()))
                reply = await http.request(origin, "POST", url.raw_path_qs, headers, body, timed_out=deadline.expired)
        except (HttpError, TimeoutError) as error:
            # The host is left out, since it is the caller's and may hold a secret.
            cause = (
                f"webhook: {error.reason if isinstance(error, ConnectFailed) else str(error) or 'no answer in time'}"
            )
            raise GatewayError(Problem.WEBHOOK_FAILED, "The webhook cannot be reached.", cause=cause) from None
        reply.close_soon(_LINGER_SECONDS)
        return reply.status


def _parse(address: str) -> URL:
    try:
        url = URL(address[: _MAX_TEXT + 1])
        if url.scheme in ("http", "https") and url.host and url.port and len(address) <= _MAX_TEXT:
            if url.user is None and url.password is None:
                return url
            raise _refused("URL must hold no user name or password; use `authentication`")
    except ValueError:
        pass
    raise _refused("`url` must be a full https URL")
