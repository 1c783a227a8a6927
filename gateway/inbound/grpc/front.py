"""The gRPC listener's handlers, which turn each RPC into a call."""

import asyncio
import functools
from collections.abc import Callable
from time import monotonic
from typing import Any

import grpc

from gateway.core.requests import Request
from gateway.inbound.calls import Calls, serve
from gateway.inbound.grpc.exchange import Context, Exchange
from gateway.inbound.grpc.peers import address_of, headers_of
from gateway.inbound.http.site import Site
from gateway.inbound.reports import begin_report
from gateway.protocol.bindings.grpc import NAME, PATHS, GrpcEnvelope, Method, check_version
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
        report = begin_report(headers, "", method.dialect.version, address_of(context, site, headers))
        report.binding, report.method = NAME, method.operation
        lease = self._calls.begin(site.limits, report)
        if (seconds := context.time_remaining()) is not None:
            lease.caller_deadline = monotonic() + seconds
        bad_version = check_version(headers.get("a2a-version", "").strip(), method.dialect)
        exchange = Exchange(context, self.site, signature, envelope := GrpcEnvelope(*method), lease)
        request = Request(exchange, envelope, "", headers, lease, report, exchange.headers, bad_version)
        # gRPC cancels this task when the caller leaves. The call has its own task, so that the lease decides its end.
        call = asyncio.create_task(serve(request, exchange))

        def rpc_ended(_: object) -> None:
            lease.caller_left()  # this does nothing to a call that has finished
            call.add_done_callback(lambda _: self._calls.end(lease))

        # After this method returns, gRPC uses the same task to send a whole reply and the status.
        if task := asyncio.current_task():
            task.add_done_callback(rpc_ended)
        await asyncio.shield(call)
        return await exchange.finish()
