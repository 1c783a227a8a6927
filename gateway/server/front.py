"""The public listener's handler: every request ends here in a reply or a declared error, and is reported once."""

import asyncio
import logging
import random
import re
from collections.abc import Callable
from time import monotonic

from aiohttp import web

from gateway.protocol.errors import AgentError, GatewayError, Problem
from gateway.protocol.operations import SENDS, STREAMS
from gateway.proxy import downstream
from gateway.proxy.exchange import Exchange, Exchanges
from gateway.proxy.ownership import store_down
from gateway.server.negotiation import negotiate
from gateway.server.routes import CALL, Route
from gateway.server.site import Site
from gateway.store.contract import StoreDown
from gateway.telemetry.call import Call, Outcome

logger = logging.getLogger(__name__)

_REQUEST_ID = re.compile(r"[A-Za-z0-9._:=+/@-]{1,128}")
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}(-[!-~]{1,200})?")
_OUTCOMES: dict[str, Outcome] = {"caller": "refused", "upstream": "upstream_failed", "gateway": "gateway_failed"}
_DELIVERIES = {
    "not_sent": "The message did not reach the agent, and may be sent again.",
    "unknown": "The agent may have acted on the message.",
}


class Front:
    """`site` is swapped by a reload. `begin` and `report` are given each call at its start and its end."""

    def __init__(
        self, site: Site, exchanges: Exchanges, begin: Callable[[Call], None] | None, report: Callable[[Call], None]
    ) -> None:
        self.site = site
        self._exchanges = exchanges
        self._begin = begin
        self._report = report

    async def handle(self, request: web.BaseRequest) -> web.StreamResponse:
        site = self.site
        route = site.router.route(request.method, request.rel_url.raw_path)
        envelope, bad_version = negotiate(request, route)
        call = self._start(site, request, route)
        call.dialect = envelope.dialect.version
        if route.kind is CALL:
            call.binding, call.method = envelope.binding, envelope.operation or ""
        headers = {"X-Request-Id": call.request_id, "Server": "a2a-gateway"}
        exchange = Exchange(self._exchanges, site.limits, request, call, envelope, headers, asyncio.current_task())
        self._exchanges.open.add(exchange)
        try:
            if error := await _attempt(site, exchange, route, bad_version):
                call.error = error = _with_outcome(error, exchange)
                call.outcome = "agent_error" if isinstance(error, AgentError) else _OUTCOMES[error.problem.party]
                exchange.release()
                await _refuse(site, exchange, route, error)
        except (asyncio.CancelledError, ConnectionError):
            if not call.error:
                call.outcome = "disconnected"
            if exchange.response is None:
                call.status = 499
            if request.transport:
                request.transport.abort()
            raise asyncio.CancelledError from None
        finally:
            exchange.close()
            call.lost = exchange.lost or None
            self._report(call)
        assert exchange.response is not None
        return exchange.response

    def _start(self, site: Site, request: web.BaseRequest, route: Route) -> Call:
        headers = request.headers
        request_id = headers.get("X-Request-Id")
        if not request_id or not _REQUEST_ID.fullmatch(request_id):
            request_id = f"{random.getrandbits(96):024x}"
        call = Call(request_id, monotonic(), route.agent.name if route.agent else "")
        call.address = site.addresses.caller(request)
        if (traceparent := headers.get("traceparent")) and _TRACEPARENT.fullmatch(traceparent):
            call.traceparent, call.tracestate = traceparent, headers.get("tracestate", "")
        if self._begin:
            self._begin(call)
        return call


async def _attempt(
    site: Site, exchange: Exchange, route: Route, bad_version: GatewayError | None
) -> GatewayError | None:
    try:
        if len(exchange.all.open) > exchange.limits.open_calls:
            message = "The gateway has too many open calls (`limits.open_calls`). Try again shortly."
            return GatewayError(Problem.UNAVAILABLE, message, retry_after=1)
        await site.serve(exchange, route, bad_version)
    except (GatewayError, StoreDown) as error:
        _drop_frames(error)
        return error.noting() if isinstance(error, GatewayError) else store_down(error)
    except asyncio.CancelledError:
        if reason := exchange.interruption():
            return reason
        raise
    except Exception as error:
        if isinstance(error, ConnectionError) and (exchange.response is not None or not exchange.request.transport):
            raise
        logger.exception("a call failed unexpectedly (request %s)", exchange.call.request_id)
        return GatewayError(Problem.INTERNAL_ERROR, "The gateway failed. Give its operator this request's id.")
    return None


def _drop_frames(error: BaseException | None) -> None:
    """Tracebacks form cycles with the frames that hold a call's bodies, and the collector runs seldom."""
    while error:
        error.__traceback__, error = None, error.__cause__ or error.__context__


def _with_outcome(error: GatewayError, exchange: Exchange) -> GatewayError:
    """Say what became of a send, and name the task that the caller can still get."""
    if isinstance(error, AgentError):
        return error
    facts, notes = {}, []
    serious = error.problem.party != "caller"
    if exchange.envelope.operation in SENDS:
        facts["delivery"] = delivery = "unknown" if exchange.sent else "not_sent"
        notes += [f"{_DELIVERIES[delivery]} (delivery: {delivery})"] if serious and not exchange.call.events else []
    if serious and exchange.call.task_id and exchange.envelope.operation in SENDS | STREAMS:
        facts["taskId"] = exchange.call.task_id
        notes.append(f"Get task {exchange.call.task_id[:200]} to learn its state.")
    error = error.noting(**facts)
    if facts.get("delivery") == "unknown":
        error.retry_after = None  # HTTP libraries repeat a request that gets one
    error.message = " ".join([error.message, *notes])
    return error


async def _refuse(site: Site, exchange: Exchange, route: Route, error: GatewayError) -> None:
    if exchange.writing:  # nothing can follow half a reply
        raise ConnectionAbortedError
    metadata = site.resource_metadata(exchange, route) if error.challenge is not None else ""
    await downstream.refuse(exchange, error, metadata)
