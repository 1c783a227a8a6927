import asyncio
import contextlib
import gc
import json
import time
import tracemalloc
import uuid

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519
from hypothesis import given
from hypothesis import strategies as st

from gateway.auth import verdicts
from gateway.auth.jwks import Key
from gateway.auth.keys import generate_key
from gateway.auth.principal import ANONYMOUS
from gateway.auth.tokens import parse_jwt, valid_until
from gateway.protocol.errors import GatewayError, Problem
from tests.support.issuer import AUDIENCE, TENANT, Issuer, bearer

OTHER_TENANT = "99999999-2222-4333-8444-555555555555"


@pytest.fixture
def verified(monkeypatch):
    """The subject of each token whose signature has been checked."""
    subjects, signed = [], Key.signed
    monkeypatch.setattr(Key, "signed", lambda key, token: subjects.append(token.claims["sub"]) or signed(key, token))
    return subjects


async def test_a_token_names_its_caller_client_and_scopes(door, issuer):
    token = issuer.token("alice", AUDIENCE, ["ask", "admin"], "portal")
    principal = await door(issuer.auth()).admit(token)
    assert (principal.caller, principal.client, principal.issuer) == ("alice", "portal", issuer.url)
    assert (principal.scopes, principal.audiences, principal.token) == ({"ask", "admin"}, {AUDIENCE}, token)
    assert principal.headers == {"X-Gateway-Caller": "alice", "X-Gateway-Client": "portal"}
    assert token not in repr(principal)


async def test_every_bad_token_is_refused_with_a_remedy_and_is_not_quoted(door, issuer, bad_tokens):
    gate = door(issuer.auth())
    for kind, (token, words) in bad_tokens.items():
        error = await gate.refusal(token)
        assert error.problem is Problem.UNAUTHENTICATED, kind
        assert words in error.message, kind
        assert error.challenge == {"error": "invalid_token", "error_description": error.message}
        assert error.cause, kind
        assert token not in error.message + error.cause


@pytest.mark.parametrize(
    ("kind", "words"),
    [
        ("expired", "expired"),
        ("not yet valid", "`nbf`"),
        ("wrong audience", "wrong audience: the token is for ['another-api']"),
        ("wrong issuer", "has the issuer"),
        ("foreign key", "does not publish"),
        ("altered", "does not verify"),
        ("symmetric", "HS256"),
        ("malformed", "no JWT"),
    ],
)
async def test_the_cause_tells_one_kind_of_bad_token_from_another(door, issuer, bad_tokens, kind, words):
    assert words in (await door(issuer.auth()).refusal(bad_tokens[kind][0])).cause


def cognito(issuer, use, client="app"):
    names = {"client_id": client, "aud": None} if use == "access" else {"aud": client, "scope": None}
    return issuer.token("alice", "", ["revenue/ask"], azp=None, token_use=use, **names)


@pytest.mark.parametrize("claims", [{}, {"audience": "client_id", "require": {"token_use": "access"}}])
async def test_cognitos_access_tokens_are_accepted_and_its_id_tokens_are_not(door, issuer, claims):
    gate = door(issuer.auth(audience="app", claims=claims))
    principal = await gate.admit(cognito(issuer, "access"))
    assert (principal.client, principal.audiences, principal.scopes) == ("app", {"app"}, {"revenue/ask"})
    for token in (cognito(issuer, "id"), cognito(issuer, "access", "other-app")):
        assert (await gate.refusal(token)).status == 401


async def test_a_client_id_is_no_audience_in_other_tokens(door, issuer):
    gate = door(issuer.auth(audience="app"))
    for claims in ({"aud": None}, {"aud": "other-api", "token_use": "access"}):
        assert "audience" in (await gate.refusal(issuer.token("alice", "", [], client_id="app", **claims))).cause


@pytest.mark.parametrize("mark", [{"token_use": "id"}, {"typ": "ID"}])
async def test_an_id_token_passes_only_where_the_operator_asks_for_one(door, issuer, mark):
    token = issuer.token("alice", AUDIENCE, [], **mark)
    assert "Send the access token" in (await door(issuer.auth()).refusal(token)).message
    assert (await door(issuer.auth(claims={"require": mark})).admit(token)).caller == "alice"


@pytest.mark.parametrize(
    ("wanted", "held", "admitted"),
    [
        (True, "true", True),
        ("7", 7, True),
        (["a", "b"], ["b", "c"], True),
        (True, 1, False),
        ("a", "a b", False),
        ("None", None, False),
        ("a", {"a": 1}, False),
        ([], "a", False),
    ],
)
async def test_a_required_claim_must_hold_its_value(door, issuer, wanted, held, admitted):
    gate = door(issuer.auth(claims={"require": {"org.unit": wanted}}))
    token = issuer.token("alice", AUDIENCE, [], org={"unit": held})
    if admitted:
        assert (await gate.admit(token)).caller == "alice"
    else:
        assert (await gate.refusal(token)).rule == "auth.issuers.claims.require"


@pytest.mark.parametrize(
    ("cloud", "v1", "v2"),
    [
        ("usgov", "sts.windows.net", "login.microsoftonline.us"),
        ("china", "sts.chinacloudapi.cn", "login.partner.microsoftonline.cn"),
    ],
)
async def test_a_sovereign_clouds_tokens_are_one_caller_and_need_their_cloud(door, issuer, cloud, v1, v2):
    auth = issuer.entra_auth()
    tokens = [
        issuer.entra("u", version=1, iss=f"https://{v1}/{TENANT}/"),
        issuer.entra("u", iss=f"https://{v2}/{TENANT}/v2.0"),
    ]
    assert f"`entra_cloud: {cloud}`" in (await door(auth).refusal(tokens[1])).cause
    auth["issuers"][0]["entra_cloud"] = cloud
    gate = door(auth)
    assert len({(await gate.admit(token)).owner for token in tokens}) == 1
    assert (await gate.refusal(issuer.entra("u"))).status == 401


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer"}, {"Authorization": "Basic YTpi"}])
async def test_no_credentials_get_a_challenge_without_an_error(door, issuer, headers):
    error = await door(issuer.auth()).refusal(headers)
    assert (error.status, error.challenge) == (401, {})
    assert "Authorization: Bearer" in error.message


@pytest.mark.parametrize("scheme", ["bearer ", "BEARER ", "Bearer   "])
async def test_the_scheme_may_be_in_any_case(door, issuer, scheme):
    token = issuer.token("alice", AUDIENCE, [])
    assert (await door(issuer.auth()).admit({"authorization": scheme + token})).token == token


async def test_an_issuer_whose_clock_runs_a_little_ahead_works(door, issuer):
    soon = time.time() + 30
    assert (await door(issuer.auth()).admit(issuer.token("alice", AUDIENCE, [], nbf=soon, iat=soon))).caller == "alice"


@pytest.mark.parametrize(
    ("algorithm", "key"),
    [
        ("PS256", None),
        ("RS512", None),
        ("ES256", ec.generate_private_key(ec.SECP256R1())),
        ("ES384", ec.generate_private_key(ec.SECP384R1())),
        ("ES512", ec.generate_private_key(ec.SECP521R1())),
        ("EdDSA", ed25519.Ed25519PrivateKey.generate()),
    ],
)
async def test_each_kind_of_key_verifies_even_without_an_alg_or_an_id(door, issuer, algorithm, key):
    key = key or issuer.key.private
    issuer.jwks["keys"].append(jwt.get_algorithm_by_name(algorithm).to_jwk(key.public_key(), as_dict=True))
    claims = issuer.verify(issuer.token("alice", AUDIENCE, []), AUDIENCE)
    token = jwt.encode(claims, key, algorithm)
    gate = door(issuer.auth())
    assert (await gate.admit(token)).caller == "alice"
    assert (await gate.refusal(token.rpartition(".")[0] + ".AAAA")).status == 401


async def test_a_key_that_names_its_algorithm_verifies_no_other(door, issuer):
    issuer.key.jwk["alg"] = "PS256"
    assert "signature" in (await door(issuer.auth()).refusal(issuer.token("alice", AUDIENCE, []))).message


async def test_okta_auth0_and_keycloak_tokens_are_read_as_they_are_written(door, issuer):
    gate = door(issuer.auth())
    tokens = [
        issuer.okta("ann", ["a", "b"]),
        issuer.auth0("bo", ["a"], permissions=["b"]),
        issuer.keycloak("cy", ["a", "b"], realm_roles=["unmapped"]),
    ]
    assert [(p.caller, p.client, p.scopes) for p in [await gate.admit(token) for token in tokens]] == [
        ("ann", "okta-client", {"a", "b"}),
        ("auth0|bo", "auth0-client", {"a", "b"}),
        ("cy", "keycloak-client", {"a", "b"}),
    ]


async def test_dots_step_into_claims_unless_a_claim_has_that_very_name(door, issuer):
    paths = ["realm_access.roles", "resource_access.my.app.roles", "https://example.com/roles", "a.b", "scope.deeper"]
    gate = door(issuer.auth(claims={"scopes": paths}))
    keycloak = issuer.keycloak("cy", ["unmapped"], realm_roles=["realm"], client_roles={"my.app": ["client"]})
    assert (await gate.admit(keycloak)).scopes == {"realm", "client"}
    auth0 = issuer.auth0("bo", **{"https://example.com/roles": ["named"], "a.b": "literal", "a": {"b": "nested"}})
    assert (await gate.admit(auth0)).scopes == {"named", "literal"}


async def test_a_role_with_a_space_is_not_two_scopes(door, issuer):
    token = issuer.token("alice", AUDIENCE, [], roles=["not admin", 7, {"admin": 1}], permissions={"admin": True})
    assert (await door(issuer.auth()).admit(token)).scopes == {"not admin"}


async def test_other_claims_can_name_the_caller_and_the_client(door, issuer):
    gate = door(issuer.auth(claims={"subject": "user.id", "client": "app"}))
    principal = await gate.admit(issuer.token("alice", AUDIENCE, [], user={"id": 42}, app="billing"))
    assert (principal.caller, principal.client) == ("42", "billing")


async def test_entra_v1_and_v2_tokens_are_one_caller(door, issuer):
    gate = door(issuer.entra_auth([TENANT, OTHER_TENANT]))
    v1 = await gate.admit(issuer.entra("user-1", ["ask"], version=1))
    v2 = await gate.admit(issuer.entra("user-1", ["ask"], groups=200))
    assert len(v2.token) > 11_000
    for principal in (v1, v2):
        assert (principal.caller, principal.client, principal.tenant) == ("user-1", "entra-client", TENANT)
        assert (principal.scopes, principal.owner.hex()) == ({"ask"}, "488a47ac6e483dec")
    assert (await gate.admit(issuer.entra("user-1", tenant=OTHER_TENANT))).owner != v1.owner
    assert (await gate.admit(issuer.entra("daemon", ["ask"], app_only=True))).scopes == {"ask"}
    assert gate.authorization_servers == [
        f"https://login.microsoftonline.com/{tenant}/v2.0" for tenant in (TENANT, OTHER_TENANT)
    ]
    assert (gate.health(), issuer.fetches) == ({TENANT: True, OTHER_TENANT: True}, 1)


async def test_another_tenant_is_refused_though_it_shares_the_keys(door, issuer):
    gate = door(issuer.entra_auth())
    assert "issuer" in (await gate.refusal(issuer.entra("eve", tenant=OTHER_TENANT))).message
    assert "tid" in (await gate.refusal(issuer.entra("eve", tid=OTHER_TENANT))).message


@pytest.mark.parametrize("version", [1, 2])
async def test_an_entra_key_that_is_marked_for_one_tenant_signs_for_no_other(door, issuer, version):
    token = issuer.entra("user-1", version=version)
    issuer.key.jwk["issuer"] = "https://login.microsoftonline.com/{tenantid}/v2.0"
    assert (await door(issuer.entra_auth()).admit(token)).caller == "user-1"
    issuer.key.jwk["issuer"] = f"https://login.microsoftonline.com/{OTHER_TENANT}/v2.0"
    assert "signing key" in (await door(issuer.entra_auth()).refusal(token)).message


async def test_one_issuer_may_have_an_entry_for_each_audience(door, issuer):
    second = {"issuer": issuer.url, "audience": "second", "claims": {"scopes": "groups"}}
    gate = door({"issuers": [*issuer.auth()["issuers"], second]})
    assert (await gate.admit(issuer.token("alice", AUDIENCE, ["a"], groups=["b"]))).scopes == {"a"}
    assert (await gate.admit(issuer.token("alice", "second", ["a"], groups=["b"]))).scopes == {"b"}
    assert f"{AUDIENCE} or second" in (await gate.refusal(issuer.token("alice", "third", []))).message
    assert (gate.authorization_servers, issuer.fetches) == ([issuer.url], 1)


async def test_one_issuer_cannot_speak_for_another(door, issuer):
    async with Issuer() as other:
        gate = door({"issuers": issuer.auth()["issuers"] + other.auth()["issuers"]})
        ours, theirs = [await gate.admit(each.token("alice", AUDIENCE, [])) for each in (issuer, other)]
        assert ours.owner != theirs.owner
        assert (await gate.refusal(other.token("alice", AUDIENCE, [], iss=issuer.url))).status == 401


async def test_an_api_key_works_in_either_header_and_is_not_kept(door, issuer):
    (key, digest), (next_key, next_digest) = generate_key(), generate_key()
    keys = [{"name": "helpdesk", "sha256": each, "scopes": ["ask"]} for each in (digest, next_digest)]
    gate = door(issuer.auth() | {"api_keys": keys})
    for shown in (bearer(key), {"x-api-key": key}, {"X-API-Key": next_key, "Authorization": "Basic YTpi"}):
        principal = await gate.admit(shown)
        assert (principal.caller, principal.client, principal.issuer) == ("helpdesk", "helpdesk", "api_key")
        assert (principal.scopes, principal.token, principal.owner.hex()) == ({"ask"}, "", "9189fc134e14fa25")
    jwt_in_the_key_header = {"X-API-Key": issuer.token("alice", AUDIENCE, [])}
    for shown in (digest, key[:-1], {"X-API-Key": "caf\udce9"}, "caf\udce9", jwt_in_the_key_header):
        assert (await gate.refusal(shown)).status == 401
    assert (await gate.refusal({"X-API-Key": key, **bearer("junk")})).status == 401


async def test_an_open_gateway_admits_all_and_keeps_a_token_for_passthrough(door):
    gate = door({"anonymous": True})
    assert await gate.admit({}) is ANONYMOUS
    assert await gate.admit("caf\udce9") is ANONYMOUS
    principal = await gate.admit("opaque")
    assert (principal.token, principal.owner, principal.headers) == ("opaque", ANONYMOUS.owner, {})


async def test_a_verdict_is_reused_until_the_token_expires(clock, door, issuer, verified):
    gate, token = door(issuer.auth()), issuer.token("alice", AUDIENCE, [], lifetime=100)
    first = await gate.admit(token)
    clock.skip(50)
    assert (await gate.admit(token), verified) == (first, ["alice"])
    clock.skip(50)
    assert "expired" in (await gate.refusal(token)).message


async def test_a_cached_signature_does_not_vouch_for_other_claims(door, issuer):
    gate, token = door(issuer.auth()), issuer.token("alice", AUDIENCE, [])
    await gate.admit(token)
    forged = issuer.token("root", AUDIENCE, []).rpartition(".")[0] + "." + token.rpartition(".")[2]
    assert "signature" in (await gate.refusal(forged)).message


@pytest.mark.parametrize(("scopes", "at_least"), [(3, 100), (300, 20)])
async def test_a_thousandth_of_the_cache_keeps_to_its_bytes_and_holds_a_hundred_large_tokens(
    door, issuer, monkeypatch, verified, scopes, at_least
):
    monkeypatch.setattr(verdicts, "CACHE_BYTES", verdicts.CACHE_BYTES // 1000)
    gate = door(issuer.entra_auth())
    names = [f"revenue.ask.{n}" for n in range(scopes)]
    tokens = [issuer.entra(str(uuid.uuid4()), names, client=str(uuid.uuid4()), groups=200) for _ in range(200)]
    await gate.admit(tokens[0])
    tracemalloc.start()
    try:
        for token in tokens:
            await gate.admit(token)
        verified.clear()
        gc.collect()
        held, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    # The interpreter keeps a few kilobytes of its own, however many tokens there are.
    assert held <= verdicts.CACHE_BYTES + 10_000
    for token in tokens[-at_least:]:
        await gate.admit(token)
    assert not verified
    await gate.admit(tokens[0])
    assert verified


async def test_a_reload_never_keeps_a_verdict_that_it_would_not_give(door, issuer, verified):
    key, digest = generate_key()
    token = issuer.token("alice", AUDIENCE, ["ask"], email="alice@example.com")
    before = door(issuer.auth() | {"api_keys": [{"name": "old", "sha256": digest}]})
    principal, _ = await asyncio.gather(before.admit(token), before.admit(key))
    assert (await door(issuer.auth(token="rotated"), before).admit(token), verified) == (principal, ["alice"])
    assert (await door(issuer.auth(), before).refusal(key)).status == 401
    assert (await door(issuer.auth(audience="other"), before).refusal(token)).status == 401
    assert (await door({"api_keys": []}, before).refusal(token)).status == 401
    assert "needs an API key" in (await door({"api_keys": []}, before).refusal({})).message
    assert (await door(issuer.auth(claims={"subject": "email"}), before).admit(token)).caller == "alice@example.com"


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)
EC_KEY = ec.generate_private_key(ec.SECP256R1())


@given(
    st.dictionaries(st.sampled_from(["alg", "kid", "crit", "b64", "typ"]), JSON, max_size=1),
    st.dictionaries(st.sampled_from(["iss", "aud", "exp", "nbf", "iat", "sub", "jti"]), JSON, max_size=2),
    st.binary(max_size=70),
)
def test_any_forged_token_is_a_declared_error_or_fails_its_signature(header, claims, signature):
    parts = [{"alg": "ES256"} | header, {"iss": "i", "aud": "a", "exp": 2000} | claims]
    segments = [*(json.dumps(part).encode() for part in parts), signature]
    with contextlib.suppress(GatewayError):
        if token := parse_jwt(b".".join(map(jwt.utils.base64url_encode, segments)).decode()):
            assert valid_until(token.claims, 1000) > 1000
            assert not Key({}, EC_KEY.public_key(), ("ES256",)).signed(token)
