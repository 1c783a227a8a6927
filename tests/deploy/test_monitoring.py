import json
import re
from pathlib import Path
from typing import get_args

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from gateway.protocol.errors import Fault, GatewayError, Problem
from gateway.protocol.operations import Operation
from gateway.telemetry.call import CallReport
from gateway.telemetry.metrics import Health, Metrics, PushHealth, QuotaUse
from tests.deploy.tools import DEPLOY, run
from tests.support.processes import ROOT

ALERTS = DEPLOY / "monitoring/alerts.yaml"
CASES = Path(__file__).with_name("alert_cases.yaml")
RULES = [rule for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]
ALERT_NAMES = {rule["alert"] for rule in RULES if "alert" in rule}
DASHBOARD = json.loads((DEPLOY / "monitoring/dashboard.json").read_text())
PANELS = [target for panel in DASHBOARD["panels"] for target in panel["targets"]]
MANUAL = (ROOT / "docs/monitoring.md").read_text()
FROM_PROMETHEUS = {"job", "instance", "namespace"}
GRAFANA_VARIABLES = {"$__rate_interval_ms": "240000", "$__rate_interval": "4m", "$job": ".*", "$agent": ".*"}


@pytest.fixture
async def exposed():
    """`/metrics` with a series of every metric."""
    metrics = Metrics()
    quotas, push = [QuotaUse("a", "day", 1, 2)], PushHealth(1, 1, 1, {"expired": 1})
    metrics.watch(lambda: Health(True, {"i": True}, {"a": True}, 1, 1, 1, False, ["b"], quotas, push))
    metrics.open_streams("a").inc()
    known = {"first_event": 1, "events": 1, "resumes": 1, "polls": 1, "hook_seconds": 1, "sunset": True, "lost": ["x"]}
    known |= {"joined": True, "outlived": True}
    for fault in ("quota", "overloaded"):
        error = GatewayError(Problem.UNAVAILABLE, "", fault=fault)
        metrics.call(CallReport("r", 0, "a", Operation.SEND, "jsonrpc", "0.3", "1.0", error=error, **known), 1)
    return (await metrics.render())[0].decode()


def samples_of(exposed):
    return [sample for family in text_string_to_metric_families(exposed) for sample in family.samples]


def series(name, labels, values):
    pairs = ",".join(f'{label}="{value}"' for label, value in labels.items())
    return {"series": f"{name}{{{pairs}}}", "values": values}


def check_queries(folder, interval, inputs, queries):
    test = {"interval": interval, "input_series": inputs, "promql_expr_test": queries}
    (folder / "cases.yaml").write_text(yaml.safe_dump({"evaluation_interval": interval, "tests": [test]}))
    assert "SUCCESS" in run("promtool", "test", "rules", folder / "cases.yaml")


def as_grafana_sends(query):
    for variable, value in GRAFANA_VARIABLES.items():
        query = query.replace(variable, value)
    return query


async def test_promtool_accepts_the_metrics(exposed):
    assert "a2a_gateway_first_event_seconds_bucket" in exposed
    run("promtool", "check", "metrics", input=exposed)


async def test_every_metric_and_label_in_the_rules_and_the_dashboard_exists(exposed):
    labels = {it.name: set(it.labels) for it in samples_of(exposed)}
    for rule in RULES:
        if "record" in rule:
            labels[rule["record"]] = set(re.search(r"by \((.*?)\)", rule["expr"])[1].split(", "))
    queries = [rule["expr"] + rule.get("annotations", {}).get("summary", "") for rule in RULES]
    queries += [target["expr"] + target["legendFormat"] for target in PANELS]
    queries += [it["query"] for it in DASHBOARD["templating"]["list"] if it["type"] == "query"]
    for query in queries:
        names = re.findall(r"\b(?:agent:[\w:]+|a2a_gateway_\w+|process_\w+|up(?={))", query)
        used = re.findall(r'(\w+)[=!][=~]?"', query) + re.findall(r"(?:\$labels\.|{{)(\w+)", query)
        used += re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", query)))
        assert names, query
        assert set(names) - {"up"} <= set(labels), query
        assert set(used) <= FROM_PROMETHEUS.union(*(labels.get(name, ()) for name in names)), query
        for faults in re.findall(r'fault[=!]~?"(.*?)"', query):
            assert set(faults.split("|")) <= set(get_args(Fault)), query


async def test_the_manual_names_every_metric_with_its_labels_and_every_alert(exposed):
    listed = {name: set(re.findall(r"\w+", labels)) for name, labels in re.findall(r"`(\w+)({.*?})?`", MANUAL)}
    for family in text_string_to_metric_families(exposed):
        if family.name.startswith("a2a_gateway_") and not family.name.endswith("_created"):
            name = family.name.removeprefix("a2a_gateway_") + ("_total" if family.type == "counter" else "")
            assert listed.get(name) == set(family.samples[0].labels) - {"le"}, name
    assert {name.removeprefix("A2AGateway") for name in ALERT_NAMES} <= set(listed)


def test_promtool_accepts_the_rules_and_the_dashboards_queries(tmp_path):
    queries = [{"record": f"q{n}", "expr": as_grafana_sends(it["expr"])} for n, it in enumerate(PANELS)]
    (tmp_path / "panels.yaml").write_text(yaml.safe_dump({"groups": [{"name": "panels", "rules": queries}]}))
    assert run("promtool", "check", "rules", ALERTS, tmp_path / "panels.yaml").count("SUCCESS") == 2


def test_each_alert_fires_on_trouble_and_none_on_a_healthy_gateway():
    assert set(re.findall(r'alertname="(\w+)"', CASES.read_text())) == ALERT_NAMES
    assert "SUCCESS" in run("promtool", "test", "rules", CASES)


async def test_every_panel_shows_the_first_call_of_a_series_and_then_lets_it_go(exposed, tmp_path):
    inputs = [
        series(it.name, it.labels, f"_x10 {590 if it.name.endswith('_created') else it.value}+0x10")
        for it in samples_of(exposed)
    ]
    # The count of dropped lines has no labels, so it starts at 0.
    rates = [as_grafana_sends(it["expr"]) for it in PANELS if re.search(r"rate\(a2a_gateway_(?!dropped)", it["expr"])]
    assert len(rates) > 10
    queries = [
        {"expr": f"count(({query}) > 0) > bool 0", "eval_time": time, "exp_samples": wanted}
        for query in rates
        for time, wanted in (("12m", [{"labels": "{}", "value": 1}]), ("19m", []))
    ]
    check_queries(tmp_path, "1m", inputs, queries)


def test_the_documented_query_finds_every_caller_of_0_3_in_the_last_week(tmp_path):
    [query] = re.findall(r"```promql\n(.*?)```", MANUAL, re.DOTALL)
    day = 86400
    # One sample a day, from day 0 to day 14: the counts, and when their series began.
    agents = {
        "steady": ("1+1x14", "0+0x14"),
        "called-once": ("_x10 1+0x4", f"_x10 {9.5 * day}+0x4"),
        "called-once-in-a-pod-that-is-gone": ("_x10 1 stale", f"_x10 {9.5 * day} stale"),
        "called-once-before-a-restart-and-once-after": ("1+0x14", f"0+0x9 {9.5 * day}+0x4"),
        "stopped": ("1 2 3+0x12", "0+0x14"),
        "stopped-and-missed-a-scrape": ("3+0x5 stale _ 3+0x6", "0+0x5 stale _ 0+0x6"),
        "on-1.0": ("_x10 1+1x4", f"_x10 {9.5 * day}+0x4"),
    }
    inputs = []
    for agent, (counts, began) in agents.items():
        labels = {"agent": agent, "dialect": "1.0" if agent == "on-1.0" else "0.3", "binding": "rest", "outcome": "ok"}
        inputs += [
            series("a2a_gateway_calls_total", labels, counts),
            series("a2a_gateway_calls_created", labels, began),
        ]
    wanted = [{"labels": f'{{agent="{agent}"}}', "value": 1} for agent in list(agents)[:4]]
    check_queries(tmp_path, "1d", inputs, [{"expr": f"({query}) > bool 0", "eval_time": "14d", "exp_samples": wanted}])
