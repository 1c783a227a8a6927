import hashlib
import json
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from tests.support.processes import free_port
from tests.support.upstream import Upstream, ask, send, until

HOSTILE = "\x1b[2J\nforged\u202e\x9b"
KEYS = {"1": "old", "2": "moved", "3": HOSTILE}
AUTH = {"api_keys": [{"name": name, "sha256": hashlib.sha256(key.encode()).hexdigest()} for key, name in KEYS.items()]}


def callers(path, *options):
    command = [sys.executable, "-m", "gateway", "callers", "--config", path, *options]
    return subprocess.run(command, capture_output=True, text=True, timeout=100)


def written(folder, **config):
    agents = {"a": {"url": f"http://127.0.0.1:{free_port()}"}}
    (folder / "config.yaml").write_text(yaml.safe_dump({"auth": {"anonymous": True}, "agents": agents, **config}))
    return folder / "config.yaml"


@pytest.mark.parametrize("store", ["sqlite", "redis"])
async def test_it_adds_up_the_calls_of_gateways_that_are_running(start_gateway, http, request, store):
    shared = {"redis": {"url": request.getfixturevalue("redis_server").url, "timeout": 20}} if store == "redis" else {}
    async with Upstream() as upstream:
        config = {"auth": AUTH, "agents": {"a": upstream.agent(scopes=[]), "b": upstream.agent(scopes=["x"])}, **shared}
        first, second = await start_gateway(config), await start_gateway(config)
        path = first.config_path
        assert callers(path).stdout == "No calls in the last 30 days.\n"
        for gateway, key, agent, version in [
            (first, "1", "a", "0.3"),
            (second, "1", "a", "0.3"),
            (second, "1", "b", "0.3"),
            (first, "2", "a", "1.0"),
            (first, "3", "a", "0.3"),
        ]:
            await ask(http, f"{gateway.url}/agents/{agent}", send(version), {"X-API-Key": key})

    def all_recorded():
        rows = json.loads(callers(path, "--json").stdout)
        return sum(row["calls"] for row in rows) == 5 and rows

    rows = await until(all_recorded, 60)
    assert {(it["client"], it["agent"], it["dialect"]): (it["calls"], it["refusals"]) for it in rows} == {
        ("old", "a", "0.3"): (2, 0),
        ("old", "b", "0.3"): (1, 1),
        ("moved", "a", "1.0"): (1, 0),
        (HOSTILE, "a", "0.3"): (1, 0),
    }
    assert all(abs(datetime.fromisoformat(it["last_seen"]) - datetime.now(UTC)) < timedelta(minutes=5) for it in rows)

    heading, *lines = callers(path, "--dialect", "0.3").stdout.splitlines()
    assert heading.split()[:5] == ["CLIENT", "AGENT", "DIALECT", "CALLS", "REFUSED"]
    assert sorted(line.split()[:5] for line in lines) == [
        [r"\x1b[2J\nforged\u202e\x9b", "a", "0.3", "1", "0"],
        ["old", "a", "0.3", "2", "0"],
        ["old", "b", "0.3", "1", "1"],
    ]


def test_a_store_that_is_down_is_one_line_without_its_password(tmp_path):
    done = callers(written(tmp_path, redis={"url": f"redis://:hunter22@127.0.0.1:{free_port()}"}), "--json")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
    assert done.stderr.startswith("The usage records cannot be read") and "hunter22" not in done.stderr


def test_a_missing_or_damaged_file_is_not_taken_for_no_callers(tmp_path):
    done = callers(written(tmp_path))
    assert (done.returncode, "No gateway has kept records" in done.stderr) == (1, True)
    (tmp_path / "state").mkdir()  # fails if the command made it
    (tmp_path / "state" / "gateway.sqlite3").write_text("not a database, " * 20)
    done = callers(written(tmp_path))
    assert (done.returncode, done.stderr.count("\n"), "not a database" in done.stderr) == (1, 1, True)


def test_a_wrong_configuration_or_dialect_exits_2(tmp_path):
    assert callers(written(tmp_path, nonsense=1)).returncode == 2
    assert callers(written(tmp_path), "--dialect", "2.0").returncode == 2
