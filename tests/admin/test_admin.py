"""The admin listener over HTTP: who may see the console, and what its documents say."""

import asyncio
import contextlib
import hashlib
import json
from collections import Counter

import pytest

from gateway.admin.console import failures, guesses
from gateway.admin.console.translation import MAX_BYTES
from gateway.app import Gateway
from gateway.config.schema import Config
from gateway.config.values import Address
from tests.support.processes import free_port
from tests.support.upstream import Upstream, ask, rpc, send, until

TOKEN = "an admin's sécret"
DATA = ("/api/overview", "/api/failures", "/api/usage", "/api/cards")


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def configuration(agents=None, admin=None, **more):
    return Config.model_validate(
        {
            "listen": "127.0.0.1:0",
            "admin": {"listen": "127.0.0.1:0", **(admin or {})},
            "auth": {"anonymous": True},
            "agents": agents or {"a": {"url": f"http://127.0.0.1:{free_port()}/"}},
            "log": {"level": "error"},
            **more,
        }
    )


@pytest.fixture
async def run():
    async with contextlib.AsyncExitStack() as stack:

        async def start(config):
            gateway = await stack.enter_async_context(Gateway(config, stateless=True))
            gateway.url, gateway.admin = f"http://{gateway.address}", f"http://127.0.0.1:{gateway.admin_address.port}"
            return gateway

        yield start


async def statuses(http, gateway, paths, headers=None):
    return {(await ask(http, gateway.admin + path, headers=headers)).status for path in paths}


async def agents_once(http, gateway, condition):
    async def look():
        agents = {it["id"]: it for it in (await ask(http, f"{gateway.admin}/api/overview")).json["agents"]}
        return condition(agents) and agents

    return await until(look)


async def test_the_console_is_only_on_the_admin_listener_and_under_a_strict_policy(run, http):
    gateway = await run(configuration())
    for path in ("/", "/console.js", *DATA):
        reply = await ask(http, gateway.admin + path)
        policy = reply.headers["Content-Security-Policy"]
        assert (reply.status, reply.headers["Cache-Control"]) == (200, "no-store")
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
        assert (await ask(http, gateway.url + path)).status in (404, 405)
    assert await statuses(http, gateway, ["/handler.py", "/static/index.html", "/..%2fhandler.py", "/api"]) == {404}
    assert (await ask(http, f"{gateway.admin}/api/overview", {})).status == 405


@pytest.mark.parametrize(
    ("host", "status"),
    {
        "localhost:9090": 200,
        "LOCALHOST": 200,
        "[::1]:1": 200,
        "rebound.example": 403,
        "127.0.0.1.example:9090": 403,
        "localhost:9090@example": 403,
        "": 403,
    }.items(),
)
async def test_without_a_token_only_a_loopback_name_is_served(run, http, host, status):
    gateway = await run(configuration())
    assert await statuses(http, gateway, ["/", *DATA], {"Host": host}) == {status}
    assert await statuses(http, gateway, ["/healthz", "/readyz", "/metrics"], {"Host": host}) == {200}


async def test_with_a_token_the_data_needs_it_in_a_header(run, http):
    gateway = await run(configuration(admin={"token": TOKEN}))
    for none in ({}, {"Authorization": f"Basic {TOKEN}"}):
        assert await statuses(http, gateway, [*DATA, "/api/translate", f"/api/usage?token={TOKEN}"], none) == {401}
    for wrong in ("", TOKEN[:-1], TOKEN + "x"):
        assert await statuses(http, gateway, DATA[-3:], bearer(wrong)) == {401}
    assert await statuses(http, gateway, DATA, bearer(TOKEN) | {"Host": "console.example"}) == {200}
    assert await statuses(http, gateway, ["/", "/console.css", "/healthz", "/metrics"]) == {200}


async def test_past_the_limit_a_right_guess_gets_the_same_answer_as_a_wrong_one(run, http):
    gateway = await run(configuration(admin={"token": TOKEN}))
    url = f"{gateway.admin}/api/overview"
    browser_pass = {"Console-Pass": (await ask(http, url, headers=bearer(TOKEN))).headers["Console-Pass"]}
    tries = await asyncio.gather(*(ask(http, url, headers=bearer(n)) for n in range(3 * guesses.PER_SOURCE)))
    assert Counter(it.status for it in tries) == {401: guesses.PER_SOURCE, 429: 2 * guesses.PER_SOURCE}

    right, wrong = [await ask(http, url, headers=bearer(it)) for it in (TOKEN, "wrong")]
    assert (right.status, wrong.status) == (429, 429) and 0 < int(right.headers["Retry-After"]) <= 60
    assert ([*right.headers], right.text.split(".")[0]) == ([*wrong.headers], wrong.text.split(".")[0])
    assert await statuses(http, gateway, DATA, bearer(TOKEN) | {"Console-Pass": "made up"}) == {429}
    assert await statuses(http, gateway, DATA, bearer(TOKEN) | browser_pass) == {200}
    assert await statuses(http, gateway, DATA, bearer("wrong") | browser_pass) == {401}
    assert await statuses(http, gateway, ["/", "/healthz", "/metrics"]) == {200}

    await gateway.reload(configuration(admin={"token": TOKEN}))
    assert await statuses(http, gateway, DATA, bearer(TOKEN)) == {429}
    await gateway.reload(configuration(admin={"token": "another"}))
    assert await statuses(http, gateway, DATA, bearer("another")) == {200}


@pytest.mark.parametrize(("trusted", "status"), [([], 429), (["127.0.0.1"], 200)])
async def test_guessers_are_told_apart_by_a_forwarded_address_only_behind_a_trusted_proxy(run, http, trusted, status):
    gateway = await run(configuration(admin={"token": TOKEN}, trusted_proxies=trusted))
    guesser = bearer("wrong") | {"X-Forwarded-For": "192.0.2.1"}
    assert await statuses(http, gateway, DATA * guesses.PER_SOURCE, guesser) == {401, 429}
    assert await statuses(http, gateway, DATA, bearer(TOKEN) | {"X-Forwarded-For": "192.0.2.2"}) == {status}


async def test_a_flood_of_401s_pushes_out_no_failure_and_none_holds_content_or_a_secret(run, http):
    keys = [{"name": "app", "sha256": hashlib.sha256(b"callers-key").hexdigest()}]
    async with Upstream(answer=lambda call: call.error(-32603, f"cannot do {call.body} for {call.headers}")) as echoing:
        secret = {"scopes": [], "credentials": {"type": "bearer", "token": "upstream-secret"}}
        agents = {"echoing": echoing.agent(**secret), "dead": {"url": f"http://127.0.0.1:{free_port()}/?key=in-query"}}
        gateway = await run(configuration(agents, auth={"api_keys": keys}, defaults={"scopes": []}))
        for name in agents:
            call = send(parts=[{"kind": "text", "text": "private words"}])
            await ask(http, f"{gateway.url}/agents/{name}", call, bearer("callers-key") | {"X-Request-Id": name})
    for n in range(failures.PER_REASON + 20):
        await ask(http, f"{gateway.url}/agents/dead", send(), bearer("mistyped-key") | {"X-Request-Id": f"flood-{n}"})

    reply = await ask(http, f"{gateway.admin}/api/failures")
    kept = {it["request_id"]: it for it in reply.json["failures"]}
    assert kept.keys() == {*agents, *(f"flood-{n + 20}" for n in range(failures.PER_REASON))}
    assert [kept[name]["reason"] for name in agents] == ["AGENT_INTERNAL_ERROR", "UPSTREAM_FAILED"]
    shown = reply.text + (await ask(http, f"{gateway.admin}/api/overview")).text
    assert not [it for it in ("private", "upstream-secret", "callers-key", "mistyped-key", "in-query") if it in shown]


async def test_the_token_follows_reloads(run, http):
    gateway = await run(configuration())
    assert await statuses(http, gateway, DATA) == {200}
    await gateway.reload(configuration(admin={"token": "first"}))
    assert await statuses(http, gateway, DATA) == {401}
    await gateway.reload(configuration(admin={"token": "second"}))
    assert await statuses(http, gateway, DATA, bearer("first")) == {401}
    assert await statuses(http, gateway, DATA, bearer("second")) == {200}
    await gateway.reload(configuration().model_copy(update={"admin": None}))
    assert await statuses(http, gateway, DATA) == {404}


async def test_beyond_loopback_the_console_is_off_until_there_is_a_token(run, http):
    gateway = await run(configuration(admin={"listen": str(Address("0.0.0.0", 0))}))
    reply = await ask(http, gateway.admin)
    assert reply.status == 404 and "admin.token" in reply.text
    assert await statuses(http, gateway, ["/healthz", "/metrics"]) == {200}
    await gateway.reload(configuration())  # it names loopback, but the listener stays where it is
    assert await statuses(http, gateway, ["/", *DATA]) == {404}
    await gateway.reload(configuration(admin={"token": TOKEN}))
    assert await statuses(http, gateway, ["/", *DATA], bearer(TOKEN)) == {200}


async def test_each_agent_has_its_health_dialect_traffic_errors_and_headroom(run, http):
    dead = f"http://127.0.0.1:{free_port()}"
    async with Upstream() as good, Upstream("0.3", answer=lambda call: {"not": "A2A"}) as babbling:
        good.card = {"name": "Good", "supportedInterfaces": [{"url": good.url}]}
        secret = {"type": "bearer", "token": "upstream-secret"}
        agents = {
            "good": {"url": f"{good.url}?key=in-query", "rate_limit": {"per_minute": 3}, "credentials": secret},
            "babbling": babbling.agent(),
            "half": good.agent(replicas=[dead, good.origin]),
            "dead": {"url": dead, "version": "0.3"},
            "unused": {"url": dead},
        }
        gateway = await run(configuration(agents))
        calls = [("good", it) for it in (send(), send("1.0"), rpc("tasks/get", {"id": "none"}), send())]
        for name, body in [*calls, ("babbling", send()), ("dead", send()), *[("half", send())] * 4]:
            await ask(http, f"{gateway.url}/agents/{name}", body)
        seen = await agents_once(http, gateway, lambda it: it["half"]["calls"] == 4)

    health = {"good": "up", "babbling": "failing", "half": "degraded", "dead": "down", "unused": "idle"}
    assert {name: it["health"] for name, it in seen.items()} == health
    wanted = {"calls": 4, "v0": 3, "v1": 1, "refused": 1, "failed": 0, "agent_errors": 1, "reason": ""}
    assert seen["good"].items() >= (wanted | {"name": "Good", "speaks": [["1.0", "jsonrpc"]]}).items()
    assert (seen["good"]["limits"][0]["used"], sum(seen["good"]["trend"])) == (3, 4)
    assert (seen["babbling"]["failed"], seen["babbling"]["reason"]) == (1, "INVALID_AGENT_RESPONSE")
    assert "upstream-secret" not in json.dumps(seen) and "in-query" not in json.dumps(seen)


async def test_the_share_of_0_3_leaves_out_calls_that_did_not_authenticate(run, http):
    keys = [{"name": name, "sha256": hashlib.sha256(name.encode()).hexdigest()} for name in ("old", "moved")]
    async with Upstream() as upstream:
        gateway = await run(configuration({"a": upstream.agent(scopes=[])}, auth={"api_keys": keys}))
        for key, version in [("nobody", "0.3")] * 3 + [
            ("old", "0.3"),
            ("old", "0.3"),
            ("old", "1.0"),
            ("moved", "1.0"),
        ]:
            await ask(http, gateway.url, send(version), bearer(key))

    async def recorded():
        usage = (await ask(http, f"{gateway.admin}/api/usage")).json
        return usage["clients"] == 2 and usage

    usage = await until(recorded)
    assert (len(usage["days"]), [*map(sum, zip(*usage["days"], strict=True))]) == (30, [2, 2])
    assert {it["client"]: (it["v0"], it["v1"]) for it in usage["by_client"]} == {"old": (2, 1), "moved": (0, 1)}
    uses = {
        (it["client"], use["agent"], use["dialect"], use["calls"]) for it in usage["by_client"] for use in it["uses"]
    }
    assert uses == {("old", "a", "0.3", 2), ("old", "a", "1.0", 1), ("moved", "a", "1.0", 1)}
    timeline = (await ask(http, f"{gateway.admin}/api/overview")).json["timeline"]
    assert [*map(sum, zip(*timeline, strict=True))] == [2, 2]


@pytest.mark.parametrize("audiences", [[], ["another"]], ids=["one entry", "two entries for the issuer"])
async def test_a_clients_quota_is_shown_for_tokens_and_a_callers_for_keys(run, http, issuer, audiences):
    keys = [{"name": "script", "sha256": hashlib.sha256(b"key").hexdigest()}]
    auth = issuer.auth() | {"api_keys": keys}
    auth["issuers"] += [{"issuer": issuer.url, "audience": it} for it in audiences]
    async with Upstream() as upstream:
        agent = upstream.agent(scopes=[], quota={"per_client_per_month": 50, "per_caller_per_day": 7})
        gateway = await run(configuration({"a": agent}, auth=auth))
        for token in ("key", *(issuer.okta(caller, client="app") for caller in ("ann", "bob"))):
            assert (await ask(http, gateway.url, send(), bearer(token))).result

    async def quotas():
        clients = (await ask(http, f"{gateway.admin}/api/usage")).json["by_client"]
        return sum(it["v0"] for it in clients) == 3 and {it["client"]: it["quotas"] for it in clients}

    month, day = {"agent": "a", "window": "month", "bound": 50}, {"agent": "a", "window": "day", "bound": 7}
    assert await until(quotas) == {"app": [month | {"used": 2}], "script": [day | {"used": 1}, month | {"used": 1}]}


async def test_with_redis_down_the_overview_still_comes(run, http):
    agents = {"a": {"url": f"http://127.0.0.1:{free_port()}", "rate_limit": {"per_minute": 5}}}
    gateway = await run(configuration(agents, redis={"url": f"redis://127.0.0.1:{free_port()}"}))
    overview = (await ask(http, f"{gateway.admin}/api/overview")).json
    assert overview["store"] == {"kind": "Redis", "up": False}
    assert overview["agents"][0]["limits"] == [{"whose": "agent", "window": "minute", "bound": 5, "used": None}]
    assert await statuses(http, gateway, ["/api/usage"]) == {503}


async def test_the_translator_takes_only_bounded_json_from_its_own_page(run, http):
    url = f"{(await run(configuration())).admin}/api/translate"
    assert (await ask(http, url, send())).json["target"] == "1.0"
    assert "not valid JSON" in (await ask(http, url, b"{")).json["problem"]
    assert (await ask(http, url, b" " * (MAX_BYTES + 1))).status == 413
    assert (await ask(http, url, send(), {"Content-Type": "text/plain"})).status == 415
    assert (await ask(http, url, b"not gzip", {"Content-Encoding": "gzip"})).status == 400
    assert (await ask(http, f"{url}?from=2.0", send())).status == 400
    assert {it.status for it in await asyncio.gather(*(ask(http, url, send()) for _ in range(40)))} <= {200, 503}
    assert (await ask(http, url, send())).status == 200


async def test_a_call_that_is_given_up_while_the_agents_card_hangs_counts_against_the_agent(run, http):
    async with Upstream(card=lambda _: asyncio.Event().wait()) as upstream:
        gateway = await run(configuration({"a": {"url": upstream.url}}))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(ask(http, gateway.url, send()), 2)
        seen = await agents_once(http, gateway, lambda it: it["a"]["calls"])
    assert (seen["a"]["health"], seen["a"]["reason"]) == ("failing", "ABANDONED")


async def test_the_overviews_counts_and_health_are_of_one_moment(run, http, monkeypatch):
    async with Upstream() as upstream:
        gateway = await run(configuration({"a": upstream.agent()}))
        assert (await ask(http, gateway.url, send())).result

        async def used_while_a_call_ends(limits):
            assert (await ask(http, gateway.url, send())).result
            return []

        monkeypatch.setattr(gateway.core.store, "used", used_while_a_call_ends)
        (agent,) = (await ask(http, f"{gateway.admin}/api/overview")).json["agents"]
    assert (len(upstream.calls), agent["calls"]) == (2, 1)
