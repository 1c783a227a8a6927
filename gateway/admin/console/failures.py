"""This process's latest failed calls. Each reason has its own list, so that a flood of one pushes out no other.

As in the log, an error's `message` is never kept: it may quote a token or a message's content.
"""

import asyncio
from collections import defaultdict, deque

from msgspec import Struct, to_builtins

from gateway.admin.console.health import Trouble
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
        failure = Failure(now, round(seconds, 3), call.request_id[:MAX_VALUE], *trouble, call.status)
        failure.agent, failure.method, failure.replica = call.agent, call.method, call.replica
        failure.client, failure.caller = call.client[:MAX_VALUE], call.caller[:MAX_VALUE]
        failure.agent_id, failure.dialect = call.agent_id[:MAX_VALUE], call.dialect if call.binding else ""
        if error := call.error:
            failure.code, failure.fault, failure.remedy = error.code, error.fault, error.remedy
        self._by_reason[trouble.reason].append(failure)

    async def document(self) -> bytes:
        kept = [failure for failures in self._by_reason.values() for failure in failures]
        facts = {"per_reason": PER_REASON, "failures": kept}
        return await asyncio.to_thread(lambda: jsontext.write(to_builtins(facts)))
