"""The SQLite file: who may read it, who else may hold it, and what becomes of expired rows."""

import asyncio
import contextlib
import sqlite3
import subprocess
import sys

import pytest

from gateway.store import database
from gateway.store.contract import Record, Reference, StoreDown, Usage, UsageKey
from tests.store.calls import rates
from tests.support.processes import ROOT
from tests.support.redis_topologies import wait_until

ANN = b"annannan"
CLAIMER = """
import asyncio, os, pathlib, sys
from gateway.store.contract import Reference
from gateway.store.embedded import EmbeddedStore

async def main():
    store = EmbeddedStore(pathlib.Path(sys.argv[1]))
    await store.open()
    for number in range(200):
        verdict = await store.admit(sys.argv[2].encode(), (), [Reference("s", "task", str(number), True, "a")], 30)
        print(verdict.records[0].owner.decode(), flush=True)
    os._exit(0)

asyncio.run(main())
"""


def tasks(*names):
    return [Reference("s", "task", str(name), True, "a") for name in names]


def connect(folder):
    return contextlib.closing(sqlite3.connect(folder / "gateway.sqlite3", timeout=30, isolation_level=None))


async def test_only_the_owner_can_read_the_files(opened, tmp_path):
    await (await opened(tmp_path / "state")).admit(ANN, (), tasks("t"), 30)
    modes = {path.name: path.stat().st_mode & 0o777 for path in (tmp_path / "state").iterdir()}
    assert modes == {f"gateway.sqlite3{suffix}": 0o600 for suffix in ("", "-wal", "-shm")}


async def test_without_a_folder_records_are_kept_in_memory(opened):
    store = await opened(None)
    assert (await store.admit(ANN, (), tasks("t"), 30)).records == [Record(ANN, b"")]
    assert "`state_dir`" in (await store.inspect())[0].remedy


async def test_a_newer_format_is_refused_and_left_alone(opened, tmp_path):
    with connect(tmp_path) as sql:
        sql.execute("PRAGMA user_version = 4")
    before = (tmp_path / "gateway.sqlite3").read_bytes()
    with pytest.raises(StoreDown, match="has format 4 and this release reads up to 3"):
        await opened(tmp_path)
    assert (tmp_path / "gateway.sqlite3").read_bytes() == before


async def test_an_unusable_folder_or_file_is_named(opened, tmp_path):
    (tmp_path / "gateway.sqlite3").write_text("not a database, but long enough to be read as one" * 9)
    for folder in (tmp_path, tmp_path / "gateway.sqlite3" / "below"):
        with pytest.raises(StoreDown, match=f"cannot open SQLite in {folder}"):
            await opened(folder)


async def test_processes_that_start_together_and_die_unclosed_agree_and_lose_nothing(opened, tmp_path):
    command = [sys.executable, "-c", CLAIMER, tmp_path]
    claimers = [subprocess.Popen([*command, name * 8], cwd=ROOT, stdout=subprocess.PIPE) for name in "abc"]
    [owners] = {tuple(claimer.communicate(timeout=120)[0].split()) for claimer in claimers}
    verdict = await (await opened(tmp_path)).admit(ANN, (), tasks(*range(200)), 30)
    assert tuple(record.owner for record in verdict.records) == owners


async def test_a_locked_file_is_an_outage_that_spares_the_limits_and_ends(opened, tmp_path, monkeypatch):
    monkeypatch.setattr(database, "BUSY_SECONDS", 0.1)
    store = await opened(tmp_path)
    with connect(tmp_path) as sql:
        sql.execute("BEGIN IMMEDIATE")
        with pytest.raises(StoreDown, match="locked"):
            await store.admit(ANN, (), tasks("t"), 30)
        assert not store.healthy
        assert not (await store.admit(ANN, rates("a", 1, 0), (), 30)).wait
    await asyncio.to_thread(wait_until, lambda: store.healthy, "recovery")
    assert (await store.admit(ANN, (), tasks("t"), 30)).records == [Record(ANN, b"")]


async def test_expired_rows_are_swept(opened, tmp_path, clock):
    store = await opened(tmp_path)
    await store.admit(ANN, (), tasks(*range(4500)), 1)
    await store.admit(ANN, (), tasks(7, 4400), 90)
    await store.put_blob(b"old", b"", 1)
    await store.put_blob(b"kept", b"", 30)
    await store.add_usage({UsageKey("c", "a", "0.3"): Usage(1, 0, 1.0)})
    clock.advance(days=30)
    assert await store.get_blob(b"old") is None

    def rows():
        with connect(tmp_path) as sql:
            tables = ("records", "tasks", "totals", "blobs", "usage")
            return [sql.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in tables]

    await asyncio.to_thread(wait_until, lambda: rows() == [2, 2, 1, 1, 0], "the sweep")
    assert await store.list_tasks(ANN, "a", "", 9, "") == (["4400", "7"], 2, "")
