"""Which dialect and binding an HTTP request is in, and how it is refused."""

from collections.abc import Mapping

from gateway.protocol.bindings.agno import AgnoEnvelope
from gateway.protocol.bindings.binding import A2A_JSON, JSON, Envelope
from gateway.protocol.bindings.jsonrpc import JsonRpcEnvelope
from gateway.protocol.bindings.rest import Match, RestEnvelope
from gateway.protocol.dialects import DIALECTS, V0_3, V0_3_REST, V1_0, dialect_of
from gateway.protocol.dialects.dialect import Dialect
from gateway.protocol.errors import GatewayError, Problem, plain_refusal
from gateway.protocol.operations import STREAMS

# The envelope to answer in, and what is wrong with the version, if anything.
Negotiated = tuple[Envelope, GatewayError | None]


def _asked(written: str) -> tuple[Dialect | None, GatewayError | None]:
    if not written:
        return None, None
    if dialect := DIALECTS.get(written) or dialect_of(written):
        return dialect, None
    return None, _refusal(f"A2A-Version {written[:40]!r} is not supported. Send one of: {', '.join(DIALECTS)}.")


def _refusal(message: str) -> GatewayError:
    return plain_refusal(Problem.VERSION_NOT_SUPPORTED, message)


def negotiate_jsonrpc(written: str, pinned: Dialect | None) -> Negotiated:
    """`written` is the caller's `A2A-Version`, and `pinned` the dialect that the URL names."""
    asked, refusal = _asked(written)
    if pinned and asked and asked is not pinned:
        refusal = _refusal(f"This URL is for A2A {pinned.version}, and A2A-Version says {asked.version}.")
    # A caller that names an unknown version is answered in 1.0, because 1.0 introduced the header.
    return JsonRpcEnvelope(pinned or asked or (V1_0 if written else V0_3)), refusal


def negotiate_rest(written: str, match: Match, query: Mapping[str, str], labels: str, *, under_v1: bool) -> Negotiated:
    """`labels` holds the request's `Content-Type` and `Accept`."""
    asked, refusal = _asked(written)
    dialect = V0_3_REST if under_v1 and asked is not V1_0 else V1_0
    if asked and asked.major != dialect.major:
        refusal = _refusal(f"This path is of A2A 1.0. The paths of {asked.version} are under /v1/.")
    content_type = A2A_JSON if dialect.major and A2A_JSON in labels.lower() else JSON
    return (RestEnvelope if dialect.major else AgnoEnvelope)(dialect, match, query, content_type), refusal


def refuses_in_a_frame(envelope: Envelope) -> bool:
    """Whether an error goes in an SSE frame instead of a JSON body.

    The Go and .NET clients read only frames, and take a JSON body for an empty stream that succeeded. Python's 0.3 SDK
    loses the code of a JSON error.
    """
    return envelope.operation in STREAMS
