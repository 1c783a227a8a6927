import asyncio
import contextlib
import socket
from collections import Counter

import pytest

from gateway.app import Gateway
from gateway.config.schema import Config
from gateway.upstream import replicas
from tests.support.processes import free_port
from tests.support.upstream import Upstream, ask, rpc, send, until


@pytest.fixture
async def fleet():
    async with Upstream() as one, Upstream() as two:
        yield one, two


def agent(*origins):
    return {"a": {"url": "http://agent.invalid/rpc", "version": "1.0", "replicas": list(origins), "isolation": False}}


async def test_a_conversation_stays_on_its_replica(fleet, start_gateway, http):
    url = (await start_gateway({"agents": agent(*(it.origin for it in fleet))})).url
    tasks = [(await ask(http, url, send())).result for _ in range(6)]
    assert [len(it.tasks) for it in fleet] == [3, 3]
    for task in tasks:
        assert (await ask(http, url, rpc("tasks/get", {"id": task["id"]}))).result["id"] == task["id"]
        follow_up = (await ask(http, url, send(contextId=task["contextId"]))).result
        assert any({task["id"], follow_up["id"]} <= it.tasks.keys() for it in fleet)
    assert (await ask(http, url, rpc("ListTasks", {}))).result["totalSize"] == 12


async def test_a_new_conversation_goes_to_the_least_busy(fleet, start_gateway, http):
    slow, quick = fleet
    slow.answer = lambda _: asyncio.Event().wait()
    url = (await start_gateway({"agents": agent(slow.origin, quick.origin)})).url
    stuck = [asyncio.create_task(ask(http, url, send())) for _ in range(2)]
    await until(lambda: slow.calls and any(it.done() for it in stuck))
    for _ in range(5):
        await ask(http, url, send())
    assert (len(slow.calls), len(quick.calls)) == (1, 6)
    for call in stuck:
        call.cancel()


async def test_only_new_conversations_fail_over_and_a_replica_is_tried_again(start_gateway, http):
    port = free_port()
    async with Upstream() as steady:
        url = (await start_gateway({"agents": agent(steady.origin, f"http://127.0.0.1:{port}")})).url
        async with Upstream(port=port) as mortal:
            for _ in range(2):
                await ask(http, url, send())
        (orphan,) = mortal.tasks
        assert [(await ask(http, url, send())).status for _ in range(4)] == [200] * 4
        reply = await ask(http, url, send(taskId=orphan))
        assert (reply.status, reply.error["data"]["replica"], reply.error["data"]["delivery"]) == (
            502,
            "gone",
            "not_sent",
        )
        assert orphan not in steady.tasks
        async with Upstream(port=port) as reborn:

            async def takes_calls():
                await ask(http, url, send())
                return reborn.calls

            await until(takes_calls)


async def test_a_send_that_left_does_not_fail_over(fleet, start_gateway, http):
    for upstream in fleet:
        upstream.answer = lambda call: call.request.transport.abort()
    url = (await start_gateway({"agents": agent(*(it.origin for it in fleet))})).url
    assert (await ask(http, url, send())).error["data"]["delivery"] == "unknown"
    assert sum(len(it.calls) for it in fleet) == 1


async def test_dns_gives_the_replicas_and_each_is_called_by_name(http, monkeypatch):
    port, addresses = free_port(), ["127.0.0.2", "127.0.0.3"]
    resolve = socket.getaddrinfo

    def answer(host, *rest, **options):
        return [it for one in (addresses if host == "pods.test" else [host]) for it in resolve(one, *rest, **options)]

    monkeypatch.setattr(socket, "getaddrinfo", answer)
    monkeypatch.setattr(replicas, "_DNS_SECONDS", 0.2)
    entry = {"url": f"http://pods.test:{port}/rpc", "version": "1.0", "replicas": "dns"}
    config = Config.model_validate({"listen": "127.0.0.1:0", "auth": {"anonymous": True}, "agents": {"a": entry}})
    async with contextlib.AsyncExitStack() as stack:
        pods = [await stack.enter_async_context(Upstream(host=host, port=port)) for host in addresses]
        url = f"http://{(await stack.enter_async_context(Gateway(config, stateless=True))).address}"
        for _ in range(4):
            await ask(http, url, send())
        assert [Counter(it.headers["Host"] for it in pod.calls) for pod in pods] == [{f"pods.test:{port}": 2}] * 2

        addresses.pop()
        kept, dropped = (rpc("tasks/get", {"id": next(iter(pod.tasks))}) for pod in pods)

        async def gone():
            return (await ask(http, url, dropped)).status == 502

        await until(gone)
        assert (await ask(http, url, kept)).status == 200
