"""What the console's browser tests share: one Chromium for a module, and a gateway with something in every card."""

import asyncio
import contextlib
import datetime
import hashlib
import time
from unittest import mock

import aiohttp
import pytest
import pytest_asyncio
from playwright.async_api import expect

from gateway.store import formats
from gateway.store.contract import Limit, Usage, UsageKey
from gateway.store.embedded import EmbeddedStore
from tests.support.browser import open_browser, open_page
from tests.support.processes import Gateway, free_port
from tests.support.upstream import Upstream, ask, rpc, send

# Playwright's objects belong to one loop, so a module that shares a browser runs all its tests on that one.
ONE_LOOP = pytest.mark.asyncio(loop_scope="module")
DESKTOP = {"viewport": {"width": 1280, "height": 900}}
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}

expect.set_options(timeout=30_000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def browser():
    async with open_browser() as running:
        yield running


@pytest_asyncio.fixture(loop_scope="module")
async def http():
    async with aiohttp.ClientSession() as session:
        yield session


@pytest_asyncio.fixture(loop_scope="module")
async def visit(browser):
    """`await visit(url)` gives a page, which fails its test if it throws, breaks its policy, or opens a dialog."""
    faults = []
    async with contextlib.AsyncExitStack() as stack:

        async def open_at(url, **options):
            page = await stack.enter_async_context(open_page(browser, **DESKTOP | options))
            page.on("pageerror", faults.append)
            page.on("dialog", faults.append)
            page.on("console", lambda it: "Failed to load resource" in it.text or faults.append(it.text))
            page.requested = []
            page.on("request", lambda it: page.requested.append(it.url))
            await page.goto(url)
            return page

        yield open_at
    assert not faults


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def fleet(tmp_path_factory):
    """Tests only look at it, so they can share it."""
    async with running_fleet(tmp_path_factory.mktemp("fleet")) as gateway:
        yield gateway


def keys(*names):
    """Each client's API key is its position."""
    return {"api_keys": [{"name": it, "sha256": hashlib.sha256(b"%d" % n).hexdigest()} for n, it in enumerate(names)]}


def nowhere():
    return {"url": f"http://127.0.0.1:{free_port()}/", "version": "0.3"}


async def record_usage(folder, batches):
    """Write `batches[age]` as the usage of `age` days ago: calls by client, agent and dialect."""
    store, today = EmbeddedStore(folder / "state"), formats.today()
    await store.open()
    for age, batch in enumerate(batches):
        with mock.patch.object(formats, "today", return_value=today - age):
            seen = time.time() - age * formats.DAY_SECONDS
            await store.add_usage({UsageKey(*key): Usage(calls, 0, seen) for key, calls in batch.items()})
    await store.close()


def _day(age):
    usage = {
        ("billing-sync", "revenue", "0.3"): 40 + 5 * age,
        ("billing-sync", "search", "1.0"): 25,
        ("mobile-app", "revenue", "1.0"): 300 - 9 * age + 20 * (age % 3),
        ("old-portal", "revenue", "0.3"): 30,
    }
    if age >= 2:
        usage[("mobile-app", "revenue", "0.2")] = 8 * age
    if age % 7 == 3:
        usage |= {("weekly-report", agent, "0.3"): 9 for agent in ("archive", "crm", "payroll", "search", "tickets")}
    return usage


async def _spend_quota(folder, sends):
    """As another process would have."""
    store = EmbeddedStore(folder / "state")
    await store.open()
    limits = [Limit("revenue", b"", window, 10**6) for window in ("day", "month")]
    await asyncio.gather(*(store.admit(b"", limits, (), 0) for _ in range(sends)))
    await store.close()


@contextlib.asynccontextmanager
async def running_fleet(folder):
    """A gateway with a month of usage, agents in each state, two sunsets, a quota, and an entry that is held back."""
    await record_usage(folder, map(_day, range(30)))
    await _spend_quota(folder, 850)
    (folder / "agents.d").mkdir()
    (folder / "agents.d/hr.yaml").write_text("payroll: {url: not-a-url}\n")
    soon = datetime.datetime.now(datetime.UTC).date() + datetime.timedelta(45)
    async with Upstream() as first, Upstream() as second, Upstream("0.3") as older, aiohttp.ClientSession() as session:
        skills = [{"id": "open", "name": "Open a ticket", "description": "Files a request", "tags": ["support"]}]
        older.card = {"name": "Help desk", "url": older.url, "description": "Tracks support tickets", "skills": skills}
        dead = f"http://127.0.0.1:{free_port()}"
        weights = {first.origin: 9, dead: 9, second.origin: 0}
        agents = {
            "revenue": first.agent(
                rate_limit={"per_minute": 600, "per_caller_per_minute": 60},
                quota={"per_day": 1000, "per_month": 20_000, "per_client_per_day": 500},
                clients={"billing-sync": {"quota": {"per_client_per_day": 40}}},
                sunset={"0.3": {"date": soon, "link": "https://wiki.example/a2a", "except_clients": ["old-portal"]}},
            ),
            "search": first.agent(replicas=[{"origin": it, "weight": weight} for it, weight in weights.items()]),
            "tickets": older.agent(),
            "crm": nowhere(),
            "archive": older.agent(sunset={"0.3": {"date": "2025-01-01"}}),
        }
        config = {"auth": keys("billing-sync", "mobile-app"), "defaults": {"scopes": []}, "agents": agents}
        with Gateway(folder, config | {"agents_dir": "agents.d"}) as gateway:
            calls = [("revenue", 0, send()), ("search", 1, send("1.0")), ("tickets", 1, send("1.0"))] * 12
            calls += [("crm", 0, send()), ("crm", 1, send("1.0")), ("revenue", "unknown", send())]
            for n, (agent, key, body) in enumerate([*calls, ("tickets", 0, rpc("tasks/get", {"id": "none"}))]):
                headers = {"X-API-Key": str(key), "X-Request-Id": f"request-{n}"}
                await ask(session, f"{gateway.url}/agents/{agent}", body, headers)
            yield gateway
