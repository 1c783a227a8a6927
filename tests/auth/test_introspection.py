"""Introspection, against a scripted endpoint. tests/real/identity uses a certified one."""

import asyncio
import time

import pytest
from aiohttp import web
from pydantic import ValidationError

from gateway.auth import introspection
from gateway.auth.keys import generate_key
from gateway.config.auth import Auth
from gateway.protocol.errors import GatewayError
from tests.support.issuer import AUDIENCE

PATH = "/introspect"
ACTIVE = {"active": True, "sub": "alice", "client_id": "portal", "scope": "ask", "aud": AUDIENCE}


@pytest.fixture
def auth(issuer):
    return issuer.auth(introspection={"url": issuer.url + PATH, "client_id": "gateway", "client_secret": "s3cret"})


@pytest.fixture
def answer(issuer):
    def script(body=ACTIVE, status=200, **claims):
        whole = {name: value for name, value in (body | claims).items() if value is not None}
        issuer.replies[PATH] = lambda: web.json_response(whole, status=status)

    script()
    return script


async def test_calls_share_one_question_and_a_revocation_shows_within_a_minute(door, issuer, auth, answer, clock):
    gate = door(auth)
    first, *_ = await asyncio.gather(*(gate.admit("opaque") for _ in range(20)))
    assert (first.caller, first.client, first.scopes, first.token) == ("alice", "portal", {"ask"}, "opaque")
    answer(active=False)
    assert (await gate.admit("opaque")).claims == ACTIVE | {"iss": issuer.url}
    clock.skip(61)
    for _ in range(5):
        assert "not active" in (await gate.refusal("opaque")).cause
    assert issuer.requests[PATH] == 2


async def test_an_answer_does_not_outlast_the_token(door, auth, answer, clock):
    gate = door(auth)
    answer(exp=time.time() + 30)
    await gate.admit("opaque")
    clock.skip(31)
    assert "expired" in (await gate.refusal("opaque")).cause


@pytest.mark.parametrize(
    ("claims", "words"),
    [
        ({"aud": "other"}, "wrong audience"),
        ({"aud": None}, "wrong audience"),
        ({"token_use": "refresh_token"}, "not an access token"),
        ({"typ": "Refresh"}, "not an access token"),
        ({"iss": "https://second.example.com"}, "has the issuer"),
        ({"sub": None, "username": "alice"}, "no `sub`"),
    ],
)
async def test_an_active_token_gets_the_checks_of_a_jwt(door, auth, answer, claims, words):
    auth["issuers"].append({"issuer": "https://second.example.com", "audience": AUDIENCE})
    answer(**claims)
    error = await door(auth).refusal("opaque")
    assert (error.status, words in error.cause) == (401, True)


@pytest.mark.parametrize(
    ("status", "body"), [(401, {"error": "invalid_client"}), (500, ACTIVE), (200, {"active": "no"})]
)
async def test_an_endpoint_that_does_not_say_is_the_operators_problem(door, issuer, auth, answer, status, body):
    gate = door(auth)
    answer(body, status)
    error = await gate.refusal("opaque")
    assert (error.status, "`client_secret`" in error.remedy, gate.health()) == (503, True, {issuer.url: False})
    answer(active=False)
    await gate.refresh()
    assert gate.health() == {issuer.url: True}


async def test_neither_an_api_key_nor_an_invalid_or_foreign_jwt_is_shown_to_the_endpoint(door, issuer, auth, answer):
    auth["issuers"].append({"issuer": "https://second.example.com", "audience": AUDIENCE, "jwks_url": issuer.jwks_url})
    auth["issuers"].append({"issuer": issuer.url, "audience": "not-introspected"})
    gate = door(auth)
    jwts = [
        issuer.token("a", AUDIENCE, [], iss="https://other"),
        issuer.token("a", "another-api", []),
        issuer.token("a", AUDIENCE, [], lifetime=-1),
        issuer.token("a", AUDIENCE, [])[:-8] + "A" * 8,
        issuer.token("a", None, [])[:-8] + "A" * 8,
    ]
    for shown in (generate_key()[0], {"X-API-Key": "opaque"}, *jwts):
        assert (await gate.refusal(shown)).status == 401
    assert (await gate.admit(issuer.token("bob", AUDIENCE, [], iss="https://second.example.com"))).caller == "bob"
    assert (await gate.admit(issuer.token("bob", "not-introspected", []))).caller == "bob"
    assert issuer.requests[PATH] == 0


async def test_a_revoked_jwt_is_refused_within_cache_seconds(door, issuer, auth, answer, clock):
    gate, token = door(auth), issuer.keycloak("bob", ["read"])
    await asyncio.gather(*(gate.admit(token) for _ in range(20)))
    answer(active=False)
    clock.skip(30)
    principal = await gate.admit(token)
    assert (principal.caller, principal.scopes, issuer.requests[PATH]) == ("bob", {"read"}, 1)
    clock.skip(30)
    error = await gate.refusal(token)
    assert (error.status, "revoked" in error.message) == (401, True)


async def test_a_jwt_is_not_admitted_while_the_endpoint_fails(door, issuer, auth, answer):
    answer({}, 500)
    assert (await door(auth).refusal(issuer.keycloak("bob"))).status == 503


async def test_keycloaks_lightweight_token_gets_its_subject_audience_and_roles_from_the_answer(
    door, issuer, auth, answer
):
    auth["issuers"][0]["claims"] = {"scopes": ["scope", "realm_access.roles"]}
    lightweight = issuer.token(None, None, ["ask"], "portal", typ="Bearer", sid="session-1")
    answer(aud=[AUDIENCE, "account"], realm_access={"roles": ["admin"]}, username="al", token_type="Bearer")
    before = door(auth)
    principal = await before.admit(lightweight)
    assert (principal.caller, principal.client, principal.scopes) == ("alice", "portal", {"ask", "admin"})
    assert (principal.claims["sid"], principal.claims["username"]) == ("session-1", "al")
    auth["issuers"][0]["claims"] = {}
    assert door(auth, before).confirm(principal).scopes == {"ask"}

    for claims, words in (({"aud": "account"}, "wrong audience"), ({"aud": None}, "wrong"), ({"sub": None}, "`sub`")):
        answer(**claims)
        assert words in (await door(auth).refusal(lightweight)).cause


async def test_an_issuer_that_does_not_introspect_jwts_leaves_them_to_their_signature(
    door, issuer, auth, answer, caplog
):
    answer({"error": "unsupported_token_type"}, 400)
    gate = door(auth)
    assert [(await gate.admit(issuer.keycloak(name))).caller for name in ("ann", "bob")] == ["ann", "bob"]
    assert caplog.text.count("does not introspect JWTs") == 1
    for token in ("opaque", issuer.token("ann", None, [])):
        assert (await gate.refusal(token)).status == 401


@pytest.mark.parametrize("binding", [{"jkt": "a-thumbprint"}, {"x5t#S256": "a-thumbprint"}])
@pytest.mark.parametrize("where", ["claim", "answer about a JWT", "answer about an opaque token"])
async def test_a_bound_token_is_refused_unless_a_proxy_checks_the_binding(door, issuer, auth, answer, binding, where):
    if where == "claim":
        auth, token = issuer.auth(), issuer.token("alice", AUDIENCE, [], cnf=binding)
    else:
        answer(cnf=binding)
        token = issuer.keycloak("alice") if "JWT" in where else "opaque"
    behind_proxy = door({"issuers": [auth["issuers"][0] | {"proxy_checks_token_binding": True}]})
    principal = await behind_proxy.admit(token)
    assert principal.caller == "alice"

    gate = door(auth, behind_proxy)
    error = await gate.refusal(token)
    assert (error.status, "bound to a key or certificate" in error.challenge["error_description"]) == (401, True)
    assert "`proxy_checks_token_binding`" in error.cause
    with pytest.raises(GatewayError, match="bound to a key"):
        gate.confirm(principal)


async def test_made_up_tokens_ask_only_so_much_at_once(door, issuer, auth, answer, monkeypatch):
    monkeypatch.setattr(introspection, "AT_ONCE", 2)
    monkeypatch.setattr(introspection, "MAX_WAITING", 5)
    answer(active=False)
    gate = door(auth)
    errors = await asyncio.gather(*(gate.refusal(f"junk-{n}") for n in range(8)))
    assert ([error.status for error in errors], len(issuer.peers)) == ([401] * 5 + [503] * 3, 2)


async def test_an_issuer_of_opaque_tokens_need_not_publish_keys(door, issuer, auth, answer):
    issuer.replies["/.well-known/openid-configuration"] = lambda: web.Response(status=404)
    gate = door(auth)
    assert (await gate.check(), gate.health()) == ({issuer.url: None}, {issuer.url: True})


async def test_an_open_call_ends_when_introspection_is_removed(door, issuer, auth, answer):
    before = door(auth)
    principal = await before.admit("opaque")
    auth["issuers"][0]["claims"] = {"scopes": []}
    assert door(auth, before).confirm(principal).scopes == set()
    with pytest.raises(Exception, match="issuer is not one"):
        door(issuer.auth(), before).confirm(principal)


async def test_only_one_issuer_may_be_shown_opaque_tokens(auth):
    auth["issuers"].append(auth["issuers"][0] | {"issuer": "https://second.example.com"})
    with pytest.raises(ValidationError, match="keep one `introspection`"):
        Auth.model_validate(auth)
