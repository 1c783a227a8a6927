"""A channel has a greatest age, so that a busy agent's calls follow DNS."""

import asyncio

import grpc
from yarl import URL

from gateway.config.agent import Agent
from gateway.upstream.grpc import channels
from tests.support.upstream import until


async def test_an_old_channel_gets_no_new_calls_and_closes_after_its_last(monkeypatch):
    monkeypatch.setattr(channels, "GREATEST_AGE", 0.2)
    may_answer = asyncio.Event()

    async def tell_peer(request, context):
        if request == b"wait":
            await may_answer.wait()
        return context.peer().encode()

    async def call(request):
        channel = await server.take()
        used.append(channel.grpc)
        try:
            return await channel.grpc.unary_unary("/test/Peer")(request)
        finally:
            channel.release()

    def is_closed(channel):
        try:
            channel.unary_unary("/test/Peer")(b"").cancel()
        except grpc.aio.UsageError:
            return True
        return False

    methods = {"Peer": grpc.unary_unary_rpc_method_handler(tell_peer)}
    agent = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("test", methods)])
    origin, used = f"http://127.0.0.1:{agent.add_insecure_port('127.0.0.1:0')}", []
    server = channels.Server(Agent(url=origin), URL(origin), None, 1000)
    await agent.start()
    try:
        long_call, peers = asyncio.create_task(call(b"wait")), set()
        async with asyncio.timeout(30):
            while len(peers) < 3:
                peers.add(await call(b""))
        may_answer.set()
        assert await long_call
        await until(lambda: all(map(is_closed, set(used))))
    finally:
        await agent.stop(None)
