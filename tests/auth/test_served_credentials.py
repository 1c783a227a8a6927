"""What an upstream is shown by a running gateway: credentials and headers."""

import asyncio
import base64

import pytest
from aiohttp import web

from gateway.auth.keys import generate_key
from tests.support.issuer import CLAIMS_CHALLENGE, CLIENT_ID, CLIENT_SECRET, TENANT, TOKEN_PATH, bearer
from tests.support.upstream import ask, send, until

GRANTS = ("client_credentials", "on_behalf_of", "token_exchange")


def shown(call):
    return call.headers.get("Authorization", "").removeprefix("Bearer ")


async def test_each_credential_type_as_the_upstream_sees_it(serve, http, upstream, issuer):
    credentials = {
        "none": {"type": "none"},
        "bearer": {"type": "bearer", "token": "qr_fixed_key"},
        "header": {"type": "header", "name": "X-API-Key", "value": "header_fixed_key"},
        "passthrough": {"type": "passthrough"},
        **{kind: issuer.credentials(kind) for kind in GRANTS},
    }
    agents = {kind: upstream.agent(scopes=[], credentials=each) for kind, each in credentials.items()}
    gateway = await serve({"auth": issuer.entra_auth(), "agents": agents})
    token, seen, replies = issuer.entra("alice", ["ask"], groups=200), {}, []
    for kind in credentials:
        headers = {**bearer(token), "X-API-Key": "callers", "Cookie": "session=callers"}
        replies.append(await ask(http, f"{gateway.url}/agents/{kind}", send(), headers))
        assert replies[-1].result
        call = seen[kind] = upstream.calls[-1]
        assert "callers" not in str(call.headers)
        assert (token in str(call.headers)) == (kind == "passthrough")
    assert [shown(seen[kind]) for kind in ("none", "bearer", "header", "passthrough")] == [
        "",
        "qr_fixed_key",
        "",
        token,
    ]
    assert seen["header"].headers["X-API-Key"] == "header_fixed_key"
    assert issuer.verify(shown(seen["client_credentials"]))["sub"] == CLIENT_ID
    assert [issuer.verify(shown(seen[kind]))["oid"] for kind in GRANTS[1:]] == ["alice", "alice"]

    await until(lambda: replies[-1].headers["X-Request-Id"] in gateway.output())
    visible = f"{replies} {gateway.output()} {(await ask(http, f'{gateway.admin_url}/metrics')).text}"
    secrets = ["qr_fixed_key", "header_fixed_key", CLIENT_SECRET, *(each[-40:] for each in (token, *issuer.issued))]
    assert [secret for secret in secrets if secret in visible] == []


async def test_users_at_once_never_get_each_others_upstream_token(serve, http, upstream, issuer):
    gateway = await serve({"auth": issuer.entra_auth()}, credentials=issuer.credentials("on_behalf_of"))
    tokens = {f"user-{n}": issuer.entra(f"user-{n}", ["ask"], version=1 + n % 2) for n in range(4)}
    calls = [(send(metadata={"user": name}), bearer(token)) for name, token in tokens.items() for _ in range(25)]
    assert all(reply.result for reply in await asyncio.gather(*(ask(http, gateway.url, *call) for call in calls)))
    assert (len(upstream.calls), len(issuer.grants)) == (100, 4)
    for call in upstream.calls:
        name = call.json["params"]["message"]["metadata"]["user"]
        assert issuer.verify(shown(call))["oid"] == call.headers["X-Gateway-Caller"] == name


async def test_a_refused_exchange_tells_the_caller_who_must_act_and_sends_nothing(serve, http, upstream, issuer):
    key, digest = generate_key()
    agents = {
        "a": upstream.agent(scopes=[], credentials=issuer.credentials("on_behalf_of")),
        "broken": upstream.agent(scopes=[], credentials=issuer.credentials("on_behalf_of", client_secret="mistyped")),
    }
    gateway = await serve(
        {"auth": issuer.entra_auth() | {"api_keys": [{"name": "k", "sha256": digest}]}, "agents": agents}
    )
    issuer.refuse = {"challenged": "claims", "unconsented": "consent"}

    async def refused(token, status, code, agent="a"):
        body = send("1.0")
        reply = await ask(http, f"{gateway.url}/agents/{agent}", body, bearer(token))
        assert (reply.status, reply.error["code"], reply.json["id"]) == (status, code, body["id"])
        assert reply.error["data"][0]["metadata"]["delivery"] == "not_sent"
        await until(lambda: reply.headers["X-Request-Id"] in gateway.output())
        assert not any(secret in reply.text + gateway.output() for secret in (token[-40:], "mistyped", CLIENT_SECRET))
        assert "127.0.0.1" not in reply.text
        return reply

    challenge = (await refused(issuer.entra("challenged", ["ask"]), 401, -31401)).headers["WWW-Authenticate"]
    claims = base64.b64encode(CLAIMS_CHALLENGE.encode()).decode()
    for parameter in ('error="insufficient_claims"', f'claims="{claims}"', f'realm="{TENANT}"', "authorization_uri="):
        assert parameter in challenge
    assert "administrator" in (await refused(issuer.entra("unconsented", ["ask"]), 403, -31403)).text
    assert "user's token" in (await refused(issuer.entra("daemon", app_only=True), 403, -31403)).text
    assert "API key" in (await refused(key, 401, -31401)).text
    assert "operator" in (await refused(issuer.entra("alice", ["ask"]), 502, -32603, "broken")).text
    assert "AADSTS7000215" in gateway.output()
    issuer.replies[TOKEN_PATH] = lambda: web.Response(status=429, headers={"Retry-After": "17"})
    assert (await refused(issuer.entra("alice", ["ask"]), 429, -31429)).headers["Retry-After"] == "17"
    await issuer.down()
    assert "Retry-After" in (await refused(issuer.entra("alice", ["ask"]), 503, -32603)).headers
    assert not upstream.calls


@pytest.mark.parametrize(("kind", "status"), [("client_credentials", 502), ("token_exchange", 401)])
@pytest.mark.parametrize("stream", [False, True])
async def test_a_token_that_the_upstream_rejects_is_replaced_and_the_send_not_repeated(
    serve, http, upstream, issuer, user, kind, status, stream
):
    def answer(call):
        if shown(call) == issuer.issued[0]:
            return web.json_response({"error": {"message": f"{shown(call)} is revoked"}}, status=401)
        return upstream.complete(call)

    upstream.answer = answer
    gateway, alice = await serve(credentials=issuer.credentials(kind)), user()
    refused = await ask(http, gateway.url, send(stream=stream), alice)
    assert (refused.status, len(upstream.calls)) == (status, 1)
    assert (await ask(http, gateway.url, send(stream=stream), alice)).result
    assert issuer.issued[0][-40:] not in f"{refused} {gateway.output()}"


async def test_a_token_that_is_rejected_for_the_card_is_replaced_too(serve, http, upstream, issuer, user):
    interface = {"url": upstream.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}
    card = {"name": "a", "description": "a", "version": "1", "supportedInterfaces": [interface], "capabilities": {}}
    upstream.card = lambda call: card if shown(call) in issuer.issued[1:] else web.Response(status=401)
    gateway = await serve(version="auto", credentials=issuer.credentials("client_credentials"))

    async def served():
        return "result" in (await ask(http, gateway.url, send(), user())).json

    await until(served)
    assert len(issuer.issued) == 2


async def test_only_allowed_headers_pass_and_identity_cannot_be_forged(serve, http, upstream, user):
    gateway = await serve(
        headers={"forward": ["X-Team", "X-Region"], "set": {"x-region": "ours", "authorization": "overruled"}},
        credentials={"type": "bearer", "token": "ours"},
    )
    passed = {
        "accept-language": "de",
        "traceparent": f"00-{'a' * 32}-{'b' * 16}-01",
        "tracestate": "v=1",
        "x-request-id": "request-1",
        "x-team": "blue",
    }
    dropped = ["X-Gateway-Caller", "X_Gateway_Caller", "x-gateway-client", "X-Region", "X-Forwarded-For", "X-Other"]
    dropped += ["Cookie", "X-API-Key", "Proxy-Authorization", "Forwarded", "Referer", "User-Agent"]
    headers = user("zoë\r\nX-Admin: 1", azp="portal") | passed | dict.fromkeys(dropped, "forged")
    reply = await ask(http, gateway.url, send(), headers | {"X-A2A-Extensions": "urn:ext"})
    assert reply.headers["X-Request-Id"] == "request-1"
    transport = {"host", "accept", "accept-encoding", "content-type", "content-length", "user-agent", "a2a-version"}
    received = [(name.lower(), value) for name, value in upstream.calls[0].headers.items()]
    assert "forged" not in str(received)
    own = {"x-gateway-caller": "zo%C3%AB%0D%0AX-Admin:%201", "x-gateway-client": "portal", "x-region": "ours"}
    expected = passed | own | {"authorization": "Bearer ours", "a2a-extensions": "urn:ext", "baggage": "a2a-hops=1"}
    assert sorted(pair for pair in received if pair[0] not in transport) == sorted(expected.items())

    await ask(http, gateway.url, send(), user(azp=None) | {"X-Gateway-Client": "forged"})
    assert "X-Gateway-Client" not in upstream.calls[1].headers


async def test_an_open_gateway_passes_a_token_through_and_names_nobody(serve, http, upstream):
    gateway = await serve({"auth": {"anonymous": True}}, scopes=[], credentials={"type": "passthrough"})
    assert (await ask(http, gateway.url, send())).status == 401
    assert (await ask(http, gateway.url, send(), bearer("opaque") | {"X-Gateway-Caller": "root"})).result
    (call,) = upstream.calls
    assert (shown(call), "X-Gateway-Caller" in call.headers) == ("opaque", False)


async def test_tokens_are_fetched_and_renewed_with_no_call_until_their_agent_is_changed(serve, issuer, upstream):
    def config(audience):
        credentials = issuer.credentials("client_credentials", audience=audience)
        return {"auth": issuer.auth(), "agents": {"a": upstream.agent(scopes=[], credentials=credentials)}}

    def fetched(audience):
        return sum(grant["audience"] == audience for grant in issuer.grants)

    issuer.lifetime = 2
    gateway = await serve(config("before"))
    await until(lambda: fetched("before") >= 2)
    gateway.configure(config("after"))
    await until(lambda: fetched("after") >= 2)
    at_the_change = fetched("before")
    await until(lambda: fetched("after") >= 4)
    assert fetched("before") == at_the_change
