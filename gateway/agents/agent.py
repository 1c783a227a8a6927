"""One configured entry, ready to serve."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gateway.agents.hooks import HookedCall, Hooks
from gateway.agents.limits import Limits
from gateway.agents.sunsets import Sunset
from gateway.auth.policy import Policy
from gateway.config import agent
from gateway.credentials.credential import Credential
from gateway.isolation.scopes import Scopes
from gateway.protocol.cards import Security
from gateway.telemetry.call import CallReport
from gateway.upstream.link import Destination

if TYPE_CHECKING:
    from gateway.upstream.cards import Cards
    from gateway.upstream.discovery import Discovery
    from gateway.upstream.upstream import Upstream


@dataclass(frozen=True, slots=True, eq=False)
class Agent:
    name: str
    config: agent.Agent
    policy: Policy
    limits: Limits
    sunsets: dict[str, Sunset]
    hooks: Hooks | None
    security: Security  # what its card asks of callers
    forwarded: frozenset[str]  # the caller's headers that go upstream
    isolated: bool
    scopes: Scopes | None  # None if it needs no records: neither for owners, nor for replicas or sessions
    destination: Destination
    cards: Cards

    def take_call(self, report: CallReport, agent_id: str) -> None:
        """From now on the call counts as this agent's: in the log, in the metrics and for the hooks' `on_end`."""
        report.agent, report.hooked = self.name, self.hooks and HookedCall(self.hooks, agent_id)

    @property
    def upstream(self) -> Upstream:
        return self.destination.upstream

    @property
    def discovery(self) -> Discovery:
        return self.destination.discovery

    @property
    def credential(self) -> Credential:
        return self.destination.credential
