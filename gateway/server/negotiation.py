"""Which dialect and binding a request is in."""

from aiohttp import web

from gateway.protocol.bindings.binding import A2A_JSON, JSON, Envelope
from gateway.protocol.bindings.jsonrpc import JsonRpcEnvelope
from gateway.protocol.bindings.rest import RestEnvelope
from gateway.protocol.dialects import DIALECTS, V0_3, V0_3_REST, V1_0, dialect_of
from gateway.protocol.errors import GatewayError, Problem
from gateway.server.routes import Route


def negotiate(request: web.BaseRequest, route: Route) -> tuple[Envelope, GatewayError | None]:
    """The envelope to answer in, and what is wrong with the version, if anything."""
    written = request.headers.get("A2A-Version", "").strip()
    if not written and "?" in request.raw_path:
        written = next((value for name, value in request.query.items() if name.lower() == "a2a-version"), "")
    asked = (DIALECTS.get(written) or dialect_of(written)) if written else None
    complaint = ""
    if written and not asked:
        complaint = f"A2A-Version {written[:40]!r} is not supported. Send one of: {', '.join(DIALECTS)}."

    envelope: Envelope
    if route.rest:
        dialect = V0_3_REST if route.under_v1 and asked is not V1_0 else V1_0
        if asked and asked.major != dialect.major:
            complaint = f"This path is of A2A 1.0. The paths of {asked.version} are under /v1/."
        labels = request.headers.get("Content-Type", "") + request.headers.get("Accept", "")
        content_type = A2A_JSON if dialect.major and A2A_JSON in labels.lower() else JSON
        envelope = RestEnvelope(dialect, route.rest, request.query, content_type)
    else:
        if route.pinned and asked and asked is not route.pinned:
            complaint = f"This URL is for A2A {route.pinned.version}, and A2A-Version says {asked.version}."
        # Whoever names a version that we do not know is at least on 1.0, which brought the header.
        envelope = JsonRpcEnvelope(route.pinned or asked or (V1_0 if written else V0_3))
    return envelope, GatewayError(Problem.VERSION_NOT_SUPPORTED, complaint) if complaint else None
