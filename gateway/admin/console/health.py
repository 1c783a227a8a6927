"""What each call says about its agent, and an agent's health by its latest few calls, ended or still open."""

from collections import defaultdict, deque
from collections.abc import Iterable
from typing import Literal, NamedTuple

from gateway.protocol import model
from gateway.protocol.errors import Problem
from gateway.protocol.operations import SENDS
from gateway.telemetry.call import FAILURES, CallReport

JUDGED_CALLS = 5
RECOVERY_CALLS = 3
MEMORY_SECONDS = 600
# A call hangs once it has waited this long, and also several times as long as such calls to its agent have taken.
HANG_SECONDS = 10
_SLOWEST_TIMES = 3
_SLOWEST_FADE = 0.95
_MAX_AGENTS = 20_000
_MAX_CAUSE = 500


class Trouble(NamedTuple):
    """Only the kind "failed" counts against the agent. `reason` is from a fixed set."""

    kind: Literal["failed", "agent_error", "refused"]
    reason: str
    cause: str


def trouble_of(call: CallReport, seconds: float) -> Trouble | None:
    """None for a call that went well. That includes a stream whose caller left while the agent was answering."""
    if error := call.error:
        reason, cause = error.problem.name, error.cause[:_MAX_CAUSE]
        if call.outcome in FAILURES:
            return Trouble("failed", reason, cause)
        if error.code == Problem.AGENT_ERROR.code:
            return Trouble("failed", "AGENT_INTERNAL_ERROR", "the agent answered that it had failed")
        return Trouble("agent_error" if call.outcome == "agent_error" else "refused", reason, cause)
    if call.outcome == "disconnected" and call.waiting_since:
        waited = call.started + seconds - call.waiting_since
        # The caller of a task that is going well may happen to leave during one of the gateway's polls.
        if waited > HANG_SECONDS or not (call.events or call.polls):
            return Trouble("failed", "ABANDONED", f"the caller left after {waited:.1f} s without an answer")
    if call.state == model.FAILED and call.method in SENDS:
        return Trouble("failed", "TASK_FAILED", "the agent's task ended as failed")
    return None


class Verdict(NamedTuple):
    health: Literal["failing", "degraded", "up", "idle"]
    trouble: Trouble | None  # the latest trouble, or None if the agent is up
    age: float  # seconds since the latest call that was judged


_IDLE = Verdict("idle", None, 0)


class _History:
    __slots__ = ("latest", "slowest")

    def __init__(self) -> None:
        self.latest: deque[tuple[float, Trouble | None]] = deque(maxlen=JUDGED_CALLS)
        self.slowest: dict[str, float] = {}  # seconds to answer, by method


class Health:
    """Times are from `time.monotonic`."""

    def __init__(self) -> None:
        self._agents: dict[str, _History] = {}

    def add(self, call: CallReport, trouble: Trouble | None, seconds: float) -> None:
        failed = trouble is not None and trouble.kind == "failed"
        if not (failed or (call.upstream_dialect and call.outcome != "refused")):
            return
        if (history := self._agents.get(call.agent)) is None:
            if len(self._agents) >= _MAX_AGENTS:  # reloads may bring new names for ever
                del self._agents[next(iter(self._agents))]
            history = self._agents[call.agent] = _History()
        history.latest.append((call.started + seconds, trouble if failed else None))
        if not failed:
            before = history.slowest.get(call.method, 0) * _SLOWEST_FADE
            history.slowest[call.method] = max(call.first_event or seconds, before)

    def judge(self, names: Iterable[str], open_calls: Iterable[CallReport], now: float) -> dict[str, Verdict]:
        open_by_agent = defaultdict(list)
        for call in open_calls:
            if call.binding:
                open_by_agent[call.agent].append(call)
        called, unused = self._agents.keys() | open_by_agent.keys(), _History()
        return {
            name: _judge(self._agents.get(name, unused), open_by_agent[name], now) if name in called else _IDLE
            for name in names
        }


def _judge(history: _History, open_calls: list[CallReport], now: float) -> Verdict:
    judged = [it for it in history.latest if it[0] > now - MEMORY_SECONDS]
    waits = []
    for call in open_calls:
        if since := call.waiting_since:
            overdue = since + max(HANG_SECONDS, _SLOWEST_TIMES * history.slowest.get(call.method, 0))
            if overdue < now:
                waits.append((overdue, now - since))
        elif call.events:
            judged.append((call.started + call.first_event, None))
    hanging = None
    if waits:
        longest = max(wait for _, wait in waits)
        calls = "1 call has waited" if len(waits) == 1 else f"{len(waits):,} calls have waited up to"
        hanging = Trouble("failed", "HANGING", f"{calls} {longest:.0f} s for an answer")
        judged += [(overdue, hanging) for overdue, _ in waits]
    if not judged:
        return _IDLE

    judged = sorted(judged, key=lambda it: it[0])[-JUDGED_CALLS:]
    troubles, age = [trouble for _, trouble in judged if trouble], now - judged[-1][0]
    if not hanging and not any(trouble for _, trouble in judged[-RECOVERY_CALLS:]):
        return Verdict("up", None, age)
    health: Literal["failing", "degraded"] = "failing" if 2 * len(troubles) > len(judged) else "degraded"
    return Verdict(health, hanging or troubles[-1], 0 if hanging else age)
