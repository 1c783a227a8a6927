"""Two gateway processes under load, while the Redis behind them loses a primary."""

import asyncio
import contextlib
import itertools
import random

import pytest

from tests.guarantees.naming import PUSH, Obliging, assert_only_alice_reaches
from tests.guarantees.stage import CALLERS, Stage, get_task, repeating
from tests.support.redis_topologies import Cluster, SentinelSet
from tests.support.upstream import rpc, send, until


@pytest.mark.parametrize("topology", [SentinelSet, Cluster])
async def test_a_failover_under_load_ends_unaided_and_nobody_sees_anothers_task(tmp_path, topology):
    async with contextlib.AsyncExitStack() as stack:
        redis = await asyncio.to_thread(stack.enter_context, topology(tmp_path))
        upstream = await stack.enter_async_context(Obliging())
        agent = upstream.agent(rate_limit={"per_minute": 1_000_000})
        config = {"agents": {"a": agent}, "redis": redis.config, "push": PUSH}
        stages = await asyncio.gather(*(stack.enter_async_context(Stage(tmp_path, config)) for _ in range(2)))
        dice, made, statuses = random.Random(0), [], []

        async def converse():
            caller = dice.choice(CALLERS)
            reply = await dice.choice(stages).call(caller, "a", send())
            statuses.append(reply.status)
            if reply.status == 200:
                made.append((caller, reply.result["id"]))
            if made:
                owner, task_id = dice.choice(made[-20:])
                other = dice.choice([it for it in CALLERS if it != owner])
                reply = await dice.choice(stages).call(other, "a", get_task(task_id))
                assert (reply.status, reply.error["code"]) in ((200, -32001), (503, -32603))
            await asyncio.sleep(0.02)

        async with repeating(converse) as more:
            await until(lambda: len(made) >= 40)
            replicated = made[:20]
            await asyncio.to_thread(redis.failover)
            await more(50)
            await until(lambda: set(statuses[-50:]) == {200}, 60)
        assert set(statuses) == {200, 503}

        sent = [call.json["params"]["message"]["messageId"] for call in upstream.calls]
        assert len(sent) == len(set(sent))
        assert {call.json["method"] for call in upstream.calls} == {"SendMessage"}
        for (owner, task_id), stage in itertools.product(replicated, stages):
            assert (await stage.call(owner, "a", get_task(task_id))).result["id"] == task_id
        listed = (await stages[0].call("bob", "a", rpc("ListTasks", {}))).result["tasks"]
        assert listed
        assert not {task["id"] for task in listed} & {task_id for owner, task_id in made if owner != "bob"}
        await assert_only_alice_reaches(await stages[0].new_task("alice", "a"), stages[1], "a", upstream, ["1.0"])
