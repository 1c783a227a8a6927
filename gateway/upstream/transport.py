"""What carries a call to an upstream and its reply back. Bodies and events are JSON text, whatever is on the wire."""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple, Protocol

from multidict import CIMultiDict, MultiMapping

from gateway.bounds.leases import Lease
from gateway.protocol.bindings.binding import Request
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.jsontext import Buffer
from gateway.upstream.replicas import Replica

Sign = Callable[[str, str, Mapping[str, str], bytes], Awaitable[Mapping[str, str]]]

LINGER_SECONDS = 1  # how long a stream may take to close by itself after its last event


class GrpcPort(NamedTuple):
    """The gRPC port on a replica's host, by default that of its origin. A card can turn TLS on, but never off."""

    number: int | None = None
    tls: bool = False


class Reply(Protocol):
    """It must be read to its end, or closed. Reads raise `Broken` if the connection breaks."""

    @property
    def status(self) -> int:
        """HTTP's, or the one that stands for gRPC's."""

    @property
    def headers(self) -> MultiMapping[str]: ...

    @property
    def labelled(self) -> bool:
        """Whether the reply is labelled as a stream. Some upstreams stream without saying so."""

    @property
    def unfinished(self) -> int:
        """The bytes that it holds of an event that is not complete yet."""

    async def body(self) -> Buffer: ...

    async def events(self, read_timeout: float | None) -> list[Buffer] | None:
        """The events that the next read completes, which may be none. None once the stream has ended.

        Raises `TimeoutError`, and loses nothing, if no byte comes within `read_timeout` seconds.
        """

    def close(self, *, finished: bool) -> None: ...

    def discard_connection(self) -> None:
        """No later call gets a reply from the connection that carried this one, if replies on it can be confused."""


class Transport(Protocol):
    async def send(
        self,
        replica: Replica,
        target: str,
        request: Request,
        headers: CIMultiDict[str],
        lease: Lease,
        *,
        streaming: bool,
        sign: Sign | None,
        on_sent: Callable[[], None],
    ) -> Reply:
        """Make a call, once. Raises `NotConnected`, `Broken` or another `GatewayError`.

        It calls `on_sent` as the first byte leaves. A result could not say so for a call that is cancelled.
        """


def too_large(lease: Lease, *, event: bool) -> GatewayError:
    what, key = ("An event", "event_bytes") if event else ("The agent's reply", "body_bytes")
    message = f"{what} is over the limit of {getattr(lease.limits, key)} bytes (`limits.{key}`)."
    return GatewayError(Problem.INVALID_AGENT_RESPONSE, message, cause=f"limits.{key}")
