"""The stored formats, byte for byte. Every later release must read them: add a new one's data, and edit none."""

import contextlib
import sqlite3

import pytest

from gateway.isolation.ids import derive
from gateway.isolation.keys import Key
from gateway.isolation.scopes import Scopes, chosen_name
from gateway.store.contract import Caller, Limit, Record, Reference, Usage, UsageKey, UsageRow
from tests.store.calls import rates
from tests.support.redis_topologies import ask

OWNER = b"owner-01"
NOON_IN_2100 = 4102488000
QUOTA = rates("revenue", 1, 1, OWNER)
USAGE = UsageRow(47482, UsageKey("app", "revenue", "0.3"), Usage(7, 2, 4102488000.5))
WITH_REPLICA = [
    Reference("https://agent", "task", "task-é", True, "revenue", "ctx"),
    Reference("https://agent", "context", "ctx", True),
]
WITHOUT = [
    Reference("https://agent", "task", "second", True, "revenue"),
    Reference("https://agent", "message", "msg-1", True),
]

STRINGS = {
    b"a2a:1:b:6b6579": b"\0sealed",
    b"a2a:1:w:{8ce1b97375328120d8ee1c97}": bytes.fromhex("0000000001 0e9330ebef7000 0000000001"),
    b"a2a:1:w:{8ce1b97375328120d8ee1c97}6f776e65722d3031": bytes.fromhex("0000000001 0e9330ebef7000 0000000001"),
}
HASHES = {
    key: [bytes.fromhex(word) for word in ("", "b97d b998", field, value)]
    for key, field, value in [
        (b"a2a:1:r:29bfc", "98ee66c37da8eeb166f5275a", "6f776e65722d3031 b998 0e9330ebef7000"),
        (b"a2a:1:r:5bd5a", "4c24460641f57950699d5f2a", "6f776e65722d3031 b998"),
        (b"a2a:1:r:75930", "2868fd8ee26dd0a6016a3048", "6f776e65722d3031 b998 706f6431"),
        (b"a2a:1:r:882f2", "cd313d43dfe0174b0d729ee2", "6f776e65722d3031 b998 0e9330ebef7000 706f6431"),
    ]
} | {
    b"a2a:1:u:47482": [b'["app","revenue","0.3"]', bytes.fromhex("0000000000000007 0000000000000002 41ee90dff8100000")]
}
LIST = b"a2a:1:l:7acdeb0da5e8bdba15897407"
CHUNK = bytes.fromhex(
    "0e9330ebef7000 b998 55e5eafe05d86a6b 00000007 7461736b2dc3a9"
    "0e9330ebef7000 b998 0000000000000000 00000006 7365636f6e64"
)
HEAD = bytes.fromhex("94 cf000e9330ebef7000 00 cdb998 81 cdb998 02")
# Format 2: by digest, a note and its last day.
NOTES = {
    "4e36d9880327483defabf866f91bc0": ("note-é", 47512),
    "cadb435dc5df0604c10dbabdbf8b06": ('caller:["api_key", "ann", "revenue"]', 47513),
    "b06a68415a433c2cfc7e87a1498b6a": ("blob:6b6579", 47513),
}

SQLITE = """
CREATE TABLE blobs (key BLOB PRIMARY KEY, value BLOB NOT NULL, last_day INTEGER NOT NULL);
INSERT INTO "blobs" VALUES(X'6B6579',X'007365616C6564',47512);
CREATE TABLE records ( digest BLOB PRIMARY KEY, owner BLOB NOT NULL, replica BLOB NOT NULL, stamp INTEGER NOT NULL,
    last_day INTEGER NOT NULL) WITHOUT ROWID;
INSERT INTO "records" VALUES(X'29BFCC98EE66C37DA8EEB166F5275A',X'6F776E65722D3031',X'',2,47512);
INSERT INTO "records" VALUES(X'5BD5AD4C24460641F57950699D5F2A',X'6F776E65722D3031',X'',0,47512);
INSERT INTO "records" VALUES(X'75930F2868FD8EE26DD0A6016A3048',X'6F776E65722D3031',X'706F6431',0,47512);
INSERT INTO "records" VALUES(X'882F23CD313D43DFE0174B0D729EE2',X'6F776E65722D3031',X'706F6431',1,47512);
CREATE TABLE stamps (latest INTEGER NOT NULL);
INSERT INTO "stamps" VALUES(2);
CREATE TABLE tasks ( list BLOB, stamp INTEGER, id BLOB NOT NULL, context BLOB NOT NULL, last_day INTEGER NOT NULL,
    PRIMARY KEY (list, stamp)) WITHOUT ROWID;
INSERT INTO "tasks" VALUES(X'7ACDEB0DA5E8BDBA15897407',1,X'7461736B2DC3A9',X'55E5EAFE05D86A6B',47512);
INSERT INTO "tasks" VALUES(X'7ACDEB0DA5E8BDBA15897407',2,X'7365636F6E64',X'0000000000000000',47512);
CREATE TABLE totals ( list BLOB, last_day INTEGER, tasks INTEGER NOT NULL, PRIMARY KEY (list, last_day)) WITHOUT ROWID;
INSERT INTO "totals" VALUES(X'7ACDEB0DA5E8BDBA15897407',47512,2);
CREATE TABLE usage ( day INTEGER, client TEXT, agent TEXT, dialect TEXT, calls INTEGER NOT NULL,
    refusals INTEGER NOT NULL, last_seen REAL NOT NULL, PRIMARY KEY (day, client, agent, dialect)) WITHOUT ROWID;
INSERT INTO "usage" VALUES(47482,'app','revenue','0.3',7,2,4102488000.5);
CREATE INDEX tasks_by_context ON tasks (list, context);
CREATE TRIGGER task_added AFTER INSERT ON tasks BEGIN
    INSERT INTO totals VALUES (new.list, new.last_day, 1)
        ON CONFLICT (list, last_day) DO UPDATE SET tasks = tasks + 1;
    END;
CREATE TRIGGER task_refreshed AFTER UPDATE ON tasks BEGIN
    UPDATE totals SET tasks = tasks - 1 WHERE list = old.list AND last_day = old.last_day;
    INSERT INTO totals VALUES (new.list, new.last_day, 1)
        ON CONFLICT (list, last_day) DO UPDATE SET tasks = tasks + 1;
    END;
"""


@pytest.fixture(autouse=True)
def _in_2100(clock):
    clock.set(NOON_IN_2100 * 10**6)


async def write(store):
    await store.admit(OWNER, QUOTA, WITH_REPLICA, 30, b"pod1")
    await store.admit(OWNER, (), WITHOUT, 30)
    await store.put_blob(b"key", b"\0sealed", 30)
    await store.add_usage({USAGE.key: USAGE.usage})


async def assert_opens_whole(store):
    verdict = await store.admit(b"stranger", (), WITH_REPLICA + WITHOUT, 30)
    assert verdict.records == [Record(OWNER, b"pod1")] * 2 + [Record(OWNER, b"")] * 2
    assert await store.list_tasks(OWNER, "revenue", "ctx", 9, "") == (["task-é"], 1, "")
    assert await store.get_blob(b"key") == b"\0sealed"
    assert await store.read_usage() == [USAGE]
    await store.admit(OWNER, (), [*WITHOUT, Reference("https://agent", "task", "third", True, "revenue")], 40)
    assert await store.list_tasks(OWNER, "revenue", "", 9, "") == (["third", "second", "task-é"], 3, "")


async def test_redis_data_of_format_1_opens_whole(opened, redis_server):
    for key, value in STRINGS.items():
        ask(redis_server, "SET", key, value)
    for key, words in HASHES.items():
        ask(redis_server, "HSET", key, *words)
    ask(redis_server, "ZADD", LIST, 4102488000000000, CHUNK, "+inf", HEAD)
    store = await opened({"url": redis_server.url})
    await assert_opens_whole(store)
    assert (await store.admit(b"stranger", QUOTA[:1], (), 30)).wait
    assert (await store.admit(OWNER, rates("revenue", 0, 1, OWNER), (), 30)).wait == 60


async def test_format_1_is_what_is_written_to_redis(opened, redis_server):
    await write(await opened({"url": redis_server.url}))
    assert set(ask(redis_server, "KEYS", "*")) == {*STRINGS, *HASHES, LIST}
    assert {key: ask(redis_server, "GET", key) for key in STRINGS} == STRINGS
    assert {key: ask(redis_server, "HGETALL", key) for key in HASHES} == HASHES
    assert ask(redis_server, "ZRANGE", LIST, 0, -1, "WITHSCORES") == [CHUNK, b"4102488000000000", HEAD, b"inf"]


async def test_a_sqlite_file_of_format_1_opens_whole(opened, tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "gateway.sqlite3")) as sql:
        sql.executescript(f"{SQLITE} PRAGMA user_version = 1;")
    await assert_opens_whole(await opened(tmp_path))


async def write_format_2(store):
    limits = [Limit("revenue", OWNER, "day", 9), Limit("revenue", b"", "month", 9)]
    await store.admit(OWNER, limits, [chosen_name("derived", "note-é")], 30)
    store.remember(OWNER, Caller("api_key", "ann", "revenue"), 30)
    await store.put_blob(b"key", b"", 30, OWNER)


async def test_what_format_2_adds_to_redis(opened, redis_server):
    await write_format_2(await opened({"url": redis_server.url}))
    counts = {key: ask(redis_server, "GET", key) for key in ask(redis_server, "KEYS", "a2a:1:q:*")}
    assert counts == {
        b"a2a:1:q:{8ce1b97375328120d8ee1c97}6f776e65722d3031:day:47482": b"1",
        b"a2a:1:q:{8ce1b97375328120d8ee1c97}:month:47512": b"1",
    }
    for digest, (note, last_day) in NOTES.items():
        fields = [b"", b"\xb9\x7d" + last_day.to_bytes(2), bytes.fromhex(digest)[3:], OWNER + last_day.to_bytes(2)]
        assert ask(redis_server, "HGETALL", f"a2a:1:n:{digest}") == [*fields, b"note", note.encode()]


async def test_what_format_2_adds_to_sqlite(opened, tmp_path):
    await write_format_2(await opened(tmp_path))
    agent = bytes.fromhex("8ce1b97375328120d8ee1c97")
    with contextlib.closing(sqlite3.connect(tmp_path / "gateway.sqlite3")) as sql:
        assert sql.execute("PRAGMA user_version").fetchone() == (3,)
        assert list(sql.execute("SELECT * FROM quotas")) == [
            (agent, b"", "month", 47512, 1),
            (agent, OWNER, "day", 47482, 1),
        ]
        notes = {digest.hex(): (note.decode(), day) for digest, note, day in sql.execute("SELECT * FROM notes")}
        assert notes == NOTES


def test_ids_are_recorded_under_names_that_never_change():
    def names(references):
        return [(it.scope, it.kind, it.id, it.listing) for it in references]

    uuid, folded = "0B5E7A10-2C3D-4E5F-8A9B-0C1D2E3F4A5B", "0b5e7a102c3d4e5f8a9b0c1d2e3f4a5b"
    sales, adopting, wildcard = Scopes(("sales",), False), Scopes(("old", "same"), True), Scopes(("*",), False)
    assert names(sales.task("sales", uuid, claim=True)) == [("sales", "task", uuid, "sales")]
    assert names(sales.context(f"urn:uuid:{uuid}", claim=True)) == [
        ("=sales", "context", f"urn:uuid:{uuid}", ""),
        ("sales", "context", folded, ""),
    ]
    assert names(sales.context(uuid.lower(), claim=True)) == [("sales", "context", folded, "")]
    assert names(sales.references("sales", Key("message", uuid), claim=True)) == [("", "message", folded, "")]
    assert names(adopting.task("old", "T-1", claim=True)) == [
        ("old", "task", "T-1", "old"),
        ("same", "task", "T-1", ""),
        ("#old", "task", "t-1", ""),
        ("#same", "task", "t-1", ""),
    ]
    assert names(wildcard.task("P_1.Hr", "T-1", claim=True)) == [("*/p_1.hr", "task", "T-1", "*/p_1.hr")]
    assert names(wildcard.context("C-1", claim=True)) == [("=*", "context", "C-1", ""), ("*", "context", "c-1", "")]
    assert names([chosen_name("derived")]) == [("", "name", "derived", "")]
    assert derive(OWNER, "défault") == "0b332a22-a2a0-4148-ac62-f94593065e0f"
