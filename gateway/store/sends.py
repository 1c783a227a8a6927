"""The records of sends, and their kept answers, in SQLite. All of it blocks, and runs on the store's thread.

A row counts until the second in `expires`. Its `last_day` is only for the daily sweep.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from gateway.store import formats

if TYPE_CHECKING:
    from gateway.store.batching import QueuedSwap
    from gateway.store.database import Database


def _expiry(seconds: int) -> tuple[int, int]:
    expires = int(formats.now()) + seconds
    return expires, expires // formats.DAY_SECONDS


def swap(database: Database, swaps: Sequence[QueuedSwap]) -> None:
    """Reads all rows at once, applies the swaps in order, and writes those that changed. Needs a transaction."""
    query = f"SELECT key, value FROM sends WHERE key IN ({','.join('?' * len(swaps))}) AND expires > ?"
    values = dict(database.sql.execute(query, [*[it.key for it in swaps], formats.now()]))
    changed = {}
    for it in swaps:
        found = it.found = values.get(it.key, b"")
        matches = it.expected is None or (found.startswith(it.expected) if it.expected else not found)
        if matches and (found or it.value):
            values[it.key], changed[it.key] = it.value, it
    written = [(key, it.value, *_expiry(it.seconds)) for key, it in changed.items() if it.value]
    database.write_rows("REPLACE INTO sends VALUES {}", written)
    if deleted := [key for key, it in changed.items() if not it.value]:
        database.sql.execute(f"DELETE FROM sends WHERE key IN ({','.join('?' * len(deleted))})", deleted)


def keep_answer(database: Database, owner: bytes, name: bytes, value: bytes, seconds: int) -> None:
    """A row's `start` and `total` are the bytes that its owner had kept before it, and with it."""
    with database.transaction():
        query = "SELECT total FROM answers WHERE owner = ? ORDER BY start DESC LIMIT 1"
        [start] = database.sql.execute(query, [owner]).fetchone() or [0]
        total = start + formats.answer_size(value)
        database.write_rows("REPLACE INTO answers VALUES {}", [(owner, name, start, total, *_expiry(seconds), value)])
        too_old = total - formats.ANSWER_BYTES_AN_OWNER
        database.sql.execute("DELETE FROM answers WHERE owner = ? AND start < ?", (owner, too_old))


def read_answer(database: Database, owner: bytes, name: bytes) -> bytes | None:
    query = "SELECT value FROM answers WHERE owner = ? AND name = ? AND expires > ?"
    row = database.sql.execute(query, (owner, name, formats.now())).fetchone()
    return row[0] if row else None


def delete_answers(database: Database, owner: bytes) -> None:
    database.sql.execute("DELETE FROM answers WHERE owner = ?", [owner])
