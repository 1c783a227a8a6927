"""This process's latest failed calls. Each reason has its own list, so that a flood of one pushes out no other.

As in the log, an error's `message` is never kept: it may quote a token or a message's content.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Iterable

from msgspec import Struct, to_builtins

from gateway.admin.console.health import Trouble, trouble_of_open
from gateway.protocol import jsontext
from gateway.telemetry.call import MAX_VALUE, CallReport

PER_REASON = 200


class Failure(Struct, gc=False, omit_defaults=True):
    time: float
    seconds: float
    request_id: str
    kind: str
    reason: str
    cause: str
    status: int
    code: int = 0
    fault: str = ""
    remedy: str = ""
    agent: str = ""
    agent_id: str = ""
    method: str = ""
    dialect: str = ""
    replica: str = ""
    client: str = ""
    caller: str = ""


class Failures:
    def __init__(self) -> None:
        self._by_reason: dict[str, deque[Failure]] = defaultdict(lambda: deque(maxlen=PER_REASON))

    def add(self, call: CallReport, trouble: Trouble, seconds: float, now: float) -> None:
        self._by_reason[trouble.reason].append(_failure(call, trouble, seconds, now))

    async def document(self, open_calls: Iterable[CallReport]) -> bytes:
        """It also lists the sends whose callers have left, while the gateway still waits for their answers."""
        kept = [failure for failures in self._by_reason.values() for failure in failures]
        abandoned = deque(((call, it) for call in open_calls if (it := trouble_of_open(call))), PER_REASON)
        epoch = time.time() - time.monotonic()
        kept += [_failure(call, it, call.left - call.started, round(epoch + call.left, 1)) for call, it in abandoned]
        facts = {"per_reason": PER_REASON, "failures": kept}
        return await asyncio.to_thread(lambda: jsontext.write(to_builtins(facts)))


def _failure(call: CallReport, trouble: Trouble, seconds: float, when: float) -> Failure:
    failure = Failure(when, round(seconds, 3), call.request_id[:MAX_VALUE], *trouble, call.status)
    failure.agent, failure.method, failure.replica = call.agent, call.method, call.replica
    failure.client, failure.caller = call.client[:MAX_VALUE], call.caller[:MAX_VALUE]
    failure.agent_id, failure.dialect = call.agent_id[:MAX_VALUE], call.dialect if call.binding else ""
    if error := call.error:
        failure.code, failure.fault, failure.remedy = error.code, error.fault, error.remedy
    return failure
