"""One OpenTelemetry span for each call, exported in batches over OTLP/HTTP.

A span and its attributes take their names from OpenTelemetry's draft conventions for A2A, where those have one.

This module needs the `tracing` extra and is imported only when tracing is on. It sets no global provider. The SDK's
own variables apply, such as `OTEL_SERVICE_NAME`, `OTEL_TRACES_SAMPLER` and `OTEL_EXPORTER_OTLP_HEADERS`.
"""

import logging
import threading

from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import SERVICE_NAME, OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, set_span_in_context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator
from yarl import URL

from gateway.telemetry.call import FAILURES, MAX_MESSAGE, MAX_VALUE, CallReport

CLOSE_SECONDS = 3


class Tracer:
    def __init__(self, endpoint: str) -> None:
        url = URL(endpoint)
        if url.path == "/":
            endpoint = str(url.with_path("/v1/traces", keep_query=True))
        resource = Resource.create({SERVICE_NAME: "a2a-gateway"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter(endpoint)))
        self._tracer = self._provider.get_tracer("a2a-gateway")
        self._w3c = TraceContextTextMapPropagator()
        # It would quote each malformed `tracestate`, so that callers could write to the log at will.
        logging.getLogger("opentelemetry.trace.span").setLevel(logging.ERROR)

    def begin(self, call: CallReport) -> None:
        """Start the span under the caller's, and make it the parent that the upstream is shown."""
        parent = self._w3c.extract({"traceparent": call.traceparent, "tracestate": call.tracestate}, Context())
        call.span = span = self._tracer.start_span("call", parent, SpanKind.SERVER)
        onward: dict[str, str] = {}
        self._w3c.inject(onward, set_span_in_context(span, parent))
        call.traceparent = onward.get("traceparent", "")
        call.tracestate = onward.get("tracestate", "")

    def end(self, call: CallReport) -> None:
        span = call.span
        if not isinstance(span, Span) or not span.is_recording():
            return
        span.update_name(call.method or "call")
        texts = {
            "a2a.request_id": call.request_id,
            "a2a.agent": call.agent,
            "a2a.method.name": call.method,
            "a2a.binding": call.binding,
            "a2a.protocol.version": call.dialect,
            "a2a.upstream_dialect": call.upstream_dialect,
            "a2a.outcome": call.outcome,
            "a2a.client": call.client,
            "a2a.task.id": call.task_id,
            "gen_ai.conversation.id": call.context_id,
            "a2a.message.id": call.message_id,
            "a2a.task.state": call.state,
            "a2a.replica": call.replica,
            "enduser.id": call.caller,
            "client.address": call.address,
        }
        texts = {name: text[:MAX_VALUE] for name, text in texts.items()}
        if (error := call.error) is not None:  # never its `message`, which may quote a token or content
            texts |= {
                "error.type": error.problem.name,
                "a2a.party": error.problem.party,
                "a2a.fault": error.fault,
                "a2a.cause": error.cause[:MAX_MESSAGE],
                "a2a.remedy": error.remedy[:MAX_MESSAGE],
                "a2a.delivery": error.facts.get("delivery", ""),
            }
        numbers = {
            "http.response.status_code": call.status,
            "a2a.hops": call.hops,
            "a2a.events": call.events,
            "a2a.resumes": call.resumes,
            "a2a.polls": call.polls,
            "a2a.sunset": call.sunset,
            "a2a.hook_ms": call.hook_seconds * 1000,
        }
        # Protobuf cannot hold a lone surrogate.
        span.set_attributes({name: text.encode(errors="replace").decode() for name, text in texts.items() if text})
        span.set_attributes({name: number for name, number in numbers.items() if number})
        if call.outcome in FAILURES:
            span.set_status(StatusCode.ERROR)
        span.end()

    def close(self) -> None:
        """Export what is queued. The SDK would wait half a minute for a collector that is down; this waits less."""
        closing = threading.Thread(target=self._provider.shutdown, name="trace-closer", daemon=True)
        closing.start()
        closing.join(CLOSE_SECONDS)
