"""What has been learnt of how long one origin keeps an idle connection. Times are passed in, in seconds.

A request that crosses the server's close on the wire is lost, and nobody can tell whether it was read. So a connection
is used only at an idle age that the origin is known to outlast, and never near an age at which it has closed one.
"""

import re
from collections import deque

# No connection is used after it has idled this long. It leaves room for calls that come a minute apart.
LONGEST_IDLE = 65.0
# Assumed until more is known: gunicorn's default, the shortest among common servers.
_ASSUMED = 2.0
# A close that comes sooner is a restart or a limit on requests. Heeding it would cost a busy origin all reuse.
_SHORTEST = 0.2
# No origin closes a connection that has idled for less than this.
ALWAYS_SAFE = _SHORTEST / 4
# Some servers look for idle connections only once a second, so their closes vary by that much.
_SWEEP = 1.0
_REMEMBER_CLOSES = 600
_FIRST_DOUBT, _LONGEST_DOUBT = 300, 86_400
_TIMEOUT = re.compile(r"\btimeout\s*=\s*\"?([0-9]{1,9})", re.IGNORECASE)


def _clear_of(close: float, round_trip: float) -> float:
    """The greatest idle age at which a request surely arrives before a close at the age `close`."""
    return max(close - min(close / 2, _SWEEP) - round_trip, close / 4)


class IdleTimeout:
    """An estimate, from the origin's `Keep-Alive` header and from what became of its idle connections."""

    def __init__(self) -> None:
        self._known = _ASSUMED  # how long a connection lasts, by the latest evidence
        self._header: str | None = None
        self._announced = LONGEST_IDLE
        # (idle age, when seen). Servers behind one origin may differ, so one that lasts refutes no close.
        self._closes: deque[tuple[float, float]] = deque(maxlen=8)
        self._doubted_age = self._doubted_until = 0.0
        self._next_doubt = _FIRST_DOUBT

    def allows(self, age: float, round_trip: float, now: float) -> bool:
        """Whether a request may go on a connection that has idled for `age`."""
        if age <= ALWAYS_SAFE:
            return True
        lasts = min(self._known, self._announced, _ASSUMED if now < self._doubted_until else LONGEST_IDLE)
        return age <= _clear_of(lasts, round_trip) and not any(
            _clear_of(close, round_trip) < age < close + _SWEEP
            for close, seen in self._closes
            if now < seen + _REMEMBER_CLOSES
        )

    def lasted(self, age: float) -> None:
        """A connection is still open after idling for `age`."""
        self._known = max(self._known, age)

    def closed(self, age: float, now: float) -> None:
        """The server closed a connection that had idled for `age`."""
        self._known = max(age, _SHORTEST)
        if _SWEEP / 2 < age < LONGEST_IDLE:
            self._closes.append((age, now))

    def answered(self, age: float, keep_alive: str | None) -> None:
        """A reply came, with this `Keep-Alive` header, on a connection that had idled for `age`."""
        if age >= self._doubted_age:
            self._next_doubt = _FIRST_DOUBT
        if keep_alive != self._header:
            self._header = keep_alive
            timeout = _TIMEOUT.search(keep_alive or "")
            self._announced = min(int(timeout[1]), LONGEST_IDLE) if timeout else LONGEST_IDLE
            if timeout and not self._closes:  # closes count for more: something on the way may close sooner
                self._known = self._announced

    def unanswered(self, age: float, now: float) -> None:
        """A request on a connection that had idled for `age` lost its connection, or timed out, before any reply.

        Something on the way may drop connections without a word, so that they only seem to last. Only a lost call shows
        that, hence each further one ends long reuse for four times as long.
        """
        if age > _clear_of(_ASSUMED, 0) and now >= self._doubted_until:
            self._doubted_age, self._doubted_until = age, now + self._next_doubt
            self._next_doubt = min(4 * self._next_doubt, _LONGEST_DOUBT)
