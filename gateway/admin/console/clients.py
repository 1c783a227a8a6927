"""The console's document about clients: their dialects, their quotas, and the sunsets that would cut them off."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice

from gateway.admin.usage import UNAUTHENTICATED, totals
from gateway.agents.agent import Agent
from gateway.auth.identity import client_key_of, owner_of
from gateway.config.auth import API_KEY_ISSUER, Auth
from gateway.core.handling import Core
from gateway.protocol import jsontext
from gateway.protocol.model import Json
from gateway.store import formats
from gateway.store.contract import Limit, Usage, UsageKey, UsageRow

_MAX_QUOTAS = 5000

Summed = list[tuple[UsageKey, Usage]]


async def document(core: Core) -> bytes:
    """The last 30 days, from all processes. The store bounds the rows of a day. Raises `StoreDown`."""
    agents = core.agents.by_name
    rows = [row for row in await core.store.read_usage() if row.key.client != UNAUTHENTICATED]
    summed = await asyncio.to_thread(totals, rows)
    quotas = await asyncio.to_thread(list, islice(_quotas(summed, agents, core.config.auth), _MAX_QUOTAS))
    used = await core.store.used([limit for _, _, limit in quotas])
    by_client = defaultdict(list)
    for (client, agent, limit), sends in zip(quotas, used, strict=True):
        if sends:
            by_client[client].append({"agent": agent, "window": limit.window, "bound": limit.bound, "used": sends})
    return await asyncio.to_thread(_write, rows, summed, by_client, agents)


def _quotas(summed: Summed, agents: dict[str, Agent], auth: Auth) -> Iterator[tuple[str, str, Limit]]:
    """Each (client, agent, quota) that may have a count in the store, the most recently seen first.

    Usage records name neither issuers nor callers. So every issuer is tried, and a caller's quota is known only for
    an API key, whose name is both caller and client.
    """
    issuers = [it for it in auth.issuer_names if it != API_KEY_ISSUER]
    key_names = {key.name for key in auth.api_keys}
    for client, name in dict.fromkeys(key[:2] for key, _ in summed if key.agent in agents):
        limits = agents[name].limits
        for rule in limits.rules(client):
            if rule.window == "minute" or rule.whose == "agent":
                continue
            tried = (issuers if rule.whose == "client" else []) + ([API_KEY_ISSUER] if client in key_names else [])
            for issuer in tried:
                yield client, name, limits.limit(rule, owner_of(issuer, client), client_key_of(issuer, client))


def _write(rows: list[UsageRow], summed: Summed, quotas: dict[str, list[Json]], agents: dict[str, Agent]) -> bytes:
    days = {day: [0, 0] for day in formats.usage_days()}
    for day, key, used in rows:
        if day in days:
            days[day][key.dialect == "1.0"] += used.calls
    clients = [it | {"quotas": quotas.get(it["client"], [])} for it in _clients(summed)]
    return jsontext.write(
        {
            "now": time.time(),
            "first_day": min(days),
            "days": list(days.values()),
            "clients": len(clients),
            "by_client": clients,
            "sunsets": _sunsets(summed, [it for it in agents.values() if it.sunsets]),
        }
    )


def _clients(summed: Summed) -> list[Json]:
    """`uses` are the client's lines in `a2a-gateway callers`, the latest first. `v0` counts calls in 0.3 and 0.2."""
    clients: dict[str, Json] = {}
    for (name, agent, dialect), used in summed:
        client = clients.setdefault(name, {"client": name, "v0": 0, "v1": 0, "last_seen": used.last_seen, "uses": []})
        client["v1" if dialect == "1.0" else "v0"] += used.calls
        client["uses"].append({"agent": agent, "dialect": dialect, **used._asdict()})
    return list(clients.values())


def _sunsets(summed: Summed, agents: list[Agent]) -> list[Json]:
    """Each sunset, with the clients that it would cut off, the most recently seen first."""
    sunsets = {agent.name: agent.sunsets for agent in agents}
    cut_off: dict[str, dict[str, Json]] = defaultdict(dict)
    for (client, name, dialect), used in summed:
        if (sunset := sunsets.get(name, {}).get(dialect)) and client not in sunset.config.except_clients:
            first = {"client": client, "calls": 0, "last_seen": used.last_seen}
            cut_off[name].setdefault(client, first)["calls"] += used.calls
    return [
        {
            "agent": agent.name,
            "dialect": dialect,
            "date": it.date.isoformat(),
            "link": it.link,
            "excepted": it.except_clients,
            "cut_off": list(cut_off[agent.name].values()),
        }
        for agent in agents
        for dialect, it in agent.config.sunset.items()
    ]
