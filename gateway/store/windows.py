"""Sliding 60-second limits in this process's memory. `redis/lua/windows.lua` keeps the same rules in Redis.

A window has one bucket for each second in which it admitted calls, so at most 61. A bucket counts until 60 seconds
after its latest call: a call may count up to a second too long, and never too short.
"""

import time
from collections import OrderedDict
from typing import Final

from gateway.store.contract import Quota, Verdict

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
        """A limit that was just lowered may need several buckets to leave."""
        left, release = self.count(now), now
        for latest, calls in self.buckets:
            if left < limit:
                break
            left, release = left - calls, latest + _MINUTE
        return release - now

    def add(self, now: int) -> None:
        buckets = self.buckets
        earlier = buckets.pop()[1] if buckets and buckets[-1][0] // _SECOND == now // _SECOND else 0
        buckets.append((now, earlier + 1))
        self.total += 1


class Windows:
    def __init__(self) -> None:
        # By agent and owner, the least recently spent first. An agent's own window has no owner.
        self._windows: OrderedDict[tuple[str, bytes | None], _Window] = OrderedDict()

    def __len__(self) -> int:
        return len(self._windows)

    def spend(self, owner: bytes, quota: Quota) -> Verdict | None:
        """Spend from both limits, or from neither and return the refusal."""
        now = time.monotonic_ns()
        agent_wait = self._wait((quota.agent, None), quota.per_minute, now)
        caller_wait = self._wait((quota.agent, owner), quota.per_caller_per_minute, now)
        if agent_wait > caller_wait:
            return Verdict((), agent_wait / _SECOND, "per_minute")
        if caller_wait:
            return Verdict((), caller_wait / _SECOND, "per_caller_per_minute")
        if quota.per_minute:
            self._add((quota.agent, None), now)
        if quota.per_caller_per_minute:
            self._add((quota.agent, owner), now)
        return None

    def spent(self, agent: str) -> int:
        window = self._windows.get((agent, None))
        return window.count(time.monotonic_ns()) if window else 0

    def forget_idle(self) -> None:
        """To be called every second or so."""
        now = time.monotonic_ns()
        while self._windows and not next(iter(self._windows.values())).count(now):
            self._windows.popitem(last=False)

    def _wait(self, key: tuple[str, bytes | None], limit: int, now: int) -> int:
        window = self._windows.get(key)
        return window.wait(limit, now) if window and limit else 0

    def _add(self, key: tuple[str, bytes | None], now: int) -> None:
        window = self._windows.get(key)
        if window is None:
            window = self._windows[key] = _Window()
        else:
            self._windows.move_to_end(key)
        window.add(now)
