import asyncio
import re
import ssl
import sys
from dataclasses import dataclass

import pytest
import trustme
import yaml
from aiohttp import web

from tests.support.issuer import CLIENT_SECRET, Issuer
from tests.support.processes import Redis, free_port
from tests.support.upstream import Upstream


@dataclass
class Report:
    status: int
    text: str

    @property
    def rows(self):
        """By part: the result, and the finding with its remedy."""
        found = re.findall(r"^(ok|partly|FAIL) +(.+?)  +(.+(?:\n +-> .+)?)", self.text, re.MULTILINE)
        return {part: (result, text) for result, part, text in found}

    def shows(self, part, result, *words):
        assert self.rows[part][0] == result and all(it in self.rows[part][1] for it in words), self.text


@pytest.fixture
def check(tmp_path):
    async def run(agents, *options, **config):
        path = tmp_path / "config.yaml"
        path.write_text(
            yaml.safe_dump({"auth": {"anonymous": True}, "defaults": {"scopes": []}, **config, "agents": agents})
        )
        command = sys.executable, "-m", "gateway", "check", "--config", path, *options
        process = await asyncio.create_subprocess_exec(*command, stdout=-1, stderr=-1)
        out, err = await process.communicate()
        assert process.returncode == 2 or not err, err.decode()
        return Report(process.returncode, (out + err).decode())

    return run


def card(version, binding="JSONRPC", name="An agent"):
    return {
        "name": name,
        "supportedInterfaces": [{"url": "/rpc", "protocolBinding": binding, "protocolVersion": version}],
    }


def guarded(token):
    return lambda it: card("1.0") if it.headers.get("Authorization") == f"Bearer {token}" else web.Response(status=401)


def nowhere():
    return f"http://127.0.0.1:{free_port()}"


@pytest.fixture
async def agents():
    async with Upstream(card=card("1.0")) as upstream:
        yield {"a": upstream.agent()}


async def test_a_sound_setup_passes_without_a_message_or_a_file(check, tmp_path):
    older = {"name": "\x1b[2J\nok  forged  row", "url": "/rpc"}
    async with Issuer() as issuer, Upstream(card=card("1.0", "HTTP+JSON")) as one, Upstream(card=older) as two:
        own = issuer.credentials("client_credentials")
        agents = {"one": {"url": one.url, "credentials": own}, "two": two.agent(version="0.3", credentials=own)}
        report = await check(agents, auth=issuer.auth())
    assert report.status == 0
    parts = ["store", "issuer", "agent one", "credential one", "agent two", "credential two"]
    assert [(part, result) for part, (result, _) in report.rows.items()] == [(part, "ok") for part in parts]
    report.shows("agent one", "ok", "1.0 over HTTP+JSON")
    report.shows("agent two", "ok", "0.3 over JSONRPC", r"\x1b[2J\nok")
    assert (one.calls, two.calls, len(issuer.issued), (tmp_path / "state").exists()) == ([], [], 1, False)


async def test_each_failure_has_a_remedy_and_no_secret(check):
    def echo(received):
        return web.json_response({"error": f"bad {received.headers.get('Authorization')}"}, status=401)

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    async with (
        Issuer() as issuer,
        Upstream(card=card("0.3.0")) as older,
        Upstream(card=card("1.0", "WEBSOCKET")) as unspoken,
        Upstream() as cardless,
        Upstream(card=echo) as locked,
        Upstream(ssl=context) as private,
    ):
        agents = {
            "down": {"url": nowhere()},
            "proxied": {"url": older.url, "proxy_url": nowhere().replace("//", "//user:s3cret-proxy@")},
            "mispinned": older.agent(version="1.0"),
            "unspoken": {"url": unspoken.url},
            "cardless": {"url": cardless.url, "card": {"url": f"{cardless.origin}/card.json?code=s3cret-query"}},
            "bare": locked.agent(),
            "refused": locked.agent(credentials={"type": "bearer", "token": "s3cret-token"}),
            "private": private.agent(),
            "client": {"url": older.url, "credentials": issuer.credentials("on_behalf_of", client_secret="s3cret-own")},
            "*": {"url": f"{nowhere()}/{{id}}"},
        }
        redis = {"url": nowhere().replace("http://", "redis://:s3cret-redis@")}
        report = await check(agents, auth=issuer.auth(jwks_url=nowhere()), redis=redis)
    assert report.status == 1 and "s3cret" not in report.text
    for part, remedy in {
        "store": "`redis.url`",
        "issuer": issuer.url,
        "agent down": "`url`",
        "agent proxied": "`proxy_url`",
        "agent mispinned": "pinned to 1.0 over JSONRPC, but its card offers 0.3.0",
        "agent unspoken": "`binding`",
        "agent cardless": "`card.url`",
        "agent bare": "Give the agent `credentials`",
        "agent refused": "Correct its `credentials`",
        "agent private": "`tls.ca_file`",
        "credential client": "secret",
        "agent *": "`url`",
    }.items():
        report.shows(part, "FAIL", "\n", "-> ", remedy)


async def test_what_cannot_be_fully_tried_says_so_without_failing(check):
    async with Issuer() as issuer, Upstream(card=guarded("right")) as locked, Upstream() as cardless:
        agents = {
            "user": locked.agent(credentials=issuer.credentials("on_behalf_of"), card={"public": False}),
            "keyed": locked.agent(credentials={"type": "bearer", "token": "right"}),
            "pinned": cardless.agent(),
            "*": {"url": f"{cardless.origin}/{{id}}"},
        }
        report = await check(agents, auth=issuer.auth())
    assert report.status == 0 and CLIENT_SECRET not in report.text
    report.shows("agent user", "partly", "needs a user's token")
    report.shows("credential user", "partly", "accepts the client")
    report.shows("agent keyed", "ok")
    report.shows("agent pinned", "partly", "no card")
    report.shows("agent *", "partly", "ids are not known")


async def test_each_replica_is_tried(check):
    dead = nowhere()
    async with Upstream(card=card("1.0")) as first, Upstream(card=card("0.3")) as second:
        listed = {"url": first.url, "replicas": [first.origin, dead, second.origin]}
        report = await check(
            {"a": listed, "named": {"url": first.url, "replicas": "dns", "card": {"url": first.url + ".json"}}}
        )
    report.shows(f"agent a at {first.origin}", "ok", "1.0")
    report.shows(f"agent a at {second.origin}", "ok", "0.3")
    report.shows(f"agent a at {dead}", "FAIL")
    report.shows("agent a", "FAIL", "replicas differ", "Pin `version`")
    report.shows(f"agent named at {first.origin}", "ok")


async def test_silent_servers_are_tried_at_once_and_for_a_bounded_time(check):
    most = 0

    async def never(_):
        nonlocal most
        most = max(most, silent.open)
        await asyncio.Event().wait()

    async with Issuer() as issuer, Upstream(card=never) as silent:
        issuer.stall()
        report = await check({f"a{n}": silent.agent() for n in range(20)}, "--timeout", "3", auth=issuer.auth())
    assert (report.status, most) == (1, 20)
    report.shows("agent a19", "FAIL", "no answer within 3 s")
    report.shows("issuer", "FAIL", "no keys within 3 s")


@pytest.mark.parametrize(
    ("options", "result", "words"),
    [
        ([], "ok", "persists"),
        (["--appendonly", "no"], "FAIL", "-> Set `appendonly yes`."),
        (["--maxmemory-policy", "allkeys-lru"], "FAIL", "-> Set `maxmemory-policy noeviction`."),
        (["--requirepass", "other"], "FAIL", "password"),
        (["--appendonly", "no", "--rename-command", "CONFIG", ""], "partly", "snapshots"),
        (["--rename-command", "INFO", ""], "partly", "`+info`"),
    ],
)
async def test_redis_must_persist_and_not_evict(check, agents, tmp_path, options, result, words):
    with Redis(tmp_path, *options) as redis:
        report = await check(agents, redis={"url": redis.url, "timeout": 10})
    report.shows("store", result, words)
    assert report.status == (result == "FAIL")


async def test_redis_without_a_store_key_is_told_what_is_off(check, agents, redis_server):
    redis = {"url": redis_server.url, "timeout": 10}
    (await check(agents, redis=redis)).shows("store_key", "partly", "not retried", "openssl rand")
    assert "store_key" not in (await check(agents, redis=redis, store_key="k" * 32)).rows


async def test_the_state_folder_must_be_usable(check, agents, start_gateway, tmp_path):
    (await check(agents, state_dir="config.yaml/state")).shows("store", "FAIL", "writable folder")
    await start_gateway({"agents": agents})
    (await check(agents)).shows("store", "ok", "SQLite opens")


async def test_a_wrong_configuration_exits_2(check):
    report = await check({"a": {"url": "not a URL"}})
    assert report.status == 2 and "url" in report.text
