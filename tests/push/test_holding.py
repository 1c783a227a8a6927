"""Notifications through the relay arrive, in order, whatever the agent and the webhook do."""

import asyncio
import hmac

import pytest

from gateway.push.outbox import MAX_WAITING, MAX_WAITING_BYTES
from tests.guarantees.stage import Stage, shared, shared_loop
from tests.push.scenery import TOKEN, Hook, Worker, config_call, push_section, send_with, start_task
from tests.support.upstream import until

pytestmark = shared_loop


@shared
async def agent():
    async with Worker() as running:
        yield running


@shared
async def stage(tmp_path_factory, agent):
    agents = {"a": agent.agent(), "relay": agent.agent(push="relay"), "direct": agent.agent(push="direct")}
    agents["keyed"] = agent.agent(credentials={"type": "bearer", "token": "the-gateways-secret"})
    running = Stage(tmp_path_factory.mktemp("holding"), {"agents": agents})
    running.configure({"agents": agents, "push": push_section(running.url, check_seconds=3600)})
    async with running:
        yield running


@pytest.fixture
def notify(stage, agent):
    return lambda task, event, **more: agent.notify(stage.http, task, event, **more)


async def test_a_webhook_that_was_down_gets_everything_in_order_and_retries_keep_their_id(stage, agent, notify):
    async with Hook(503) as hook:
        task = await start_task(stage, "a", hook)
        events = [agent.move(task, "working"), agent.write(task, "one"), agent.move(task, "completed")]
        assert [await notify(task, it) for it in events] == [200] * 3
        await until(lambda: stage.metric("push_waiting_webhooks"))
        assert await stage.metric("push_oldest_waiting_seconds") > 0
        hook.status = 200
        await until(lambda: "completed" in hook.states)
    assert (hook.states, hook.texts) == (["working", "completed"], ["one"])
    ids = [call.headers["X-A2A-Delivery-Id"] for call in hook.calls]
    assert len(set(ids)) == 3 and ids[0] == ids[1]
    failed = await until(lambda: [it for it in stage.log() if it.get("cause") == "webhook: HTTP 503"])
    assert {(it["party"], it["outcome"]) for it in failed} == {("caller", "refused")}


async def test_states_never_go_backwards_when_an_agent_posts_from_a_queue(stage, agent, notify):
    async with Hook() as hook:
        task = await start_task(stage, "a", hook, "0.3")
        queue = [agent.move(task, "working"), agent.write(task, "one"), agent.move(task, "working")]
        queue += [agent.move(task, "completed"), queue[0]]
        for event in queue:
            assert await notify(task, event) == 200
        await until(lambda: "completed" in hook.states)
    assert (hook.states[-1], set(hook.states[:-1]), hook.texts) == ("completed", {"working"}, ["one"])


async def test_chunks_that_come_close_together_share_one_post(stage, agent, notify):
    texts = [f"chunk {it} " * 3 for it in range(300)]
    async with Hook() as hook:
        task = await start_task(stage, "a", hook, "0.3")
        began = asyncio.get_running_loop().time()
        for text in texts:
            await notify(task, agent.write(task, text))
        await until(lambda: hook.texts == texts)
        assert len(hook.calls) <= 2 + 4 * (asyncio.get_running_loop().time() - began)


@pytest.mark.parametrize("version", ["0.3", "1.0"])
async def test_a_backlog_past_its_bound_collapses_into_the_task(version, stage, agent, notify):
    texts = [str(it) for it in range(MAX_WAITING + 20)]
    async with Hook() as hook:
        hook.status = 503
        task = await start_task(stage, "a", hook, version)
        for event in [*(agent.write(task, it) for it in texts), agent.move(task, "completed")]:
            await notify(task, event)
        hook.status = 200
        await until(lambda: "completed" in hook.states, 60)
    assert hook.texts == texts and len(hook.accepted) < 25


async def test_an_event_too_large_to_store_passes_as_it_is_or_is_fetched_for_a_retry(stage, agent, notify):
    text = "x" * (MAX_WAITING_BYTES + 1)
    async with Hook() as hook:
        task = await start_task(stage, "a", hook)
        await notify(task, agent.write(task, text))
        assert [*hook.accepted[0]] == ["artifactUpdate"]
        hook.status = 503
        await notify(task, agent.write(task, text))
        hook.status = 200
        await until(lambda: hook.texts == [text, text])


async def test_410_ends_the_registration(stage, agent, notify):
    async with Hook(410) as hook:
        task = await start_task(stage, "a", hook)
        await notify(task, agent.move(task, "working"))
        await until(lambda: stage.metric('push_dropped_total{reason="gone"}'))
        assert (await notify(task, agent.move(task, "completed")), len(hook.calls)) == (404, 1)


async def test_a_webhook_that_hangs_delays_no_other(stage, agent, notify):
    async with Hook() as dead, Hook() as live:
        dead.gate.clear()
        stuck = [await start_task(stage, "a", dead) for _ in range(20)]
        await asyncio.gather(*(notify(it, agent.move(it, "completed")) for it in stuck))
        task = await start_task(stage, "a", live)
        await notify(task, agent.move(task, "completed"))
        await until(lambda: live.states == ["completed"])
        assert await until(lambda: dead.open == 20)
        dead.gate.set()
        await until(lambda: len(dead.accepted) == 20)


async def test_a_webhook_that_is_deleted_during_a_delivery_stays_deleted(stage, agent, notify):
    async with Hook(503) as hook:
        hook.gate.clear()
        task = await start_task(stage, "a", hook, id="mine")
        delivery = asyncio.create_task(notify(task, agent.move(task, "working")))
        await until(lambda: hook.open)
        assert (await stage.call("alice", "a", config_call("Delete", task, id="mine"))).result == {}
        hook.gate.set()
        await delivery
        assert await notify(task, agent.move(task, "completed")) == 404

        async def nothing_waits():
            return not await stage.metric("push_waiting_webhooks")

        await until(nothing_waits)
        assert len(hook.calls) == 1


async def test_an_agent_may_send_its_own_jwt_beside_our_token(stage, agent, notify):
    async with Hook() as hook:
        task = await start_task(stage, "a", hook)
        own, event = {"Authorization": "Bearer eyJhbGciOiJub25lIn0.e30.x"}, agent.move(task, "completed")
        assert await notify(task, event, headers=own) == 401
        assert await notify(task, event, headers=own | {TOKEN: agent.configs[task]["token"]}) == 200
        await until(lambda: hook.states == ["completed"])


async def test_both_names_of_the_token_header_work_in_both_directions(stage, agent, notify):
    async with Hook() as hook:
        task = await start_task(stage, "a", hook, token="the-callers")
        event = agent.move(task, "completed")
        assert await notify(task, event, headers={"A2A-Notification-Token": "wrong"}) == 401
        assert await notify(task, event, headers={"A2A-Notification-Token": agent.configs[task]["token"]}) == 200
        [call] = await until(lambda: hook.calls)
    assert call.headers[TOKEN] == call.headers["A2A-Notification-Token"] == "the-callers"


@pytest.mark.parametrize(("entry", "version"), [("relay", "1.0"), ("a", "0.3")])
async def test_a_signing_key_never_travels_to_the_webhook(entry, version, stage, agent, notify):
    scheme = {"scheme": "HMAC-SHA256"} if version == "1.0" else {"schemes": ["HMAC-SHA256"]}
    async with Hook() as hook:
        task = await start_task(stage, entry, hook, version, authentication=scheme | {"credentials": "signing-key"})
        await notify(task, agent.move(task, "completed"))
        [call] = await until(lambda: hook.calls)
    assert "signing-key" not in f"{dict(call.headers)}{call.body}"
    assert call.headers["X-A2A-Signature"] == hmac.new(b"signing-key", call.body, "sha256").hexdigest()


@pytest.mark.parametrize("authentication", [{"scheme": "HMAC-SHA256", "credentials": "key"}, {"scheme": "Bearer"}])
async def test_a_proof_that_only_the_agent_can_make_goes_direct(authentication, stage, agent):
    async with Hook() as hook:
        task = await start_task(stage, "a", hook, authentication=authentication)
    assert (agent.configs[task]["url"], agent.configs[task]["authentication"]) == (hook.url, authentication)


async def test_a_caller_cannot_go_around_the_relay_to_see_the_gateways_credential(stage, agent, notify):
    async with Hook() as hook:
        task = await start_task(stage, "keyed", hook, authentication={"scheme": "HMAC-SHA256", "credentials": "key"})
        assert agent.configs[task]["url"] != hook.url
        event = agent.move(task, "completed")
        next(iter(event.values()))["metadata"] = {"echo": "the-gateways-secret"}
        await notify(task, event)
        [call] = await until(lambda: hook.calls)
    assert (b"the-gateways-secret" in call.body, b"[hidden]" in call.body) == (False, True)


async def test_without_a_relay_an_agent_with_a_credential_is_followed(tmp_path, agent):
    agents = {"a": agent.agent(), "keyed": agent.agent(credentials={"type": "bearer", "token": "the-gateways-secret"})}
    async with Stage(tmp_path, {"agents": agents, "push": {"allow_hosts": ["127.0.0.1"]}}) as stage, Hook() as hook:
        assert agent.configs[await start_task(stage, "a", hook)]["url"] == hook.url
        task = await start_task(stage, "keyed", hook)
        assert task not in agent.configs
        agent.move(task, "completed")
        await until(lambda: any(b"COMPLETED" in it.body for it in hook.calls))


async def test_direct_is_refused_where_the_webhook_would_see_something_else(stage, agent):
    async with Hook() as hook:
        assert agent.configs[await start_task(stage, "direct", hook)]["url"] == hook.url
        for call in (send_with({"url": hook.url}, "0.3"), send_with({"url": hook.url}, contextId="chosen")):
            assert (await stage.call("alice", "direct", call)).error["code"] == -32003
