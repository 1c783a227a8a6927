"""The reader of cards, in any dialect or draft. Unknown fields never pass: they may hold the upstream's addresses."""

import re
from typing import Any

from msgspec import Raw

from gateway.protocol.cards import GRPC, JSONRPC, REST
from gateway.protocol.dialects.shapes import (
    Reader,
    Reading,
    Unreadable,
    flag,
    fold,
    identifier,
    many,
    mapping,
    shape,
    text,
)
from gateway.protocol.model import Json

_BINDINGS = {"jsonrpc": JSONRPC, "jsonrpchttp": JSONRPC, "httpjson": REST, "rest": REST, "httprest": REST, "grpc": GRPC}
_MAX_VERSIONS = 8  # each interface is listed once for every version
_NAMES_A_CARD = frozenset({"name", "skills", "supportedinterfaces"})


def _version(value: Any, reading: Reading) -> str | None:
    """YAML turns an unquoted `1.0` into a number."""
    return identifier(bytes(value).decode() if type(value) is Raw else value, reading)


def _protocol_version(value: Any, reading: Reading) -> str | None:
    """A version that is only a word, such as `latest`, is ignored."""
    written = (_version(value, reading) or "").strip()
    return written if re.match(r"[vV]?[0-9]{1,2}\b", written) else None


def _binding(value: Any, reading: Reading) -> str | None:
    """`JSON-RPC 2.0`, `http_json` and the like, under the specification's names."""
    written = identifier(value, reading)
    return _BINDINGS.get(re.sub("[^a-z]", "", (written or "").lower()), written)


def _listed(item: Reader) -> Reader:
    """A reader of a list that also accepts a single item in its place."""
    read = many(item)
    return lambda value, reading: read(value if type(value) is list else [value], reading)


_texts, _protocol_versions = _listed(text), _listed(_protocol_version)
_interfaces = _listed(
    shape(
        {"url": text, "protocolBinding": _binding, "protocolVersions": _protocol_versions, "tenant": identifier},
        required={"url": str, "protocolBinding": lambda: JSONRPC},
        aliases={
            **dict.fromkeys(("transport", "binding", "protocol"), "protocolBinding"),
            "protocolVersion": "protocolVersions",
            "endpoint": "url",
        },
    )
)
_extension = shape({"uri": text, "description": text, "required": flag, "params": mapping}, required={"uri": str})
_skill_fields = shape(
    {
        **dict.fromkeys(("id", "name", "description"), identifier),
        **dict.fromkeys(("tags", "examples", "inputModes", "outputModes"), _texts),
    },
    required={"description": str, "tags": list},
)
_capability_fields = shape(
    {
        **dict.fromkeys(("streaming", "pushNotifications", "extendedAgentCard", "stateTransitionHistory"), flag),
        "extensions": many(lambda value, reading: _extension({"uri": value} if type(value) is str else value, reading)),
    },
    aliases=dict.fromkeys(("supportsAuthenticatedExtendedCard", "supportsExtendedAgentCard"), "extendedAgentCard"),
)
_provider_fields = shape(
    {"organization": text, "url": text}, required={"organization": str, "url": str}, aliases={"name": "organization"}
)


def _skill(value: Any, reading: Reading) -> Json:
    skill = _skill_fields({"id": value} if type(value) is str else value, reading)
    skill.setdefault("name", skill.setdefault("id", skill.get("name", "")))
    return skill


def _skills(value: Any, reading: Reading) -> Any:
    if type(value) is dict:  # a map from each id to a skill or its description
        value = [{"id": key, **(it if type(it) is dict else {"description": it})} for key, it in value.items()]
    return many(_skill)(value, reading)


def _capabilities(value: Any, reading: Reading) -> Json:
    return _capability_fields(dict.fromkeys(_texts(value, reading), True) if type(value) is list else value, reading)


def _provider(value: Any, reading: Reading) -> Json:
    return _provider_fields({"organization": value} if type(value) is str else value, reading)


_card = shape(
    {
        **dict.fromkeys(("name", "description"), text),
        **dict.fromkeys(("documentationUrl", "iconUrl", "url"), identifier),
        "version": _version,
        "preferredTransport": _binding,
        "protocolVersion": _protocol_versions,
        "protocolVersions": _protocol_versions,
        "provider": _provider,
        "capabilities": _capabilities,
        "defaultInputModes": _texts,
        "defaultOutputModes": _texts,
        "skills": _skills,
        "supportedInterfaces": _interfaces,
        "additionalInterfaces": _interfaces,
        "supportsAuthenticatedExtendedCard": flag,
    },
    required={
        **dict.fromkeys(("name", "description", "version"), str),
        **dict.fromkeys(("defaultInputModes", "defaultOutputModes", "skills", "supportedInterfaces"), list),
        "capabilities": dict,
    },
    aliases={
        **dict.fromkeys(("transport", "protocolBinding"), "preferredTransport"),
        "supportsExtendedAgentCard": "supportsAuthenticatedExtendedCard",
        "interfaces": "additionalInterfaces",
        "endpoint": "url",
    },
)


def decode_card(value: Any) -> Json:
    """The model's card, with at least one endpoint, and all of them in `supportedInterfaces`.

    An interface whose `url` is empty is at the address that the operator gave. One with `guessed` did not say which
    version it speaks.
    """
    if type(value) is not dict or _NAMES_A_CARD.isdisjoint(map(fold, value)):
        raise Unreadable("is not an agent card")
    card = _card(value, Reading(strict=False, keep=False, lost=[]))
    if card.pop("supportsAuthenticatedExtendedCard", False):
        card["capabilities"]["extendedAgentCard"] = True
    newer, older = card["supportedInterfaces"], card.pop("additionalInterfaces", [])
    binding = card.pop("preferredTransport", None)
    if "url" in card or (not newer and (binding or not older)):
        older.insert(0, {"url": card.pop("url", ""), "protocolBinding": binding or JSONRPC})
    one, several = card.pop("protocolVersion", []), card.pop("protocolVersions", [])
    stated = [*dict.fromkeys(several + one)]
    # `supportedInterfaces` came with 1.0, so an older version beside it may be meant for `url` alone.
    # `protocolVersion` came with 0.2.5.
    only_1 = bool(stated) and all(version.lstrip("vV").startswith("1") for version in stated)
    card["supportedInterfaces"] = [
        *(it for interface in newer for it in _by_version(interface, stated or ["1.0"], guessed=not only_1)),
        *(it for interface in older for it in _by_version(interface, stated or ["0.2"], guessed=not stated)),
    ]
    return card


def _by_version(interface: Json, versions: list[str], *, guessed: bool) -> list[Json]:
    own = interface.pop("protocolVersions", None)
    mark = {"guessed": True} if guessed and not own else {}
    return [{**interface, "protocolVersion": version, **mark} for version in (own or versions)[:_MAX_VERSIONS]]
