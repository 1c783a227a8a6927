"""Copying SQLite's live rows into Redis. Redis's own records are kept, so a copy can be repeated or resumed."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from msgspec import json

from gateway.store import formats, upkeep
from gateway.store.embedded import EmbeddedStore
from gateway.store.formats import DAY_SECONDS, Position
from gateway.store.outboxes import Row
from gateway.store.redis import RedisStore, lists, steps
from gateway.store.redis.scripts import AT_LEAST, IMPORT, Command
from gateway.store.redis.store import USAGE_VALUE

_Rows = Sequence[Any]


class Copy:
    """`copied` counts rows by table. `conflicts` counts the records that Redis has for another owner."""

    def __init__(self, source: EmbeddedStore, target: RedisStore) -> None:
        self._source, self._target, self._keys = source, target, target.keys
        self._writers = {
            "records": self._records,
            "tasks": self._tasks,
            "blobs": self._blobs,
            "sends": self._sends,
            "answers": self._answers,
            "outboxes": self._outboxes,
            "quotas": self._quotas,
            "usage": self._usage,
        }
        self._unlisted: set[int] = set()  # the stamps of tasks for which Redis has another record
        self.copied = Counter(dict.fromkeys(self._writers, 0))
        self.conflicts = 0

    async def size(self) -> int:
        return sum([size for table in self._writers async for size in self._source.in_turns(upkeep.sizes, table)])

    async def run(self, advance: Callable[[int], None]) -> None:
        for table, write in self._writers.items():
            async for rows in self._source.in_turns(upkeep.live_rows, table):
                self.copied[table] += len(rows)
                await write(rows)
                advance(len(rows))

    async def _records(self, rows: _Rows) -> None:
        commands = []
        for digest, owner, replica, stamp, last_day, note in rows:
            key, field = self._keys.record(digest, is_name=note is not None)
            value = steps.record_value(owner, last_day, stamp, replica)
            commands.append(IMPORT.command([key], field, value, *(() if note is None else [note])))
        for (_, owner, _, stamp, *_), standing in zip(rows, await self._target.execute(commands), strict=True):
            taken = not standing.startswith(owner)
            self.conflicts += taken
            self.copied["records"] -= taken
            if taken or steps.stamp_of(standing) != stamp:
                self._unlisted.add(stamp)

    async def _tasks(self, rows: _Rows) -> None:
        """SQLite's stamps are small counts, so these tasks come out older than any that Redis stamps."""
        entries = defaultdict(list)
        for name, stamp, task_id, context, last_day in rows:
            if stamp in self._unlisted:
                self.copied["tasks"] -= 1
            else:
                entries[self._keys.list(name)].append(lists.Entry(Position(stamp, 0), last_day, context, task_id))
        for key, its_entries in entries.items():
            await self._target.ask(lists.add(key, its_entries))

    async def _blobs(self, rows: _Rows) -> None:
        for key, value, last_day in rows:
            seconds = (last_day + 1) * DAY_SECONDS - int(formats.now())
            await self._target.ask(Command(("SET", self._keys.blob(key), value, "NX", "EX", max(seconds, 1))))

    async def _sends(self, rows: _Rows) -> None:
        now = int(formats.now())
        live = [(self._keys.send(key), value, expires - now) for key, value, expires, _ in rows if expires > now]
        await self._target.execute([Command(("SET", key, value, "NX", "EX", seconds)) for key, value, seconds in live])

    async def _answers(self, rows: _Rows) -> None:
        for owner, name, _, _, expires, _, value in rows:
            if (seconds := expires - int(formats.now())) > 0 and not await self._target.read_answer(owner, name):
                await self._target.keep_answer(owner, name, value, seconds)

    async def _outboxes(self, rows: _Rows) -> None:
        for row in rows:
            await self._target.outboxes.write(Row(*row), b"")

    async def _quotas(self, rows: _Rows) -> None:
        commands = []
        for agent, subject, window, last_day, calls in rows:
            key = self._keys.quota(agent, subject, window, last_day)
            commands.append(AT_LEAST.command([key], calls, (last_day + 2) * DAY_SECONDS))
        await self._target.execute(commands)

    async def _usage(self, rows: _Rows) -> None:
        commands = []
        for day, client, agent, dialect, *counts in rows:
            key = self._keys.usage(day)
            commands.append(Command(("HSETNX", key, json.encode([client, agent, dialect]), USAGE_VALUE.pack(*counts))))
            commands.append(Command(("EXPIREAT", key, (day + formats.USAGE_DAYS) * DAY_SECONDS)))
        await self._target.execute(commands)
