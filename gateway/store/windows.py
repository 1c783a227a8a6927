"""Sliding 60-second limits in this process's memory. `redis/lua/windows.lua` keeps the same rules in Redis.

A window has one bucket for each second in which it admitted calls, so at most 61. A bucket counts until 60 seconds
after its latest call: a call may count up to a second too long, and never too short.
"""

import threading
import time
from collections import OrderedDict
from collections.abc import Sequence
from typing import Final

from gateway.store.contract import Limit, Verdict

_SECOND: Final = 1_000_000_000
_MINUTE: Final = 60 * _SECOND


class _Window:
    __slots__ = ("buckets", "total")

    def __init__(self) -> None:
        self.buckets: list[tuple[int, int]] = []
        self.total = 0

    def count(self, now: int) -> int:
        buckets = self.buckets
        while buckets and buckets[0][0] + _MINUTE <= now:
            self.total -= buckets.pop(0)[1]
        return self.total

    def wait(self, limit: int, now: int) -> int:
        """Nanoseconds until there is room. After a limit is lowered, several buckets may have to expire first."""
        left, release = self.count(now), now
        for latest, calls in self.buckets:
            if left < limit:
                break
            left, release = left - calls, latest + _MINUTE
        return release - now if left < limit else _MINUTE

    def add(self, now: int) -> None:
        buckets = self.buckets
        earlier = buckets.pop()[1] if buckets and buckets[-1][0] // _SECOND == now // _SECOND else 0
        buckets.append((now, earlier + 1))
        self.total += 1


class Windows:
    def __init__(self) -> None:
        # By agent and subject, the least recently spent first.
        self._windows: OrderedDict[tuple[str, bytes], _Window] = OrderedDict()
        # SQLite's thread spends for the calls that also have a quota.
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._windows)

    def spend(self, limits: Sequence[Limit], refusal: Verdict | None = None) -> Verdict | None:
        """Spend from all per-minute limits, or return the refusal with the longest wait. `refusal` is a quota's."""
        with self._lock:
            now, found = time.monotonic_ns(), []
            for index, limit in enumerate(limits):
                if limit.window == "minute":
                    key = limit.agent, limit.subject
                    window = self._windows.get(key) or _Window()
                    found.append((key, window))
                    wait = window.wait(limit.bound, now) / _SECOND
                    if wait > (refusal.wait if refusal else 0):
                        refusal = Verdict((), wait, index)
            if not refusal:
                for key, window in found:
                    window.add(now)
                    self._windows[key] = window
                    self._windows.move_to_end(key)
            return refusal

    def used(self, limit: Limit) -> int:
        with self._lock:
            window = self._windows.get((limit.agent, limit.subject))
            return window.count(time.monotonic_ns()) if window else 0

    def forget_idle(self) -> None:
        """To be called every second or so."""
        with self._lock:
            now = time.monotonic_ns()
            while self._windows and not next(iter(self._windows.values())).count(now):
                self._windows.popitem(last=False)
