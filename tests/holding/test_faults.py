"""Sends hold while a process is killed or paused, and while the store is down."""

import asyncio
import contextlib
import random
import signal

import aiohttp
import pytest

from tests.guarantees.stage import get_task, reset, summary
from tests.holding.worker import Job, leave, two_processes, waiting
from tests.support.processes import Redis
from tests.support.upstream import until


@pytest.fixture
async def world(tmp_path):
    with Redis(tmp_path) as redis:
        async with two_processes(tmp_path, {"redis": {"url": redis.url, "timeout": 20}}) as world:
            world.redis = redis
            yield world


async def test_with_a_process_killed_no_send_with_a_key_runs_twice(world):
    """Callers are cut at random, and retry on either process. A 1.0 agent's task is found again; another may not be."""

    async def run(seed):
        chance = random.Random(seed)
        job = Job(chance.choice(["task", "message"]), keyed=True, agent=chance.choice(["1.0", "0.3"]))
        worker, later = world.workers[job.agent], asyncio.get_running_loop().call_later
        await asyncio.sleep(chance.uniform(0, 0.5))
        later(chance.uniform(0, 0.5), worker.announce, job.name)
        later(chance.uniform(0, 1), worker.finish, job.name)

        def any_way():
            return chance.choice(world.stages), chance.choice(["1.0", "0.3"]), chance.random() < 0.5

        for _ in range(chance.randint(0, 3)):
            with contextlib.suppress(OSError):
                peer = await job.begin(*any_way())
                await asyncio.sleep(chance.uniform(0, 0.1))
                reset(peer.writer)
        while True:
            with contextlib.suppress(aiohttp.ClientError):
                reply = await job.call(*any_way())
                break
        if job.result() not in reply.text:
            assert reply.error["code"] == -31409, (seed, reply.text)
            assert not (job.agent == "1.0" and job.text.startswith("task") and worker.runs[job.name]), seed
        return worker, job

    async def kill():
        await until(lambda: sum(it.runs.total() for it in world.workers.values()) >= 20 and world.worker.open > 2)
        world.first.kill()

    certain = Job(keyed=True, agent="0.3")  # whatever the timing, this one is running when its process dies
    await certain.begin(world.first)
    await until(lambda: world.workers["0.3"].runs[certain.name])
    refused, _, *done = await asyncio.gather(certain.call(world.second), kill(), *map(run, range(80)))
    assert max(worker.runs[job.name] for worker, job in done) == 1
    assert (summary(refused), world.workers["0.3"].runs[certain.name]) == ((409, "OUTCOME_UNKNOWN", "unknown"), 1)


async def test_a_paused_process_is_taken_for_dead_but_a_slow_agent_is_not(world):
    paused, slow = Job("message", keyed=True), Job("message")
    firsts = [paused.call(world.first), slow.call(world.second)]
    await until(lambda: world.worker.runs.total() == 2)
    repeat_of_slow = slow.call(world.second)
    await waiting(world.second, 2)
    await asyncio.sleep(1)  # so that it has waited for longer than the other repeat
    world.first.process.send_signal(signal.SIGSTOP)
    assert summary(await paused.call(world.second)) == (409, "OUTCOME_UNKNOWN", "unknown")
    world.first.process.send_signal(signal.SIGCONT)
    for job in (paused, slow):
        world.worker.finish(job.name)
    await asyncio.gather(*firsts)
    assert paused.result() in (await paused.call(world.second)).text
    assert slow.result() in (await repeat_of_slow).text
    assert world.worker.runs.total() == 2


async def test_an_outage_of_the_store_refuses_repeats_and_then_they_join(world):
    job, during = Job(keyed=True), Job(keyed=True)
    first = job.call(world.first)
    await until(lambda: world.worker.runs[job.name])
    world.redis.kill()
    for it in (job, during):
        assert (await it.call(world.second)).status == 503
        world.worker.finish(it.name)
    await asyncio.to_thread(world.redis.start)
    assert job.result() in (await first).text

    async def is_back():
        return (await world.second.call("alice", "1.0", get_task("none"))).status == 200

    await until(is_back)
    assert [it.result() in (await it.call(world.second)).text for it in (job, during)] == [True, True]
    assert world.worker.runs.total() == 2

    # A drain waits for a send whose caller has left.
    job = Job()
    peer = await job.begin(world.first)
    await until(lambda: world.worker.runs[job.name])
    await leave(world.first, peer)
    ended = asyncio.ensure_future(world.first.terminate())
    await until(lambda: "draining 1 open calls" in world.first.output())
    world.worker.finish(job.name)
    assert await ended == 0
    assert job.result() in (await job.call(world.second)).text
