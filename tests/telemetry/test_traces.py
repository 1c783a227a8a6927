import asyncio

import pytest
from opentelemetry import trace
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from gateway.protocol.errors import GatewayError, Problem
from gateway.telemetry.call import CallReport
from gateway.telemetry.traces import Tracer
from tests.telemetry.peers import Receiver, attributes

TRACE, PARENT = "a1" * 16, "b2" * 8


async def export(*calls, path=""):
    async with Receiver() as receiver:
        tracer = Tracer(receiver.url + path)
        for call in calls:
            tracer.begin(call)
            tracer.end(call)
        await asyncio.to_thread(tracer.close)
    return receiver


async def test_a_span_lies_between_the_callers_and_the_upstreams():
    call = CallReport(
        "r", 0, "a", "GetTask", traceparent=f"00-{TRACE}-{PARENT}-01", tracestate="k=v", task_id="t\udc80"
    )
    receiver = await export(call)
    [span] = receiver.spans
    assert (span.trace_id.hex(), span.parent_span_id.hex()) == (TRACE, PARENT)
    assert (call.traceparent, call.tracestate) == (f"00-{TRACE}-{span.span_id.hex()}-01", "k=v")
    assert (span.name, span.kind, span.status.code) == ("GetTask", Span.SPAN_KIND_SERVER, Status.STATUS_CODE_UNSET)
    assert attributes(span)["a2a.task.id"] == "t?"
    assert receiver.resource["service.name"] == "a2a-gateway"
    assert isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider)


@pytest.mark.parametrize("traceparent", ["", "nonsense", f"00-{'0' * 32}-{PARENT}-01"])
async def test_without_a_valid_parent_a_trace_begins(traceparent):
    call = CallReport("r", 0, traceparent=traceparent, tracestate="k=v")
    [span] = (await export(call)).spans
    assert not span.parent_span_id
    assert call.traceparent.startswith(f"00-{span.trace_id.hex()}-{span.span_id.hex()}-")
    assert call.tracestate == ""


async def test_a_trace_that_the_caller_does_not_sample_is_passed_on_unrecorded():
    call = CallReport("r", 0, traceparent=f"00-{TRACE}-{PARENT}-00")
    assert (await export(call)).spans == []
    assert call.traceparent.split("-")[1::2] == [TRACE, "00"]


async def test_a_malformed_tracestate_is_dropped_without_a_log_line(caplog):
    call = CallReport("r", 0, traceparent=f"00-{TRACE}-{PARENT}-01", tracestate="NOT VALID")
    await export(call)
    assert (call.tracestate, caplog.text) == ("", "")


async def test_a_failure_marks_the_span_and_a_refusal_does_not():
    failed = CallReport("r", 0, outcome="upstream_failed", error=GatewayError(Problem.UPSTREAM_FAILED, ""))
    refused = CallReport("r", 0, outcome="refused", error=GatewayError(Problem.FORBIDDEN, ""))
    assert [(span.status.code, attributes(span)["error.type"]) for span in (await export(failed, refused)).spans] == [
        (Status.STATUS_CODE_ERROR, "UPSTREAM_FAILED"),
        (Status.STATUS_CODE_UNSET, "FORBIDDEN"),
    ]


async def test_a_span_has_the_names_of_opentelemetrys_conventions_for_a2a():
    ids = {"task_id": "t", "context_id": "c", "message_id": "m"}
    call = CallReport("r", 0, "a", "SendMessage", dialect="0.3", state="TASK_STATE_WORKING", **ids)
    [span] = (await export(call)).spans
    assert span.name == "SendMessage"
    assert (
        attributes(span).items()
        >= {
            "a2a.agent": "a",
            "a2a.method.name": "SendMessage",
            "a2a.protocol.version": "0.3",
            "a2a.message.id": "m",
            "a2a.task.id": "t",
            "a2a.task.state": "TASK_STATE_WORKING",
            "gen_ai.conversation.id": "c",
        }.items()
    )


async def test_a_span_says_why_its_call_failed_without_the_errors_message():
    why = {"cause": "c" * 1000, "fault": "certificate", "remedy": "set `tls.ca_file`"}
    error = GatewayError(Problem.UPSTREAM_FAILED, "quoted content", facts={"delivery": "not_sent"}, **why)
    known = {"hops": 1, "replica": "https://one", "resumes": 2, "polls": 3}
    [span] = (await export(CallReport("r", 0, error=error, **known))).spans
    wanted = why | known | {"party": "upstream", "delivery": "not_sent"}
    assert {name: attributes(span)[f"a2a.{name}"] for name in wanted} == wanted
    assert b"quoted content" not in span.SerializeToString()


@pytest.mark.parametrize(("given", "used"), [("", "/v1/traces"), ("/", "/v1/traces"), ("/otlp/in", "/otlp/in")])
async def test_an_endpoint_without_a_path_gets_the_standard_one(given, used):
    assert (await export(CallReport("r", 0), path=given)).paths == [used]


async def test_the_service_can_be_renamed(monkeypatch):
    monkeypatch.setenv("OTEL_SERVICE_NAME", "edge")
    assert (await export(CallReport("r", 0))).resource["service.name"] == "edge"
