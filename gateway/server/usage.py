"""Who used which dialect: counted in memory, and added to the store in batches, off the path of any call."""

import asyncio
import contextlib
import time

from gateway.store.contract import OTHER_CLIENTS, Store, StoreDown, Usage, UsageKey
from gateway.telemetry.call import Call

ANONYMOUS = "(anonymous)"
UNNAMED = "(no client id)"
_FLUSH_SECONDS = 2
_MAX_KEYS = 5000


class UsageCounter:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._counts: dict[tuple[str, str, str], list[int]] = {}

    def count(self, call: Call) -> None:
        """A caller that did not authenticate is anonymous."""
        key = call.client or (UNNAMED if call.caller else ANONYMOUS), call.agent, call.dialect
        counts = self._counts.get(key) or self._start(key)
        counts[0] += 1
        counts[1] += call.outcome == "refused"
        counts[2] = int(time.time())

    def _start(self, key: tuple[str, str, str]) -> list[int]:
        return self._counts.setdefault(key if len(self._counts) < _MAX_KEYS else (OTHER_CLIENTS, *key[1:]), [0, 0, 0])

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_FLUSH_SECONDS)
            await self.flush()

    async def flush(self) -> None:
        """Counts wait out an outage of the store. A batch that fails on its way is dropped, never added twice."""
        if self._counts and self._store.healthy:
            batch, self._counts = self._counts, {}
            with contextlib.suppress(StoreDown):
                await self._store.add_usage({UsageKey(*key): Usage(*counts) for key, counts in batch.items()})
