"""A call that fails lets go of its body at once. One kept in a reference cycle would escape `limits.buffered_bytes`."""

import asyncio
import json

from aiohttp import web

from tests.guarantees.stage import MIB, Stage, memory
from tests.support.processes import free_port
from tests.support.upstream import Upstream, send, until

SIZE = 4 * MIB
ROUNDS = 12


async def test_failed_calls_do_not_keep_their_bodies(tmp_path):
    def answer(call):
        upstream.calls.clear()
        match call.request.path:
            case "/drops":
                call.request.transport.abort()
            case "/refuses":
                return call.error(-32005)
            case "/hangs":
                return asyncio.Event().wait()
        return web.Response(text="<html>")

    async def fail(agent, body):
        peer = (await stage.connect("alice", agent, body)).send()
        if agent == "hangs":
            await until(lambda: upstream.open)
            peer.writer.close()
            await until(lambda: not upstream.open)
        else:
            assert b'"error"' in await peer.rest()
        stage.drop_peers()

    def large(**fields):
        return json.dumps(send(parts=[{"kind": "text", "text": "x" * SIZE}], **fields)).encode()

    cases = {agent: (agent, large()) for agent in ("drops", "refuses", "hangs", "babbles", "absent")}
    cases |= {f"{agent}, streaming": (agent, large(stream=True)) for agent in ("drops", "refuses")}
    cases |= {
        "bad JSON": ("any", large()[:-1]),
        "bad params": ("any", large(role=7)),
        "no task": ("any", large(taskId="t")),
    }
    async with Upstream(answer=answer) as upstream:
        agents = {"*": upstream.agent(url=f"{upstream.origin}/{{id}}")}
        # With isolation the send would outlive its caller.
        agents["hangs"] = upstream.agent(url=f"{upstream.origin}/hangs", isolation=False)
        agents["absent"] = upstream.agent(url=f"http://127.0.0.1:{free_port()}")
        async with Stage(tmp_path, {"agents": agents}) as stage:
            growth = {}
            for name, case in cases.items():
                before = memory(stage)
                for _ in range(ROUNDS):
                    await fail(*case)
                growth[name] = (memory(stage) - before) / SIZE
    assert {name: round(bodies) for name, bodies in growth.items() if bodies > ROUNDS * 0.75} == {}
