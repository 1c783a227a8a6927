"""What a real gateway process reports of real calls."""

import asyncio
from collections import Counter

import pytest

from tests.support.issuer import AUDIENCE, bearer
from tests.support.processes import free_port
from tests.telemetry.peers import V1, Agent, Receiver, attributes, samples, send, until

TRACE, PARENT = "a1" * 16, "b2" * 8
TRACED = {"traceparent": f"00-{TRACE}-{PARENT}-01", "tracestate": "k=v"}


@pytest.fixture
async def agent():
    async with Agent() as agent:
        yield agent


@pytest.fixture
def alice(issuer):
    return V1 | bearer(issuer.token("alice", AUDIENCE, ["ask"], client="app"))


@pytest.fixture
def config(agent, issuer):
    agents = {"echo": {"url": agent.url}, "gone": {"url": f"http://127.0.0.1:{free_port()}"}}
    return {"auth": issuer.auth(), "defaults": {"version": "1.0", "scopes": ["ask"]}, "agents": agents}


async def call_in_every_way(http, gateway, headers):
    """Returns each call's outcome, in order."""
    calls = [
        ("echo", send("private words"), headers, "ok"),
        ("echo", send("private words", "SendStreamingMessage"), headers, "ok"),
        ("echo", send("refuse private words"), headers, "agent_error"),
        ("echo", send("private words"), headers | bearer("private-token"), "refused"),
        ("gone", send("private words"), headers, "upstream_failed"),
    ]
    for name, body, sent, _ in calls:
        async with http.post(f"{gateway.url}/agents/{name}", json=body, headers=sent) as response:
            await response.read()
    return [outcome for *_, outcome in calls]


async def stop(gateway):
    gateway.process.terminate()
    assert await asyncio.to_thread(gateway.process.wait, 60) == 0


def calls_in(gateway):
    return [line for line in gateway.log() if line["message"] == "call"]


async def scrape(http, gateway):
    async with http.get(f"{gateway.admin_url}/metrics") as response:
        return samples(await response.text())


async def test_each_call_is_one_line_without_tokens_or_content(start_gateway, http, config, alice):
    gateway = await start_gateway(config | {"log": {"level": "debug"}})
    outcomes = await call_in_every_way(http, gateway, alice | TRACED)
    await stop(gateway)

    sent, streamed, _, refused, failed = lines = calls_in(gateway)
    assert [line["outcome"] for line in lines] == outcomes
    known = {"agent": "echo", "method": "SendMessage", "dialect": "1.0", "upstream_dialect": "1.0", "client": "app"}
    assert (known | {"address": "127.0.0.1", "trace_id": TRACE}).items() <= sent.items()
    assert "alice" in sent["caller"]
    assert sent["task_id"] != streamed["task_id"]
    assert sent["context_id"] != streamed["context_id"]
    assert streamed["events"] == 2
    assert (refused["status"], refused["reason"]) == (401, "UNAUTHENTICATED")
    assert (failed["level"], failed["delivery"]) == ("warning", "not_sent")
    assert "private" not in gateway.output()
    assert alice["Authorization"][-40:] not in gateway.output()


async def test_an_open_stream_is_a_gauge_and_a_caller_that_leaves_is_logged_once(
    start_gateway, http, config, alice, agent
):
    gateway = await start_gateway(config)
    agent.flowing.clear()
    body = send(method="SendStreamingMessage")
    async with http.post(f"{gateway.url}/agents/echo", json=body, headers=alice) as response:
        await response.content.readline()
        seen = await scrape(http, gateway)
        assert (seen["open_streams", "echo"], seen["open_calls",]) == (1, 1)
        response.close()
    await until(lambda: calls_in(gateway))
    seen = await scrape(http, gateway)
    assert (seen["open_streams", "echo"], seen["open_calls",], seen["buffered_bytes",]) == (0, 0, 0)
    assert seen["first_event_seconds_count", "echo"] == 1
    await stop(gateway)
    assert [line["outcome"] for line in calls_in(gateway)] == ["disconnected"]


async def test_a_field_that_translation_drops_is_counted(start_gateway, http, config, alice):
    gateway = await start_gateway(config)
    message = {"kind": "message", "messageId": "m", "role": "user", "parts": [{"kind": "text", "text": "hello"}]}
    body = {"jsonrpc": "2.0", "id": 1, "method": "message/send", "params": {"message": message}}
    async with http.post(f"{gateway.url}/agents/echo", json=body, headers=alice | {"A2A-Version": "0.3"}) as response:
        assert "result" in await response.json()
    [line] = await until(lambda: calls_in(gateway))
    seen = await scrape(http, gateway)
    assert seen["lost_fields_total", "echo", *line["lost"]] == 1
    assert seen["calls_total", "echo", "jsonrpc", "0.3", "SendMessage", "ok", "1.0"] == 1


@pytest.mark.parametrize("wildcard", [False, True])
async def test_no_caller_can_make_a_label_value(start_gateway, http, config, issuer, agent, wildcard):
    if wildcard:
        config["agents"]["*"] = {"url": f"{agent.url}/any/{{id}}"}
    gateway = await start_gateway(config)
    chosen = bearer(issuer.token("chosen", AUDIENCE, ["ask"], client="chosen"))
    foreign = bearer(issuer.token("chosen", AUDIENCE, ["ask"], iss=f"{issuer.url}/chosen"))
    odd = send()
    odd["params"]["chosen"] = odd["params"]["message"]["chosen"] = "chosen"
    requests = [
        (verb, f"{gateway.url}/agents/{name}{path}", body, token | {"A2A-Version": version})
        for name in ("echo", "chosen")
        for token in (chosen, foreign, {})
        for version in ("1.0", "0.3", "77.77", "1.0.77", "chosen")
        for verb, path, body in [
            ("POST", "", odd),
            ("POST", "", send(method="chosen")),
            ("POST", "/a2a/v77.77", odd),
            ("POST", "/tasks/chosen:chosen", {}),
            ("GET", "/tasks/chosen", None),
            ("GET", "/.well-known/agent-card.json", None),
            ("PROPFIND", "", None),
        ]
    ]
    requests += [("POST", f"{gateway.url}{path}", {}, chosen) for path in ("/chosen", "/push/chosen")]
    for verb, url, body, headers in requests:
        async with http.request(verb, url, json=body, headers=headers) as response:
            await response.read()
    await until(lambda: len(calls_in(gateway)) == len(requests))

    seen = await scrape(http, gateway)
    assert sum(count for (name, *_), count in seen.items() if name == "calls_total") == len(requests)
    values = {value for _, *labels in seen for value in labels} - {issuer.url}
    assert [value for value in values if "chosen" in value or "77" in value or "PROPFIND" in value] == []
    assert ("*" in values) == wildcard


async def test_each_call_is_one_span_between_the_caller_and_the_upstream(start_gateway, http, config, alice, agent):
    async with Receiver() as receiver:
        gateway = await start_gateway(config | {"tracing": {"otlp_endpoint": receiver.url}})
        outcomes = await call_in_every_way(http, gateway, alice | TRACED)
        await stop(gateway)

    spans = sorted(receiver.spans, key=lambda span: span.start_time_unix_nano)
    assert [attributes(span)["a2a.outcome"] for span in spans] == outcomes
    assert Counter((span.trace_id.hex(), span.parent_span_id.hex()) for span in spans) == {(TRACE, PARENT): 5}
    assert [(headers["traceparent"], headers["tracestate"]) for headers in agent.headers] == [
        (f"00-{TRACE}-{span.span_id.hex()}-01", "k=v") for span in spans[:3]
    ]
    assert "private" not in str(spans)


async def test_a_collector_that_is_down_fails_neither_calls_nor_the_exit(start_gateway, http, config, alice):
    gateway = await start_gateway(config | {"tracing": {"otlp_endpoint": f"http://127.0.0.1:{free_port()}"}})
    outcomes = await call_in_every_way(http, gateway, alice)
    await stop(gateway)
    assert [line["outcome"] for line in calls_in(gateway)] == outcomes


async def test_with_tracing_off_the_context_passes_and_the_sdk_is_not_loaded(start_gateway, http, config, alice, agent):
    gateway = await start_gateway(config, env={"PYTHONPROFILEIMPORTTIME": "1"})
    await call_in_every_way(http, gateway, alice | TRACED)
    assert {name: agent.headers[0][name] for name in TRACED} == TRACED
    assert "gateway.telemetry.logs" in gateway.output()
    assert "opentelemetry" not in gateway.output()
