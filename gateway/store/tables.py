"""SQLite's tables, as the statements that migrate each format to the next. Released statements never change.

Formats 2 and 3 only add, and their statements can run twice. So a file whose `user_version` is set back opens in the
older release, and then again in this one.
"""

from typing import Final

_FORMAT_1: Final = (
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
)
_FORMAT_2: Final = (
    """CREATE TABLE IF NOT EXISTS quotas (
        agent BLOB, subject BLOB, period TEXT, last_day INTEGER, calls INTEGER NOT NULL,
        PRIMARY KEY (agent, subject, period, last_day)) WITHOUT ROWID""",
    "CREATE TABLE IF NOT EXISTS notes (digest BLOB PRIMARY KEY, note BLOB NOT NULL, last_day INTEGER NOT NULL)",
    """CREATE TRIGGER IF NOT EXISTS task_removed AFTER DELETE ON tasks BEGIN
        UPDATE totals SET tasks = tasks - 1 WHERE list = old.list AND last_day = old.last_day;
        END""",
)
_FORMAT_3: Final = (
    """CREATE TABLE IF NOT EXISTS sends (
        key BLOB PRIMARY KEY, value BLOB NOT NULL, expires INTEGER NOT NULL,
        last_day INTEGER NOT NULL) WITHOUT ROWID""",
    """CREATE TABLE IF NOT EXISTS answers (
        owner BLOB, name BLOB, start INTEGER NOT NULL, total INTEGER NOT NULL, expires INTEGER NOT NULL,
        last_day INTEGER NOT NULL, value BLOB NOT NULL, PRIMARY KEY (owner, name))""",
    "CREATE INDEX IF NOT EXISTS answers_by_age ON answers (owner, start)",
    """CREATE TABLE IF NOT EXISTS outboxes (
        key BLOB PRIMARY KEY, owner BLOB NOT NULL, version BLOB NOT NULL, value BLOB NOT NULL,
        last_day INTEGER NOT NULL, ticket BLOB NOT NULL, due REAL NOT NULL, waiting_since REAL NOT NULL,
        followed INTEGER NOT NULL, holder BLOB NOT NULL, held_until REAL NOT NULL)""",
    "CREATE INDEX IF NOT EXISTS outboxes_due ON outboxes (max(due, held_until)) WHERE due > 0",
    "CREATE INDEX IF NOT EXISTS outboxes_waiting ON outboxes (owner, waiting_since) WHERE waiting_since > 0",
    "CREATE INDEX IF NOT EXISTS outboxes_followed ON outboxes (owner) WHERE followed",
)
MIGRATIONS: Final = (_FORMAT_1, _FORMAT_2, _FORMAT_3)
FORMAT: Final = len(MIGRATIONS)
KEYS: Final = {
    "records": "digest",
    "notes": "digest",
    "tasks": "list, stamp",
    "totals": "list, last_day",
    "blobs": "key",
    "sends": "key",
    "answers": "owner, name",
    "outboxes": "key",
    "quotas": "agent, subject, period, last_day",
    "usage": "day, client, agent, dialect",
}
LIST_TASKS: Final = """INSERT INTO tasks VALUES {} ON CONFLICT (list, stamp) DO UPDATE
    SET last_day = excluded.last_day, context = CASE context WHEN zeroblob(8) THEN excluded.context ELSE context END
    WHERE last_day < excluded.last_day OR (context = zeroblob(8) AND context != excluded.context)"""
