"""What a gateway process makes of its connections: whether a send left, how often a read is tried, what it learns."""

import asyncio
import contextlib
import json
import uuid
from types import SimpleNamespace

import pytest
from aiohttp import web

from tests.guarantees.stage import Stage, get_task, shared, shared_loop, summary
from tests.outbound.wire import HANG_UP, Wire
from tests.support.processes import free_port
from tests.support.upstream import Upstream, send, until

pytestmark = shared_loop


@shared
async def world(tmp_path_factory):
    async with contextlib.AsyncExitStack() as stack:
        proxy, silent = [await stack.enter_async_context(it) for it in (Wire(*[HANG_UP] * 9), Wire())]
        rest, left, slow = [await stack.enter_async_context(Upstream()) for _ in range(3)]
        agents = {
            "proxied": {"url": f"https://127.0.0.1:{free_port()}", "version": "0.3", "proxy_url": proxy.url},
            "silent": {"url": silent.url.replace("http", "https"), "version": "0.3", "timeouts": {"reply": 0.2}},
            "rest": rest.agent(binding="rest", isolation=False),
            "left": left.agent(isolation=False),  # with isolation the send would outlive its caller
            "slow": slow.agent(timeouts={"reply": 2}),
        }
        stage = await stack.enter_async_context(Stage(tmp_path_factory.mktemp("connections"), {"agents": agents}))
        yield SimpleNamespace(stage=stage, proxy=proxy, rest=rest, left=left, slow=slow)


async def test_a_send_whose_proxy_closes_on_connect_was_not_sent(world):
    assert summary(await world.stage.call("alice", "proxied", send())) == (502, "UPSTREAM_FAILED", "not_sent")
    assert {head.split()[0] for _, head in world.proxy.seen} == {"CONNECT"}


async def test_a_send_that_times_out_while_it_connects_was_not_sent(world):
    assert summary(await world.stage.call("alice", "silent", send())) == (504, "UPSTREAM_TIMEOUT", "not_sent")


async def test_a_rest_read_is_tried_twice_and_no_more(world):
    world.rest.calls.clear()
    world.rest.answer = lambda call: call.request.transport.abort() or {}
    assert (await world.stage.call("alice", "rest", get_task("t1"))).status == 502
    assert [call.request.method for call in world.rest.calls] == ["GET", "GET"]


async def test_a_rest_reply_that_is_written_again_closes_its_connection(world):
    transports = []

    def answer(call):
        transports.append(call.request.transport)
        return {"message": {**call.json["message"], "messageId": str(uuid.uuid4()), "role": "ROLE_AGENT"}}

    world.rest.answer = answer
    for n in range(12):
        reply = await world.stage.call(("alice", "bob")[n % 2], "rest", send("1.0", parts=[{"text": f"text {n}"}]))
        assert reply.result["message"]["parts"] == [{"text": f"text {n}"}]
        body = json.dumps(reply.result).encode()
        transports[-1].write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%b" % (len(body), body))
    assert len(set(transports)) == 12


@pytest.mark.parametrize(("agent", "reused"), [("left", True), ("slow", False)])
async def test_a_timeout_ends_the_reuse_of_long_idle_connections_and_a_caller_who_leaves_does_not(world, agent, reused):
    stage, upstream, transports = world.stage, getattr(world, agent), []

    def answer(call):
        transports.append(call.request.transport)
        if len(transports) == 2:
            return asyncio.Event().wait()
        return web.json_response(upstream.complete(call), headers={"Keep-Alive": "timeout=60"})

    upstream.answer = answer
    await stage.new_task("alice", agent)
    await asyncio.sleep(1.1)  # a connection that has idled for over a second counts as long idle
    peer = (await stage.connect("alice", agent, send())).send()
    await until(lambda: len(transports) == 2)
    if agent == "left":
        peer.writer.transport.abort()
    await stage.logged(peer.request_id)
    await stage.new_task("alice", agent)
    await asyncio.sleep(1.1)
    await stage.new_task("alice", agent)
    assert (transports[0] is transports[1], transports[2] is transports[3]) == (True, reused)
