"""Workloads of the wide benchmark: notifications queue up while their webhooks are down, and are then all delivered.

The cost includes registering the webhooks and queueing the notifications. On a busy machine it also includes
more failed tries, because the webhooks stay down until everything is queued.
"""

import asyncio
import json
import uuid
from urllib.parse import urlsplit

from benchmarks import wire
from benchmarks.callers import Caller, callers
from benchmarks.lab import Lab
from benchmarks.processes import Failure
from benchmarks.wide_calls import VERSION_1_0, Call, Reply, http, rpc
from benchmarks.wide_setting import CONNECTIONS, Case, Setting
from benchmarks.wire import Json


def _chunk(number: int) -> Json:
    return {"artifactId": "a-1", "parts": [{"text": wire.event_text(number) + wire.prose(1)}]}


async def _queue(at: Setting, caller: Caller, mock: Caller, group: str, notifications: int) -> None:
    """Register one webhook of the group, and notify it as the agent would."""
    name = str(uuid.uuid4())
    message = {"messageId": name, "role": "ROLE_USER", "parts": [{"text": f"start {name}"}]}
    webhook = {"url": f"{at.lab.origin}/down/{group}"}
    configuration = {"returnImmediately": True, "taskPushNotificationConfig": webhook}
    params = wire.encode({"message": message, "configuration": configuration})
    task = (await rpc(caller, "v1", at.new_caller(), b"SendMessage", params, VERSION_1_0)).result()["task"]
    relay = json.loads((await http(mock, f"GET /relay/{name}", "")).body)
    for number in range(notifications):
        update = {"taskId": task["id"], "contextId": task["contextId"], "artifact": _chunk(number)}
        body = wire.encode({"artifactUpdate": update})
        reply = await http(caller, f"POST {urlsplit(relay['url']).path}", relay["token"], body)
        if reply.status != 200:
            raise Failure(f"a notification was refused: HTTP {reply.status} {reply.body[:300]!r}")


def _backlog(at: Setting, webhooks: int, notifications: int) -> Call:
    async def ask(caller: Caller) -> Reply:
        group, left = str(uuid.uuid4()), iter(range(webhooks))

        async def share(caller: Caller, mock: Caller) -> None:
            for _ in left:
                await _queue(at, caller, mock, group, notifications)

        count = min(webhooks, CONNECTIONS)
        async with callers(at.target, count) as opened, callers(at.mock, count) as mocks:
            await asyncio.gather(*map(share, opened, mocks))
            return await http(mocks[0], f"GET /recover/{group}/{webhooks * notifications}", "")

    expected = [[_chunk(number) for number in range(notifications)]] * webhooks
    return Call(ask, lambda reply: [*json.loads(reply.body).values()] == expected)


async def backlog(at: Setting) -> Call:
    """One webhook's backlog of 1 kB notifications, queued and drained"""
    return _backlog(at, 1, at.size)


async def many_backlogs(at: Setting) -> Call:
    """Webhooks with one notification each, registered, queued and drained"""
    return _backlog(at, at.size, 1)


def _queueing(lab: Lab, size: int) -> Json:
    """Nothing is queued without a `store_key`. A check of the task would add a notification of its own."""
    push = {"allow_hosts": ["127.0.0.1"], "check_seconds": 600}
    return {"store_key": "a-key-for-this-benchmark-only-0123", "push": push}


CASES = (
    Case(backlog, 10, "notifications", "notification", changes=_queueing),
    Case(many_backlogs, 10, "webhooks", "webhook", changes=_queueing),
)
