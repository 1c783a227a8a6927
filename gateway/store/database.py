"""Records, task lists, blobs and usage in SQLite. Everything here blocks, and runs on the store's one thread.

Each write is one immediate transaction, so processes that share the file take turns. `last_day` is the last UTC day
on which a row counts; reads ignore older rows, so nothing depends on when they are swept.
"""

import os
import sqlite3
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any, Final

from gateway.store import formats
from gateway.store.batching import Call
from gateway.store.contract import OTHER_CLIENTS, Record, StoreDown, Usage, UsageKey, UsageRow, Verdict
from gateway.store.formats import FORMAT, Position

FILE_NAME: Final = "gateway.sqlite3"
BUSY_SECONDS: Final = 5
_SWEEP_ROWS: Final = 2000

_SCHEMA: Final = (
    """CREATE TABLE records (
        digest BLOB PRIMARY KEY, owner BLOB NOT NULL, replica BLOB NOT NULL, stamp INTEGER NOT NULL,
        last_day INTEGER NOT NULL) WITHOUT ROWID""",
    """CREATE TABLE tasks (
        list BLOB, stamp INTEGER, id BLOB NOT NULL, context BLOB NOT NULL, last_day INTEGER NOT NULL,
        PRIMARY KEY (list, stamp)) WITHOUT ROWID""",
    "CREATE INDEX tasks_by_context ON tasks (list, context)",
    """CREATE TABLE totals (
        list BLOB, last_day INTEGER, tasks INTEGER NOT NULL, PRIMARY KEY (list, last_day)) WITHOUT ROWID""",
    """CREATE TRIGGER task_added AFTER INSERT ON tasks BEGIN
        INSERT INTO totals VALUES (new.list, new.last_day, 1)
            ON CONFLICT (list, last_day) DO UPDATE SET tasks = tasks + 1;
        END""",
    """CREATE TRIGGER task_refreshed AFTER UPDATE ON tasks BEGIN
        UPDATE totals SET tasks = tasks - 1 WHERE list = old.list AND last_day = old.last_day;
        INSERT INTO totals VALUES (new.list, new.last_day, 1)
            ON CONFLICT (list, last_day) DO UPDATE SET tasks = tasks + 1;
        END""",
    "CREATE TABLE stamps (latest INTEGER NOT NULL)",
    "INSERT INTO stamps VALUES (0)",
    "CREATE TABLE blobs (key BLOB PRIMARY KEY, value BLOB NOT NULL, last_day INTEGER NOT NULL)",
    """CREATE TABLE usage (
        day INTEGER, client TEXT, agent TEXT, dialect TEXT, calls INTEGER NOT NULL, refusals INTEGER NOT NULL,
        last_seen REAL NOT NULL, PRIMARY KEY (day, client, agent, dialect)) WITHOUT ROWID""",
    f"PRAGMA user_version = {FORMAT}",
)
_EXPIRING: Final = {"records": "digest", "tasks": "list, stamp", "totals": "list, last_day", "blobs": "key"}
_LIST_TASKS: Final = """INSERT INTO tasks VALUES {} ON CONFLICT (list, stamp) DO UPDATE
    SET last_day = excluded.last_day, context = CASE context WHEN zeroblob(8) THEN excluded.context ELSE context END
    WHERE last_day < excluded.last_day OR (context = zeroblob(8) AND context != excluded.context)"""


class Database:
    def __init__(self, folder: Path | None) -> None:
        path = folder / FILE_NAME if folder else None
        if path and not path.exists():
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            # SQLite gives its journal files the mode of this one.
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
        self._sql = sqlite3.connect(path or ":memory:", BUSY_SECONDS, isolation_level=None)
        try:
            self._prepare(path)
        except BaseException:
            self._sql.close()
            raise

    def _prepare(self, path: Path | None) -> None:
        with self._transaction():
            found = self._value("PRAGMA user_version")
            if found > FORMAT:
                raise StoreDown(
                    f"{path} has format {found} and this release reads up to {FORMAT}: "
                    "run the newer release that wrote it, or choose another `state_dir`"
                )
            if not found:
                for statement in _SCHEMA:
                    self._sql.execute(statement)
        # Changing the journal mode does not wait for another process's lock, as other statements do.
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                self._sql.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        # Digests scatter the writes over the file, so a larger cache and rarer checkpoints halve the system's work.
        for setting in (
            "synchronous = NORMAL",
            "temp_store = MEMORY",
            "cache_size = -16000",
            "wal_autocheckpoint = 8000",
        ):
            self._sql.execute(f"PRAGMA {setting}")

    def close(self) -> None:
        self._sql.close()

    @contextmanager
    def _transaction(self, mode: str = "IMMEDIATE") -> Iterator[None]:
        self._sql.execute(f"BEGIN {mode}")
        with self._sql:
            yield

    def _value(self, query: str, *values: object) -> Any:
        return self._sql.execute(query, values).fetchone()[0]

    def _write_rows(self, statement: str, rows: Sequence[tuple[object, ...]]) -> None:
        """One statement for all: each step gives up the GIL, and must win it back from a busy event loop."""
        if rows:
            row = f"({','.join('?' * len(rows[0]))})"
            self._sql.execute(statement.format(",".join([row] * len(rows))), list(chain.from_iterable(rows)))

    def check_writable(self) -> None:
        with self._transaction():
            self._sql.execute("UPDATE stamps SET latest = latest + 1")

    def admit(self, batch: Sequence[Call]) -> list[Verdict]:
        today = formats.today()
        digests = [formats.record_digest(reference) for call in batch for reference in call.references]
        with self._transaction():
            query = f"SELECT * FROM records WHERE digest IN ({','.join('?' * len(digests))}) AND last_day >= ?"
            rows = {row[0]: row for row in self._sql.execute(query, [*digests, today])}
            first_stamp = latest_stamp = self._value("SELECT latest FROM stamps")
            changed, listed, verdicts, next_digest = {}, [], [], iter(digests).__next__
            for call in batch:
                records: list[Record | None] = []
                for reference in call.references:
                    digest = next_digest()
                    listing = reference.listing if reference.kind == "task" else ""
                    row = rows.get(digest)
                    if row is None and reference.claim:
                        latest_stamp += bool(listing)
                        row = (digest, call.owner, b"", latest_stamp if listing else 0, 0)
                    if row and row[1] == call.owner:
                        _, owner, replica, stamp, last_day = row
                        replica = replica or (call.replica if reference.claim else b"")
                        last_day = max(last_day, today + call.keep_days)
                        if (used := (digest, owner, replica, stamp, last_day)) != row:
                            row = rows[digest] = changed[digest] = used
                        if listing and stamp:
                            name, task = formats.list_digest(owner, listing), formats.encode_text(reference.id)
                            listed.append((name, stamp, task, formats.context_digest(reference.context), last_day))
                    records.append(Record(row[1], row[2]) if row else None)
                verdicts.append(Verdict(records))
            self._write_rows("REPLACE INTO records VALUES {}", list(changed.values()))
            self._write_rows(_LIST_TASKS, listed)
            if latest_stamp != first_stamp:
                self._sql.execute("UPDATE stamps SET latest = ?", [latest_stamp])
        return verdicts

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
        with self._transaction("DEFERRED"):
            query = f"SELECT stamp, id FROM {tasks} AND stamp < ? ORDER BY stamp DESC LIMIT ?"
            rows = self._sql.execute(query, [*values, before.stamp, count]).fetchall()
            return [(Position(stamp, 0), task) for stamp, task in rows], self._value(counting, *values)

    def put_blob(self, key: bytes, value: bytes, keep_days: int) -> None:
        self._sql.execute("REPLACE INTO blobs VALUES (?, ?, ?)", (key, value, formats.today() + keep_days))

    def get_blob(self, key: bytes) -> bytes | None:
        query = "SELECT value FROM blobs WHERE key = ? AND last_day >= ?"
        row = self._sql.execute(query, (key, formats.today())).fetchone()
        return row[0] if row else None

    def delete_blob(self, key: bytes) -> None:
        self._sql.execute("DELETE FROM blobs WHERE key = ?", [key])

    def add_usage(self, batch: Mapping[UsageKey, Usage]) -> None:
        today = formats.today()
        with self._transaction():
            known = set(self._sql.execute("SELECT client, agent, dialect FROM usage WHERE day = ?", [today]))
            rows = []
            for given, usage in batch.items():
                key = formats.storable(given)
                if key not in known and len(known) >= formats.USAGE_KEYS_A_DAY:
                    key = key._replace(client=OTHER_CLIENTS)
                known.add(key)
                rows.append((today, *key, *usage))
            self._sql.executemany(
                """INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT (day, client, agent, dialect) DO UPDATE
                SET calls = calls + excluded.calls, refusals = refusals + excluded.refusals,
                    last_seen = max(last_seen, excluded.last_seen)""",
                rows,
            )

    def read_usage(self, day: int) -> list[UsageRow]:
        rows = self._sql.execute("SELECT * FROM usage WHERE day = ?", [day])
        return [UsageRow(day, UsageKey(*row[1:4]), Usage(*row[4:])) for row in rows]

    def sweep(self) -> Iterator[bool]:
        """Delete what has expired, yielding after each short stretch of a table so that calls get their turn.

        Walking the tables once a day costs less than an index on `last_day`, which would double a record's size.
        """
        today = formats.today()
        self._sql.execute("DELETE FROM usage WHERE day <= ?", [today - formats.USAGE_DAYS])
        for table, key in _EXPIRING.items():
            marks = ",".join("?" for _ in key.split(","))
            start = self._sql.execute(f"SELECT {key} FROM {table} ORDER BY {key} LIMIT 1").fetchone()
            while start:
                stretch = f"FROM {table} WHERE ({key}) >= ({marks})"
                query = f"SELECT {key} {stretch} ORDER BY {key} LIMIT 1 OFFSET {_SWEEP_ROWS}"
                end = self._sql.execute(query, start).fetchone()
                if end:
                    stretch += f" AND ({key}) < ({marks})"
                self._sql.execute(f"DELETE {stretch} AND +last_day < ?", [*start, *(end or ()), today])
                start = end
                yield True
