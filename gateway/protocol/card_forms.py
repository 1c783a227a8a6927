"""The forms of a card that a signature may cover.

Section 8.4 of 1.0 defines one canonical form, but no released SDK checks that form. Each parses the card into its own
model, which loses the fields that it does not know, and canonicalises what is left by rules of its own. So the gateway
signs every distinct form, and accepts an upstream's signature over any of them.
"""

import json
from typing import Any, NamedTuple

import rfc8785

from gateway.protocol.model import Json

# The fields of a model, each with those of the objects in it. A field with `?` is left out when it is empty or false.
Fields = dict[str, "Fields | None"]


def _fields(names: str, **nested: Fields) -> Fields:
    return {name: nested.get(name.rstrip("?")) for name in names.split()}


_COMMON = "name description version provider documentationUrl iconUrl defaultInputModes defaultOutputModes"
_PROVIDER = _fields("organization url")
_CARD_1_0 = _fields(
    f"{_COMMON} supportedInterfaces capabilities skills securitySchemes? securityRequirements?",
    provider=_PROVIDER,
    supportedInterfaces=_fields("url protocolBinding protocolVersion tenant?"),
    capabilities=_fields(
        "streaming pushNotifications extendedAgentCard extensions?",
        extensions=_fields("uri? description? required? params"),
    ),
    skills=_fields("id name description tags examples? inputModes? outputModes? securityRequirements?"),
)
_CARD_0_3 = _fields(
    f"{_COMMON} url protocolVersion preferredTransport additionalInterfaces capabilities skills securitySchemes"
    " security supportsAuthenticatedExtendedCard",
    provider=_PROVIDER,
    additionalInterfaces=_fields("url transport"),
    capabilities=_fields(
        "streaming pushNotifications stateTransitionHistory extensions",
        extensions=_fields("uri description required params"),
    ),
    skills=_fields("id name description tags examples inputModes outputModes security"),
)
_DEFAULTS_0_3 = {"protocolVersion": "0.3.0", "preferredTransport": "JSONRPC"}
_WRAPPER_SUFFIX = "SecurityScheme"  # 1.0 wraps a scheme in a key such as `httpAuthSecurityScheme`


class Form(NamedTuple):
    """`implied` holds the fields that the payload leaves out because they have their default values."""

    payload: bytes
    implied: Json | None = None

    def card(self) -> Json:
        """All that a signature of this form vouches for."""
        return {**(self.implied or {}), **json.loads(self.payload)}


def forms_of(text: bytes) -> list[Form]:
    """The distinct forms of the card in `text`, the fullest first. Raises `ValueError` if it has no canonical form."""
    card = json.loads(text, parse_int=float)  # RFC 8785 knows only doubles
    card.pop("signatures", None)
    specified = _as_1_0(card)
    views = [card, specified, _without_empties(specified)]
    if card.get("supportsAuthenticatedExtendedCard"):  # Python 1.x moves this flag of 0.3, and JavaScript ignores it
        capabilities = {"extendedAgentCard": True, **_object(specified.get("capabilities"))}
        views.append(_without_empties({**specified, "capabilities": capabilities}))
    # JavaScript's verifier parses a card that is parsed already, which empties its security schemes.
    views.append(_without_empties({**specified, "securitySchemes": None}))
    forms = [Form(payload) for payload in dict.fromkeys(map(rfc8785.dumps, views))]
    return [*forms, _as_python_0_3(json.loads(text))] if "url" in card else forms


def form_over_grpc_0_3(text: bytes) -> Form:
    """The form that Python's 0.3 SDK rebuilds from the protobuf of one of the gateway's own cards."""
    card = json.loads(text, parse_int=float)  # a protobuf `Struct` has only doubles
    card.pop("iconUrl", None)
    card["capabilities"].pop("stateTransitionHistory", None)
    for extension in card["capabilities"].get("extensions", ()):
        extension.setdefault("required", False)
    return _as_python_0_3(card)


def _as_1_0(card: Json) -> Json:
    """The form that the specification defines (1.0, 8.4.1)."""
    requirements = card.get("securityRequirements", card.get("security_requirements"))
    security = {"securitySchemes": _schemes(card, wrapped=True), "securityRequirements": requirements}
    picked: Json = _pick({**card, **security}, _CARD_1_0)
    return picked


def _as_python_0_3(card: Json) -> Form:
    """That SDK drops default values, and writes with `json.dumps`, which unlike RFC 8785 escapes all but ASCII."""
    picked = _pick({**card, "securitySchemes": _schemes(card, wrapped=False)}, _CARD_0_3)
    stated = {name: value for name, value in picked.items() if value != _DEFAULTS_0_3.get(name)}
    return Form(json.dumps(_without_empties(stated), separators=(",", ":"), sort_keys=True).encode(), _DEFAULTS_0_3)


def _schemes(card: Json, *, wrapped: bool) -> Json:
    """One of the two spellings that a scheme may have side by side. In 0.3's model, `type` is a default value."""

    def kept(key: str) -> bool:
        return key != "type" and key.endswith(_WRAPPER_SUFFIX) == wrapped

    return {
        name: {key: it for key, it in _object(scheme).items() if kept(key)}
        for name, scheme in _object(card.get("securitySchemes")).items()
    }


def _object(value: Any) -> Json:
    return value if type(value) is dict else {}


def _pick(value: Any, fields: Fields | None) -> Any:
    if type(value) is list:
        return [_pick(item, fields) for item in value]
    if fields is None or type(value) is not dict:
        return value
    picked = {}
    for marked, inner in fields.items():
        name = marked.rstrip("?")
        if value.get(name) or (name == marked and value.get(name) is not None):
            picked[name] = _pick(value[name], inner)
    return picked


def _without_empties(value: Any) -> Any:
    """The SDKs drop every null, and every text, list or object that is or becomes empty. None if nothing is left."""
    if type(value) is dict:
        return {key: kept for key, it in value.items() if (kept := _without_empties(it)) is not None} or None
    if type(value) is list:
        return [kept for it in value if (kept := _without_empties(it)) is not None] or None
    return None if value == "" else value
