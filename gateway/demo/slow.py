"""A 1.0 task that takes longer than its caller is willing to wait."""

import asyncio

from aiohttp import web

from gateway.demo.agents import Seen
from gateway.demo.spellings import V1_0

ANSWER = "HELLO THERE"


class SlowTask:
    """It sets `started` when it gets a send, and answers once `may_finish` is set."""

    def __init__(self) -> None:
        self.calls: list[Seen] = []
        self.started, self.may_finish = asyncio.Event(), asyncio.Event()

    async def answer(self, request: web.Request) -> web.StreamResponse:
        self.calls.append(seen := Seen(request.headers, await request.json()))
        self.started.set()
        await self.may_finish.wait()
        return seen.reply(result=V1_0.reply(0, ANSWER))
