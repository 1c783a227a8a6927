"""What each call says about its agent, and an agent's health by its latest few calls, ended or still open.

A call is good, failed or neither. An agent whose model is stuck still accepts tasks and answers reads, so a send is
good only once its task has ended or asked for input, and other calls do not make up for a send that failed.
"""

import math
from collections import OrderedDict, defaultdict, deque
from collections.abc import Iterable
from typing import Literal, NamedTuple

from gateway.protocol import model
from gateway.protocol.errors import Problem
from gateway.protocol.operations import SENDS, Operation
from gateway.telemetry.call import FAILURES, CallReport

JUDGED_CALLS = 5
RECOVERY_CALLS = 3
MEMORY_SECONDS = 600
# A call hangs once it has waited this long, and also several times as long as such calls to its agent have taken.
HANG_SECONDS = 10
# A caller that leaves sooner than this after its task was accepted only wanted the task's id.
PROMPT_SECONDS = 1
_SLOWEST_TIMES = 3
_SLOWEST_FADE = 0.95
_MAX_AGENTS = 20_000
_MAX_RUNNING_TASKS = 10_000
_MAX_CAUSE = 500
_READS = (Operation.GET_TASK, Operation.SUBSCRIBE)
# Callers cancel the tasks that they give up on, so a cancelled task is no sign that the agent works.
_OUTCOMES = model.SETTLED - {model.CANCELED}


class Trouble(NamedTuple):
    """Only the kind "failed" counts against the agent. `reason` is from a fixed set."""

    kind: Literal["failed", "agent_error", "refused"]
    reason: str
    cause: str


_TASK_FAILED = Trouble("failed", "TASK_FAILED", "the agent's task ended as failed")


def trouble_of(call: CallReport, seconds: float) -> Trouble | None:
    """None if nothing went wrong. That includes a stream whose caller left while its task was making progress."""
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
            return _abandoned(waited)
    if _awaits_task(call):
        quiet = call.started + seconds - (call.progressed or call.acknowledged)
        if quiet > (HANG_SECONDS if call.progressed else PROMPT_SECONDS):
            end = "its caller left" if call.outcome == "disconnected" else "the gateway stopped waiting"
            return Trouble("failed", "NO_PROGRESS", f"the task made no progress in the {quiet:.1f} s before {end}")
    return _TASK_FAILED if call.state == model.FAILED and call.method in SENDS else None


def trouble_of_open(call: CallReport) -> Trouble | None:
    """A send that outlives its caller may stay open for minutes, so it counts as failed until the agent answers."""
    if call.left and call.waiting_since and not call.acknowledged:
        return _abandoned(max(0, call.left - call.waiting_since), ", and the gateway still waits for one")
    return None


def _abandoned(waited: float, more: str = "") -> Trouble:
    return Trouble("failed", "ABANDONED", f"the caller left after {waited:.1f} s without an answer{more}")


def _left_running(call: CallReport) -> bool:
    """Whether the call's task was still running when it was last seen."""
    return bool(call.acknowledged) and call.state not in model.SETTLED


def _awaits_task(call: CallReport) -> bool:
    """Whether the caller of a send stayed for the outcome of its task, and has not got it."""
    return call.method in SENDS and _left_running(call) and bool(call.events or call.polls)


class Verdict(NamedTuple):
    health: Literal["failing", "degraded", "pending", "up", "idle"]
    trouble: Trouble | None  # the latest trouble, or None if the agent is up
    age: float  # seconds since the latest call that was judged


_IDLE = Verdict("idle", None, 0)


class _History:
    __slots__ = ("latest", "send_failed", "slowest", "undecided")

    def __init__(self) -> None:
        self.latest: deque[tuple[float, Trouble | None]] = deque(maxlen=JUDGED_CALLS)
        self.slowest: dict[str, float] = {}  # seconds to answer, by method
        self.send_failed = self.undecided = -math.inf  # when a send last failed, and when a call last was neither


class Health:
    """Times are from `time.monotonic`."""

    def __init__(self) -> None:
        self._agents: dict[str, _History] = {}
        # The tasks that sends left running, which a later read may settle. Hashes keep the agents' long ids out.
        self._running: OrderedDict[int, None] = OrderedDict()

    def add(self, call: CallReport, trouble: Trouble | None, seconds: float) -> None:
        failed = trouble is not None and trouble.kind == "failed"
        if not (failed or (call.upstream_dialect and call.outcome != "refused")):
            return
        if (history := self._agents.get(call.agent)) is None:
            if len(self._agents) >= _MAX_AGENTS:  # reloads may bring new names for ever
                del self._agents[next(iter(self._agents))]
            history = self._agents[call.agent] = _History()
        ended, sending = call.started + seconds, call.method in SENDS
        settles = self._track(call)
        if call.joined and not (call.acknowledged or settles):  # a repeat that only got what its first try had got
            return
        if failed or (settles and call.state == model.FAILED):
            history.latest.append((ended, trouble if failed else _TASK_FAILED))
            if sending or settles:
                history.send_failed = ended
            return
        if settles or (_has_outcome(call) if sending else _is_good_read(call, history, ended)):
            history.latest.append((ended, None))
        else:
            history.undecided = ended
        before = history.slowest.get(call.method, 0) * _SLOWEST_FADE
        history.slowest[call.method] = max(seconds if sending else call.first_event or seconds, before)

    def _track(self, call: CallReport) -> bool:
        """Remember a task that a send left running. Returns whether the call is the first to read its outcome."""
        if call.method in SENDS and _left_running(call):
            self._running[hash((call.agent, call.task_id))] = None
            if len(self._running) > _MAX_RUNNING_TASKS:
                self._running.popitem(last=False)
        elif (call.joined or call.method in _READS) and call.state in _OUTCOMES:
            return self._running.pop(hash((call.agent, call.task_id)), False) is None
        return False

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


def _has_outcome(send: CallReport) -> bool:
    """A send that is answered with a message has no task, and so no state."""
    return send.state in _OUTCOMES or (send.outcome == "ok" and not send.state and not send.acknowledged)


def _is_good_read(call: CallReport, history: _History, now: float) -> bool:
    """Any call but a send shows only that the agent's server answers."""
    shows_no_outcome = call.state and call.state not in _OUTCOMES
    return not shows_no_outcome and history.send_failed < now - MEMORY_SECONDS


def _judge(history: _History, open_calls: list[CallReport], now: float) -> Verdict:
    judged = [it for it in history.latest if it[0] > now - MEMORY_SECONDS]
    waits, undecided = [], history.undecided
    for call in open_calls:
        only_accepted = _awaits_task(call) and not call.progressed
        if trouble := trouble_of_open(call):
            judged.append((call.left, trouble))
        elif since := call.acknowledged if only_accepted else call.waiting_since:
            overdue = since + max(HANG_SECONDS, _SLOWEST_TIMES * history.slowest.get(call.method, 0))
            if overdue < now:
                waits.append((overdue, now - since))
        if call.events or call.polls:
            undecided = now
    hanging = None
    if waits:
        longest = max(wait for _, wait in waits)
        calls = "1 call has waited" if len(waits) == 1 else f"{len(waits):,} calls have waited up to"
        hanging = Trouble("failed", "HANGING", f"{calls} {longest:.0f} s for an answer")
        judged += [(overdue, hanging) for overdue, _ in waits]
    if not judged:
        return Verdict("pending", None, now - undecided) if undecided > now - MEMORY_SECONDS else _IDLE

    judged = sorted(judged, key=lambda it: it[0])[-JUDGED_CALLS:]
    troubles, age = [trouble for _, trouble in judged if trouble], now - max(judged[-1][0], undecided)
    if not hanging and not any(trouble for _, trouble in judged[-RECOVERY_CALLS:]):
        return Verdict("up", None, age)
    health: Literal["failing", "degraded"] = "failing" if 2 * len(troubles) > len(judged) else "degraded"
    return Verdict(health, hanging or troubles[-1], 0 if hanging else age)
