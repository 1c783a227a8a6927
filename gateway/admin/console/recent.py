"""What this process remembers of its calls: ten minutes of counts, each agent's latest calls, and the failed ones."""

from collections import deque
from copy import copy

from msgspec import Struct

from gateway.admin.console.failures import Failures
from gateway.admin.console.health import Health, Trouble
from gateway.telemetry.call import CallReport

SLOT_SECONDS = 10
SLOTS = 60


class Tally(Struct, gc=False):
    calls: int = 0
    v0: int = 0  # in 0.2 or 0.3, by a caller that got past authentication
    v1: int = 0
    refused: int = 0
    failed: int = 0
    agent_errors: int = 0


Slot = tuple[int, dict[str, Tally]]


class Recent:
    """Only slots and agents that had calls take memory."""

    def __init__(self) -> None:
        self.health = Health()
        self.failures = Failures()
        self._slots: deque[Slot] = deque([(0, {})], SLOTS)

    def count(self, call: CallReport, trouble: Trouble | None, now: int, *, identified: bool) -> None:
        number, tallies = self._slots[-1]
        if number != now // SLOT_SECONDS:
            self._slots.append((now // SLOT_SECONDS, tallies := {}))
        tally = tallies.get(call.agent) or tallies.setdefault(call.agent, Tally())
        tally.calls += 1
        if identified and call.dialect == "1.0":
            tally.v1 += 1
        elif identified:
            tally.v0 += 1
        if trouble:
            tally.refused += trouble.kind == "refused"
            tally.failed += trouble.kind == "failed"
            tally.agent_errors += trouble.kind == "agent_error"

    def window(self, now: float) -> list[Slot]:
        """The slots that had calls, numbered from 0 to `SLOTS - 1`, which is now. Later calls do not change them."""
        first = int(now) // SLOT_SECONDS - SLOTS + 1
        *closed, (number, tallies) = self._slots
        current = number, {agent: copy(tally) for agent, tally in tallies.items()}
        return [(at - first, it) for at, it in (*closed, current) if 0 <= at - first < SLOTS]
