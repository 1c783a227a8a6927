"""Where and how an upstream takes calls, from its configuration and its card."""

from urllib.parse import quote, unquote

from msgspec import Struct, structs
from yarl import URL

from gateway.config.rules import has_extra
from gateway.config.values import is_loopback
from gateway.protocol import cards
from gateway.protocol.bindings import agno
from gateway.protocol.bindings.binding import UpstreamBinding
from gateway.protocol.bindings.grpc import GrpcUpstream
from gateway.protocol.bindings.jsonrpc import JsonRpcUpstream
from gateway.protocol.bindings.rest import RestUpstream, RestUpstream03
from gateway.protocol.dialects import V0_2, V0_3, V0_3_REST, V1_0, dialect_of, dialect_toward
from gateway.protocol.dialects.dialect import Dialect
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.model import Json
from gateway.upstream.transport import GrpcPort
from gateway.upstream.upstream import Upstream, target_of

_JSONRPC, _REST, _GRPC, _AGNO = JsonRpcUpstream(), RestUpstream(), GrpcUpstream(), agno.AgnoUpstream()
# What the gateway speaks to upstreams, best first: the binding as cards name it, the dialect, and its implementation.
SPOKEN: tuple[tuple[str, Dialect, UpstreamBinding], ...] = (
    (cards.JSONRPC, V1_0, _JSONRPC),
    (cards.REST, V1_0, _REST),
    (cards.JSONRPC, V0_3, _JSONRPC),
    (cards.REST, V0_3_REST, RestUpstream03()),
    (cards.JSONRPC, V0_2, _JSONRPC),
    # gRPC comes last, because its port may be blocked even if the port of `url` is open.
    (cards.GRPC, V1_0, _GRPC),
    (cards.GRPC, V0_3_REST, _GRPC),
)
# What an agent most likely speaks if it does not speak the version on its card.
_OTHER_VERSION = {"1.0": "0.3", "0.3": "1.0", "0.2": "1.0"}
_URL_CHARACTERS = "%/?:@!$&'()*+,;=[]"


class Endpoint(Struct, frozen=True):
    dialect: Dialect
    binding: UpstreamBinding
    target: str
    tenant: str = ""
    capabilities: Json | None = None  # None while the card is not known
    grpc: GrpcPort | None = None  # set for the gRPC binding
    older: "Endpoint | None" = None  # where a 1.0 agent also takes 0.3 over JSON-RPC

    def target_for(self, path: str) -> str:
        if not path:
            return self.target
        base, _, query = self.target.partition("?")
        # A path with no leading slash, as 0.2's extended card has, is relative to the endpoint's folder.
        base = base.rstrip("/") if path.startswith("/") else base[: base.rfind("/") + 1]
        return base + path + (f"{'&' if '?' in path else '?'}{query}" if query else "")


def choose_endpoint(upstream: Upstream, agent_id: str, card: Json | None) -> Endpoint:
    """Raises `GatewayError` if the version is `auto` and the card offers nothing that the gateway speaks."""
    config = upstream.config
    configured = target_of(upstream.expand(config.url, agent_id))
    capabilities, interfaces = (card["capabilities"], card["supportedInterfaces"]) if card else (None, [])
    # Calls to a pinned 0.3 agent read no card, so one that a caller has asked for must not change the binding.
    pinned_binding = config.binding or (_JSONRPC.name if config.version == V0_3.version else None)
    wanted = [
        (name, dialect, binding)
        for name, dialect, binding in SPOKEN
        if config.version in ("auto", dialect.version) and pinned_binding in (None, binding.name)
    ]
    # An interface in exactly our version comes before one in a later minor version.
    interfaces = sorted(interfaces, key=lambda it: dialect_of(it["protocolVersion"]) is None)
    for name, dialect, binding in wanted:
        for interface in interfaces:
            if interface["protocolBinding"].upper() == name and version_of(interface) == dialect.version:
                if binding is _GRPC:
                    port = _grpc_port(interface["url"], upstream)
                    return Endpoint(dialect, binding, "", interface.get("tenant", ""), capabilities, port)
                target = _target(interface["url"], configured, upstream) if config.version == "auto" else configured
                endpoint = _for_agno(Endpoint(dialect, binding, target, interface.get("tenant", ""), capabilities))
                if dialect is V1_0 and config.version == "auto" and config.binding in (None, _JSONRPC.name):
                    return _with_older(endpoint, interfaces, configured, upstream)
                return endpoint
    if config.version == "auto":
        raise GatewayError(
            Problem.INVALID_AGENT_RESPONSE,
            "The agent's card offers no version and binding that the gateway speaks.",
            cause=f"its card offers {offers(interfaces)}",
            fault="no_interface",
            remedy="Set the agent's `version` and `binding`.",
        )
    _, dialect, binding = wanted[0]
    return Endpoint(dialect, binding, configured, "", capabilities, GrpcPort() if binding is _GRPC else None)


def in_other_dialect(endpoint: Endpoint) -> Endpoint | None:
    version = _OTHER_VERSION[endpoint.dialect.version]
    for _, dialect, binding in SPOKEN:
        if (dialect.version, binding.name) == (version, endpoint.binding.name):
            return structs.replace(endpoint, dialect=dialect, binding=binding)
    return None


def offers(interfaces: list[Json]) -> str:
    """The versions and bindings on a card, for the operator."""
    return ", ".join({f"{it['protocolVersion']} over {it['protocolBinding']}": None for it in interfaces})[:200]


def version_of(interface: Json) -> str:
    """The version in which to speak to an interface, or "" if there is none."""
    dialect = dialect_toward(interface["protocolVersion"])
    return dialect.version if dialect else ""


def _with_older(endpoint: Endpoint, interfaces: list[Json], configured: str, upstream: Upstream) -> Endpoint:
    """LangGraph's card shows that it takes 0.3 only by having a `url`, with no version, beside its 1.0 interface."""
    for interface in interfaces:
        if interface["protocolBinding"].upper() != cards.JSONRPC or version_of(interface) not in ("0.2", "0.3"):
            continue
        target, guessed = _target(interface["url"], configured, upstream), "guessed" in interface
        if guessed and (target, _JSONRPC) != (endpoint.target, endpoint.binding):
            continue  # such a `url` may be only the agent's home page
        dialect = V0_2 if version_of(interface) == V0_2.version and not guessed else V0_3
        return structs.replace(endpoint, older=Endpoint(dialect, _JSONRPC, target, "", endpoint.capabilities))
    return endpoint


def _for_agno(endpoint: Endpoint) -> Endpoint:
    path, mark, query = endpoint.target.partition("?")
    if endpoint.binding is not _JSONRPC or not path.endswith(agno.STREAM_PATH):
        return endpoint
    return structs.replace(endpoint, binding=_AGNO, target=path.removesuffix(agno.STREAM_PATH) + mark + query)


def _grpc_port(declared: str, upstream: Upstream) -> GrpcPort:
    """The card's port, on the configured host. With `card.url`, or where calls read no card, `url` is the address."""
    if not has_extra("grpc"):
        message, remedy = "The gateway cannot speak gRPC to this agent.", "Install a2a-gateway[grpc]."
        cause = "its card offers only gRPC, which needs an extra"
        raise GatewayError(Problem.INVALID_AGENT_RESPONSE, message, cause=cause, fault="no_interface", remedy=remedy)
    config = upstream.config
    hosts = [URL(it.origin).host for it in upstream.replicas.all]
    # If replicas share a host, the card's single port would send all of their calls to the same server.
    if config.card.url or config.version == V0_3.version or len(set(hosts)) < len(hosts):
        return GrpcPort()
    scheme, _, address = declared.strip().lower().rpartition("://")
    try:
        port = URL(f"//{address.lstrip('/')}").explicit_port
    except ValueError:
        return GrpcPort()
    tls = scheme in ("https", "grpcs") or (not scheme and port == 443)
    return GrpcPort(port or (443 if tls else None), tls)


def _target(declared: str, configured: str, upstream: Upstream) -> str:
    """The request target: the card's path and query if they can be trusted, merged with the configured ones."""
    own_path, _, own_query = configured.partition("?")
    try:
        url = URL(declared)
        ours = url.absolute and str(url.origin()) in upstream.origins
        path, _, query = quote(target_of(declared), _URL_CHARACTERS).partition("?")
    except ValueError:
        return configured
    local = is_loopback(url.host) or url.host in ("0.0.0.0", "::")
    relative = not url.absolute and declared.startswith("/") and own_path == "/"
    if not (ours or local or relative):
        return configured
    own_place, place = unquote(own_path).rstrip("/"), unquote(path).rstrip("/")
    if own_place == place:  # the final slash is the card's, since servers answer the other form with a redirect
        path = own_path.rstrip("/") + path[len(path.rstrip("/")) :]
    elif not ours and url.port != upstream.url.port and own_place.endswith(place) and not relative:
        path = own_path  # the agent is behind a proxy that adds a path prefix, which its card omits
    own_names = {it.partition("=")[0] for it in own_query.split("&")}
    more = [it for it in query.split("&") if it.partition("=")[0] not in own_names]
    query = "&".join(filter(None, [own_query, *more]))
    return f"{path}?{query}" if query else path
