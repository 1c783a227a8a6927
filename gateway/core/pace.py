"""When to ask an agent about a task again, and when to give up."""

import asyncio
import random
from time import monotonic

from gateway.protocol.errors import GatewayError, Problem

_SHORTEST_SECONDS, _LONGEST_SECONDS = 0.2, 10
# A change is noticed late by at most this part of the quiet before it.
_PART_OF_QUIET = 0.25
# A large task costs more to fetch, so it is polled less often. The bound keeps its outcome from coming late.
_BYTES_PER_SECOND, _LONGEST_FOR_SIZE_SECONDS = 1 << 20, 4
_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS, _LONGEST_RETRY_AFTER_SECONDS = 1, 8, 30
# An agent that answers, but too much or not in A2A, is unlikely to mend as one that is being replaced does.
_MAX_UNUSABLE_ANSWERS = 4
_LASTING = (
    Problem.TASK_NOT_FOUND,
    Problem.METHOD_NOT_FOUND,
    Problem.UNSUPPORTED_OPERATION,
    Problem.INVALID_PARAMS,
    Problem.INVALID_REQUEST,
)


class Pace:
    """Tries may fail in a row for `retry_seconds`. A task that is merely quiet is asked about less often."""

    __slots__ = ("_asked", "_backoff", "_changed", "_failing_since", "_retry_seconds", "_unusable", "failures")

    def __init__(self, retry_seconds: float) -> None:
        self._retry_seconds = retry_seconds
        self.failures = self._unusable = 0
        self._changed = monotonic()
        self._asked = self._backoff = self._failing_since = 0.0

    @property
    def quiet(self) -> float:
        """Seconds since the task last changed."""
        return monotonic() - self._changed

    def note_change(self) -> None:
        self._changed = monotonic()

    def note_success(self) -> None:
        self.failures = self._unusable = 0
        self._backoff = 0

    async def wait(self, task_bytes: int, *, spread: float) -> None:
        """Until the next try is due, and then for a random time of up to `spread` seconds."""
        for_quiet = min(self.quiet * _PART_OF_QUIET, _LONGEST_SECONDS)
        for_size = min(task_bytes / _BYTES_PER_SECOND, _LONGEST_FOR_SIZE_SECONDS)
        interval = max(_SHORTEST_SECONDS, for_quiet, for_size) * random.uniform(0.5, 1)
        due = interval - (monotonic() - self._asked if self._asked else 0)
        await asyncio.sleep(max(due, self._backoff) + random.uniform(0, spread))
        self._asked = monotonic()

    def should_retry(self, failure: GatewayError) -> bool:
        """Count a try that failed, and say whether to make another."""
        if not self.failures:
            self._failing_since = self._asked
        self.failures += 1
        self._unusable += failure.problem is Problem.INVALID_AGENT_RESPONSE
        backoff = min(_FIRST_BACKOFF_SECONDS * 2 ** min(self.failures - 1, 10), _LONGEST_BACKOFF_SECONDS)
        asked_for = min(failure.retry_after or 0, _LONGEST_RETRY_AFTER_SECONDS)
        self._backoff = max(backoff * random.uniform(0.5, 1), asked_for)
        too_long = self.failures > 1 and monotonic() - self._failing_since > self._retry_seconds
        return not (too_long or self._unusable >= _MAX_UNUSABLE_ANSWERS or is_lasting(failure))


def is_lasting(error: GatewayError) -> bool:
    """Whether asking again cannot mend it."""
    return error.problem in _LASTING or refuses_caller(error)


def refuses_caller(error: GatewayError) -> bool:
    """As when the agent is reached in the caller's name, and the caller's token has expired or its payment is spent."""
    return error.problem in (Problem.UNAUTHENTICATED, Problem.PAYMENT_REQUIRED, Problem.FORBIDDEN)
