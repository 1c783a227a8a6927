"""Fair turns on the event loop, for when calls come faster than it can work.

After a burst, calls wait in one line for each caller, and the lines are served in rotation. A group starts every so
many passes of the loop, so the pace follows the work: passes are long while the loop is busy, and take no time while
it only waits on slow agents. Few calls are at work at once, so open streams and probes keep flowing.
"""

import asyncio
from collections.abc import Awaitable, Hashable
from time import monotonic

from gateway.bounds.fairness import Lines
from gateway.protocol.errors import GatewayError, Problem

# More calls than this in one pass of the loop begin the lines.
_BURST = 64
# A call takes some thirty passes, so this keeps about one group at work: enough to fill the store's batches, and few
# enough that a call which has its turn is not slowed by the others.
_GROUP = 16
_PASSES_PER_GROUP = 32
# While others wait, this many callers that have no line may start in each pass.
_NEWCOMERS = 1
# A refusal costs the loop too, and its caller may come straight back. So each group refuses only one of the calls that
# have waited for the long time. It refuses all that have waited for the longest time.
_LONG_WAIT_SECONDS = 2
_REFUSALS_PER_GROUP = 1
_LONGEST_WAIT_SECONDS = 8


class Turns:
    def __init__(self) -> None:
        self._started = 0  # in this pass
        self._passes = 0
        self._counting = False
        self._admitted = self._refused = 0  # in this group
        self._lines = Lines()

    def wait(self, caller: Hashable) -> Awaitable[None] | None:
        """None if the call may start now. Otherwise await the result, which raises a 503 if the wait was too long."""
        if not self._counting:
            self._counting = True
            asyncio.get_running_loop().call_soon(self._next_pass)
        if self._started < (_NEWCOMERS if self._lines else _BURST) and caller not in self._lines:
            self._started += 1
            return None
        return self._wait_in_line(caller)

    async def _wait_in_line(self, caller: Hashable) -> None:
        arrived, too_late = monotonic(), False

        def take_turn() -> bool:
            nonlocal too_late
            longest = _LONG_WAIT_SECONDS if self._refused < _REFUSALS_PER_GROUP else _LONGEST_WAIT_SECONDS
            too_late = monotonic() - arrived > longest
            self._refused += too_late
            self._admitted += not too_late
            return True

        await self._lines.join(caller, take_turn)
        if too_late:
            message = "The gateway is overloaded. Try again shortly."
            raise GatewayError(Problem.UNAVAILABLE, message, fault="overloaded", retry_after=2)

    def _next_pass(self) -> None:
        self._started, self._counting = 0, bool(self._lines)
        if self._lines:
            asyncio.get_running_loop().call_soon(self._next_pass)
            self._passes += 1
            if not self._passes % _PASSES_PER_GROUP:
                self._start_group()

    def _start_group(self) -> None:
        self._admitted = self._refused = 0
        while self._lines and self._admitted < _GROUP and self._refused < _BURST:
            self._lines.serve_one()
