"""An authenticated caller."""

import json
from typing import Any

import msgspec
from jwt.utils import base64url_decode


# A frozen dataclass takes ten times as long to build. `array_like` keeps the field names out of the verdict cache.
class Principal(msgspec.Struct, frozen=True, array_like=True):
    """`owner` and `client_key` are the 8-byte digests that identify the caller and its client in limits and records.

    `issuer` is the token's `iss`, `api_key`, or empty for an anonymous caller. `token` is the caller's bearer token;
    an API key is never kept. `headers` tell the upstream who is calling, and need no further escaping. `basis` lets an
    open call be checked again after a reload. It is an API key's hash, or a `Trust` and the token's signing key.
    """

    caller: str
    client: str
    issuer: str
    owner: bytes
    scopes: frozenset[str] = frozenset()
    audiences: frozenset[str] = frozenset()
    tenant: str = ""
    headers: dict[str, str] = msgspec.field(default_factory=dict)
    client_key: bytes = bytes(8)
    introspected: bytes = b""  # the claims as JSON, if they come wholly or partly from introspection
    basis: object = None
    token: str = ""

    def __repr__(self) -> str:
        return f"Principal({self.caller!r}, {self.client!r}, {self.issuer!r})"

    @property
    def claims(self) -> dict[str, Any]:
        """The verified token's claims; none for an API key or an anonymous caller.

        They are decoded at each use, so they take no room in the cache and a change to them reaches no other call.
        """
        if not (self.issuer and self.token):
            return {}
        claims: dict[str, Any] = json.loads(self.introspected or base64url_decode(self.token.split(".")[1]))
        return claims


ANONYMOUS = Principal(caller="", client="", issuer="", owner=bytes(8))
