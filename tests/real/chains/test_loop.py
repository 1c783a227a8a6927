"""Two agents of the released SDK call each other through a gateway with the default limit."""

import asyncio
import sys
from pathlib import Path

import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.deploy.tools import DEPLOY, run
from tests.real.frameworks.environments import SDK_1_0
from tests.support.installs import installed
from tests.support.processes import Server, free_port
from tests.support.upstream import ask, send, until

PACKAGES = [
    SDK_1_0,
    "uvicorn",
    "opentelemetry-sdk",
    "opentelemetry-instrumentation-asgi==0.67b1",
    "opentelemetry-instrumentation-httpx==0.67b1",
]
TRACE = "c" * 32


def install(folder):
    return [
        [sys.executable, "-m", "venv", "--without-pip", folder],
        [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--no-compile", *PACKAGES],
    ]


def assert_the_alert_fires(metrics, folder):
    """Prometheus judges the shipped rules against the faults that the gateway has really counted."""
    [faults] = [it for it in text_string_to_metric_families(metrics) if it.name == "a2a_gateway_faults"]
    [sample] = faults.samples
    labels = ",".join(f'{name}="{value}"' for name, value in sample.labels.items())
    series = [
        {"series": f"a2a_gateway_faults_total{{{labels}}}", "values": f"{sample.value}+0x2"},
        {"series": f"a2a_gateway_faults_created{{{labels}}}", "values": "0+0x2"},
    ]
    query = {
        "expr": 'count by (alertname, agent) (ALERTS{alertstate="firing", agent!=""})',
        "eval_time": "2m",
        "exp_samples": [{"labels": '{alertname="A2AGatewayAgentLoop", agent="a"}', "value": 1}],
    }
    test = {"interval": "1m", "input_series": series, "promql_expr_test": [query]}
    rules = {"rule_files": [str(DEPLOY / "monitoring/alerts.yaml")], "tests": [test]}
    (folder / "cases.yaml").write_text(yaml.safe_dump(rules))
    assert "SUCCESS" in run("promtool", "test", "rules", folder / "cases.yaml")


async def test_a_loop_of_two_agents_ends_at_the_limit(start_gateway, http, tmp_path):
    home = await asyncio.to_thread(installed, "instrumented-sdk", [PACKAGES, sys.version], install)
    ports = {"a": free_port(), "b": free_port()}
    agents = {name: {"url": f"http://127.0.0.1:{port}/", "version": "1.0"} for name, port in ports.items()}
    gateway = await start_gateway({"agents": agents})

    def agent(name, other):
        program = Path(__file__).with_name("calling_agent.py")
        command = [home / "bin/python", program, ports[name], f"{gateway.url}/agents/{other}"]
        return Server(command, ports[name], tmp_path)

    with agent("a", "b"), agent("b", "a"):
        traced = {"traceparent": f"00-{TRACE}-{'d' * 16}-01"}
        reply = await ask(http, f"{gateway.url}/agents/a", send("1.0"), traced)
    said = reply.result["message"]["parts"][0]["text"]
    assert (said.count("asked; "), "508" in said) == (16, True)

    def chain():
        return sorted((it for it in gateway.log() if it.get("trace_id") == TRACE), key=lambda it: it.get("hops", 0))

    await until(lambda: len(chain()) > 16)
    *served, refused = chain()
    assert [(it["agent"], it.get("hops", 0), it["outcome"]) for it in served] == [
        ("ab"[hops % 2], hops, "ok") for hops in range(16)
    ]
    named = {"agent": "a", "hops": 16, "status": 508, "fault": "loop", "cause": "limits.hops", "delivery": "not_sent"}
    assert refused.items() >= named.items()
    assert_the_alert_fires((await ask(http, f"{gateway.admin_url}/metrics")).text, tmp_path)
