"""Agents on the released Python SDKs, which never retry a webhook."""

import asyncio
import contextlib
import random
from collections import defaultdict

import pytest
from aiohttp import web

from tests.guarantees.stage import Stage
from tests.interop.agents import SdkAgent
from tests.interop.callers import PYTHON_V03, PYTHON_V10
from tests.interop.views import assemble
from tests.interop.webhooks import Webhook
from tests.push.scenery import STORE_KEY, Hook, push_section, send_with
from tests.support.upstream import until

WORDS = "one | two ~ three ~ four"
SHORT_BACKOFF = """
import runpy
from gateway.push import outbox
outbox._MAX_BACKOFF_SECONDS = 2
runpy.run_module("gateway", run_name="__main__")
"""
ORDER = ["submitted", "working", "completed"]


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    with contextlib.ExitStack() as stack:
        yield {
            f"{kind.version}-{'with' if push else 'without'}": stack.enter_context(SdkAgent(kind, folder, push=push))
            for kind in (PYTHON_V03, PYTHON_V10)
            for push in (True, False)
        }


def errand(webhook, version, text):
    call = send_with(webhook, version)
    call["params"]["message"]["parts"][0]["text"] = text
    return call


@pytest.mark.parametrize("version", ["0.3", "1.0"])
@pytest.mark.parametrize("name", ["0.3-without", "1.0-without"])
async def test_an_agent_without_push_notifies_a_webhook(name, version, agents, tmp_path):
    agent = agents[name]
    config = {"agents": {"a": {"url": agent.url}}, "push": {"allow_hosts": ["127.0.0.1"]}}
    async with Stage(tmp_path, config) as stage, Webhook(version) as webhook:
        result = (await stage.call("alice", "a", errand({"url": webhook.config["url"]}, version, "wait"))).result
        await webhook.events_until("working")
        await asyncio.to_thread(agent.release, result.get("task", result)["id"])
        assert assemble(await webhook.events_until("completed")) == "Done: wait"


class Flaky(Hook):
    """It fails half of the time, and keeps what it accepted apart for each URL."""

    def __init__(self, lot):
        super().__init__()
        self.lot, self.by_path, self.ids = lot, defaultdict(Hook), set()

    async def _answer(self, call):
        if self.lot.random() < 0.5:
            return web.Response(status=503)
        if (delivery := call.headers["X-A2A-Delivery-Id"]) not in self.ids:
            self.ids.add(delivery)
            self.by_path[call.request.path].accepted.append(call.json)
        return web.Response()


async def test_every_outcome_arrives_in_order_though_processes_are_killed_and_the_webhook_fails(
    agents, tmp_path, redis_server
):
    lot = random.Random(1)
    config = {
        "agents": {name: {"url": it.url} for name, it in agents.items()},
        "redis": {"url": redis_server.url, "timeout": 20},
        "store_key": STORE_KEY,
    }
    stages = [Stage(tmp_path, config) for _ in range(2)]
    for stage in stages:
        stage.configure(config | {"push": push_section(stage.url, check_seconds=3)})
        # Backoff is not the subject here, and a run of bad luck would otherwise wait for minutes.
        stage.command[1:2] = ["-c", SHORT_BACKOFF]
    async with stages[0], stages[1], Flaky(lot) as hook:
        tasks = {}
        for number in range(48):
            name, version, path = [*agents][number % 4], ("0.3", "1.0")[number // 4 % 2], f"/{number}"
            call = errand({"url": hook.origin + path}, version, f"chunks {WORDS}")
            result = (await lot.choice(stages).call("alice", name, call)).result
            tasks[path] = name, result.get("task", result)["id"]

        waiting = lot.sample([*tasks.values()], len(tasks))
        for start in range(0, len(waiting), 8):
            for name, task_id in waiting[start : start + 8]:
                await asyncio.to_thread(agents[name].release, f"{task_id}-1")
            await asyncio.sleep(lot.uniform(0, 0.5))
            (victim := lot.choice(stages)).kill()
            await asyncio.to_thread(victim.start)
        await until(lambda: all("completed" in hook.by_path[path].states for path in tasks), 120)

    for path, (name, _) in tasks.items():
        heard = hook.by_path[path]
        assert heard.states == sorted(heard.states, key=ORDER.index), (name, heard.states)
        # A chunk that a 1.0 agent posted to a dead process is lost. Only a webhook that gets whole tasks has them all.
        if name != "1.0-with" or "kind" in heard.accepted[0]:
            assert "".join(heard.texts) == "one two three four ", (name, heard.accepted)
