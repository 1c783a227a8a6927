"""Does memory stay flat? `python -m benchmarks.soak` drives a gateway process at a steady rate, and exits 1 if not.

Every conversation comes from a caller that the gateway has never seen, with a token of its own. Tokens last a
minute, so their cache reaches its steady size early. `--bodies` instead measures what one 20 MB and one 200 MB
body cost. Both need Linux's /proc.
"""

import argparse
import asyncio
import contextlib
import itertools
import os
import random
import re
import statistics
import sys
import tempfile
import time
import uuid
from collections import Counter
from pathlib import Path

import aiohttp
from aiohttp import web

from tests.guarantees.stage import memory
from tests.support.issuer import AUDIENCE, Issuer, bearer
from tests.support.processes import Gateway, Redis
from tests.support.upstream import Upstream, ask, rpc, send

MB = 1_000_000
SAMPLES = 20
OPEN_CONVERSATIONS = 200
PAGE_CACHE_BYTES = 16_000 * 1024
ALLOWED_GROWTH = 0.02  # of resident memory, over the last third of the run
ALLOWED_RATIO = 15  # for ten times the bytes
# A fetched task must hold what was streamed, or the gateway ends a resumed stream with an error.
ARTIFACT = {"artifactId": "a", "parts": [{"text": "word " * 50}]}


def page_cache(folder):
    """SQLite keeps its file's pages in memory up to a bound, which a run of ten minutes does not reach."""
    return min(sum(path.stat().st_size for path in Path(folder).glob("state/*.sqlite3")), PAGE_CACHE_BYTES)


def cpu_seconds(gateway):
    fields = Path(f"/proc/{gateway.process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


class Agent(Upstream):
    """Remembers nothing. A message's `metadata.ending` says how its call ends."""

    def __init__(self):
        super().__init__(answer=self._answer)

    async def _answer(self, call):
        self.calls.clear()
        method, params = call.json["method"], call.json["params"]
        message = params.get("message", {})
        task = self.task(params.get("id") or str(uuid.uuid4()), message.get("contextId") or str(uuid.uuid4()))
        ending = message.get("metadata", {}).get("ending")
        if method != "SendStreamingMessage":
            if ending == "broken":
                return web.Response(status=500, text="<html>")
            return call.result({"task": task | {"history": [message]}} if message else task | {"artifacts": [ARTIFACT]})
        await call.open_stream({"task": task | {"status": {"state": "TASK_STATE_WORKING"}}})
        for _ in range(5):
            await asyncio.sleep(0.05)
            await call.emit({"artifactUpdate": {"artifact": ARTIFACT}})
        if ending == "never":
            await asyncio.Event().wait()
        elif ending == "broken":
            call.request.transport.abort()
        else:
            await call.emit({"statusUpdate": {"status": task["status"]}})
        return call.stream


async def converse(http, url, headers, kind, version):
    """Raises unless the gateway answers as it should."""
    if kind == "send":
        task = (await ask(http, url, send("1.0"), headers)).result["task"]
        assert (await ask(http, url, send(version, contextId=task["contextId"]), headers)).result
        assert (await ask(http, f"{url}/tasks/{task['id']}", None, headers)).json["id"] == task["id"]
        assert (await ask(http, url, rpc("ListTasks", {}), headers)).result["totalSize"] == 2
    elif kind == "stream":
        assert "completed" in str((await ask(http, url, send(version, stream=True), headers)).result).lower()
    elif kind == "large":
        assert (await ask(http, url, send("1.0", parts=[{"text": "x" * 300_000}]), headers)).result
    elif kind == "caller leaves":
        async with http.post(url, json=send(stream=True, metadata={"ending": "never"}), headers=headers) as reply:
            assert b"working" in await reply.content.readuntil(b"}\n\n")
            reply.close()
    elif kind == "agent breaks":
        broken = {"ending": "broken"}
        assert (await ask(http, url, send(version, metadata=broken), headers)).error["code"] == -32603
        resumed = await ask(http, url, send(version, stream=True, metadata=broken), headers)
        assert "completed" in str(resumed.result).lower()
    else:
        assert (await ask(http, f"{url}/tasks/{uuid.uuid4()}", None, headers)).status == 404
        assert (await ask(http, url, send(), bearer(uuid.uuid4().hex))).status == 401


async def soak(folder, seconds, rate, with_redis):
    mix = {"send": 40, "stream": 25, "caller leaves": 15, "agent breaks": 8, "refused": 10, "large": 2}
    async with contextlib.AsyncExitStack() as stack:
        agent, issuer = await stack.enter_async_context(Agent()), await stack.enter_async_context(Issuer())
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        limits = {"per_minute": 1_000_000, "per_caller_per_minute": 100, "per_caller_concurrent": 5}
        config = {"auth": issuer.auth(), "agents": {"a": agent.agent(scopes=[], rate_limit=limits)}}
        if with_redis:
            config["redis"] = {"url": stack.enter_context(Redis(folder)).url, "timeout": 10}
        gateway = stack.enter_context(Gateway(folder, config))
        dice, outcomes, running, samples = random.Random(0), Counter(), set(), []

        async def one(number):
            headers = bearer(issuer.token(f"caller-{number}", AUDIENCE, [], f"client-{number}", lifetime=60))
            [kind] = dice.choices(list(mix), list(mix.values()))
            try:
                await converse(http, f"{gateway.url}/agents/a", headers, kind, dice.choice(["0.3", "1.0"]))
            except (AssertionError, KeyError, aiohttp.ClientError) as error:
                print(f"failed: {kind}: {error!r:.300}")
                kind = "failed"
            outcomes[kind] += 1

        print("seconds  conversations  resident MB  SQLite MB  descriptors")
        start = time.monotonic()
        for number in itertools.count():
            await asyncio.sleep(max(0, start + number / rate - time.monotonic()))
            if len(running) >= OPEN_CONVERSATIONS:
                await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            running.add(task := asyncio.create_task(one(number)))
            task.add_done_callback(running.discard)
            if (elapsed := time.monotonic() - start) >= seconds * (len(samples) + 1) / SAMPLES:
                resident, cached = memory(gateway), page_cache(folder)
                samples.append(resident - cached)
                descriptors = len(os.listdir(f"/proc/{gateway.process.pid}/fd"))
                print(
                    f"{elapsed:7.0f}  {number:13}  {resident / MB:11.1f}  {cached / MB:9.1f}  {descriptors:11}",
                    flush=True,
                )
                if len(samples) == SAMPLES:
                    break
        await asyncio.gather(*running)
        await asyncio.sleep(1)
        metrics = (await ask(http, f"{gateway.admin_url}/metrics")).text
    held = re.findall(r"^a2a_gateway_(?:open_calls|buffered_bytes|open_streams\S+) (\S+)$", metrics, re.MULTILINE)
    last = samples[-(SAMPLES // 3 + 1) :]
    growth = statistics.linear_regression(range(len(last)), last).slope * (len(last) - 1) / last[0]
    print(f"{dict(outcomes)}\nopen calls, streams and buffered bytes at the end: {held}")
    print(f"growth over the last third, without SQLite's pages: {growth:+.1%} (allowed: {ALLOWED_GROWTH:.0%})")
    return growth <= ALLOWED_GROWTH and not outcomes["failed"] and set(held) == {"0.0"}


async def cost_of_body(folder, size, direction):
    """CPU seconds and growth of peak memory of a fresh gateway that translates one file part of `size` bytes."""
    content = "QUJD" * (size // 4)

    def answer(call):
        task = agent.task(artifacts=[{"artifactId": "a", "parts": [{"raw": content}]}] if large and downward else [])
        return call.open_stream({"task": task}) if direction == "event" else call.result({"task": task})

    downward = direction != "request"
    async with Upstream(answer=answer) as agent, aiohttp.ClientSession() as http:
        config = {"agents": {"a": agent.agent()}, "limits": {"body_bytes": "256MiB", "event_bytes": "256MiB"}}
        with Gateway(folder, config) as gateway:
            for large in (False, True):
                before = cpu_seconds(gateway), memory(gateway, "VmHWM")
                parts = [{"kind": "file", "file": {"bytes": content if large and not downward else "QUJD"}}]
                reply = await ask(http, gateway.url, send(stream=direction == "event", parts=parts))
            assert reply.result
            assert len(reply.text if downward else agent.calls[-1].body) > size
            return cpu_seconds(gateway) - before[0], memory(gateway, "VmHWM") - before[1]


async def bodies(folder):
    print("body     MB  CPU seconds  peak MB   (medians of 3)")
    in_proportion = True
    for direction in ("request", "reply", "event"):
        costs = []
        for size in (20 * MB, 200 * MB):
            runs = [await cost_of_body(folder, size, direction) for _ in range(3)]
            costs.append([statistics.median(values) for values in zip(*runs, strict=True)])
            print(f"{direction:7} {size // MB:3}  {costs[-1][0]:11.2f}  {costs[-1][1] / MB:7.0f}", flush=True)
        in_proportion &= all(large <= small * ALLOWED_RATIO for small, large in zip(*costs, strict=True))
    return in_proportion


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--rate", type=float, default=30, help="new conversations a second")
    parser.add_argument("--redis", action="store_true", help="keep limits and records in Redis, not in the process")
    parser.add_argument("--bodies", action="store_true")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run = bodies(folder) if options.bodies else soak(folder, options.seconds, options.rate, options.redis)
        passed = asyncio.run(run)
    print("passed" if passed else "FAILED")
    sys.exit(not passed)


if __name__ == "__main__":
    main()
