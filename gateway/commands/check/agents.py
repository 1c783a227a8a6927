"""Trying each agent and its replicas."""

import asyncio
from collections.abc import Collection

from gateway.agents.agent import Agent
from gateway.auth.principal import ANONYMOUS
from gateway.commands.check.identity import try_credential
from gateway.commands.check.trial import Finding, Row, Trial
from gateway.config.agent import WILDCARD
from gateway.outbound.client import Client
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.model import Json
from gateway.upstream.discovery import Discovery, Guarded
from gateway.upstream.endpoints import SPOKEN, choose_endpoint, offers, version_of
from gateway.upstream.errors import CHECK_DNS, CHECK_REACH
from gateway.upstream.replicas import Replica, Replicas
from gateway.upstream.upstream import Upstream

_ANY_ID = "a2a-gateway-check"
_SET_CARD_URL = "Calls need none, as `version` is pinned. For callers that do, set `card.url`."


async def try_agent(trial: Trial, agent: Agent) -> list[Row]:
    part, replicas = f"agent {agent.name}", agent.upstream.replicas

    async def resolve() -> list[Finding]:
        missing = Finding("FAIL", f"{agent.upstream.url.host} has no address", CHECK_DNS)
        return [] if await replicas.pick() else [missing]

    async def ask(replica: Replica) -> list[Row]:
        found = await trial.bounded(lambda: _try_replica(agent, replica, trial.http), CHECK_REACH)
        return [(f"{part} at {replica.origin}" if replica.tag else part, it) for it in found]

    rows = [(part, it) for it in await trial.bounded(resolve, CHECK_DNS)]
    *each, credential = await asyncio.gather(*map(ask, replicas.all), try_credential(trial, agent))
    rows += [row for some in each for row in some]
    if len(versions := sorted({it.version for _, it in rows} - {""})) > 1:
        remedy = "Pin `version` to one that all of them speak: the gateway uses one dialect for an agent."
        rows.append((part, Finding("FAIL", f"its replicas differ: {' and '.join(versions)}", remedy)))
    return rows + credential


class _OneOf(Replicas):
    """An agent's replicas, of which only one is ever picked."""

    def __init__(self, upstream: Upstream, chosen: Replica) -> None:
        super().__init__(upstream.url, None)
        self.all, self._chosen = upstream.replicas.all, chosen

    async def pick(self, tried: Collection[Replica] = ()) -> Replica | None:
        return None if tried else self._chosen


async def _try_replica(agent: Agent, replica: Replica, http: Client) -> list[Finding]:
    upstream = Upstream(agent.config, http)
    upstream.replicas = _OneOf(agent.upstream, replica)
    discovery = Discovery(upstream, owns_origin=agent.discovery.owns_origin)
    wildcard = agent.name == WILDCARD
    try:
        if wildcard or agent.credential.personal:
            card = await discovery.card(_ANY_ID if wildcard else agent.name, None)
        else:
            card = await discovery.any_card(agent.name, agent.cards.viewer(ANONYMOUS.owner, ""))
        if not wildcard:
            return await _try_grpc(upstream, replica, agent.name, card) or [_judge_card(agent, card)]
    except GatewayError as error:
        if agent.config.binding == "grpc" and agent.config.version != "auto" and not agent.config.card.url:
            cardless = Finding("partly", "the server answers over gRPC, and has no card", _SET_CARD_URL)
            return await _try_grpc(upstream, replica, agent.name, None) or [cardless]
        if not wildcard or replica.condition.rests_until:
            return [_judge_error(agent, error)]
    return [Finding("partly", "the server answers; its agents' ids are not known, so no card was read")]


async def _try_grpc(upstream: Upstream, replica: Replica, name: str, card: Json | None) -> list[Finding]:
    """Connect to the gRPC port, if one is used. Fetching the card over HTTP does not show that it works."""
    try:
        if port := choose_endpoint(upstream, name, card).grpc:
            await (await upstream.over_grpc(port)).connect(replica)
    except GatewayError as error:
        return [Finding("FAIL", error.cause, error.remedy)]
    return []


def _judge_card(agent: Agent, card: Json) -> Finding:
    endpoint, interfaces = choose_endpoint(agent.upstream, agent.name, card), card["supportedInterfaces"]
    version = endpoint.dialect.version
    binding = next(name for name, _, it in SPOKEN if it.name == endpoint.binding.name)
    offered = {version_of(it) for it in interfaces if it["protocolBinding"].upper() == binding}
    # 0.2 and 0.3 have the same messages, and many cards of 0.3 agents name no version.
    alike = {"0.2", "0.3"} if version in ("0.2", "0.3") else {version}
    if not offered & alike and not all("guessed" in it for it in interfaces):
        remedy = "Correct `version` and `binding`, or remove them so that the card decides."
        return Finding("FAIL", f"pinned to {version} over {binding}, but its card offers {offers(interfaces)}", remedy)
    return Finding("ok", f"speaks {version} over {binding}: {card['name'][:80]}", version=version)


def _judge_error(agent: Agent, error: GatewayError) -> Finding:
    if isinstance(error, Guarded):
        return Finding("partly", "the server answers; its card needs a user's token")
    if error.fault == "no_card":
        text = f"the server answers, but has no card at {error.cause}"
        if agent.config.version == "auto":
            return Finding("FAIL", text, error.remedy)
        return Finding("partly", text, _SET_CARD_URL)
    if error.problem is Problem.CREDENTIAL_FAILED and agent.config.credentials.type == "none":
        return Finding("FAIL", "its card needs credentials", "Give the agent `credentials`.")
    if error.problem is Problem.CREDENTIAL_FAILED:
        return Finding("FAIL", f"its card was not given: {error.cause}", "Correct its `credentials`.")
    return Finding("FAIL", error.cause or error.message, error.remedy or CHECK_REACH)
