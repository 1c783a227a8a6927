import asyncio
import contextlib
import random
import re
import socket
from collections import Counter

import pytest
import yaml
from pydantic import ValidationError
from yarl import URL

from gateway.app import Gateway
from gateway.config.agent import Agent
from gateway.config.schema import Config
from gateway.upstream import replicas
from tests.support.processes import ROOT, free_port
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


def replicas_of(setting, previous=None):
    config = Agent.model_validate({"url": "http://home/rpc", "replicas": setting})
    return replicas.Replicas(URL(config.url), config.replicas, previous)


def weighted(**weights):
    return [{"origin": f"http://{name}", "weight": weight} for name, weight in weights.items()]


@pytest.mark.parametrize("calls_stay_open", [False, True])
async def test_new_conversations_are_split_by_weight(calls_stay_open):
    random.seed(1)
    servers, counts = replicas_of([*weighted(a=4.5, b=4.5, drained=0), "http://c"]), Counter()
    for _ in range(5000):
        replica = await servers.pick()
        replica.condition.busy += calls_stay_open
        counts[replica.origin] += 1
    assert counts == pytest.approx({"http://a": 2250, "http://b": 2250, "http://c": 500}, rel=0.1)


async def test_a_drained_replica_is_found_but_never_picked():
    servers = replicas_of(weighted(a=1, drained=0))
    active, drained = servers.all
    active.fail()
    assert (await servers.pick(), await servers.pick([active]), servers.healthy) == (active, None, False)
    assert await servers.find(drained.tag) is drained


async def test_a_reload_keeps_health_and_load_and_leaves_the_old_configuration_alone():
    old = replicas_of(weighted(a=9, b=1, c=1))
    old.all[0].condition.busy += 2
    old.all[1].fail()
    now = replicas_of(weighted(b=5, a=0, d=1), old)
    old.all[0].condition.busy -= 1
    assert [(it.weight, it.condition.busy, bool(it.condition.rests_until)) for it in now.all] == [
        (5, 0, True),
        (0, 1, False),
        (1, 0, False),
    ]
    assert [(it.origin, it.weight) for it in old.all] == [("http://a", 9), ("http://b", 1), ("http://c", 1)]


@pytest.mark.parametrize("setting", [["http://a"], ["http://a", "http://home"], "dns"])
async def test_the_urls_own_server_is_found_whether_listed_or_not(setting):
    before = replicas_of(None)
    before.only.condition.busy += 1
    servers = replicas_of(setting, before)
    assert await servers.find(before.home.tag) is servers.home
    assert (servers.home.origin, len(servers.home.tag), servers.home.condition.busy) == ("http://home", 4, 1)
    assert (servers.home in servers.all) == ("http://home" in setting)


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [(weighted(a=0, b=0), "a weight above 0"), (weighted(a=-1), "greater than or equal"), ([{"weight": 1}], "origin")],
)
def test_weights_that_cannot_work_are_refused(setting, complaint):
    with pytest.raises(ValidationError, match=complaint):
        replicas_of(setting)


async def test_the_manuals_gradual_roll_out(fleet, start_gateway, http):
    old, young = fleet
    page = (ROOT / "docs/replicas.md").read_text().partition("## Roll out")[2]
    example = re.search(r"```yaml\n(.*?)```", page, re.DOTALL)[1]
    example = example.replace("http://research-v1:8000", old.origin).replace("http://research-v2:8000", young.origin)
    entry = yaml.safe_load(example)["agents"]["research"] | {"version": "1.0"}
    gateway = await start_gateway({"agents": {"a": entry}})
    for _ in range(300):
        await ask(http, gateway.url, send())
    assert 5 <= len(young.tasks) <= 65  # 30 are expected; chance leaves this range once in a billion runs

    entry["replicas"][0]["weight"] = 0
    gateway.configure({"agents": {"a": entry}})

    async def drained():
        before = len(old.tasks)
        for _ in range(20):
            await ask(http, gateway.url, send())
        return len(old.tasks) == before

    await until(drained)
    task = next(iter(old.tasks.values()))
    assert (await ask(http, gateway.url, send(contextId=task["contextId"]))).result["id"] in old.tasks
