"""Quotas, records, task lists, blobs and usage in SQLite. All of it blocks, and runs on the store's thread.

Each write is one immediate transaction, so processes that share the file take turns. `last_day` is the last UTC day
on which a row counts; reads ignore older rows, so nothing depends on when they are swept.
"""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import astuple

from gateway.store import formats, quotas, sends
from gateway.store.batching import QueuedCall, QueuedSwap
from gateway.store.contract import OTHER_CLIENTS, Limit, Record, StoreDown, Usage, UsageKey, UsageRow, Verdict
from gateway.store.formats import Position
from gateway.store.tables import FORMAT, KEYS, LIST_TASKS, MIGRATIONS
from gateway.store.windows import Windows

FILE_NAME: Final = "gateway.sqlite3"
BUSY_SECONDS: Final = 5


class _Row(Struct, gc=False):
    digest: bytes
    owner: bytes
    replica: bytes
    stamp: int
    last_day: int
    note: bytes | None


def _record(row: _Row | None) -> Record | None:
    return Record(row.owner, row.replica, formats.decode_text(row.note or b"")) if row else None


def _quota_key(limit: Limit, day: int) -> tuple[bytes, bytes, str, int]:
    return formats.agent_digest(limit.agent), limit.subject, limit.window, quotas.last_day(limit.window, day)


def stored_format(folder: Path) -> int:
    """Zero if the file cannot be read; opening it then says why."""
    try:
        with closing(sqlite3.connect(folder / FILE_NAME, timeout=BUSY_SECONDS)) as sql:
            return int(sql.execute("PRAGMA user_version").fetchone()[0])
    except sqlite3.Error:
        return 0


class Database:
    def __init__(self, folder: Path | None) -> None:
        path = folder / FILE_NAME if folder else None
        if path and not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # SQLite gives its journal files the mode of this one.
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        self.sql = sqlite3.connect(path or ":memory:", timeout=BUSY_SECONDS, isolation_level=None)
        try:
            self._prepare(path)
        except BaseException:
            self.sql.close()
            raise

    def _prepare(self, path: Path | None) -> None:
        with self.transaction():
            found = self.value("PRAGMA user_version")
            if found > FORMAT:
                raise StoreDown(
                    f"{path} has format {found} and this release reads up to {FORMAT}",
                    "run the newer release that wrote it, or choose another `state_dir`",
                )
            if found < FORMAT:
                for statement in chain(*MIGRATIONS[found:], [f"PRAGMA user_version = {FORMAT}"]):
                    self.sql.execute(statement)
        # Changing the journal mode does not wait for another process's lock, as other statements do.
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self.sql.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        self.sql.execute("PRAGMA synchronous = NORMAL")
        self.sql.execute("PRAGMA temp_store = MEMORY")
        # Digests scatter the writes over the file, so a larger cache and rarer checkpoints halve the system's work.
        self.sql.execute("PRAGMA cache_size = -16000")
        self.sql.execute("PRAGMA wal_autocheckpoint = 8000")

    def close(self) -> None:
        self.sql.close()

    @contextmanager
    def transaction(self, mode: str = "IMMEDIATE") -> Iterator[None]:
        self.sql.execute(f"BEGIN {mode}")
        with self.sql:
            yield

    def value(self, query: str, *values: object) -> Any:
        return self.sql.execute(query, values).fetchone()[0]

    def write_rows(self, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
        """One statement, as `executemany` gives up the GIL for each row and must win it back from a busy event loop."""
        if rows:
            row = f"({','.join('?' * len(rows[0]))})"
            self.sql.execute(statement.format(",".join([row] * len(rows))), list(chain.from_iterable(rows)))

    def check_writable(self) -> None:
        with self.transaction():
            self.sql.execute("UPDATE stamps SET latest = latest + 1")

    def admit(self, batch: Sequence[QueuedCall], swaps: Sequence[QueuedSwap], windows: Windows) -> list[Verdict]:
        today = formats.today()
        with self.transaction():
            if swaps:
                sends.swap(self, swaps)
            refusals = self._spend(batch, windows, today)
            admitted = [call for call, refusal in zip(batch, refusals, strict=True) if not refusal]
            records = iter(self._use_records(admitted, today))
        return [refusal or Verdict(next(records), day=today) for refusal in refusals]

    def _spend(self, batch: Sequence[QueuedCall], windows: Windows, today: int) -> list[Verdict | None]:
        """Each call's refusal, if any. A call without a quota has spent its minute's limits before it was queued."""
        counts: dict[tuple[object, ...], int] = {}
        spent, refusals = set(), []
        for call in batch:
            refusal, keys = None, []
            for index, limit in enumerate(call.limits):
                if limit.window != "minute":
                    keys.append(key := _quota_key(limit, today))
                    if key not in counts:
                        [counts[key]] = self.used([limit], today)
                    wait = quotas.wait(limit.window, today) if counts[key] >= limit.bound else 0
                    if wait > (refusal.wait if refusal else 0):
                        refusal = Verdict((), wait, index)
            if keys and not (refusal := windows.spend(call.limits, refusal)):
                spent.update(keys)
                for key in keys:
                    counts[key] += 1
            refusals.append(refusal)
        self.write_rows("REPLACE INTO quotas VALUES {}", [(*key, counts[key]) for key in spent])
        return refusals

    def used(self, limits: Sequence[Limit], day: int) -> list[int]:
        query = f"SELECT coalesce(sum(calls), 0) FROM quotas WHERE ({KEYS['quotas']}) = (?, ?, ?, ?)"
        return [self.value(query, *_quota_key(limit, day)) for limit in limits]

    def refund(self, limits: Sequence[Limit], day: int) -> None:
        with self.transaction():
            statement = f"UPDATE quotas SET calls = calls - 1 WHERE ({KEYS['quotas']}) = (?, ?, ?, ?) AND calls > 0"
            self.sql.executemany(statement, [_quota_key(limit, day) for limit in limits])

    def _use_records(self, batch: Sequence[QueuedCall], today: int) -> list[list[Record | None]]:
        """Reads all rows at once, applies the calls to them in order, and writes those that changed."""
        digests_by_call = [[*map(formats.record_digest, call.references)] for call in batch]
        wanted = [*chain.from_iterable(digests_by_call)]
        query = f"""SELECT digest, owner, replica, stamp, records.last_day, note FROM records
            LEFT JOIN notes USING (digest) WHERE digest IN ({",".join("?" * len(wanted))}) AND records.last_day >= ?"""
        rows = {row[0]: _Row(*row) for row in self.sql.execute(query, [*wanted, today])}
        first_stamp = latest_stamp = self.value("SELECT latest FROM stamps")
        changed, listed, found = {}, [], []
        for call, digests in zip(batch, digests_by_call, strict=True):
            if call.all_or_none and any(rows[it].owner != call.owner for it in digests if it in rows):
                found.append([_record(rows.get(it)) for it in digests])
                continue
            records: list[Record | None] = []
            for reference, digest in zip(call.references, digests, strict=True):
                listing = reference.listing if reference.kind == "task" else ""
                row = rows.get(digest)
                if row is None and reference.claim:
                    latest_stamp += bool(listing)
                    note = formats.encode_text(reference.note) if reference.kind == "name" else None
                    row = _Row(digest, call.owner, b"", latest_stamp if listing else 0, 0, note)
                if row and row.owner == call.owner:
                    replica = row.replica or (call.replica if reference.claim else b"")
                    last_day = max(row.last_day, today + call.keep_days)
                    if (used := _Row(digest, row.owner, replica, row.stamp, last_day, row.note)) != row:
                        row = rows[digest] = changed[digest] = used
                    if listing and row.stamp:
                        name, task = formats.list_digest(row.owner, listing), formats.encode_text(reference.id)
                        listed.append((name, row.stamp, task, formats.context_digest(reference.context), last_day))
                records.append(_record(row))
            found.append(records)
        self.write_rows("REPLACE INTO records VALUES {}", [astuple(row)[:5] for row in changed.values()])
        notes = [(row.digest, row.note, row.last_day) for row in changed.values() if row.note is not None]
        self.write_rows("REPLACE INTO notes VALUES {}", notes)
        self.write_rows(LIST_TASKS, listed)
        if latest_stamp != first_stamp:
            self.sql.execute("UPDATE stamps SET latest = ?", [latest_stamp])
        return found

    def list_tasks(
        self, name: bytes, context: str, count: int, before: Position
    ) -> tuple[list[tuple[Position, bytes]], int]:
        """Up to `count` tasks, and the total."""
        live = "WHERE list = ? AND last_day >= ?"
        values: list[object] = [name, formats.today()]
        if context:
            tasks = f"tasks INDEXED BY tasks_by_context {live} AND context = ?"
            values.append(formats.context_digest(context))
            counting = f"SELECT count(*) FROM {tasks}"
        else:
            tasks, counting = f"tasks {live}", f"SELECT coalesce(sum(tasks), 0) FROM totals {live}"
        with self.transaction("DEFERRED"):
            query = f"SELECT stamp, id FROM {tasks} AND stamp < ? ORDER BY stamp DESC LIMIT ?"
            rows = self.sql.execute(query, [*values, before.stamp, count]).fetchall()
            return [(Position(stamp, 0), task) for stamp, task in rows], self.value(counting, *values)

    def put_blob(self, key: bytes, value: bytes, keep_days: int) -> None:
        self.sql.execute("REPLACE INTO blobs VALUES (?, ?, ?)", (key, value, formats.today() + keep_days))

    def replace_blob(self, key: bytes, value: bytes) -> None:
        self.sql.execute("UPDATE blobs SET value = ? WHERE key = ?", (value, key))

    def get_blob(self, key: bytes) -> bytes | None:
        query = "SELECT value FROM blobs WHERE key = ? AND last_day >= ?"
        row = self.sql.execute(query, (key, formats.today())).fetchone()
        return row[0] if row else None

    def delete_blob(self, key: bytes) -> None:
        self.sql.execute("DELETE FROM blobs WHERE key = ?", [key])

    def add_usage(self, batch: Mapping[UsageKey, Usage]) -> None:
        today = formats.today()
        with self.transaction():
            known = set(self.sql.execute("SELECT client, agent, dialect FROM usage WHERE day = ?", [today]))
            rows = []
            for given, usage in batch.items():
                key = formats.storable(given)
                if key not in known and len(known) >= formats.USAGE_KEYS_A_DAY:
                    key = key._replace(client=OTHER_CLIENTS)
                known.add(key)
                rows.append((today, *key, *usage))
            self.sql.executemany(
                """INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (day, client, agent, dialect) DO UPDATE
                SET calls = calls + excluded.calls, refusals = refusals + excluded.refusals,
                    last_seen = max(last_seen, excluded.last_seen)""",
                rows,
            )

    def read_usage(self, day: int) -> list[UsageRow]:
        rows = self.sql.execute("SELECT * FROM usage WHERE day = ?", [day])
        return [UsageRow(day, UsageKey(*row[1:4]), Usage(*row[4:])) for row in rows]
