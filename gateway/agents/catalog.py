"""Finding agents by what their cards say.

A search reads only cards that are already held, and never fetches one itself. It asks for a sweep, which fetches the
missing and old cards in the background at a fixed pace. Sweeps are a minute apart however many callers search, and none
uses a caller's token.
"""

import asyncio
import contextlib
import itertools
import math
from collections.abc import AsyncIterator, Mapping, Sequence
from time import monotonic

from gateway.agents.agent import Agent
from gateway.auth.principal import Principal
from gateway.config.agent import WILDCARD
from gateway.upstream.discovery import run_paced
from gateway.upstream.summaries import Summary

SWEEP_PAUSE_SECONDS = 60
_FIRST_SWEEP_WAIT_SECONDS = 2
_AGENTS_PER_STEP = 50

Found = list[tuple[Agent, Summary | None]]


class Catalog:
    def __init__(self, agents: Mapping[str, Agent]) -> None:
        self._agents = agents
        self._wanted, self._swept = asyncio.Event(), asyncio.Event()
        self._wait_until = math.inf
        self._stepping = asyncio.Lock()

    @property
    def complete(self) -> bool:
        """Whether every agent has been asked for its card at least once."""
        return self._swept.is_set()

    def request_sweep(self) -> None:
        self._wanted.set()
        self._wait_until = min(self._wait_until, monotonic() + _FIRST_SWEEP_WAIT_SECONDS)

    async def wait_for_cards(self) -> None:
        """Request a sweep. The first one gets a moment to finish, so that a small gateway's first list is whole."""
        self.request_sweep()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._wait_until - monotonic()):
                await self._swept.wait()

    async def search(self, principal: Principal, words: Sequence[str]) -> AsyncIterator[Found]:
        """The agents that `principal` may use and that match every word, a few at a time."""
        words = [word.casefold() for word in words]
        async for agents in self._steps():
            usable = (it for it in agents if it.policy.admits(principal))
            described = ((it, it.cards.summary(it.name, principal.owner, principal.token)) for it in usable)
            yield [(agent, summary) for agent, summary in described if _matches(agent, summary, words)]

    async def sweep_when_requested(self) -> None:
        """One round of the background work. Run it with `chores.repeat`."""
        await self._wanted.wait()
        self._wanted.clear()
        due: list[Agent] = []
        async for agents in self._steps():
            due += (it for it in agents if it.name != WILDCARD and it.cards.needs_reading(it.name))
        await run_paced(it.cards.read_for_summary(it.name) for it in due)
        self._swept.set()

    async def _steps(self) -> AsyncIterator[list[Agent]]:
        """Each pass of the event loop gets one step, however many searches are running."""
        agents = iter(self._agents.values())
        while step := list(itertools.islice(agents, _AGENTS_PER_STEP)):
            async with self._stepping:
                await asyncio.sleep(0)
            yield step


def _matches(agent: Agent, summary: Summary | None, words: Sequence[str]) -> bool:
    agent_id, text = agent.name.casefold(), summary.words if summary else ""
    return all(word in agent_id or word in text for word in words)
