"""Parsing a JWT, and reading claims. Parsing does not verify the signature; `jwks.py` does that."""

import math
from dataclasses import dataclass, field
from typing import Any

import jwt

from gateway.auth.refusals import invalid_token, quoted

Claims = dict[str, Any]

# For `nbf` and `iat`, so that a fresh token from an issuer whose clock runs ahead works. `exp` gets none.
LEEWAY_SECONDS = 60
# The asymmetric algorithms, by the `kty` and `crv` of the keys that may use them.
ALGORITHMS: dict[tuple[str, str | None], tuple[str, ...]] = {
    ("RSA", None): ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    ("EC", "P-256"): ("ES256",),
    ("EC", "P-384"): ("ES384",),
    ("EC", "P-521"): ("ES512",),
    ("OKP", "Ed25519"): ("EdDSA",),
    ("OKP", "Ed448"): ("EdDSA",),
}
_ACCEPTED = [name for names in ALGORITHMS.values() for name in names]


@dataclass(frozen=True, slots=True)
class Jwt:
    signed_part: bytes = field(repr=False)
    signature: bytes = field(repr=False)
    algorithm: str
    key_id: str | None
    claims: Claims


def parse_jwt(text: str) -> Jwt | None:
    """None if `text` is not a JWT. Raises a 401 if its algorithm is not an asymmetric one."""
    try:
        parts = jwt.decode_complete(text, options={"verify_signature": False})
    except (jwt.PyJWTError, UnicodeError):
        return None
    header = parts["header"]
    if header.get("alg") not in _ACCEPTED:
        raise invalid_token(
            "The token is not signed with an asymmetric algorithm. Get one signed with RS256 or ES256.",
            f"the token's algorithm is {quoted(header.get('alg'))}",
        )
    return Jwt(text.rpartition(".")[0].encode(), parts["signature"], header["alg"], header.get("kid"), parts["payload"])


def valid_until(claims: Claims, now: float) -> float:
    """The token's `exp`. Raises a 401 unless the token is valid now."""
    expires = _moment(claims, "exp")
    if expires <= now:
        raise invalid_token("The token has expired. Get a new one.", f"the token expired {now - expires:.0f} s ago")
    for name in ("nbf", "iat"):
        if name in claims and (ahead := _moment(claims, name) - now) > LEEWAY_SECONDS:
            raise invalid_token(
                "The token is not valid yet. Wait, or correct the clock of its issuer or of the gateway.",
                f"the token's `{name}` is {ahead:.0f} s ahead of the gateway's clock",
            )
    return expires


def find_claim(claims: Any, path: str) -> Any:
    """The claim named `path`, or else the nested one that its dots lead to. A claim's name may itself contain dots."""
    if not isinstance(claims, dict):
        return None
    if path in claims:
        return claims[path]
    step = path
    while step := step.rpartition(".")[0]:
        if step in claims:
            return find_claim(claims[step], path[len(step) + 1 :])
    return None


def values(claim: Any) -> list[Any]:
    """A claim's values as a list, whether it is one value or an array."""
    return claim if isinstance(claim, list) else [claim]


def strings(claim: Any) -> list[str]:
    return [item for item in values(claim) if is_text(item)]


def is_text(claim: Any) -> bool:
    """False for a string with a lone surrogate, which is valid JSON but cannot go into a log or header."""
    return isinstance(claim, str) and claim.encode(errors="replace").decode() == claim


def _moment(claims: Claims, name: str) -> float:
    value = claims.get(name)
    # NaN fails the comparison; the upper bound keeps a huge integer from overflowing a float.
    if isinstance(value, int | float) and not isinstance(value, bool) and -math.inf < value < 1e15:
        return float(max(value, 0))
    raise invalid_token(
        f"The token's {name} claim is missing or is not a time. Get a token that has a valid one.",
        f"the token's `{name}` is {quoted(value)}",
    )
