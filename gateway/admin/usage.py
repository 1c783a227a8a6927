"""Who used which dialect: counted in memory, and added to the store in batches, off the path of any call."""

import asyncio
import contextlib
import time
from collections.abc import Iterable

from gateway.admin.console.health import trouble_of
from gateway.admin.console.recent import Recent
from gateway.protocol.errors import Problem
from gateway.store.contract import OTHER_CLIENTS, Store, StoreDown, Usage, UsageKey, UsageRow
from gateway.store.formats import NAME_CHARACTERS
from gateway.telemetry.call import CallReport

ANONYMOUS = "(anonymous)"
UNNAMED = "(no client id)"
# Unauthenticated calls are counted apart from real clients, because scanners send them and they look like 0.3.
UNAUTHENTICATED = "(not authenticated)"
MAX_KEYS = 5000
_FLUSH_SECONDS = 2
_UNUSED = Usage(0, 0, 0)


class UsageCounter:
    def __init__(self, store: Store) -> None:
        self.recent = Recent()
        self._store = store
        self._counts: dict[tuple[str, str, str], list[int]] = {}

    def count(self, call: CallReport, seconds: float) -> None:
        if trouble := trouble_of(call, seconds):
            self.recent.failures.add(call, trouble, seconds, time.time())
        client = call.client[:NAME_CHARACTERS] or _unnamed_client(call)
        # A probe's GET or a scanner's junk names no version, so it would be counted as a client that speaks 0.3.
        if not (call.binding and call.agent and (call.method or call.caller or client is UNAUTHENTICATED)):
            return
        now, key = int(time.time()), (client, call.agent, call.dialect)
        counts = self._counts.get(key) or self._start(key)
        counts[0] += 1
        counts[1] += call.outcome == "refused"
        counts[2] = now
        self.recent.count(call, trouble, now, identified=client is not UNAUTHENTICATED)
        self.recent.health.add(call, trouble, seconds)

    def _start(self, key: tuple[str, str, str]) -> list[int]:
        return self._counts.setdefault(key if len(self._counts) < MAX_KEYS else (OTHER_CLIENTS, *key[1:]), [0, 0, 0])

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            await self.flush()

    async def flush(self) -> None:
        """While the store is down, counts stay in memory.

        A batch whose write fails is dropped, so none counts twice.
        """
        if self._counts and self._store.healthy:
            batch, self._counts = self._counts, {}
            with contextlib.suppress(StoreDown):
                await self._store.add_usage({UsageKey(*key): Usage(*counts) for key, counts in batch.items()})


def _unnamed_client(call: CallReport) -> str:
    if call.caller:
        return UNNAMED
    return UNAUTHENTICATED if call.error and call.error.problem is Problem.UNAUTHENTICATED else ANONYMOUS


def totals(rows: Iterable[UsageRow]) -> list[tuple[UsageKey, Usage]]:
    """Each key's usage summed over all days, the most recently seen first."""
    sums: dict[UsageKey, Usage] = {}
    for _, key, (calls, refusals, last_seen) in rows:
        before = sums.get(key, _UNUSED)
        sums[key] = Usage(before.calls + calls, before.refusals + refusals, max(before.last_seen, last_seen))
    return sorted(sums.items(), key=lambda item: (-item[1].last_seen, item[0]))
