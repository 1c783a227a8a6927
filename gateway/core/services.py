"""The parts that serve calls under one configuration. A reload builds another set; open calls finish with this one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from gateway.agents.limits import Slots
from gateway.config.schema import Config
from gateway.core.requests import Access
from gateway.core.signing import Signer
from gateway.holding.heartbeat import Heartbeat
from gateway.isolation.records import Records
from gateway.push.configs import PushConfigs
from gateway.store.contract import Store
from gateway.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from gateway.agents.directory import Agents
    from gateway.auth.authenticator import Authenticator


@dataclass(frozen=True, slots=True)
class Services:
    config: Config
    agents: Agents
    authenticator: Authenticator
    store: Store
    slots: Slots
    push: PushConfigs
    metrics: Metrics
    heartbeat: Heartbeat
    signer: Signer | None = None

    def records(self, access: Access) -> Records | None:
        """None for an agent that needs no records."""
        agent = access.agent
        if not agent.scopes:
            return None
        return Records(self.store, access.principal, agent.scopes, access.agent_id, agent.config.isolation.keep_days)
