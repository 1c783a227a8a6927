import hashlib
import json
import subprocess
from pathlib import Path

import pytest
import redis
import yaml

from gateway.config.schema import Shutdown
from tests.deploy.container import Container, echo
from tests.deploy.tools import DEPLOY, Refused, run
from tests.support.processes import Server, free_port
from tests.telemetry.peers import Agent

KEY = "a-key-for-this-test-only-0123456789"


def services(agent_url="http://127.0.0.1/"):
    env = {"AGENT_URL": agent_url, "KEY_SHA256": hashlib.sha256(KEY.encode()).hexdigest()}
    text = run("docker-compose", "--file", DEPLOY / "compose/compose.yaml", "config", "--format", "json", env=env)
    return json.loads(text)["services"]


def make_key(service, folder):
    subprocess.run(service["entrypoint"], cwd=folder, check=True)
    return (folder / "key").read_text()


def test_a_missing_variable_is_explained():
    with pytest.raises(Refused, match="set it to your agent's URL"):
        services(agent_url="")


def test_ports_stay_on_loopback_and_the_drain_has_time():
    found = services()
    assert {port["host_ip"] for service in found.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert int(found["gateway"]["stop_grace_period"].removesuffix("s")) > Shutdown().drain + 5


async def test_the_gateway_serves_on_its_redis_and_prometheus_would_find_it(tmp_path, http):
    async with Agent() as agent:
        gateway, store, prometheus = map(services(f"{agent.url}/").get, ["gateway", "redis", "prometheus"])
        assert [(it["type"], it["target"]) for it in store["volumes"]] == [("volume", "/data")]
        container = Container(tmp_path)
        for mount in prometheus["volumes"]:
            if mount["type"] == "bind":
                container.write(mount["target"], Path(mount["source"]).read_text())
        scraping = container.path("/etc/prometheus/prometheus.yml")
        assert "1 rule files found" in run("promtool", "check", "config", scraping)
        [target] = yaml.safe_load(scraping.read_text())["scrape_configs"][0]["static_configs"][0]["targets"]

        port = free_port()
        with Server([*store["command"], "--bind", "127.0.0.1", "--port", port], port, tmp_path):
            mount, key_mount = gateway["volumes"]
            maker = services()["store-key"]
            assert [(it["source"], it["target"]) for it in maker["volumes"]] == [
                (key_mount["source"], maker["working_dir"])
            ]
            (folder := container.path(key_mount["target"])).mkdir(parents=True)
            assert make_key(maker, folder) == make_key(maker, folder)
            text = Path(mount["source"], "config.yaml").read_text().replace("//redis:6379", f"//127.0.0.1:{port}")
            container.configure(f"{mount['target']}/config.yaml", text, agent)
            async with container.running(
                gateway["command"], gateway["ports"][0]["target"], gateway["environment"]
            ) as it:
                assert await echo(http, it.url, {"X-API-Key": KEY}) == "hello"
                async with http.get(f"{container.url(int(target.removeprefix('gateway:')))}/metrics") as response:
                    assert "a2a_gateway_store_up 1.0" in await response.text()
            with redis.Redis("127.0.0.1", port) as client:
                assert client.dbsize() > 0
                assert client.info("persistence")["aof_enabled"] == 1
