"""How a caller is named to the store and to upstreams. Two long names stay different when they are shortened."""

import hashlib
import json
import string
from urllib.parse import quote

HEADER_CHARS = 256
_CALLER, _CLIENT = "X-Gateway-Caller", "X-Gateway-Client"
_AS_IS = string.punctuation.replace("%", "")


def owner_of(issuer: str, subject: str) -> bytes:
    """The digest in stored records. If this encoding changed, every caller would lose its tasks."""
    return _digest(issuer, subject)


def client_key_of(issuer: str, client: str, caller: str = "") -> bytes:
    """The digest in per-client counters. A token that names no client counts under its caller.

    As for `owner_of`, `issuer` is the configured issuer, the Entra tenant id, or `api_key`.
    """
    return _digest(issuer, "client", client) if client else owner_of(issuer, caller)


def _digest(*names: str) -> bytes:
    return hashlib.sha256(json.dumps(names, separators=(",", ":")).encode()).digest()[:8]


def identity_headers(caller: str, client: str) -> dict[str, str]:
    names = {_CALLER: caller, _CLIENT: client}
    return {header: _header_value(name) for header, name in names.items() if name}


def _header_value(name: str) -> str:
    value = quote(name, safe=_AS_IS)
    if len(value) < HEADER_CHARS:
        return value
    # Only a shortened name has the full length, so it cannot equal a name that was left whole.
    digest = hashlib.sha256(value.encode()).hexdigest()[:32]
    return f"{value[: HEADER_CHARS - len(digest) - 1]}~{digest}"
