"""Work on whole SQLite tables. Each function yields after about `_ROWS` rows, so that calls can run between.

Walking a table now and then costs less than an index on `last_day` or `owner`, which would double a record's size.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, Final

from gateway.store import formats
from gateway.store.database import Database
from gateway.store.tables import KEYS, LIST_TASKS

_ROWS: Final = 1000


def _stretches(database: Database, table: str) -> Iterator[tuple[str, list[object]]]:
    """SQL conditions, with their values, that each select up to `_ROWS` rows and together cover the table."""
    key = KEYS[table]
    marks = ",".join("?" for _ in key.split(","))
    start = database.sql.execute(f"SELECT {key} FROM {table} ORDER BY {key} LIMIT 1").fetchone()
    while start:
        stretch = f"({key}) >= ({marks})"
        query = f"SELECT {key} FROM {table} WHERE {stretch} ORDER BY {key} LIMIT 1 OFFSET {_ROWS}"
        end = database.sql.execute(query, start).fetchone()
        yield f"{stretch} AND ({key}) < ({marks})" if end else stretch, [*start, *(end or ())]
        start = end


def _live(table: str) -> str:
    """The condition that a row has not expired. The unary plus stops SQLite from using that column to pick an index."""
    today = formats.today()
    return f"+day > {today - formats.USAGE_DAYS}" if table == "usage" else f"+{table}.last_day >= {today}"


def sweep(database: Database) -> Iterator[int]:
    for table in KEYS:
        for stretch, values in _stretches(database, table):
            yield database.sql.execute(f"DELETE FROM {table} WHERE {stretch} AND NOT {_live(table)}", values).rowcount


def sizes(database: Database, table: str) -> Iterator[int]:
    for stretch, values in _stretches(database, table):
        yield database.value(f"SELECT count(*) FROM {table} WHERE {stretch} AND {_live(table)}", *values)


def live_rows(database: Database, table: str) -> Iterator[list[Any]]:
    """A record comes with its note."""
    source = "records.*, note FROM records LEFT JOIN notes USING (digest)" if table == "records" else f"* FROM {table}"
    for stretch, values in _stretches(database, table):
        yield database.sql.execute(f"SELECT {source} WHERE {stretch} AND {_live(table)}", values).fetchall()


def notes_of(database: Database, owner: bytes) -> Iterator[list[Any]]:
    for stretch, values in _stretches(database, "notes"):
        query = f"SELECT replica, note FROM notes JOIN records USING (digest) WHERE {stretch} AND {_live('notes')}"
        yield database.sql.execute(f"{query} AND owner = ?", [*values, owner]).fetchall()


def delete_names(database: Database, owner: bytes) -> Iterator[int]:
    for stretch, values in _stretches(database, "notes"):
        query = f"SELECT digest FROM notes JOIN records USING (digest) WHERE {stretch} AND owner = ?"
        digests = [digest for (digest,) in database.sql.execute(query, [*values, owner])]
        yield sum(reassign(database, owner, b"", digests))


def reassign(database: Database, owner: bytes, heir: bytes, digests: Sequence[bytes] | None) -> Iterator[int]:
    parts = _stretches(database, "records") if digests is None else (("digest = ?", [it]) for it in digests)
    for part, values in parts:
        owned, values = f"{part} AND owner = ?", [*values, owner]
        # Reading takes no lock, and most stretches hold nothing of one caller's.
        live = database.value(f"SELECT sum({_live('records')}) FROM records WHERE {owned}", *values)
        if live is not None:
            with database.transaction():
                if heir:
                    database.sql.execute(f"UPDATE records SET owner = ? WHERE {owned}", [heir, *values])
                else:
                    gone = f"SELECT digest FROM records WHERE {owned}"
                    database.sql.execute(f"DELETE FROM notes WHERE digest IN ({gone})", values)
                    database.sql.execute(f"DELETE FROM records WHERE {owned}", values)
        yield live or 0


def move_tasks(database: Database, source: bytes, target: bytes, ids: Collection[bytes] | None) -> Iterator[int]:
    query = f"SELECT stamp, id, context, last_day FROM tasks WHERE list = ? AND stamp > ? ORDER BY stamp LIMIT {_ROWS}"
    after = 0
    while rows := database.sql.execute(query, (source, after)).fetchall():
        after = rows[-1][0]
        moved = [row for row in rows if ids is None or row[1] in ids]
        with database.transaction():
            database.write_rows(LIST_TASKS, [(target, *row) for row in moved if target])
            keys = [(source, stamp) for stamp, *_ in moved]
            database.sql.executemany("DELETE FROM tasks WHERE list = ? AND stamp = ?", keys)
        yield sum(last_day >= formats.today() for *_, last_day in moved)
