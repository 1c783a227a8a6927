"""An agent that answers one request with its reply to another shows no caller another's answer."""

import asyncio
import json
import uuid
from types import SimpleNamespace

import pytest
from aiohttp import web

from tests.guarantees.stage import Stage, shared, shared_loop, summary
from tests.support.upstream import SSE, Upstream, send, until

pytestmark = shared_loop
WITHHELD = (502, "INVALID_AGENT_RESPONSE", "unknown")


@shared
async def world(tmp_path_factory):
    async with (
        Upstream() as upstream,
        Stage(tmp_path_factory.mktemp("wrong"), {"agents": {"a": upstream.agent()}}) as stage,
    ):
        yield SimpleNamespace(stage=stage, upstream=upstream)


def saying(text, **options):
    return send("1.0", parts=[{"text": text}], **options)


def echo(call):
    """A message, which names no task or context that could give it away as another caller's."""
    parts = call.json["params"]["message"]["parts"]
    return call.result({"message": {"messageId": str(uuid.uuid4()), "role": "ROLE_AGENT", "parts": parts}})


async def test_a_reply_that_is_written_twice_costs_one_call_and_its_connection(world):
    """The repeat comes just after the next request, and from then on each reply on that connection is one late."""
    transports, owed = [], {}

    def answer(call):
        transports.append(transport := call.request.transport)
        reply = owed.get(transport) or echo(call)
        if len(transports) == 1 or transport in owed:
            owed[transport] = echo(call)
        return reply

    world.upstream.answer = answer
    replies = [await world.stage.call(("alice", "bob")[n % 2], "a", saying(f"text {n}")) for n in range(13)]
    assert [summary(it) for it in replies if it.status != 200] == [WITHHELD]
    for n, reply in enumerate(replies):
        assert reply.result["message"]["parts"] == [{"text": f"text {n}"}] if reply.status == 200 else n
        assert "text 0" not in reply.text or n == 0
    await until(transports[0].is_closing)


@pytest.mark.parametrize("form", ["result", "large result", "error", "refusal", "first event", "later event"])
async def test_nothing_that_carries_the_id_of_another_request_is_shown(world, form):
    world.upstream.answer = echo
    await world.stage.call("alice", "a", saying("Alice's secret" * (30_000 if form == "large result" else 1)))
    alices, transports = world.upstream.calls[-1], []

    async def answer(call):
        transports.append(call.request.transport)
        if form.endswith("event"):
            working = call.result({"task": world.upstream.task(str(uuid.uuid4()), str(uuid.uuid4()), "working")})
            events = [working] * (form == "later event") + [echo(alices)]
            return web.Response(text="".join(f"data: {json.dumps(it)}\n\n" for it in events), headers=SSE)
        body = echo(alices) if form.endswith("result") else alices.error(-32602, "Alice's secret")
        return web.json_response(body, status=429 if form == "refusal" else 200, headers={"request-id": "Alice's"})

    world.upstream.answer = answer
    reply = await world.stage.call("bob", "a", saying("hello", stream=form.endswith("event")))
    assert summary(reply)[1] == "INVALID_AGENT_RESPONSE"
    assert "Alice" not in f"{reply.text}{reply.headers}"
    await until(transports[0].is_closing)


@pytest.mark.parametrize("written", [{}, {"id": None}, {"id": 1}, {"id": "1"}, {"id": str(uuid.UUID(int=7))}])
async def test_an_agent_that_leaves_the_id_out_or_invents_one_is_understood(world, written):
    world.upstream.answer = lambda call: {"jsonrpc": "2.0", "result": echo(call)["result"], **written}
    body = saying("hello")
    reply = await world.stage.call("alice", "a", body)
    assert (reply.json["id"], reply.result["message"]["parts"]) == (body["id"], [{"text": "hello"}])


async def test_callers_who_choose_the_same_id_reach_the_agent_under_different_ones(world):
    world.upstream.answer = echo
    replies = await asyncio.gather(*(world.stage.call(it, "a", saying(it) | {"id": 1}) for it in ("alice", "bob")))
    assert [it.json["id"] for it in replies] == [1, 1]
    assert len({uuid.UUID(call.json["id"]) for call in world.upstream.calls[-2:]}) == 2
