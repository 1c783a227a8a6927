import asyncio
import threading

from gateway.protocol.errors import AgentError, GatewayError, Problem
from gateway.protocol.operations import Operation
from gateway.telemetry import metrics as module
from gateway.telemetry.call import CallReport
from gateway.telemetry.metrics import Health, Metrics, QuotaUse
from tests.telemetry.peers import samples


async def scrape(metrics):
    body, content_type = await metrics.render()
    assert content_type.startswith("text/plain")
    return samples(body.decode())


def call(method=Operation.SEND, agent="a", **more):
    return CallReport("r", 0, agent, method, "jsonrpc", "0.3", "1.0", **more)


async def test_calls_are_counted_and_timed():
    metrics = Metrics()
    for seconds in (0.1, 0.2, 1000):
        metrics.call(call(lost=["x", "x"]), seconds)
    seen = await scrape(metrics)
    assert seen["calls_total", "a", "jsonrpc", "0.3", "SendMessage", "ok", "1.0"] == 3
    buckets = [seen["call_duration_seconds_bucket", "a", "send", le] for le in ("0.025", "0.1", "300.0", "+Inf")]
    assert buckets == [0, 1, 2, 3]
    assert seen["call_duration_seconds_sum", "a", "send"] == 1000.3
    assert seen["call_duration_seconds_count", "a", "send"] == 3
    assert seen["lost_fields_total", "a", "x"] == 6
    assert ("first_event_seconds_count", "a") not in seen


async def test_streams_are_timed_apart():
    metrics = Metrics()
    metrics.open_streams("a").inc()
    metrics.open_streams("a").inc()
    metrics.open_streams("a").dec()
    metrics.call(call(Operation.SUBSCRIBE, first_event=0.5, events=7), 90)
    seen = await scrape(metrics)
    assert seen["open_streams", "a"] == 1
    assert seen["stream_events_total", "a"] == 7
    assert seen["first_event_seconds_sum", "a"] == 0.5
    assert seen["call_duration_seconds_sum", "a", "stream"] == 90


async def test_errors_are_counted_by_reason_and_refusals_are_not_timed():
    metrics = Metrics()
    metrics.call(call(outcome="refused", error=GatewayError(Problem.RATE_LIMITED, "")), 0.001)
    for code in (1, 2):
        metrics.call(call(outcome="agent_error", error=AgentError(code, "")), 1)
    seen = await scrape(metrics)
    assert seen["errors_total", "a", "refused", "RATE_LIMITED"] == 1
    assert seen["errors_total", "a", "agent_error", "AGENT_ERROR"] == 2
    assert seen["call_duration_seconds_count", "a", "send"] == 2


async def test_policy_and_held_streams_are_counted():
    metrics = Metrics()
    metrics.call(call(resumes=2, polls=3, sunset=True, hook_seconds=0.5), 1)
    for fault in ("quota", "quota", "overloaded", ""):
        metrics.call(call(error=GatewayError(Problem.UNAVAILABLE, "", fault=fault)), 1)
    seen = await scrape(metrics)
    assert (seen["stream_resumes_total", "a"], seen["task_polls_total", "a"]) == (2, 3)
    assert seen["sunset_calls_total", "a", "0.3"] == 1
    assert (seen["hook_seconds_count", "a"], seen["hook_seconds_sum", "a"]) == (1, 0.5)
    assert {key[2]: count for key, count in seen.items() if key[0] == "faults_total"} == {"quota": 2, "overloaded": 1}


async def test_health_is_read_at_each_scrape():
    metrics = Metrics()
    health = Health(
        True, {'https://id/"\n': False}, {"a": True}, 5, 6, 7, False, ["b\udc80"], [QuotaUse("a", "day", 8, 9)]
    )
    metrics.watch(lambda: health)
    metrics.reloaded(False)
    expected = {
        ("store_up",): 1,
        ("issuer_up", 'https://id/"\n'): 0,
        ("upstream_up", "a"): 1,
        ("buffered_bytes",): 5,
        ("open_calls",): 6,
        ("dropped_log_lines_total",): 7,
        ("draining",): 0,
        ("held_back", "b?"): 1,
        ("quota_used", "a", "day"): 8,
        ("quota_bound", "a", "day"): 9,
        ("config_last_reload_ok",): 0,
        ("config_reloads_total", "failed"): 1,
        ("config_reloads_total", "ok"): 0,
    }
    assert expected.items() <= (await scrape(metrics)).items()

    health = health._replace(store=False, upstreams={}, held_back=(), quotas=())
    metrics.reloaded(True)
    seen = await scrape(metrics)
    assert (seen["store_up",], seen["config_last_reload_ok",]) == (0, 1)
    assert seen["dropped_log_lines_total",] == 7
    assert not {"upstream_up", "held_back", "quota_used", "quota_bound"} & {name for name, *_ in seen}


async def test_the_loop_counts_on_while_a_scrape_renders(monkeypatch):
    rendering, counted = threading.Event(), threading.Event()
    generate = module.generate_latest

    def held(collector):
        rendering.set()
        assert counted.wait(30)
        return generate(collector)

    monkeypatch.setattr(module, "generate_latest", held)
    metrics = Metrics()
    metrics.call(call(), 1)
    scraping = asyncio.create_task(scrape(metrics))
    await asyncio.to_thread(rendering.wait, 30)
    metrics.call(call(), 1)
    counted.set()
    assert (await scraping)["call_duration_seconds_count", "a", "send"] == 2
