"""What every part of `check` shares: its findings, and the bounds on each try."""

import asyncio
from collections.abc import Awaitable, Callable, Hashable
from typing import Literal, NamedTuple

from gateway.config.schema import Config
from gateway.outbound.client import Client

_AT_ONCE = 100


class Finding(NamedTuple):
    result: Literal["ok", "partly", "FAIL"]
    text: str
    remedy: str = ""
    version: str = ""  # the dialect that an agent was found to speak


Row = tuple[str, Finding]


class Trial:
    def __init__(self, config: Config, http: Client, seconds: float) -> None:
        self.config, self.http, self.seconds = config, http, seconds
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self.credentials: dict[Hashable, asyncio.Task[list[Finding]]] = {}  # each is tried once, for all its agents

    async def bounded(self, attempt: Callable[[], Awaitable[list[Finding]]], remedy: str) -> list[Finding]:
        """Run `attempt` with a timeout, which starts once it has its turn. `remedy` is shown if it times out."""
        try:
            async with self._turns, asyncio.timeout(self.seconds):
                return await attempt()
        except TimeoutError:
            return [Finding("FAIL", f"no answer within {self.seconds:g} s", remedy)]


def sentence(text: str) -> str:
    return text and f"{text[:1].upper()}{text[1:].rstrip('.')}."
