"""The console, before released SDKs' agents that acknowledge each task and then hang."""

import asyncio
import contextlib
import re

import pytest
from playwright.async_api import expect

from gateway.admin.console.health import PROMPT_SECONDS
from tests.interop.agents import SdkAgent
from tests.interop.callers import PYTHON_V03, PYTHON_V10
from tests.support import console
from tests.support.upstream import V1, Upstream, ask, rpc, send, until

pytestmark = console.ONE_LOOP
browser, http, visit = console.browser, console.http, console.visit

NO_PROGRESS = re.compile(r"No progress.*the task made no progress in the [\d.]+ s before its caller left")


@pytest.fixture(scope="module", params=[PYTHON_V03, PYTHON_V10], ids=str)
def agent(request, tmp_path_factory):
    with SdkAgent(request.param, tmp_path_factory.mktemp("agent")) as running:
        yield running


def saying(word, *, stream=False, **configuration):
    """The word `wait` makes the agent hang until it is released."""
    body = send("1.0", stream=stream)
    body["params"]["message"]["parts"] = [{"text": word}]
    body["params"]["configuration"] = configuration
    return body


async def give_up_on_stream(http, gateway):
    async with http.post(gateway.url, json=saying("wait", stream=True), headers=V1) as reply:
        while b"TASK_STATE_WORKING" not in await reply.content.readuntil(b"\n\n"):
            pass
        await asyncio.sleep(2 * PROMPT_SECONDS)


async def give_up_on_send(http, gateway):
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(ask(http, gateway.url, saying("wait"), V1), 4 * PROMPT_SECONDS)


@pytest.fixture(params=["anonymous", "authenticated"])
def config(request, agent, http):
    """The sends of an authenticated caller go on after it has left."""
    if request.param == "anonymous":
        return {"agents": {"a": {"url": agent.url}}}
    http.headers["X-API-Key"] = "0"
    return {"auth": console.keys("app"), "agents": {"a": {"url": agent.url, "scopes": []}}}


async def start_task(http, gateway):
    return (await ask(http, gateway.url, saying("wait", returnImmediately=True), V1)).result["task"]["id"]


async def state_of(http, gateway, task_id):
    return (await ask(http, gateway.url, rpc("GetTask", {"id": task_id}), V1)).result["status"]["state"]


async def test_it_is_failing_until_its_tasks_end_again(start_gateway, http, visit, agent, config):
    gateway = await start_gateway(config)
    page = await visit(gateway.admin_url)
    health, calls = page.locator("#agents td.health"), page.locator("#agents td .split:has(.trend)")
    done = [(await ask(http, gateway.url, saying("hello"), V1)).result["task"]["id"] for _ in range(5)]
    await expect(health).to_have_text("Up")

    await asyncio.gather(*(give_up_on_stream(http, gateway) for _ in range(3)))
    await expect(health).to_have_text(re.compile(f"^Failing{NO_PROGRESS.pattern}"))
    await expect(page.locator("#failures tbody tr")).to_contain_text([NO_PROGRESS] * 3)

    # The agent's server still accepts tasks, and answers about old and new ones.
    stuck = [await start_task(http, gateway) for _ in range(3)]
    states = [await state_of(http, gateway, it) for it in (*stuck, *done)]
    assert ["COMPLETED" in it for it in states] == [False] * 3 + [True] * 5
    await expect(calls).to_have_text("19")
    await expect(health).to_contain_text("FailingNo progress")
    await expect(page.locator("#count-failed")).to_have_text("3")

    for task_id in stuck:
        await asyncio.to_thread(agent.release, task_id)
        while await state_of(http, gateway, task_id) != "TASK_STATE_COMPLETED":
            await asyncio.sleep(0.05)
    await expect(health).to_have_text("Up")


async def test_blocking_sends_that_their_callers_give_up_on_count_against_it(start_gateway, http, visit, config):
    gateway = await start_gateway(config)
    page = await visit(gateway.admin_url)
    await start_task(http, gateway)
    await expect(page.locator("#agents td.health")).to_have_text("No outcome yet")
    await asyncio.gather(*(give_up_on_send(http, gateway) for _ in range(3)))
    await expect(page.locator("#agents td.health")).to_contain_text("Failing")
    await expect(page.locator("#failures tbody tr")).to_contain_text([re.compile("caller left")] * 3)


async def test_a_send_that_outlives_its_caller_is_judged_by_its_answer(start_gateway, http, visit):
    async def slowly(call):
        await answering.wait()
        return upstream.complete(call)

    answering = asyncio.Event()
    async with Upstream(answer=slowly) as upstream:
        gateway = await start_gateway({"auth": console.keys("app"), "agents": {"a": upstream.agent(scopes=[])}})
        call = asyncio.create_task(ask(http, gateway.url, send("1.0"), {"X-API-Key": "0"}))
        await until(lambda: upstream.calls)
        call.cancel()
        page = await visit(gateway.admin_url)
        await expect(page.locator("#agents td.health")).to_contain_text("FailingAbandoned")
        await expect(page.locator("#failures tbody tr")).to_contain_text(["the gateway still waits"])
        answering.set()
        await expect(page.locator("#agents td.health")).to_have_text("Up")
        await expect(page.locator("#count-failed")).to_have_text("0")
