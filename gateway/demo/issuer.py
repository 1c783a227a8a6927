"""A small OpenID issuer for the demo. Its key is made at start and lives only in memory."""

import secrets
import time
from typing import Any

import jwt
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric import rsa
from jwt.algorithms import RSAAlgorithm


class SigningKey:
    def __init__(self) -> None:
        self.id = secrets.token_hex(8)
        self.private = rsa.generate_private_key(public_exponent=65537, key_size=2048)
        self.jwk = RSAAlgorithm.to_jwk(self.private.public_key(), as_dict=True) | {"kid": self.id, "use": "sig"}

    def sign(self, claims: dict[str, Any]) -> str:
        return jwt.encode(claims, self.private, "RS256", {"kid": self.id})


class Issuer:
    """`url` is the tokens' `iss`. Serve `routes()` there."""

    def __init__(self, url: str) -> None:
        self.url = url
        self.jwks_url = f"{url.rstrip('/')}/jwks"
        self.key = SigningKey()
        self.discovery: dict[str, Any] = {"issuer": url, "jwks_uri": self.jwks_url}
        self.jwks: dict[str, Any] = {"keys": [self.key.jwk]}

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/.well-known/openid-configuration", self._discovery), web.get("/jwks", self._jwks)]

    def token(
        self,
        subject: str,
        audience: str | list[str],
        scopes: list[str],
        client: str = "demo-client",
        lifetime: float = 3600,
        **claims: Any,
    ) -> str:
        """`claims` add to the usual ones or replace them; one that is None is left out."""
        now = time.time()
        usual = {
            "iss": self.url,
            "sub": subject,
            "aud": audience,
            "azp": client,
            "scope": " ".join(scopes),
            "iat": int(now),
            "exp": int(now + lifetime),
            "jti": secrets.token_hex(8),
        }
        return self.key.sign({name: value for name, value in (usual | claims).items() if value is not None})

    async def _discovery(self, request: web.Request) -> web.Response:
        return web.json_response(self.discovery)

    async def _jwks(self, request: web.Request) -> web.Response:
        return web.json_response(self.jwks)
