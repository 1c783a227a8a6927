"""Limits in running gateways, and how they behave when Redis or the issuer is lost."""

import asyncio
import contextlib
import itertools
import time
from collections import Counter

import pytest

from tests.support.upstream import ask, rpc, send, until


async def statuses(calls):
    return Counter(reply.status for reply in await asyncio.gather(*calls))


@contextlib.asynccontextmanager
async def load(call):
    """Four callers that never pause for long. Yields `answered(status)`, and every status seen."""
    seen, running = [], True

    async def keep_calling():
        while running:
            seen.append((await call()).status)
            await asyncio.sleep(0.01)

    async def answered(status):
        """Wait until the next 20 replies in a row have this status."""
        start = len(seen)
        await until(lambda: seen[start:][-20:] == [status] * 20, 40)

    async with asyncio.TaskGroup() as callers:
        for _ in range(4):
            callers.create_task(keep_calling())
        yield answered, seen
        running = False


async def test_500_calls_over_two_processes_reach_the_upstream_exactly_100_times(
    serve, http, upstream, user, redis_server
):
    config = {"redis": {"url": redis_server.url, "timeout": 20}}
    gateways = await asyncio.gather(*(serve(config, rate_limit={"per_minute": 100}) for _ in range(2)))
    users = [user(f"user-{n}") for n in range(5)]
    calls = (ask(http, gateways[n % 2].url, send(), users[n % 5]) for n in range(500))
    assert await statuses(calls) == {200: 100, 429: 400}
    assert len(upstream.calls) == 100


@pytest.mark.parametrize("shared", [False, True])
async def test_a_refused_call_spends_nothing_and_a_cancel_is_never_refused(
    serve, http, upstream, user, request, shared
):
    config = {"redis": {"url": request.getfixturevalue("redis_server").url, "timeout": 20}} if shared else {}
    gateway = await serve(config, rate_limit={"per_minute": 5, "per_caller_per_minute": 3})
    assert await statuses(ask(http, gateway.url, send(), headers) for headers in [{}, user(scopes=[])] * 5) == {
        401: 5,
        403: 5,
    }
    began = time.monotonic()
    task = (await ask(http, gateway.url, send(), user())).result["id"]
    assert await statuses(ask(http, gateway.url, send(), user()) for _ in range(10)) == {200: 2, 429: 8}
    assert await statuses(ask(http, gateway.url, send(), user("bob")) for _ in range(3)) == {200: 2, 429: 1}
    for body in (send("0.3"), send("1.0", stream=True)):
        refused = await ask(http, gateway.url, body, user("cy"))
        assert (refused.status, refused.error["code"], refused.json["id"]) == (429, -31429, body["id"])
        assert 60 - (time.monotonic() - began) <= int(refused.headers["Retry-After"]) <= 60
        assert "5 calls a minute" in refused.error["message"]
    assert len(upstream.calls) == 5
    assert (await ask(http, gateway.url, rpc("tasks/cancel", {"id": task}), user())).result["id"] == task


async def test_open_calls_are_capped_until_they_end_even_if_their_caller_leaves(serve, http, upstream, user):
    gateway = await serve(rate_limit={"concurrent": 3, "per_caller_concurrent": 2})
    task = (await ask(http, gateway.url, send(), user())).result["id"]
    finish = asyncio.Event()

    async def answer(call):
        if call.json["method"] != "CancelTask":
            await finish.wait()
        reply = upstream.complete(call)
        return await reply if asyncio.iscoroutine(reply) else reply

    async def hold(name, **options):
        before = len(upstream.calls)
        call = asyncio.create_task(ask(http, gateway.url, send(**options), user(name)))
        await until(lambda: len(upstream.calls) > before)
        return call

    async def limit_met_by(name):
        reply = await ask(http, gateway.url, send("1.0"), user(name))
        assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
        return reply.error["data"][0]["metadata"]["limit"]

    upstream.answer = answer
    held = [await hold("alice"), await hold("alice", stream=True)]
    assert await limit_met_by("alice") == "per_caller_concurrent"
    leaving = await hold("bob", stream=True)
    assert await limit_met_by("cy") == "concurrent"
    assert (await ask(http, gateway.url, rpc("tasks/cancel", {"id": task}), user())).result["id"] == task
    leaving.cancel()
    assert await limit_met_by("cy") == "concurrent", "the agent is still working for the caller that left"
    finish.set()
    await until(lambda: any(line.get("outcome") == "disconnected" for line in gateway.log()))
    assert await statuses(held) == {200: 2}
    finish.clear()
    held = [await hold(name) for name in ("alice", "bob", "cy")]
    finish.set()
    assert await statuses(held) == {200: 3}
    assert (await ask(http, gateway.url, send(), user())).result


async def test_with_redis_killed_each_process_limits_alone_until_it_is_back(serve, http, upstream, user, redis_server):
    agents = {
        "busy": upstream.agent(scopes=[], isolation=False, rate_limit={"per_minute": 1_000_000}),
        "during": upstream.agent(scopes=[], isolation=False, rate_limit={"per_minute": 10}),
        "after": upstream.agent(scopes=[], isolation=False, rate_limit={"per_minute": 10}),
        "isolated": upstream.agent(scopes=[]),
    }
    config = {"redis": {"url": redis_server.url, "timeout": 20}, "agents": agents}
    gateways, alice = await asyncio.gather(serve(config), serve(config)), user()
    turns = itertools.cycle(gateways)

    def call(agent, body=None, gateway=None):
        return ask(http, f"{(gateway or next(turns)).url}/agents/{agent}", body or send(), alice)

    task = (await call("isolated")).result["id"]

    async def records_are_back():
        return await statuses(call("isolated", rpc("tasks/get", {"id": task}), each) for each in gateways) == {200: 2}

    async with load(lambda: call("busy")) as (answered, seen):
        await answered(200)
        redis_server.kill()
        await answered(200)
        assert await statuses(call("during", gateway=each) for each in gateways * 30) == {200: 20, 429: 40}
        refused = await call("isolated", send(messageId="must-not-arrive"))
        assert (refused.status, "Retry-After" in refused.headers, "not_sent" in refused.text) == (503, True, True)
        await asyncio.to_thread(redis_server.start)
        await until(records_are_back)
        assert await statuses(call("after", gateway=each) for each in gateways * 30) == {200: 10, 429: 50}
    assert set(seen) == {200}
    assert not [each for each in upstream.calls if b"must-not-arrive" in each.body]


async def test_with_the_issuer_killed_known_keys_work_and_a_new_one_waits_for_it(serve, http, issuer, user):
    gateway = await serve(isolation=False)
    known = [user(f"user-{n}") for n in range(200)]
    callers = itertools.cycle(known)
    async with load(lambda: ask(http, gateway.url, send(), next(callers))) as (answered, seen):
        await answered(200)
        await issuer.down()
        issuer.rotate()
        rotated = user()
        async with load(lambda: ask(http, gateway.url, send(), rotated)) as (rotated_answered, rotated_seen):
            await rotated_answered(503)
            await answered(200)
            await issuer.up()
            await rotated_answered(200)
    assert (set(seen), set(rotated_seen), issuer.fetches) == ({200}, {200, 503}, 2)
    assert gateway.output().count("Cannot fetch an issuer's keys") == 1


async def test_a_gateway_that_starts_without_its_issuer_answers_503_until_it_is_up(serve, http, upstream, issuer, user):
    await issuer.down()
    gateway, body = await serve(), send()
    reply = await ask(http, gateway.url, body, user())
    assert (reply.status, reply.json["id"], upstream.calls) == (503, body["id"], [])
    assert issuer.url not in reply.text
    await issuer.up()
    await asyncio.sleep(int(reply.headers["Retry-After"]))
    assert (await ask(http, gateway.url, body, user())).result
