"""An upstream's card as the gateway presents it: its own URLs, authentication and capabilities.

The model's card holds no security and no signatures, since neither of the upstream's holds through the gateway.
"""

from collections.abc import Sequence
from typing import NamedTuple

from gateway.protocol.model import Json

JSONRPC = "JSONRPC"
REST = "HTTP+JSON"
GRPC = "GRPC"
API_KEY_HEADER = "X-API-Key"
# What the gateway serves, best first.
INTERFACES = ((JSONRPC, "1.0"), (REST, "1.0"), (JSONRPC, "0.3"), (REST, "0.3"), (JSONRPC, "0.2"))


class Security(NamedTuple):
    """The names of the card's authentication schemes. An empty name means that the scheme is not offered."""

    bearer: str = ""
    api_key: str = ""
    scopes: tuple[str, ...] = ()

    @property
    def names(self) -> list[str]:
        return [name for name in (self.bearer, self.api_key) if name]


def grpc_interfaces(address: str, agent_id: str, default_id: str | None) -> list[Json]:
    """0.3 has no `tenant` to name an agent, so it is left out where its calls would reach another, default agent."""
    interface = {"url": address, "protocolBinding": GRPC}
    older = [{**interface, "protocolVersion": "0.3"}] if default_id in (None, agent_id) else []
    return [{**interface, "protocolVersion": "1.0", "tenant": agent_id}, *older]


def present(card: Json, base: str, *, push: bool, hidden_origins: tuple[str, ...], grpc: Sequence[Json] = ()) -> Json:
    """`card` as reached at `base`, and over `grpc`. `push` says whether we can carry this reader's webhooks."""

    def hidden(url: str) -> bool:
        return any(f"{url}/".startswith(f"{origin}/") for origin in hidden_origins)

    capabilities = card["capabilities"]
    shown = {key: it for key, it in card.items() if key not in ("iconUrl", "documentationUrl") or not hidden(it)}
    pushes = push and capabilities.get("pushNotifications", False)
    # The gateway polls an agent that does not stream.
    shown["capabilities"] = {**capabilities, "streaming": True, "pushNotifications": pushes}
    shown["supportedInterfaces"] = [
        {"url": base, "protocolBinding": binding, "protocolVersion": version} for binding, version in INTERFACES
    ] + list(grpc)
    if "provider" in card and hidden(card["provider"]["url"]):
        shown["provider"] = {**card["provider"], "url": base}
    return shown
