"""What every listener does with a request: it ends in a reply or a declared error, and is reported once."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from gateway.bounds.leases import CallerLeft, Lease, Leases
from gateway.config.schema import Limits
from gateway.core.failures import explain
from gateway.core.requests import Events, Reply, Request, Result
from gateway.protocol.errors import GatewayError
from gateway.telemetry.call import CallReport


class Exchange(Protocol):
    """One request in a listener's own terms. A write raises `ConnectionError` if the caller has left."""

    def reply(self, request: Request) -> Awaitable[Reply]: ...

    def respond(self, result: Result) -> Awaitable[None]: ...

    def stream(self, events: Events) -> Awaitable[None]: ...

    def refuse(self, error: GatewayError) -> Awaitable[None]: ...

    def abandon(self) -> None:
        """The caller has left, or can be told nothing more."""


class Calls:
    """Opens and closes calls. The `begin` and `end` callbacks get each call's report."""

    def __init__(
        self, leases: Leases, begin: Callable[[CallReport], None] | None, end: Callable[[CallReport], None]
    ) -> None:
        self._leases, self._begin, self._end = leases, begin, end

    def begin(self, limits: Limits, report: CallReport) -> Lease:
        """The call must go on to `serve`, and then to `end`."""
        if self._begin:
            self._begin(report)
        return self._leases.begin(limits, report)

    def end(self, lease: Lease) -> None:
        lease.close()
        self._end(lease.report)


async def serve(request: Request, exchange: Exchange) -> None:
    """Write the reply, or the error that takes its place. If neither can be written, the exchange is abandoned."""
    lease, answered = request.lease, False
    try:
        error = await _reply(request, exchange)
        if isinstance(error, CallerLeft):
            return
        if error:
            lease.let_finish()
            with lease.scope():
                await exchange.refuse(error)
        answered = True
    except (ConnectionError, GatewayError):
        pass  # the caller has left, or does not read the error either
    finally:
        if not answered:
            if not request.report.error:
                request.report.outcome = "disconnected"
            exchange.abandon()


async def _reply(request: Request, exchange: Exchange) -> GatewayError | None:
    """Write the reply, or return the error to write."""
    try:
        with request.lease.scope():
            request.lease.require_room()
            reply = await exchange.reply(request)
            if isinstance(reply, GatewayError):
                return reply
            await (exchange.respond(reply) if isinstance(reply, Result) else exchange.stream(reply))
    except ConnectionError:  # the core declares its own failures, so this is from a write to the caller
        raise
    except Exception as raised:
        return explain(raised, request)
    return None
