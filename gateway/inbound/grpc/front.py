"""The gRPC listener's handlers, which turn each RPC into a call."""

import asyncio
import contextlib
import functools
from collections.abc import Callable
from time import monotonic
from typing import Any

import grpc

from gateway.bounds.leases import STALLED_READER
from gateway.core.requests import Request
from gateway.inbound.calls import Calls, serve
from gateway.inbound.grpc.exchange import Context, Exchange, choose_agent
from gateway.inbound.grpc.peers import address_of, headers_of
from gateway.inbound.http.site import Site
from gateway.inbound.reports import begin_report
from gateway.protocol.bindings.grpc import NAME, PATHS, GrpcEnvelope, Method, check_version
from gateway.protocol.errors import GatewayError
from gateway.protocol.operations import STREAMS
from gateway.transcoding.methods import SIGNATURES, Signature


class Front(grpc.GenericRpcHandler):
    """`site` returns the current configuration's site."""

    def __init__(self, site: Callable[[], Site], calls: Calls) -> None:
        self.site, self._calls = site, calls
        self._handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {}
        for method, path in PATHS.items():
            # Each request is served as a stream of one message, so that gRPC reads it only when the gateway asks.
            streams = method.operation in STREAMS
            handler = grpc.stream_stream_rpc_method_handler if streams else grpc.stream_unary_rpc_method_handler
            self._handlers[path] = handler(functools.partial(self._handle, method, SIGNATURES[path]))

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        return self._handlers.get(handler_call_details.method)

    async def _handle(self, method: Method, signature: Signature, _: object, context: Context) -> bytes:
        site, headers = self.site(), headers_of(context)
        report = begin_report(headers, method.dialect.version, address_of(context, site, headers))
        report.binding, report.method = NAME, method.operation
        # A call may be refused before its message is read. Until then, it is for the agent that its metadata implies.
        choose_agent(site.core.agents, report, headers, "")
        lease = self._calls.begin(site.limits, report)
        if (seconds := context.time_remaining()) is not None:
            lease.caller_deadline = monotonic() + seconds
        bad_version = check_version(headers.get("a2a-version", "").strip(), method.dialect)
        exchange = Exchange(context, self.site, signature, envelope := GrpcEnvelope(*method), lease)
        request = Request(exchange, envelope, "", headers, lease, report, exchange.headers, bad_version)
        answered, rpc_ended = asyncio.Event(), asyncio.Event()

        def note_end(_: object) -> None:
            rpc_ended.set()
            if not answered.is_set():
                lease.caller_left()

        # gRPC cancels this task when the caller leaves. The call has its own task, so that the lease decides its end.
        call = asyncio.create_task(self._run(request, exchange, answered, rpc_ended))
        # After this method returns, gRPC uses the same task to send a whole reply and the status.
        if task := asyncio.current_task():
            task.add_done_callback(note_end)
        await answered.wait()
        if call.done():
            call.result()  # raises if the call failed in a way that `serve` could not answer
        return await exchange.finish()

    async def _run(
        self, request: Request, exchange: Exchange, answered: asyncio.Event, rpc_ended: asyncio.Event
    ) -> None:
        lease = request.lease
        try:
            await serve(request, exchange)
            answered.set()
            # Do not wait again for a caller that has stalled. If it resumes reading, gRPC still sends it the status.
            seconds, lease.writing = 0 if lease.writing else lease.limits.write_seconds, True
            with contextlib.suppress(GatewayError), lease.deadline(seconds, STALLED_READER):
                await rpc_ended.wait()
        finally:
            answered.set()
            self._calls.end(lease)
        await rpc_ended.wait()
        exchange.note_sent()
