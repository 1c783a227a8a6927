"""Outboxes in SQLite. Each step is one statement or transaction, on the store's thread."""

from collections.abc import Awaitable, Callable, Sequence
from itertools import chain
from typing import Any, Final

from msgspec.structs import astuple

from gateway.store import formats
from gateway.store.database import Database
from gateway.store.outboxes import Address, Backlog, Counts, Outboxes, Row

_KEYS_A_STATEMENT: Final = 500
_WRITE: Final = """INSERT INTO outboxes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, x'', 0) ON CONFLICT (key) DO UPDATE
    SET (version, value, last_day, ticket, due, waiting_since, followed) = (excluded.version, excluded.value,
        excluded.last_day, excluded.ticket, excluded.due, excluded.waiting_since, excluded.followed)"""


class SqliteOutboxes(Outboxes):
    def __init__(self, run: Callable[..., Awaitable[Any]]) -> None:
        self._run = run

    async def _query(self, statement: str, *values: object) -> list[Any]:
        rows: list[Any] = await self._run(lambda database: database.sql.execute(statement, values).fetchall())
        return rows

    async def read(self, key: bytes) -> Row | None:
        rows = await self._query("SELECT * FROM outboxes WHERE key = ? AND last_day >= ?", key, formats.today())
        return Row(*rows[0]) if rows else None

    async def write(self, row: Row, expected: bytes) -> bool:
        return bool(await self._run(_write, row, expected))

    async def delete(self, key: bytes) -> None:
        await self._query("DELETE FROM outboxes WHERE key = ?", key)

    async def due(self, count: int) -> list[Address]:
        query = """SELECT owner, key FROM outboxes WHERE due > 0 AND max(due, held_until) <= ? AND last_day >= ?
            ORDER BY max(due, held_until) LIMIT ?"""
        return [Address(*row) for row in await self._query(query, formats.now(), formats.today(), count)]

    async def hold(self, holder: bytes, addresses: Sequence[Address], until: float, *, take: bool) -> list[bool]:
        keys = [it.key for it in addresses]
        parts = (keys[start : start + _KEYS_A_STATEMENT] for start in range(0, len(keys), _KEYS_A_STATEMENT))
        held = set(chain.from_iterable([await self._run(_hold, holder, part, until, take) for part in parts]))
        return [key in held for key in keys]

    async def counts_of(self, owner: bytes) -> Counts:
        query = """SELECT (SELECT count(*) FROM outboxes WHERE waiting_since > 0 AND owner = ?1),
            (SELECT count(*) FROM outboxes WHERE followed AND owner = ?1)"""
        return Counts(*(await self._query(query, owner))[0])

    async def backlog(self) -> Backlog:
        query = """SELECT count(*), (SELECT count(*) FROM outboxes WHERE followed), coalesce(min(waiting_since), 0)
            FROM outboxes WHERE waiting_since > 0"""
        [(waiting, followed, since)] = await self._query(query)
        return Backlog(Counts(waiting, followed), since)


def _write(database: Database, row: Row, expected: bytes) -> bool:
    with database.transaction():
        query = "SELECT version FROM outboxes WHERE key = ? AND last_day >= ?"
        if (database.sql.execute(query, (row.key, formats.today())).fetchone() or [b""])[0] != expected:
            return False
        database.sql.execute(_WRITE, astuple(row)[:-2])
        return True


def _hold(database: Database, holder: bytes, keys: list[bytes], until: float, take: bool) -> list[bytes]:
    free = f"key IN ({','.join('?' * len(keys))}) AND (holder = ? OR (? AND held_until <= ?))"
    values = [*keys, holder, take, formats.now()]
    with database.transaction():
        held = [key for (key,) in database.sql.execute(f"SELECT key FROM outboxes WHERE {free}", values).fetchall()]
        lease = holder if until else b"", until
        database.sql.execute(f"UPDATE outboxes SET holder = ?, held_until = ? WHERE {free}", [*lease, *values])
    return held
