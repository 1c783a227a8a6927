"""A running gateway with npm's oidc-provider as its callers' issuer and as its upstreams' token endpoint."""

import asyncio
import base64
import hashlib
import json
import subprocess
import sys
from pathlib import Path

import aiohttp
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from yarl import URL

from tests.support.installs import npm_package
from tests.support.issuer import bearer, write_certificate
from tests.support.processes import ROOT, Server, free_port
from tests.support.upstream import Upstream, ask, send, until

PACKAGE = "oidc-provider@9.16.1"
JWT, OPAQUE, AGENT = "urn:gateway:jwt", "urn:gateway:opaque", "urn:agent:jwt"
SECRET = "a s3cret with +/:%&"
CALLBACK = "https://portal.example.com/callback"  # never contacted
KEYS = {"RS256": rsa.generate_private_key(65537, 2048), "ES256": ec.generate_private_key(ec.SECP256R1())}


@pytest.fixture(scope="module")
def provider(tmp_path_factory):
    service = {"grant_types": ["client_credentials"], "response_types": [], "client_secret": SECRET}
    keys = [
        jwt.get_algorithm_by_name(name).to_jwk(key.public_key(), True) | {"kid": name} for name, key in KEYS.items()
    ]
    clients = [
        service | {"client_id": "gateway"},
        service | {"client_id": "batch"},
        service | {"client_id": "signer", "token_endpoint_auth_method": "private_key_jwt", "jwks": {"keys": keys}},
        {
            "client_id": "portal",
            "client_secret": SECRET,
            "redirect_uris": [CALLBACK],
            "grant_types": ["authorization_code", "refresh_token"],
        },
    ]
    port = free_port()
    command = ["node", Path(__file__).with_name("provider.mjs"), npm_package(PACKAGE), port, json.dumps(clients)]
    with Server(command, port, tmp_path_factory.mktemp("provider")) as server:
        yield server


@pytest.fixture
async def upstream():
    async with Upstream() as running:
        yield running


@pytest.fixture
def post(http, provider):
    async def as_client(client, path, **form):
        async with http.post(provider.url + path, data={"client_id": client, "client_secret": SECRET, **form}) as reply:
            assert reply.status == 200, await reply.text()
            return await reply.json(content_type=None) if path == "/token" else None

    return as_client


@pytest.fixture
def batch_token(post):
    async def get(resource, scope="ask"):
        issued = await post("batch", "/token", grant_type="client_credentials", resource=resource, scope=scope)
        return issued["access_token"]

    return get


@pytest.fixture
def sign_in(provider, post):
    """The authorization code flow with PKCE, through the provider's own forms. Gives all of a user's tokens."""

    async def as_user(user, resource):
        verifier = "v" * 43
        challenge = base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest()).rstrip(b"=").decode()
        query = {"client_id": "portal", "redirect_uri": CALLBACK, "response_type": "code", "resource": resource}
        query |= {"scope": "openid ask", "code_challenge": challenge, "code_challenge_method": "S256"}
        url, prompts = URL(f"{provider.url}/auth") % query, iter(["login", "consent"])
        async with aiohttp.ClientSession(cookie_jar=aiohttp.CookieJar(unsafe=True)) as browser:
            while url.host == "127.0.0.1":
                form = {"prompt": next(prompts), "login": user} if url.path.startswith("/interaction") else None
                async with browser.request("POST" if form else "GET", url, data=form, allow_redirects=False) as reply:
                    url = url.join(URL(reply.headers["Location"]))
        code = {"code": url.query["code"], "code_verifier": verifier, "redirect_uri": CALLBACK}
        return await post("portal", "/token", grant_type="authorization_code", **code)

    return as_user


@pytest.fixture
def serve(start_gateway, provider, upstream):
    def start(agents=None, **introspection):
        asking = {"url": f"{provider.url}/token/introspection", "client_id": "gateway", "client_secret": SECRET}
        entry = {"issuer": provider.url, "audience": [JWT, OPAQUE], "introspection": asking | introspection}
        agents = agents or {"a": upstream.agent(scopes=["ask"])}
        return start_gateway({"auth": {"issuers": [entry]}, "agents": agents})

    return start


def identity(call):
    return call.headers["X-Gateway-Caller"], call.headers["X-Gateway-Client"]


async def check(gateway):
    command = [sys.executable, "-m", "gateway", "check", "--config", gateway.config_path]
    return (await asyncio.to_thread(subprocess.run, command, capture_output=True, text=True, cwd=ROOT)).stdout


@pytest.mark.parametrize("resource", [JWT, OPAQUE])
async def test_users_and_services_call_with_either_form_of_token(serve, http, upstream, sign_in, batch_token, resource):
    gateway, user = await serve(), await sign_in("alice", resource)
    assert ("." in user["access_token"]) == (resource == JWT)
    for token in (user["access_token"], await batch_token(resource)):
        assert (await ask(http, gateway.url, send(), bearer(token))).result
    assert list(map(identity, upstream.calls)) == [("alice", "portal"), ("batch", "batch")]

    refused = [
        user["id_token"],
        user["refresh_token"],
        "made-up",
        await batch_token(resource.replace("gateway", "other")),
    ]
    assert [(await ask(http, gateway.url, send(), bearer(token))).status for token in refused] == [401] * 4
    assert (await ask(http, gateway.url, send(), bearer(await batch_token(resource, "admin")))).status == 403
    assert len(upstream.calls) == 2


async def test_a_revoked_token_stops_working(serve, http, post, batch_token):
    gateway, token = await serve(cache_seconds=0.2, client_auth="post"), await batch_token(OPAQUE)
    assert (await ask(http, gateway.url, send(), bearer(token))).result
    await post("batch", "/token/revocation", token=token)

    async def refused():
        return (await ask(http, gateway.url, send(), bearer(token))).status == 401

    await until(refused)


async def test_a_wrong_introspection_secret_is_not_blamed_on_the_caller(serve, http, batch_token):
    gateway = await serve(client_secret="mistyped")
    assert (await ask(http, gateway.url, send(), bearer(await batch_token(OPAQUE)))).status == 503
    assert "`client_secret` under `introspection`" in await check(gateway)


async def test_the_gateway_gets_its_own_token_by_each_proof(serve, http, upstream, provider, batch_token, tmp_path):
    def signer(algorithm, **named):
        (folder := tmp_path / algorithm).mkdir(exist_ok=True)
        files = {name: str(path) for name, path in write_certificate(folder, KEYS[algorithm])[1].items()}
        return {"client_id": "signer", "certificate": files | named}

    proofs = {
        "post": {"client_id": "gateway", "client_secret": SECRET},
        "basic": {"client_id": "gateway", "client_secret": SECRET, "client_auth": "basic"},
        "rsa": signer("RS256", key_id="RS256"),
        "ec": signer("ES256", key_id="ES256"),
        "unnamed": signer("RS256"),
        "misnamed": signer("RS256", key_id="unknown"),
    }
    grant = {"type": "client_credentials", "token_url": f"{provider.url}/token", "resource": AGENT, "scope": "ask"}
    gateway = await serve({name: upstream.agent(scopes=[], credentials=grant | it) for name, it in proofs.items()})
    caller, keys = (
        bearer(await batch_token(JWT)),
        jwt.PyJWKSet.from_dict((await ask(http, f"{provider.url}/jwks")).json),
    )
    assert (await ask(http, f"{gateway.url}/agents/misnamed", send(), caller)).status == 502
    for name in list(proofs)[:-1]:
        assert (await ask(http, f"{gateway.url}/agents/{name}", send(), caller)).result
        shown = upstream.calls[-1].headers["Authorization"].removeprefix("Bearer ")
        assert jwt.decode(shown, keys.keys[0].key, ["RS256"], audience=AGENT)["client_id"] == proofs[name]["client_id"]
    assert "`key_id`" in await check(gateway)


async def test_an_issuer_without_token_exchange_is_not_blamed_on_the_caller(
    serve, http, upstream, provider, batch_token
):
    trade = {"type": "token_exchange", "token_url": f"{provider.url}/token", "client_id": "gateway"}
    gateway = await serve({"a": upstream.agent(scopes=[], credentials=trade | {"client_secret": SECRET})})
    assert (await ask(http, gateway.url, send(), bearer(await batch_token(JWT)))).status == 502
