"""The reader of cards, in any dialect or a mix. Unknown fields never pass: they may hold the upstream's addresses."""

from typing import Any

from gateway.protocol.cards import JSONRPC
from gateway.protocol.dialects.objects import texts
from gateway.protocol.dialects.shapes import Reading, Unreadable, flag, identifier, many, mapping, shape, text
from gateway.protocol.model import Json

_interfaces = many(
    shape(
        {"url": text, "protocolBinding": identifier, "protocolVersion": identifier, "tenant": identifier},
        required={"url": str, "protocolBinding": lambda: JSONRPC},
        aliases={"transport": "protocolBinding"},
    )
)
_extension = shape({"uri": text, "description": text, "required": flag, "params": mapping}, required={"uri": str})
_skill = shape(
    {
        **dict.fromkeys(("id", "name", "description"), text),
        **dict.fromkeys(("tags", "examples", "inputModes", "outputModes"), texts),
    },
    required={"id": str, "name": str, "description": str, "tags": list},
)
_capabilities = shape(
    {
        **dict.fromkeys(("streaming", "pushNotifications", "extendedAgentCard", "stateTransitionHistory"), flag),
        "extensions": many(_extension),
    }
)
_card = shape(
    {
        **dict.fromkeys(("name", "description", "version"), text),
        **dict.fromkeys(("documentationUrl", "iconUrl", "url", "preferredTransport", "protocolVersion"), identifier),
        "provider": shape({"organization": text, "url": text}, required={"organization": str, "url": str}),
        "capabilities": _capabilities,
        "defaultInputModes": texts,
        "defaultOutputModes": texts,
        "skills": many(_skill),
        "supportedInterfaces": _interfaces,
        "additionalInterfaces": _interfaces,
        "supportsAuthenticatedExtendedCard": flag,
    },
    required={
        **dict.fromkeys(("name", "description", "version"), str),
        **dict.fromkeys(("defaultInputModes", "defaultOutputModes", "skills", "supportedInterfaces"), list),
        "capabilities": dict,
    },
)


def decode_card(value: Any) -> Json:
    """The model's card, with every endpoint in `supportedInterfaces`."""
    if type(value) is not dict or value.keys().isdisjoint(("name", "skills", "supportedInterfaces")):
        raise Unreadable("is not an agent card")
    card = _card(value, Reading(strict=False, keep=False, lost=[]))
    if card.pop("supportsAuthenticatedExtendedCard", False):
        card["capabilities"]["extendedAgentCard"] = True
    older = card.pop("additionalInterfaces", [])
    binding, version = card.pop("preferredTransport", JSONRPC), card.pop("protocolVersion", "")
    if "url" in card:
        older.insert(0, {"url": card.pop("url"), "protocolBinding": binding})
    # `supportedInterfaces` came with 1.0, and `protocolVersion` with 0.2.5.
    card["supportedInterfaces"] = [
        *({"protocolVersion": version or "1.0", **interface} for interface in card["supportedInterfaces"]),
        *({"protocolVersion": version or "0.2", **interface} for interface in older),
    ]
    return card
