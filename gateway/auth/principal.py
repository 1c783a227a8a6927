"""An authenticated caller."""

from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Principal:
    """`owner` is the 8-byte digest under which limits and records know the caller: it is stored, so it never changes.

    `issuer` is the token's `iss`, `api_key`, or empty for an anonymous caller. `token` is the JWT that the caller
    showed; an API key is never kept. `headers` tell the upstream who is calling, and are safe to send as they are.
    """

    caller: str
    client: str
    issuer: str
    owner: bytes
    scopes: frozenset[str] = frozenset()
    audiences: frozenset[str] = frozenset()
    tenant: str = ""
    headers: dict[str, str] = field(default_factory=dict)
    token: str = field(default="", repr=False)


ANONYMOUS = Principal(caller="", client="", issuer="", owner=bytes(8))
