"""`quota`: how much of its quotas a caller or a client has used."""

from datetime import UTC, datetime

from gateway.auth.identity import client_key_of
from gateway.commands.output import table
from gateway.commands.records.deployment import Deployment, Identity, Output
from gateway.config.auth import API_KEY_ISSUER
from gateway.store import formats, quotas
from gateway.store.contract import Window


def _reset(window: Window) -> str:
    day = quotas.last_day(window, formats.today()) + 1
    return f"{datetime.fromtimestamp(day * formats.DAY_SECONDS, UTC):%FT%TZ}"


async def quota(
    deployment: Deployment, caller: Identity | None, client: Identity | None, agent_id: str | None
) -> Output:
    """The agent's own quotas are shown too, as they refuse every caller."""
    if caller and not client and caller.issuer == API_KEY_ISSUER:  # An API key is its own client.
        client = caller
    subjects = {"agent": True, "caller": caller, "client": client}
    owner, client_key = caller.owner if caller else b"", client_key_of(*client) if client else b""
    rules = [
        (agent, rule)
        for agent in ([deployment.agent(agent_id)] if agent_id else deployment.agents.by_name.values())
        for rule in agent.limits.rules(client.name if client else "")
        if rule.window != "minute" and subjects[rule.whose]
    ]
    used = await deployment.store.used([agent.limits.limit(rule, owner, client_key) for agent, rule in rules])
    rows = [
        {"agent": agent.name, "quota": rule.key, "used": count, "bound": rule.bound, "resets": _reset(rule.window)}
        for (agent, rule), count in zip(rules, used, strict=True)
    ]
    if not rows:
        return Output(rows, ["No quota applies."])
    return Output(rows, table([map(str.upper, rows[0]), *(row.values() for row in rows)], numbers=(2, 3)))
