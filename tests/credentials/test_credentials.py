import asyncio
import base64
import hashlib

import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from pydantic import TypeAdapter

from gateway.config.credentials import Credentials
from gateway.credentials import build_credential, grants, oauth
from gateway.credentials.proof import prove
from gateway.protocol.errors import GatewayError, Problem
from tests.support.issuer import (
    CLAIMS_CHALLENGE,
    CLIENT_ID,
    CLIENT_SECRET,
    TENANT,
    TOKEN_PATH,
    UPSTREAM,
    Clock,
    Issuer,
    write_certificate,
)

EXCHANGES = ["on_behalf_of", "token_exchange"]
GRANTS = ["client_credentials", *EXCHANGES]


@pytest.fixture
async def idp():
    async with Issuer() as running:
        yield running


@pytest.fixture
def build(outbound):
    return lambda config, proxy=None: build_credential(
        TypeAdapter(Credentials).validate_python(config), outbound, proxy
    )


async def shown(credential, token=""):
    return (await credential.headers(token))["Authorization"].removeprefix("Bearer ")


async def refusal(credential, token=""):
    with pytest.raises(GatewayError) as caught:
        await credential.headers(token)
    error = caught.value
    told = f"{error.message} {error.challenge} {error.facts}"
    assert CLIENT_SECRET not in told + error.cause
    assert not token or token[-40:] not in told + error.cause
    assert "127.0.0.1" not in error.message
    return error


async def checked(credential):
    try:
        await credential.check()
    except GatewayError as error:
        return f"{error.cause}: {error.remedy}"
    return ""


async def until(condition):
    async with asyncio.timeout(30):
        while not await condition():
            await asyncio.sleep(0.01)


@pytest.mark.parametrize(
    ("config", "headers", "personal"),
    [
        ({"type": "none"}, {}, False),
        ({"type": "bearer", "token": "qr_1"}, {"Authorization": "Bearer qr_1"}, False),
        ({"type": "header", "name": "X-Key", "value": "k"}, {"X-Key": "k"}, False),
        ({"type": "passthrough"}, {"Authorization": "Bearer callers"}, True),
    ],
)
async def test_only_passthrough_shows_the_callers_token(build, config, headers, personal):
    credential = build(config)
    credential.forget("callers")
    assert (await credential.headers("callers"), credential.personal, await checked(credential)) == (
        headers,
        personal,
        "",
    )


async def test_a_personal_credential_refuses_a_caller_without_a_token(build, idp):
    for config in ({"type": "passthrough"}, *map(idp.credentials, EXCHANGES)):
        error = await refusal(build(config))
        assert (error.status, "API key" in error.message, build(config).personal) == (401, True, True)
    assert not idp.grants


@pytest.mark.parametrize("client_auth", ["post", "basic"])
async def test_all_callers_share_the_gateways_own_token(build, idp, client_auth):
    credential = build(idp.credentials("client_credentials", client_auth=client_auth, resource="urn:agent"))
    (token,) = set(await asyncio.gather(*(shown(credential, caller) for caller in ("", "alice", "bob"))))
    assert (idp.verify(token, "urn:agent")["sub"], credential.personal) == (CLIENT_ID, False)
    (form,) = idp.grants
    assert ("client_secret" in form) == (client_auth == "post")
    assert not {"alice", "bob"} & set(form.values())


@pytest.mark.parametrize("kind", EXCHANGES)
async def test_concurrent_users_each_get_their_own_token_from_one_exchange(build, idp, kind):
    credential = build(idp.credentials(kind))
    users = [(f"user-{n}", idp.entra(f"user-{n}", ["ask"])) for n in range(5)] * 20
    for _ in range(2):
        tokens = await asyncio.gather(*(shown(credential, token) for _, token in users))
        assert [idp.verify(token)["oid"] for token in tokens] == [user for user, _ in users]
    assert len(idp.grants) == 5


async def test_a_caller_that_leaves_does_not_fail_those_who_wait_with_it(build, idp):
    credential, token = build(idp.credentials("on_behalf_of")), idp.entra("alice", ["ask"])
    idp.stall()
    leaving, staying = (asyncio.create_task(shown(credential, token)) for _ in range(2))
    await asyncio.sleep(0)
    leaving.cancel()
    idp.resume()
    assert [await staying] == idp.issued


@pytest.mark.parametrize(("incoming", "issued"), [(200, 3600), (3600, 200)])
async def test_a_cached_token_outlives_neither_itself_nor_the_callers(build, idp, monkeypatch, incoming, issued):
    clock, idp.lifetime = Clock(monkeypatch), issued
    credential, token = build(idp.credentials("on_behalf_of")), idp.entra("alice", ["ask"], lifetime=incoming)
    first = await shown(credential, token)
    clock.skip(100)
    assert await shown(credential, token) == first
    clock.skip(100)
    assert await shown(credential, token) != first


@pytest.mark.parametrize(("expires_in", "seconds"), [("1000", 1000), (None, 300), ("soon", 300), (10**12, 86400)])
async def test_an_opaque_token_lasts_as_long_as_it_says(build, idp, monkeypatch, expires_in, seconds):
    clock = Clock(monkeypatch)
    idp.replies[TOKEN_PATH] = lambda: web.json_response(
        {"access_token": f"opaque-{idp.requests[TOKEN_PATH]}", "expires_in": expires_in}
    )
    credential, tokens = build(idp.credentials("client_credentials")), []
    for _ in range(3):
        tokens.append(await shown(credential))
        clock.skip(seconds / 2)
    assert tokens == ["opaque-1", "opaque-1", "opaque-2"]


async def test_a_token_is_renewed_early_and_serves_on_while_the_endpoint_fails(build, idp, monkeypatch):
    clock, credential = Clock(monkeypatch), build(idp.credentials("client_credentials"))
    first = await shown(credential)
    idp.replies[TOKEN_PATH] = lambda: web.Response(status=503, headers={"Retry-After": "100"})
    clock.skip(3000)
    for _ in range(30):
        assert await shown(credential) == first
        await asyncio.sleep(0.005)
    assert idp.requests[TOKEN_PATH] <= 2
    idp.replies.clear()

    async def renewed():
        clock.skip(2)
        return await shown(credential) != first

    await until(renewed)
    assert len(idp.issued) == 2


async def test_the_cache_is_bounded(build, idp, monkeypatch):
    monkeypatch.setattr(grants, "CACHE_BYTES", 5000)
    credential = build(idp.credentials("on_behalf_of"))
    users = [idp.entra(f"user-{n}", ["ask"]) for n in range(6)]
    tokens = [await shown(credential, user) for user in users]
    assert await shown(credential, users[-1]) == tokens[-1]
    assert await shown(credential, users[0]) != tokens[0]


@pytest.mark.parametrize("kind", GRANTS)
async def test_a_rejected_token_is_replaced_but_not_on_every_call(build, idp, monkeypatch, kind):
    clock, credential, token = Clock(monkeypatch), build(idp.credentials(kind)), idp.entra("alice", ["ask"])
    for _ in range(20):
        await shown(credential, token)
        credential.forget(token)
    assert len(idp.issued) == 2
    clock.skip(grants.FORGET_SECONDS)
    credential.forget(token)
    assert await shown(credential, token) == idp.issued[2]


async def test_a_certificate_signs_a_fresh_assertion_and_can_be_replaced(build, idp, tmp_path):
    certificate, files = write_certificate(tmp_path, rsa.generate_private_key(65537, 2048))
    credential = build(idp.credentials("on_behalf_of", client_secret=None, certificate=files))
    assert "invalid_client" in await checked(credential)
    idp.certificates = [certificate]
    for user in ("alice", "bob"):
        assert idp.verify(await shown(credential, idp.entra(user, ["ask"])))["oid"] == user
    idp.certificates = [write_certificate(tmp_path, ec.generate_private_key(ec.SECP256R1()))[0]]
    assert await checked(credential) == ""
    files["cert_file"].write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    assert "its own RSA or P-256 key" in await checked(credential)


async def test_a_workload_identity_file_is_read_for_each_exchange(build, idp, tmp_path):
    file = tmp_path / "token"
    file.write_text("stale")
    credential = build(idp.credentials("on_behalf_of", client_secret=None, assertion_file=file))
    assert (await refusal(credential, idp.entra("alice", ["ask"]))).problem is Problem.CREDENTIAL_FAILED
    file.write_text(idp.workload_token() + "\n")
    assert idp.verify(await shown(credential, idp.entra("bob", ["ask"])))["oid"] == "bob"
    file.unlink()
    error = await refusal(credential, idp.entra("cy", ["ask"]))
    assert (error.status, str(file) in error.cause, str(file) in error.message) == (502, True, False)


async def test_conditional_access_becomes_a_claims_challenge(build, idp):
    idp.refuse["alice"] = "claims"
    error = await refusal(build(idp.credentials("on_behalf_of")), idp.entra("alice", ["ask"]))
    assert error.status == 401
    assert error.challenge == {
        "error": "insufficient_claims",
        "error_description": error.message,
        "claims": base64.b64encode(CLAIMS_CHALLENGE.encode()).decode(),
        "realm": TENANT,
        "authorization_uri": f"{idp.url}/{TENANT}/oauth2/v2.0/authorize",
    }


@pytest.mark.parametrize(
    ("kind", "reason", "claims", "status", "words"),
    [
        ("on_behalf_of", "consent", {}, 403, f"An administrator must grant it {UPSTREAM}/ask"),
        ("on_behalf_of", "interaction", {}, 401, "Sign in again"),
        ("on_behalf_of", "expired", {}, 401, "Sign in again"),
        ("on_behalf_of", None, {"app_only": True}, 403, "the token is an application's"),
        ("on_behalf_of", None, {"aud": "another-app"}, 403, CLIENT_ID),
        ("token_exchange", None, {"aud": "another-app"}, 403, CLIENT_ID),
    ],
)
async def test_a_refused_user_is_told_who_must_do_what_and_others_go_on(
    build, idp, kind, reason, claims, status, words
):
    idp.refuse["alice"] = reason
    credential = build(idp.credentials(kind))
    error = await refusal(credential, idp.entra("alice", ["ask"], **claims))
    assert (error.status, error.challenge["error_description"]) == (status, error.message)
    assert words in error.message
    assert "AADSTS" in error.cause
    assert idp.verify(await shown(credential, idp.entra("bob", ["ask"])))["oid"] == "bob"


@pytest.mark.parametrize("kind", GRANTS)
@pytest.mark.parametrize("wrong", [{"client_secret": "mistyped"}, {"client_id": "unknown"}])
async def test_the_gateways_own_bad_secret_is_never_blamed_on_the_caller(build, idp, kind, wrong):
    assert await checked(build(idp.credentials(kind))) == ""
    credential = build(idp.credentials(kind, **wrong))
    error = await refusal(credential, idp.entra("alice", ["ask"]))
    assert (error.problem, error.challenge) == (Problem.CREDENTIAL_FAILED, None)
    for report in (f"{error.cause}: {error.remedy}", await checked(credential)):
        assert "check `client_id`" in report
        assert "mistyped" not in report


@pytest.mark.parametrize(
    ("status", "headers", "body", "expected", "retry_after"),
    [
        (429, {"Retry-After": "17"}, {}, 429, 17),
        (429, {"Retry-After": "999999"}, {}, 429, 300),
        (503, {"Retry-After": "soon"}, "<html>", 503, 2),
        (400, {}, {"error": "temporarily_unavailable"}, 503, 2),
        (400, {}, {"error": "invalid_scope"}, 502, None),
        (400, {}, {"error": ["odd"], "error_codes": 5, "claims": 5}, 502, None),
        (307, {"Location": "/elsewhere"}, {}, 502, None),
        (200, {}, "<html>", 502, None),
        (200, {}, {"access_token": "a\r\nX-Injected: 1"}, 502, None),
        (200, {}, {"access_token": "a", "token_type": "N_A"}, 502, None),
    ],
)
async def test_a_failing_endpoint_is_reported_and_not_hammered(
    build, idp, monkeypatch, status, headers, body, expected, retry_after
):
    clock, credential = Clock(monkeypatch), build(idp.credentials("on_behalf_of"))
    token = idp.entra("alice", ["ask"])
    idp.replies[TOKEN_PATH] = lambda: web.json_response(body, status=status, headers=headers)
    first = await refusal(credential, token)
    first.facts["delivery"] = "not_sent"
    second = await refusal(credential, token)
    assert (second.status, second.retry_after, second.facts) == (expected, retry_after, {})
    assert idp.requests == {TOKEN_PATH: 1}
    idp.replies.clear()
    clock.skip(retry_after or 2)
    assert [await shown(credential, token)] == idp.issued


async def test_an_endpoint_that_is_down_or_stalled_is_a_503(build, idp, monkeypatch):
    monkeypatch.setattr(oauth, "FETCH_SECONDS", 0.2)
    config = idp.credentials("client_credentials")
    idp.stall()
    error = await refusal(build(config))
    assert (error.problem, "did not answer" in error.cause) == (Problem.UNAVAILABLE, True)
    await idp.down()
    assert (await refusal(build(config))).problem is Problem.UNAVAILABLE
    assert "check `token_url`" in await checked(build(idp.credentials("token_exchange")))


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_the_agents_proxy_is_used_and_its_password_is_not_reported(build, idp, scheme):
    seen = []

    async def refuse(reader, writer):
        seen.append(await reader.readuntil(b"\r\n\r\n"))
        writer.write(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as proxy:
        config = idp.credentials("client_credentials", token_url=idp.token_url.replace("http", scheme))
        report = await checked(build(config, f"http://me:hunter2@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"))
    assert (len(seen), "407" in report, "hunter2" in report) == (1, True, False)
    assert not idp.requests


@pytest.mark.parametrize(
    ("status", "error", "description", "remedy"),
    [
        (400, "invalid_request", "Standard token exchange is not enabled for the requested client", "switch on"),
        (400, "invalid_request", "Requested audience not available: agent", "`audience`"),
        (403, "access_denied", "Client not allowed to exchange", "permit"),
    ],
)
async def test_keycloaks_own_set_up_is_not_blamed_on_the_caller(build, idp, status, error, description, remedy):
    idp.replies[TOKEN_PATH] = lambda: web.json_response(
        {"error": error, "error_description": description}, status=status
    )
    credential = build(idp.credentials("token_exchange"))
    refused = await refusal(credential, idp.keycloak("cy"))
    assert (refused.problem, remedy in refused.remedy) == (Problem.CREDENTIAL_FAILED, True)
    assert remedy in await checked(credential)


async def test_an_assertion_names_its_key_as_its_issuer_does(idp, tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    _, files = write_certificate(tmp_path, key)
    public = key.public_key().public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)

    async def header(path, **more):
        config = idp.credentials(
            "client_credentials", client_secret=None, certificate=files | more, token_url=idp.url + path
        )
        return jwt.get_unverified_header((await prove(TypeAdapter(Credentials).validate_python(config))).secret)

    entra, keycloak = await header(TOKEN_PATH), await header("/realms/main/protocol/openid-connect/token")
    assert entra["kid"] == entra["x5t"]
    assert jwt.utils.base64url_decode(keycloak["kid"]) == hashlib.sha256(public).digest()
    assert "kid" not in await header("/token")
    assert (await header(TOKEN_PATH, key_id="chosen"))["kid"] == "chosen"


async def test_the_gateways_own_token_is_fetched_and_renewed_with_no_call_through_a_failure(build, idp, monkeypatch):
    monkeypatch.setattr(grants, "RENEW_AT", 0.05 / idp.lifetime)
    monkeypatch.setattr(grants, "TIMER_RETRY_SECONDS", 0.05)
    idp.replies[TOKEN_PATH] = lambda: idp.replies.clear() or web.json_response({"error": "odd"}, status=400)
    credential = build(idp.credentials("client_credentials"))
    credential.prepare()

    async def renewed():
        return len(idp.issued) >= 3

    await until(renewed)
    idp.stall()
    assert await asyncio.wait_for(shown(credential), 5) in idp.issued[1:]


@pytest.mark.parametrize("why", ["retired", "unused"])
async def test_renewals_end_when_nobody_needs_them(build, idp, monkeypatch, why):
    monkeypatch.setattr(grants, "RENEW_AT", 0.3 / idp.lifetime)
    if why == "unused":
        monkeypatch.setattr(grants, "IDLE_SECONDS", 0.1)
    credential = build(idp.credentials("client_credentials"))
    await shown(credential)
    if why == "retired":
        credential.retire()
    await asyncio.sleep(1)
    assert len(idp.issued) == 1


async def test_exchanges_share_a_connection(build, idp):
    credential = build(idp.credentials("on_behalf_of"))
    for user in ("ann", "bo", "cy"):
        await shown(credential, idp.entra(user, ["ask"]))
    assert (len(idp.issued), len(idp.peers)) == (3, 1)
