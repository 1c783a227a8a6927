"""The console's document about this process. The loop only gathers the facts; a thread adds them up and writes them.

It holds no secret, no message's content, and nothing from a card that was fetched with credentials.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable

from msgspec import to_builtins

from gateway.admin.console.health import Verdict
from gateway.admin.console.recent import SLOT_SECONDS, SLOTS, Recent, Slot, Tally
from gateway.admin.console.unapplied import Unapplied
from gateway.agents.agent import Agent
from gateway.core.handling import Core
from gateway.protocol import jsontext
from gateway.protocol.model import Json
from gateway.store import formats
from gateway.store.contract import Limit, Store, StoreDown
from gateway.telemetry.call import CallReport

# A store that hangs must not make the whole page stale.
_STORE_SECONDS = 1
_AGENTS_PER_TURN = 50
_SUMMED = ("calls", "v0", "v1", "refused", "failed", "agent_errors")


async def document(
    core: Core, recent: Recent, unapplied: Unapplied, open_calls: Iterable[CallReport], started: float
) -> bytes:
    """The agents and the last ten minutes, as this process sees them."""
    agents = core.agents.by_name
    # Both are read with no `await` between them, so that the counts and the health cover the same calls.
    now = time.time()
    verdicts, window = recent.health.judge(agents, open_calls, time.monotonic()), recent.window(now)
    limits = [
        agent.limits.limit(rule)
        async for agent in in_turns(agents.values())
        for rule in agent.limits.rules()
        if rule.whose == "agent"
    ]
    used = await _used(core.store, limits)
    facts = {
        "now": now,
        "started": started,
        "slot_seconds": SLOT_SECONDS,
        "store": {"kind": "Redis" if core.config.redis else "SQLite", "up": core.store.healthy},
        "issuers": core.authenticator.health(),
        "push": core.push.health()._asdict(),
        "unapplied": to_builtins(unapplied),
        "held_back": [
            {"name": name, "problem": problem, "serving": name in agents}
            for name, problem in core.agents.held_back.items()
        ],
        "agents": [
            _agent(agent, verdicts[agent.name]) | {"limits": _limits(agent, used, core.slots.open(agent.name))}
            async for agent in in_turns(agents.values())
        ],
    }
    return await asyncio.to_thread(_with_traffic, facts, window)


async def in_turns(agents: Iterable[Agent]) -> AsyncIterator[Agent]:
    """Pauses now and then, so that calls can run. A thread cannot do the work, as the loop changes what it reads."""
    for count, agent in enumerate(agents, 1):
        yield agent
        if count % _AGENTS_PER_TURN == 0:
            await asyncio.sleep(0)


async def _used(store: Store, limits: list[Limit]) -> dict[Limit, int]:
    """Empty while the store is down: it then has only this process's counts, which would be shown as the totals."""
    try:
        async with asyncio.timeout(_STORE_SECONDS):
            used = await store.used(limits)
    except (StoreDown, TimeoutError):
        return {}
    return dict(zip(limits, used, strict=True)) if store.healthy else {}


def _limits(agent: Agent, used: dict[Limit, int], open_calls: int) -> list[Json]:
    """Usage is shown only for the agent's own limits, because the store cannot list callers or clients."""
    limits = agent.limits
    cap, callers_cap = limits.caps("")
    rows = [
        *(
            (it.whose, it.window, it.bound, used.get(limits.limit(it)) if it.whose == "agent" else None)
            for it in limits.rules()
        ),
        ("agent", "open", cap, open_calls),
        ("caller", "open", callers_cap, None),
    ]
    return [dict(zip(("whose", "window", "bound", "used"), row, strict=True)) for row in rows if row[2]]


def _agent(agent: Agent, verdict: Verdict) -> Json:
    """One agent's row. Its health comes from real calls only: the console never probes an upstream."""
    replicas = agent.upstream.replicas
    health: str = verdict.health
    if not replicas.healthy:
        health = "down"
    elif health in ("up", "pending", "idle") and any(it.condition.rests_until and it.weight for it in replicas.all):
        health = "degraded"
    return {
        "id": agent.name,
        "name": agent.discovery.public_name(agent.name)[: formats.NAME_CHARACTERS],
        "version": agent.config.version,
        "speaks": agent.discovery.spoken(),
        "health": health,
        "reason": verdict.trouble.reason if verdict.trouble else "",
        "cause": verdict.trouble.cause if verdict.trouble else "",
        "age": round(verdict.age),
        "replicas": [
            {"origin": it.origin, "weight": it.weight, "up": not it.condition.rests_until, "open": it.condition.busy}
            for it in (replicas.all if agent.config.replicas else ())
        ],
        "special_clients": len(agent.config.clients),
    }


def _with_traffic(facts: Json, window: list[Slot]) -> bytes:
    timeline = [[0, 0] for _ in range(SLOTS)]
    by_agent: dict[str, list[tuple[int, Tally]]] = defaultdict(list)
    for at, tallies in window:
        for name, tally in tallies.items():
            timeline[at][0] += tally.v0
            timeline[at][1] += tally.v1
            by_agent[name].append((at, tally))
    for agent in facts["agents"]:
        slots = by_agent[agent["id"]]
        agent |= {field: sum(getattr(tally, field) for _, tally in slots) for field in _SUMMED}
        agent["trend"] = trend = [0] * SLOTS if slots else []
        for at, tally in slots:
            trend[at] += tally.calls
    return jsontext.write({**facts, "timeline": timeline})
