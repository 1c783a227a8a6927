"""`Discovery` against a real socket, with a clock that the test moves."""

import asyncio

import pytest
from aiohttp import web

from gateway.config.agent import Agent
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.operations import Operation
from gateway.upstream import discovery as module
from gateway.upstream.discovery import CARD_SECONDS, Discovery, Viewer, read_cards_ahead
from gateway.upstream.upstream import Upstream as Servers
from tests.support.upstream import Upstream, until


async def key():
    return {"Authorization": "Bearer key"}


VIEWER = Viewer("gateway", False, key, lambda: None)


def card(version="0.3", name="a", **capabilities):
    return {"name": name, "url": "/rpc", "protocolVersion": version, "capabilities": capabilities}


@pytest.fixture
def wait(monkeypatch):
    now = [module.monotonic() + 1000]
    monkeypatch.setattr(module, "monotonic", lambda: now[0])
    return lambda seconds: now.append(now.pop() + seconds)


@pytest.fixture
async def upstream():
    async with Upstream(card=card()) as running:
        yield running


@pytest.fixture
def discover(upstream, outbound, wait):
    def make(path="/rpc", previous=None, **config):
        servers = Servers(Agent(url=upstream.origin + path, **config), outbound)
        return Discovery(servers, owns_origin=True, previous=previous)

    return make


async def correct(discovery, operation=Operation.SEND):
    other = discovery.misled("a", await discovery.endpoint("a", VIEWER), wrong_version=False)
    discovery.confirmed("a", other, operation)
    return discovery.known_endpoint("a").dialect.version


async def test_a_corrected_dialect_lasts_through_refreshes_and_reloads_until_the_card_changes(discover, upstream, wait):
    first = discover()
    assert await correct(first) == "1.0"
    discovery = discover(previous=first)
    assert discovery.cached("a", None)
    wait(3600)
    await discovery.card("a", None)
    assert (discovery.known_endpoint("a").dialect.version, len(upstream.card_fetches)) == ("1.0", 2)
    upstream.card = card("0.2")
    wait(3600)
    await discovery.card("a", None)
    assert discovery.known_endpoint("a").dialect.version == "0.2"


async def test_an_agent_that_is_rolled_back_behind_the_same_card_is_found_again(discover):
    discovery = discover()
    assert [await correct(discovery), await correct(discovery)] == ["1.0", "0.3"]


@pytest.mark.parametrize("operation", sorted(set(Operation) - {Operation.SEND, Operation.GET_TASK}))
async def test_a_method_that_an_agent_may_lack_changes_neither_dialect_nor_cache(discover, wait, operation):
    discovery = discover()
    await discovery.card("a", None)
    wait(5)
    assert (await correct(discovery, operation), discovery.cached("a", None)) == ("0.3", True)


async def test_a_stream_corrects_an_agent_whose_card_promises_streams(discover, upstream):
    upstream.card = card(streaming=True)
    assert await correct(discover(), Operation.STREAM) == "1.0"


async def test_a_pinned_version_is_never_corrected(discover):
    discovery = discover(version="1.0")
    assert discovery.misled("a", await discovery.endpoint("a", VIEWER), wrong_version=True) is None


async def test_a_refused_version_has_the_card_read_again_but_once_a_second(discover, wait):
    discovery = discover()
    endpoint = await discovery.endpoint("a", VIEWER)
    discovery.misled("a", endpoint, wrong_version=True)
    assert discovery.cached("a", None)
    wait(2)
    discovery.misled("a", endpoint, wrong_version=True)
    assert (discovery.cached("a", None), discovery.known_endpoint("a")) == (False, None)


async def test_nobody_waits_for_a_card_that_has_grown_old(discover, upstream, wait):
    discovery, gate = discover(), asyncio.Event()
    await discovery.card("a", None)

    async def slowly(_):
        await gate.wait()
        return card("1.0", name="renamed")

    upstream.card = slowly
    wait(CARD_SECONDS + 1)
    assert (await discovery.card("a", None))["name"] == "a"
    assert (await discovery.endpoint("a", VIEWER)).dialect.version == "0.3"
    gate.set()
    await until(lambda: discovery.public_name("a") == "renamed")
    assert (discovery.known_endpoint("a").dialect.version, len(upstream.card_fetches)) == ("1.0", 2)


@pytest.mark.parametrize("status", [404, 429, 500, None])
async def test_a_card_that_fails_is_sought_once_a_second(discover, upstream, wait, status):
    def fail(received):
        if status is None:
            received.request.transport.close()
        return web.Response(status=status or 200)

    upstream.card, discovery, counts = fail, discover(), set()
    for _ in range(20):
        with pytest.raises(GatewayError):
            await discovery.endpoint("a", VIEWER)
        counts.add(len(upstream.card_fetches))
    assert len(counts) == 1
    upstream.card = card()
    wait(1.1)
    assert await discovery.endpoint("a", VIEWER)


async def test_made_up_ids_share_an_allowance_that_known_ones_do_not_need(discover, upstream, wait):
    upstream.card = lambda it: card() if it.request.path.startswith("/real") else web.Response(status=404)
    discovery, problems = discover("/{id}"), []
    await discovery.card("real", None)
    wait(3600)
    for number in range(300):
        with pytest.raises(GatewayError) as raised:
            await discovery.endpoint(f"made-up-{number}", VIEWER)
        problems.append(raised.value.problem)
        discovery = discover("/{id}", previous=discovery)
    assert problems == [Problem.NOT_FOUND] * 100 + [Problem.UNAVAILABLE] * 200
    assert len(upstream.card_fetches) == 1 + 2 * 100
    assert await discovery.card("real", None)
    wait(1)
    for number in range(80):
        assert await discovery.card(f"real-{number}", None)


async def test_cards_are_read_ahead_a_few_at_a_time_and_with_credentials_if_need_be(discover, upstream):
    most = 0

    async def guarded(received):
        nonlocal most
        most = max(most, upstream.open)
        await asyncio.sleep(0.01)
        return card() if "Authorization" in received.headers else web.Response(status=401)

    upstream.card = guarded
    discoveries = [discover() for _ in range(50)]
    await read_cards_ahead((it, "a", VIEWER) for it in discoveries)
    assert all(it.known_endpoint("a") for it in discoveries) and 1 < most <= 16


async def test_a_failure_to_read_ahead_leaves_no_trace(discover, upstream):
    def hang_up(received):
        received.request.transport.close()
        return web.Response()

    upstream.card, discovery = hang_up, discover()
    await discovery.read_ahead("a", VIEWER)
    assert discovery.upstream.replicas.healthy
    upstream.card = card()
    assert await discovery.endpoint("a", VIEWER)
