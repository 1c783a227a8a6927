"""An agent that takes no webhook still has push notifications, because the gateway follows its tasks."""

import json

import pytest

from tests.guarantees.stage import Stage, shared, shared_loop
from tests.push.scenery import Hook, Worker, config_call, push_section, send_with, start_task
from tests.support.upstream import ask, send, until

pytestmark = shared_loop


@shared
async def agents():
    async with Worker(push=False) as without, Worker(refuses=True) as picky, Worker() as pusher:
        yield {"without": without, "picky": picky, "follow": pusher, "relayed": pusher}


@shared
async def stage(tmp_path_factory, agents):
    entries = {name: it.agent() for name, it in agents.items()}
    entries["follow"]["push"] = "follow"
    entries["personal"] = agents["without"].agent(credentials={"type": "passthrough"}, url=agents["without"].url + "/p")
    running = Stage(tmp_path_factory.mktemp("following"), {"agents": entries})
    push = push_section(running.url, check_seconds=0.2, followed_per_caller=3)
    running.configure({"agents": entries, "push": push})
    async with running:
        yield running


async def finish(agent, task, hook):
    agent.write(task, "the answer")
    agent.move(task, "completed")
    await until(lambda: "completed" in hook.states)
    assert hook.texts == ["the answer"]


@pytest.mark.parametrize("version", ["0.3", "1.0"])
@pytest.mark.parametrize("entry", ["without", "picky", "follow"])
async def test_a_webhook_in_a_send_is_notified_by_the_gateway(entry, version, stage, agents):
    agent = agents[entry]
    async with Hook() as hook:
        task = await start_task(stage, entry, hook, version, token="hers")
        await until(lambda: hook.states == ["working"])
        await finish(agent, task, hook)
        assert task not in agent.configs and not any(hook.url.encode() in call.body for call in agent.calls)
    assert hook.calls[-1].headers["X-A2A-Notification-Token"] == "hers"


async def test_the_card_offers_push_unless_the_agent_needs_the_callers_token(stage):
    for entry, offered in (("without", True), ("personal", False)):
        card = await ask(stage.http, f"{stage.url}/agents/{entry}/.well-known/agent-card.json")
        assert card.json["capabilities"]["pushNotifications"] is offered


@pytest.mark.parametrize("entry", ["without", "picky"])
async def test_a_followed_webhook_is_created_read_and_deleted_like_any_other(entry, stage, agents):
    async def call(verb, caller="alice", **params):
        return await stage.call(caller, entry, config_call(verb, task, **params))

    reply = await stage.call("alice", entry, send("1.0", configuration={"returnImmediately": True}))
    task = reply.result["task"]["id"]
    async with Hook() as kept, Hook() as deleted, Hook() as replaced:
        await call("Create", id="one", url=replaced.url)
        first = (await call("Create", id="one", url=kept.url, token="hers")).result
        second = (await call("Create", url=deleted.url)).result
        assert first == {"id": "one", "taskId": task, "url": kept.url, "token": "hers"}
        assert (await call("List")).result["configs"] == [first, second]
        assert (await call("Get", id=second["id"])).result == second
        assert (await call("List", "bob")).error["code"] == -32001
        assert (await call("Delete", id=second["id"])).result == {}
        assert (await call("Get", id=second["id"])).error["code"] == -32001
        await finish(agents[entry], task, kept)
        assert "completed" not in deleted.states + replaced.states


async def test_following_goes_on_after_a_question_is_answered(stage, agents):
    agent = agents["without"]
    async with Hook() as hook:
        task = await start_task(stage, "without", hook)
        agent.move(task, "input-required")
        await until(lambda: "input-required" in hook.states)
        await stage.call("alice", "without", send("1.0", taskId=task, configuration={"returnImmediately": True}))
        await until(lambda: hook.states[-1] == "working")
        await finish(agent, task, hook)
    assert hook.states[-3:] == ["input-required", "working", "completed"]


async def test_a_webhook_that_is_down_gets_the_outcome_though_the_agent_has_since_lost_the_task(stage, agents):
    agent = agents["without"]
    async with Hook(503) as hook:
        task = await start_task(stage, "without", hook)
        await until(lambda: hook.calls)
        agent.write(task, "the answer")
        agent.move(task, "completed")
        heard = len(agent.calls)
        await until(lambda: len(agent.calls) > heard)
        agent.tasks[task] = None
        hook.status = 200
        await until(lambda: "completed" in hook.states)
    assert (hook.states, hook.texts) == (["working", "completed"], ["the answer"])


async def test_an_outcome_whose_notification_was_lost_still_arrives_and_late_chunks_repeat_nothing(stage, agents):
    agent = agents["relayed"]
    async with Hook() as hook:
        task = await start_task(stage, "relayed", hook)
        await agent.notify(stage.http, task, agent.write(task, "one"))
        late = agent.write(task, "two")
        agent.move(task, "completed")
        await until(lambda: "completed" in hook.states)
        posts = len(hook.calls)
        await agent.notify(stage.http, task, late)
        await until(lambda: len(hook.calls) > posts)
    assert hook.texts == ["one", "two"]


async def test_a_followed_task_shows_the_callers_names_and_no_other_callers_task(stage, agents):
    agent = agents["without"]
    async with Hook() as hook, Hook() as bobs:
        his = await start_task(stage, "without", bobs, caller="bob")
        task = (await stage.call("alice", "without", send_with({"url": hook.url}, contextId="mine"))).result["task"]
        await until(lambda: hook.accepted)
        own, agent.tasks[task["id"]] = agent.tasks[task["id"]], agent.tasks[his] | {"id": task["id"]}
        await finish(agent, his, bobs)
        heard = len(agent.calls)
        agent.write(task["id"], "for Bob")
        await until(lambda: len(agent.calls) > heard + 1)
        agent.tasks[task["id"]] = own
        await finish(agent, task["id"], hook)
    assert {next(iter(it.values()))["contextId"] for it in hook.accepted} == {"mine"}
    assert "for Bob" not in json.dumps(hook.accepted)


async def test_a_caller_has_a_bound_on_followed_tasks_and_they_take_no_open_call(stage, agents):
    async with Hook() as hook:
        tasks = [await start_task(stage, "without", hook, caller="carol") for _ in range(3)]
        await until(lambda: len(hook.accepted) == 3)
        assert await stage.metric("open_calls") == 0
        assert (await stage.call("carol", "without", send_with({"url": hook.url}))).status == 429
        for task in tasks:
            agents["without"].move(task, "completed")
        await until(lambda: hook.states.count("completed") == 3)
    async with Hook() as hook:
        await finish(agents["without"], await start_task(stage, "without", hook, caller="carol"), hook)
