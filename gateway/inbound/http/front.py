"""The public listener's handler, which turns each HTTP request into a call."""

from collections.abc import Awaitable

from aiohttp import web
from msgspec import Struct

from gateway.core.handling import Core
from gateway.core.requests import Events, Reply, Request, Result
from gateway.inbound.calls import Calls, serve
from gateway.inbound.http.connection import Connection
from gateway.inbound.http.listener import on_disconnect
from gateway.inbound.http.routes import CALL, Kind, Route
from gateway.inbound.http.site import Site
from gateway.inbound.reports import begin_report
from gateway.protocol.bindings.binding import JSON
from gateway.protocol.bindings.negotiation import Negotiated, negotiate_jsonrpc, negotiate_rest
from gateway.protocol.bindings.rest import RestEnvelope
from gateway.protocol.errors import GatewayError


class Front:
    """`site` is swapped by a reload."""

    def __init__(self, core: Core, calls: Calls) -> None:
        self.site = Site(core)
        self._calls = calls

    async def handle(self, http: web.BaseRequest) -> web.StreamResponse:
        site, headers = self.site, http.headers
        route = site.route(http.method, http.rel_url.raw_path)
        envelope, bad_version = _negotiate(http, route)
        report = begin_report(headers, envelope.dialect.version, site.addresses.caller(http))
        if route.agent:
            route.agent.take_call(report, route.agent_id)
        if route.kind is CALL:
            report.binding, report.method = envelope.binding, envelope.operation or ""
        lease = self._calls.begin(site.limits, report)
        connection = Connection(http, site.addresses, envelope, lease, report)
        request = Request(connection, envelope, route.agent_id, headers, lease, report, connection.headers, bad_version)
        on_disconnect(http, lease.caller_left)
        try:
            await serve(request, _Exchange(site, route, connection, request))
        finally:
            # aiohttp reads on for up to ten seconds after a refused upload, and would not notice a lost connection.
            on_disconnect(http, None if http.content.is_eof() else http.content.feed_eof)
            self._calls.end(lease)
        # An abandoned call may have no response. aiohttp needs one, though it cannot write to the closed connection.
        return web.Response() if connection.response is None else connection.response


class _Exchange(Struct, frozen=True):
    site: Site
    route: Route
    connection: Connection
    request: Request

    def reply(self, request: Request) -> Awaitable[Reply]:
        return self.site.serve(self.route, request, self.connection.http)

    def respond(self, result: Result) -> Awaitable[None]:
        content_type = self.request.envelope.content_type if self.route.kind is CALL else JSON
        return self.connection.respond(result.status, result.body, content_type)

    def stream(self, events: Events) -> Awaitable[None]:
        return self.connection.stream(events)

    def refuse(self, error: GatewayError) -> Awaitable[None]:
        if self.route.kind is Kind.PUSH:  # JSON-RPC's 200 would acknowledge the notification
            error.status = max(error.status, 400)
        metadata = "" if error.challenge is None else self.site.resource_metadata(self.connection.http, self.route)
        return self.connection.refuse(error, metadata)

    def abandon(self) -> None:
        if self.connection.response is None:
            self.request.report.status = 499
        if transport := self.connection.http.transport:
            transport.abort()


def _negotiate(http: web.BaseRequest, route: Route) -> Negotiated:
    written = http.headers.get("A2A-Version", "").strip()
    if not written and "?" in http.raw_path:
        written = next((value for name, value in http.query.items() if name.lower() == "a2a-version"), "")
    if not route.rest:
        return negotiate_jsonrpc(written, route.pinned)
    if route.pinned:
        return RestEnvelope(route.pinned, route.rest, {}, JSON), None
    labels = http.headers.get("Content-Type", "") + http.headers.get("Accept", "")
    return negotiate_rest(written, route.rest, http.query, labels, under_v1=route.under_v1)
