"""Where and how an upstream takes calls, from its configuration and its card."""

from msgspec import Struct
from yarl import URL

from gateway.config.values import is_loopback
from gateway.protocol import cards
from gateway.protocol.bindings.binding import UpstreamBinding
from gateway.protocol.bindings.jsonrpc import JsonRpcUpstream
from gateway.protocol.bindings.rest import RestUpstream
from gateway.protocol.dialects import DIALECTS, dialect_of
from gateway.protocol.dialects.dialect import UpstreamDialect
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.model import Json
from gateway.upstream.upstream import Upstream, target_of

_BINDINGS: dict[str, UpstreamBinding] = {cards.JSONRPC: JsonRpcUpstream(), cards.REST: RestUpstream()}
# Best first.
_SPOKEN = ((cards.JSONRPC, "1.0"), (cards.REST, "1.0"), (cards.JSONRPC, "0.3"), (cards.JSONRPC, "0.2"))


class Endpoint(Struct, frozen=True):
    dialect: UpstreamDialect
    binding: UpstreamBinding
    target: str
    tenant: str = ""
    capabilities: Json | None = None  # None while the card is not known

    def target_for(self, path: str) -> str:
        if not path:
            return self.target
        base, _, query = self.target.partition("?")
        return base.rstrip("/") + path + (f"{'&' if '?' in path else '?'}{query}" if query else "")


def choose_endpoint(upstream: Upstream, agent_id: str, card: Json | None) -> Endpoint:
    """Raises `GatewayError` if the version is `auto` and the card offers nothing that the gateway speaks."""
    config = upstream.config
    configured = target_of(upstream.expand(config.url, agent_id))
    capabilities = card["capabilities"] if card else None
    wanted = [
        (binding, version)
        for binding, version in _SPOKEN
        if config.version in ("auto", version) and config.binding in (None, _BINDINGS[binding].name)
    ]
    for binding, version in wanted:
        for interface in card["supportedInterfaces"] if card else ():
            if interface["protocolBinding"].upper() == binding and _version_of(interface) == version:
                target = configured if config.version != "auto" else _trusted(interface["url"], upstream) or configured
                return Endpoint(
                    DIALECTS[version], _BINDINGS[binding], target, interface.get("tenant", ""), capabilities
                )
    if config.version == "auto":
        message = "The agent's card offers no version and binding that the gateway speaks."
        raise GatewayError(Problem.INVALID_AGENT_RESPONSE, message, cause="set the agent's `version` and `binding`")
    binding, version = wanted[0]
    return Endpoint(DIALECTS[version], _BINDINGS[binding], configured, "", capabilities)


def _version_of(interface: Json) -> str:
    dialect = dialect_of(interface["protocolVersion"])
    return dialect.version if dialect else ""


def _trusted(declared: str, upstream: Upstream) -> str:
    """The path of an endpoint that is on the upstream's own origin, or that names only the agent's own machine."""
    try:
        url = URL(declared)
        ours = url.absolute and str(url.origin()) in upstream.origins
    except ValueError:
        return ""
    return url.raw_path_qs if ours or is_loopback(url.host) or url.host in ("0.0.0.0", "::") else ""
