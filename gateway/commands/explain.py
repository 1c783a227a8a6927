"""`explain`: what a token would get from an agent, by the gateway's own rules. It contacts only the token's issuer."""

import asyncio
import codecs
import re
from dataclasses import dataclass, field
from typing import Any

from multidict import CIMultiDict, CIMultiDictProxy

from gateway.agents.agent import Agent
from gateway.agents.directory import Agents
from gateway.auth.authenticator import Authenticator
from gateway.auth.principal import Principal
from gateway.auth.refusals import Refusal
from gateway.commands.entries import without_hooks
from gateway.commands.output import show, table
from gateway.config.schema import Config
from gateway.credentials.credential import require_token
from gateway.outbound.client import Client
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.operations import SENDS, Operation

Facts = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Question:
    token: str = field(repr=False)
    agent_id: str | None
    operation: Operation
    dialect: str
    with_webhook: bool
    with_task: bool

    @property
    def params(self) -> dict[str, Any]:
        """As much of a send as the rules look at."""
        return {
            "message": {"taskId": "any"} if self.with_task else {},
            "configuration": {"taskPushNotificationConfig": {}} if self.with_webhook else {},
        }


def read_token(written: bytes) -> str:
    """Takes a token as people save one: with a line end, in UTF-16 from PowerShell, or as its whole header."""
    text = written.decode("utf-16" if written.startswith(codecs.BOM_UTF16_LE) else "utf-8-sig", errors="replace")
    return re.sub(r"(?i)^(authorization:|x-api-key:)?\s*(bearer\s+)?", "", text.strip())


def explain(config: Config, question: Question, *, as_json: bool) -> bool:
    """Prints the answer, and returns whether the call would be admitted."""
    facts = asyncio.run(_judge(config, question))
    show(facts, table(_rows(facts)), as_json=as_json)
    return bool(facts["admitted"])


async def _judge(config: Config, question: Question) -> Facts:
    """Run a call's checks in the gateway's order. `rule` names the current check, for the report of a refusal."""
    async with Client() as http:
        agents = without_hooks(config, http)
        agent_id = question.agent_id or agents.default_id or ""
        facts: Facts = {"agent": agent_id, "method": question.operation, "dialect": question.dialect}
        headers = CIMultiDictProxy(CIMultiDict(Authorization=f"Bearer {question.token}"))
        try:
            rule = "auth"
            principal = await Authenticator(config.auth, http).authenticate(headers)
            facts |= _identity(principal)
            rule = "agents"
            agent = _find(agents, agent_id)
            agent.policy.authorise(principal)
            agent.policy.authorise_method(principal, question.operation, question.params)
            rule = "sunset"
            if sunset := agent.sunsets.get(question.dialect):
                facts["sunset"] = sunset.config.date.isoformat()
                if question.operation in SENDS and (ended := sunset.refusal(principal.client)):
                    raise ended
            rule = "credentials"
            if agent.credential.personal:
                require_token(principal.token)
        except GatewayError as error:
            refusal = {"status": error.status, "code": error.code, "message": error.message, "cause": error.cause}
            rule = error.rule if isinstance(error, Refusal) else rule
            return {"admitted": False, "rule": rule, **refusal, "remedy": error.remedy, **facts}
        hooks = [hook.use for hook in config.agents[agent.name].hooks]
        return {"admitted": True, **facts, "limits": _limits(agent, principal, question.operation), "hooks": hooks}


def _limits(agent: Agent, principal: Principal, operation: Operation) -> dict[str, int]:
    """The limits that this call counts against, by their configuration key."""
    limits = agent.limits
    if operation is Operation.CANCEL:
        own = limits.apart(principal, "cancels")
        return {"cancels_per_minute": own[0].bound} if own else {}
    spent = limits.of(principal, quotas=operation in SENDS)
    rules = (
        it for it in limits.rules(principal.client) if limits.limit(it, principal.owner, principal.client_key) in spent
    )
    caps = zip(("concurrent", "per_caller_concurrent"), limits.caps(principal.client), strict=True)
    return {rule.key: rule.bound for rule in rules} | {key: cap for key, cap in caps if cap}


def _identity(principal: Principal) -> Facts:
    names = {"caller": principal.caller, "client": principal.client, "issuer": principal.issuer}
    return names | {"audiences": sorted(principal.audiences), "scopes": sorted(principal.scopes)}


def _find(agents: Agents, agent_id: str) -> Agent:
    if agent := agents.find(agent_id):
        return agent
    cause = f"no entry in `agents` serves {agent_id!r}" if agent_id else "there is no default agent"
    raise GatewayError(Problem.NOT_FOUND, "There is no such agent.", cause=cause, remedy="name one with --agent")


def _rows(facts: Facts) -> list[tuple[str, object]]:
    rows: list[tuple[str, object]] = [("result", "admitted" if facts["admitted"] else "refused")]
    for name, value in facts.items():
        if isinstance(value, dict):
            value = [f"{key}={figure}" for key, figure in value.items()]
        if value and name != "admitted":
            rows.append((name, " ".join(value) if isinstance(value, list) else value))
    return rows
