"""Real calls from a few clients, so that the demo's console has something to show. No history is made up."""

import asyncio
import contextlib
import random
import uuid
from typing import NamedTuple

import aiohttp

from gateway.demo.spellings import V0_3, V1_0
from gateway.demo.stage import Stage


class _Client(NamedTuple):
    name: str
    users: int
    seconds: float  # between calls, on average
    share_of_0_3: float


_CLIENTS = (
    _Client("support-portal", 8, 0.7, 0),
    _Client("mobile-app", 6, 1.2, 0.3),  # part of its users have updated
    _Client("billing-sync", 1, 1.6, 1),  # a little over its limit
    _Client("weekly-report", 1, 9, 1),
)


async def keep_calling(stage: Stage) -> None:
    await asyncio.gather(*(_call_as(stage, client) for client in _CLIENTS))


async def _call_as(stage: Stage, client: _Client) -> None:
    while True:
        spelling = V0_3 if random.random() < client.share_of_0_3 else V1_0
        agent = stage.v1_0 if client.users == 1 else random.choice((stage.v0_3, stage.v1_0))
        token = stage.token(f"{client.name}-{random.randrange(client.users)}", client.name)
        request = spelling.request("any news today", uuid.uuid4().hex, streamed=random.random() < 0.25)
        with contextlib.suppress(aiohttp.ClientError, TimeoutError):  # as after the machine has slept
            await stage.call(agent, spelling, request, token)
        await asyncio.sleep(client.seconds * random.uniform(0.3, 1.7))
