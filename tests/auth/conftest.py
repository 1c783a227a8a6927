import base64
import json

import jwt
import pytest
from multidict import CIMultiDict, CIMultiDictProxy

from gateway.auth.authenticator import Authenticator
from gateway.config.auth import Auth
from gateway.demo.issuer import SigningKey
from gateway.protocol.errors import GatewayError
from tests.support.issuer import AUDIENCE, Clock, bearer
from tests.support.upstream import Upstream


@pytest.fixture
def clock(monkeypatch):
    return Clock(monkeypatch)


class Door(Authenticator):
    """An authenticator that takes a bare token, or a dict of headers."""

    async def admit(self, shown):
        return await self.authenticate(
            CIMultiDictProxy(CIMultiDict(bearer(shown) if isinstance(shown, str) else shown))
        )

    async def refusal(self, shown):
        with pytest.raises(GatewayError) as caught:
            await self.admit(shown)
        return caught.value


@pytest.fixture
def door(outbound):
    return lambda auth, previous=None: Door(Auth.model_validate(auth), outbound, previous)


@pytest.fixture
def bad_tokens(issuer):
    """Each kind of token that must be refused, with words that the refusal must hold."""

    def token(audience=AUDIENCE, **claims):
        return issuer.token("alice", audience, ["ask"], **claims)

    def segment(value):
        return base64.urlsafe_b64encode(json.dumps(value).encode()).rstrip(b"=").decode()

    good = token()
    claims = jwt.decode(good, options={"verify_signature": False})
    header, _, signature = good.split(".")
    stranger = SigningKey()
    own_kid = {"kid": issuer.key.id}
    return {
        "expired": (token(lifetime=-1), "expired"),
        "no exp": (token(exp=None), "exp claim"),
        "exp as text": (token(exp="9999999999"), "exp claim"),
        "exp infinite": (token(exp=float("inf")), "exp claim"),
        "exp not a number": (token(exp=float("nan")), "exp claim"),
        "exp beyond a float": (token(exp=10**400), "exp claim"),
        "not yet valid": (token(nbf=claims["iat"] + 3000), "not valid yet"),
        "issued in the future": (token(iat=claims["iat"] + 3000), "not valid yet"),
        "unsigned": (jwt.encode(claims, None, "none", own_kid), "asymmetric"),
        "symmetric": (jwt.encode(claims, issuer.key.jwk["n"], "HS256", own_kid), "asymmetric"),
        "foreign key": (stranger.sign(claims), "does not publish"),
        "foreign key, known id": (jwt.encode(claims, stranger.private, "RS256", own_kid), "signature"),
        "brings its own key": (
            jwt.encode(claims, stranger.private, "RS256", own_kid | {"jwk": stranger.jwk}),
            "signature",
        ),
        "altered": (f"{header}.{segment(claims | {'sub': 'root'})}.{signature}", "signature"),
        "no signature": (good.removesuffix(signature), "signature"),
        "unknown critical header": (
            jwt.encode(claims, issuer.key.private, "RS256", own_kid | {"crit": ["x"], "x": 1}),
            "well-formed",
        ),
        "wrong audience": (token("another-api"), AUDIENCE),
        "audience only in part": (token(f"not-{AUDIENCE}"), AUDIENCE),
        "no audience": (token(aud=None), AUDIENCE),
        "wrong issuer": (token(iss=f"{issuer.url}/"), "issuer"),
        "no issuer": (token(iss=None), "iss claim"),
        "no subject": (token(sub=None), "sub claim"),
        "empty subject": (token(sub=""), "sub claim"),
        "subject that is not text": (token(sub="\ud800"), "sub claim"),
        "malformed": ("not.a.jwt", "well-formed"),
        "claims that are not an object": (f"{header}.{segment([1])}.{signature}", "well-formed"),
        "quoted": (f'"{good}"', "well-formed"),
    }


@pytest.fixture
async def upstream():
    async with Upstream() as running:
        yield running


@pytest.fixture
def serve(start_gateway, issuer, upstream):
    """`await serve(agent keys...)` starts a gateway that trusts `issuer`, with `upstream` as its agent `a`."""

    def start(config=None, **agent):
        agents = {"a": upstream.agent(**{"scopes": ["ask"], **agent})}
        return start_gateway({"auth": issuer.auth(), "agents": agents, "log": {"level": "debug"}, **(config or {})})

    return start


@pytest.fixture
def user(issuer):
    """The headers of a caller."""
    return lambda name="alice", scopes=("ask",), **claims: bearer(issuer.token(name, AUDIENCE, list(scopes), **claims))
