"""Reporting each finished call once to the metrics, the log, the usage counts, the tracer and the hooks.

Calls that end in one turn of the event loop are reported together in the next turn. That lets their replies leave
first, and a batch costs less.
"""

import asyncio
from time import monotonic
from typing import TYPE_CHECKING

from gateway.admin.usage import UsageCounter
from gateway.agents.endings import Endings
from gateway.telemetry.call import CallReport
from gateway.telemetry.logs import Logs
from gateway.telemetry.metrics import Metrics

if TYPE_CHECKING:
    from gateway.telemetry.traces import Tracer


class Reports:
    def __init__(
        self, metrics: Metrics, logs: Logs, usage: UsageCounter, tracer: "Tracer | None", endings: Endings
    ) -> None:
        self._metrics, self._logs, self._usage, self._tracer = metrics, logs, usage, tracer
        self._endings = endings
        self._ended: list[tuple[CallReport, float]] = []

    def add(self, call: CallReport) -> None:
        if not self._ended:
            asyncio.get_running_loop().call_soon(self.flush)
        self._ended.append((call, monotonic() - call.started))

    def flush(self) -> None:
        ended, self._ended = self._ended, []
        for call, seconds in ended:
            if call.hooked:
                self._endings.add(call, seconds)
            self._metrics.call(call, seconds)
            self._logs.call(call, seconds)
            self._usage.count(call, seconds)
            if self._tracer:
                self._tracer.end(call)
