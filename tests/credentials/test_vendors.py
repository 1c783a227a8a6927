"""botocore and google-auth, with explicit keys and local endpoints. Their metadata look-ups are switched off."""

import asyncio
import hashlib
import hmac
import json
import os
import re
import subprocess
import sys
import threading
from urllib.parse import parse_qs, parse_qsl, quote, urlsplit

import jwt
import pytest
from aiohttp import web
from cryptography.hazmat.primitives import serialization
from pydantic import TypeAdapter, ValidationError

from gateway.config.credentials import Credentials
from gateway.credentials import build_credential, vendor
from gateway.protocol.errors import GatewayError, Problem
from tests.support.issuer import Clock
from tests.support.upstream import Upstream, ask, send, until

KEYS = {"type": "aws_sigv4", "access_key_id": "AKIDTEST", "secret_access_key": "aws/s3cret+key"}
AGENTCORE = "https://bedrock-agentcore.us-east-1.amazonaws.com/runtimes/arn%3Aaws%3Aruntime%2Fa/invocations/"


@pytest.fixture(autouse=True)
def _no_ambient_account(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "BOTO_"))]:
        monkeypatch.delenv(name)
    for name in ("AWS_EC2_METADATA_DISABLED", "NO_GCE_CHECK"):
        monkeypatch.setenv(name, "true")
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG", "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.setenv(name, str(tmp_path / name))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")


@pytest.fixture
def build(outbound):
    return lambda config: build_credential(TypeAdapter(Credentials).validate_python(config), outbound, None)


async def refusal(attempt):
    with pytest.raises(GatewayError) as caught:
        await attempt
    return caught.value


def verified_scope(method, url, headers, body, secret=KEYS["secret_access_key"]):
    """Checks a signature as AWS's specification describes, without botocore. Gives the key's id, region and service."""
    parts = urlsplit(url)
    headers = {"host": parts.netloc} | {name.lower(): value for name, value in headers.items()}
    form = r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    key_id, scope, names, signature = re.fullmatch(form, headers["authorization"]).groups()
    query = sorted((quote(k, safe=""), quote(v, safe="")) for k, v in parse_qsl(parts.query, keep_blank_values=True))
    lines = [method, quote(parts.path), "&".join(map("=".join, query))]
    lines += [*(f"{name}:{headers[name]}" for name in names.split(";")), "", names, hashlib.sha256(body).hexdigest()]
    text = ["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, hashlib.sha256("\n".join(lines).encode()).hexdigest()]
    key = f"AWS4{secret}".encode()
    for step in (*scope.split("/"), "\n".join(text)):
        key = hmac.digest(key, step.encode(), "sha256")
    assert key.hex() == signature
    return key_id, *scope.split("/")[1:3]


@pytest.mark.parametrize(
    ("url", "region", "service"),
    [
        (f"{AGENTCORE}?qualifier=prod&a=b:c%20d&empty=", "us-east-1", "bedrock-agentcore"),
        ("https://vpce-1.bedrock-agentcore.us-gov-west-1.vpce.amazonaws.com/", "us-gov-west-1", "bedrock-agentcore"),
        ("https://abc.execute-api.cn-north-1.amazonaws.com.cn/prod", "cn-north-1", "execute-api"),
        ("https://abc.lambda-url.eu-west-1.on.aws/", "eu-west-1", "lambda"),
    ],
)
async def test_a_request_is_signed_for_the_service_and_region_in_its_host(build, url, region, service):
    headers = {"Content-Type": "application/json", "X-Request-Id": "r"}
    added = await build(KEYS | {"session_token": "brief"}).sign("POST", url, headers, b"{}")
    assert verified_scope("POST", url, {**headers, **added}, b"{}") == ("AKIDTEST", region, service)
    assert added["X-Amz-Security-Token"] == "brief"


async def test_any_other_host_needs_its_service_and_region(build):
    url = "https://agent.example.com/a2a"
    assert "`region`" in (await refusal(build(KEYS).sign("GET", url, {}, b""))).remedy
    added = await build(KEYS | {"service": "execute-api", "region": "eu-west-1"}).sign("GET", url, {}, b"")
    assert verified_scope("GET", url, added, b"") == ("AKIDTEST", "eu-west-1", "execute-api")


async def test_a_profiles_keys_are_read_again_after_a_few_minutes(build, tmp_path, monkeypatch):
    clock, credential = Clock(monkeypatch), build({"type": "aws_sigv4", "profile": "agents"})
    for key_id in ("FIRST", "SECOND"):
        profile = f"[agents]\naws_access_key_id={key_id}\naws_secret_access_key=s\n"
        (tmp_path / "AWS_SHARED_CREDENTIALS_FILE").write_text(profile)
        added = await credential.sign("GET", AGENTCORE, {}, b"")
        assert verified_scope("GET", AGENTCORE, added, b"", "s")[0] == key_id
        clock.skip(240)


async def test_a_pods_role_is_assumed_at_sts(build, tmp_path, monkeypatch):
    keys = "<AccessKeyId>ROLE</AccessKeyId><SecretAccessKey>s</SecretAccessKey><SessionToken>t</SessionToken>"
    result = f"<Credentials>{keys}<Expiration>2999-01-01T00:00:00Z</Expiration></Credentials>"
    async with Upstream() as sts:
        sts.answer = lambda _: web.Response(
            text=f"<R><AssumeRoleWithWebIdentityResult>{result}</AssumeRoleWithWebIdentityResult></R>"
        )
        (tmp_path / "token").write_text("pod-token")
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{sts.port}")
        monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/gateway")
        monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(tmp_path / "token"))
        monkeypatch.setattr(vendor, "LOAD_SECONDS", 100)
        credential = build({"type": "aws_sigv4", "region": "us-east-1"})
        signed = await asyncio.gather(*(credential.sign("GET", AGENTCORE, {}, b"") for _ in range(5)))
    assert {verified_scope("GET", AGENTCORE, added, b"", "s")[0] for added in signed} == {"ROLE"}
    assert [parse_qs(call.body.decode())["WebIdentityToken"] for call in sts.calls] == [["pod-token"]]


@pytest.mark.parametrize(
    "config", [{"type": "aws_sigv4"}, {"type": "aws_sigv4", "profile": "gone"}, {"type": "google"}]
)
async def test_missing_credentials_are_the_operators_problem(build, config):
    error = await refusal(build(config).check())
    assert (error.problem, bool(error.remedy), "AWS" in error.message) == (Problem.CREDENTIAL_FAILED, True, False)


async def test_a_library_that_hangs_takes_one_thread_and_not_the_loop(build, monkeypatch):
    monkeypatch.setattr(vendor, "LOAD_SECONDS", 0.05)
    credential, release, started = build(KEYS), threading.Event(), []
    credential._load = lambda: started.append(1) or release.wait(60)
    statuses = [(await refusal(credential.check())).status for _ in range(3)]
    await until(lambda: started)
    release.set()
    assert (statuses, started) == ([503] * 3, [1])


@pytest.fixture
async def google(issuer, tmp_path):
    """A token endpoint, and a service account's key that names it. It checks the account's assertion."""
    key = issuer.key.private

    def grant(call):
        assertion = parse_qs(call.body.decode())["assertion"][0]
        claims = jwt.decode(assertion, key.public_key(), ["RS256"], options={"verify_aud": False})
        if "target_audience" in claims:
            return {"id_token": issuer.token(claims["iss"], claims["target_audience"], [])}
        return {"access_token": f"for-{claims['scope']}", "expires_in": 3600}

    async with Upstream() as endpoint:
        endpoint.answer = grant
        pem = key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        account = {"type": "service_account", "client_email": "gateway@example.com", "private_key": pem.decode()}
        account |= {"project_id": "p", "token_uri": f"http://127.0.0.1:{endpoint.port}/token"}
        endpoint.key_file = tmp_path / "GOOGLE_APPLICATION_CREDENTIALS"
        endpoint.key_file.write_text(json.dumps(account))
        yield endpoint


@pytest.mark.parametrize("explicit", [True, False])
async def test_google_gives_an_access_token_or_an_id_token(build, issuer, google, explicit):
    config = {"type": "google"} | ({"key_file": google.key_file} if explicit else {})
    credential = build(config)
    expected = {"Authorization": "Bearer for-https://www.googleapis.com/auth/cloud-platform"}
    assert await asyncio.gather(*(credential.headers("callers") for _ in range(5))) == [expected] * 5
    assert len(google.calls) == 1
    shown = (await build(config | {"audience": "https://agent.run.app"}).headers(""))["Authorization"]
    assert issuer.verify(shown.removeprefix("Bearer "), "https://agent.run.app")["sub"] == "gateway@example.com"


async def test_a_key_that_google_refuses_is_the_operators_problem(build, google):
    google.answer = lambda _: web.json_response({"error": "invalid_grant", "error_description": "disabled"}, status=400)
    error = await refusal(build({"type": "google"}).headers(""))
    assert (error.problem, "disabled" in error.cause) == (Problem.CREDENTIAL_FAILED, True)


@pytest.mark.parametrize(
    ("kind", "module", "extra"), [("aws_sigv4", "botocore", "aws"), ("google", "google", "google")]
)
def test_a_missing_extra_is_named(monkeypatch, kind, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ValidationError, match=re.escape(f"a2a-gateway[{extra}]")):
        TypeAdapter(Credentials).validate_python({"type": kind})


def test_the_libraries_are_not_loaded_unless_they_are_used():
    program = "import sys, gateway.app; assert not {'botocore', 'google.auth'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)


async def test_a_running_gateway_signs_card_fetches_sends_and_streams_as_they_are_sent(start_gateway, http):
    signing = KEYS | {"service": "bedrock-agentcore", "region": "us-east-1", "session_token": "the-session-token"}
    async with Upstream() as agent:
        url = f"http://127.0.0.1:{agent.port}/runtimes/arn%3Aaws%2Fa/invocations/?qualifier=prod"
        card = {"name": "a", "url": url, "skills": [], "capabilities": {"streaming": True}}
        agent.card = lambda fetch: card if "Authorization" in fetch.headers else web.Response(status=403)
        gateway = await start_gateway({"agents": {"a": agent.agent(url=url, credentials=signing)}})
        assert (await ask(http, f"{gateway.url}/.well-known/agent-card.json")).status == 200
        for call in (send(), send(stream=True), send(metadata={"padding": "x" * 1_000_000})):
            assert (await ask(http, gateway.url, call)).result
        agent.answer = lambda call: call.error(-32602, f"I saw {dict(call.headers)}")
        assert "the-session-token" not in (await ask(http, gateway.url, send())).text
    signed_fetches = [fetch for fetch in agent.card_fetches if "Authorization" in fetch.headers]
    assert (bool(signed_fetches), len(agent.calls)) == (True, 4)
    for it in signed_fetches + agent.calls:
        sent = f"http://{it.headers['Host']}{it.request.raw_path}"
        assert verified_scope(it.request.method, sent, it.headers, it.body)[0] == "AKIDTEST"
