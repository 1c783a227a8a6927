"""`explain` must say what a running gateway does."""

import asyncio
import json
import sys

import pytest
import yaml

from gateway.auth.keys import generate_key
from gateway.commands.explain import read_token
from tests.auth.manual import block, example
from tests.support.issuer import AUDIENCE, bearer
from tests.support.upstream import Upstream, ask, rpc, send


async def run(*words, token="", cwd=None):
    command = sys.executable, "-m", "gateway", *words
    process = await asyncio.create_subprocess_exec(*command, stdin=-1, stdout=-1, stderr=-1, cwd=cwd)
    out, err = (text.decode() for text in await process.communicate(f"{token}\n".encode()))
    assert "Traceback" not in err and (not token or token[-40:] not in out + err)
    return process.returncode, out


async def test_it_names_the_rule_and_agrees_with_a_running_gateway(start_gateway, http, issuer):
    key, digest = generate_key()
    auth = issuer.auth() | {"api_keys": [{"name": "desk", "sha256": digest}], "deny": [{"caller": "mallory"}]}
    alice, push = issuer.token("alice", AUDIENCE, ["ask"], "portal"), "CreateTaskPushNotificationConfig"
    webhook = {"pushNotificationConfig": {"url": "https://hook.invalid/"}}
    async with Upstream() as upstream:
        agents = {
            "open": upstream.agent(scopes=[], method_scopes={push: ["push"], "CancelTask": ["admin"]}),
            "scoped": upstream.agent(scopes=["admin"]),
            "own": upstream.agent(scopes=[], audience="own"),
            "few": upstream.agent(scopes=[], allow={"clients": ["batch"]}),
            "personal": upstream.agent(scopes=[], credentials={"type": "passthrough"}),
            "ended": upstream.agent(scopes=[], sunset={"0.3": {"date": "2020-01-01"}}),
        }
        gateway = await start_gateway({"auth": auth, "agents": agents})
        cases = [
            (None, alice, "open", send(), []),
            ("auth", "", "open", send(), []),
            ("token", issuer.token("alice", AUDIENCE, [], lifetime=-5), "open", send(), []),
            ("auth.issuers.audience", issuer.token("alice", "other", []), "open", send(), []),
            ("auth.deny[0]", issuer.token("mallory", AUDIENCE, []), "open", send(), []),
            ("agents", alice, "missing", send(), []),
            ("audience", alice, "own", send(), []),
            ("allow.clients", alice, "few", send(), []),
            ("scopes", key, "scoped", send(), []),
            ("method_scopes.CancelTask", alice, "open", rpc("CancelTask", {"id": "t"}), ["--method", "canceltask"]),
            (f"method_scopes.{push}", alice, "open", send(configuration=webhook), ["--with-webhook"]),
            ("sunset", alice, "ended", send(), ["--dialect", "0.3"]),
            (None, alice, "ended", send("1.0"), []),
            ("credentials", key, "personal", send(), []),
        ]
        for rule, token, agent, body, options in cases:
            words = "explain", "--config", gateway.config_path, "--agent", agent, "--json", *options
            status, out = await run(*words, token=token)
            told, reply = json.loads(out), await ask(http, f"{gateway.url}/agents/{agent}", body, bearer(token))
            assert (status, told["admitted"], told.get("rule")) == (int(bool(rule)), not rule, rule)
            if rule:
                assert (told["status"], told["code"]) == (reply.status, reply.error["code"]), rule
            else:
                assert reply.result


@pytest.mark.parametrize(
    ("method", "limits"),
    [
        ("SendMessage", {"per_minute": 600, "per_client_per_minute": 500, "per_caller_per_day": 200, "concurrent": 9}),
        ("GetTask", {"per_minute": 600, "per_client_per_minute": 500, "concurrent": 9}),
        ("CancelTask", {"cancels_per_minute": 5000}),
    ],
)
async def test_it_lists_the_limits_of_this_client_and_the_hooks_without_running_them(issuer, tmp_path, method, limits):
    agent = {
        "url": "http://127.0.0.1/",
        "scopes": [],
        "rate_limit": {"per_minute": 600, "per_client_per_minute": 300, "concurrent": 9},
        "quota": {"per_caller_per_day": 200},
        "clients": {"batch": {"rate_limit": {"per_client_per_minute": 500}}},
        "hooks": [{"use": "sys:exit"}],
    }
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"auth": issuer.auth(), "agents": {"a": agent}}))
    words = "explain", "--config", tmp_path / "config.yaml", "--method", method, "--json"
    told = json.loads((await run(*words, token=issuer.token("alice", AUDIENCE, [], "batch")))[1])
    assert (told["limits"], told["hooks"]) == (limits, ["sys:exit"])


async def test_the_manuals_command(issuer, tmp_path):
    config = example("Accept an issuer", {"https://id.example.com": issuer.url})
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    _, *words, _, _ = block("why a call is refused", "sh").split()
    status, out = await run(*words, token=issuer.token("al\x1bice", AUDIENCE, ["revenue.ask"]), cwd=tmp_path)
    rows = dict(line.split(None, 1) for line in out.splitlines())
    assert (status, rows["result"], rows["rule"], rows["caller"]) == (
        1,
        "refused",
        "method_scopes.GetTask",
        r"al\x1bice",
    )
    (tmp_path / "token").write_text(issuer.token("alice", AUDIENCE, ["revenue.ask", "revenue.read"]))
    status, out = await run(*words, "--token-file", "token", cwd=tmp_path)
    assert (status, out.split()[:2]) == (0, ["result", "admitted"])


@pytest.mark.parametrize(
    "written",
    [
        b"a.b.c\r\n",
        b"\xef\xbb\xbfa.b.c",
        "a.b.c\r\n".encode("utf-16"),
        b"Bearer a.b.c",
        b"Authorization: bearer a.b.c\n",
    ],
)
def test_a_token_is_read_as_people_save_it(written):
    assert read_token(written) == "a.b.c"
