"""The caller's side of a call: reading its body and writing its reply, each under a deadline."""

import asyncio
import math
import re
from time import monotonic

from aiohttp import web

from gateway.protocol import jsontext, sse
from gateway.protocol.bindings.binding import EVENT_STREAM, Envelope
from gateway.protocol.bindings.jsonrpc import PEEK_BYTES, JsonRpcEnvelope
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.operations import STREAMS, Operation
from gateway.proxy.exchange import LARGE_BYTES, Exchange

STALLED_UPLOAD = GatewayError(
    Problem.REQUEST_TIMEOUT, "The body came too slowly (`limits.read_seconds`, `limits.upload_seconds`)."
)
STALLED_READER = GatewayError(Problem.REQUEST_TIMEOUT, "The caller stopped reading.", cause="limits.write_seconds")

_STREAM_HEADERS = {"Content-Type": EVENT_STREAM, "Cache-Control": "no-cache, no-transform", "X-Accel-Buffering": "no"}
_SLICE = 1 << 18
_PEEK_SECONDS = 1
_CLOSING_SECONDS = 0.5
_UNQUOTABLE = re.compile(r"[^ !#-\[\]-~]")
_commenting: set[asyncio.Task[None]] = set()


async def read_body(exchange: Exchange) -> jsontext.Buffer:
    request, limits = exchange.request, exchange.limits
    if (request.content_length or 0) > limits.body_bytes:
        raise _too_large(limits.body_bytes)
    exchange.unread = False
    content = request.content
    if not content.is_eof() and _awaits_permission(request):
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        request.writer.output_size = 0
    body = bytearray()
    end = exchange.call.started + limits.upload_seconds
    try:
        while not content.at_eof():
            exchange.deadline, exchange.overdue = min(monotonic() + limits.read_seconds, end), STALLED_UPLOAD
            chunk = await content.readany()
            body += chunk
            if len(body) > limits.body_bytes:
                raise _too_large(limits.body_bytes)
            if not exchange.hold(len(chunk)):
                await exchange.make_room(len(chunk), 0)
        exchange.deadline = math.inf
        if len(body) > LARGE_BYTES:
            await exchange.weigh(body, 0)
    except BaseException as error:
        _salvage_id(exchange, body)
        if isinstance(error, web.RequestPayloadError):
            message = "The body does not match its `Content-Encoding` or `Transfer-Encoding`."
            raise GatewayError(Problem.PARSE_ERROR, message) from None
        raise
    return body


def _too_large(limit: int) -> GatewayError:
    return GatewayError(Problem.TOO_LARGE, f"The body is over the limit of {limit} bytes (`limits.body_bytes`).")


def _awaits_permission(request: web.BaseRequest) -> bool:
    return request.headers.get("Expect", "").lower() == "100-continue"


def _salvage_id(exchange: Exchange, body: jsontext.Buffer) -> None:
    if isinstance(exchange.envelope, JsonRpcEnvelope):
        exchange.envelope.id = jsontext.find_id(body[:PEEK_BYTES])


async def _peek(exchange: Exchange) -> None:
    """Read the start of a refused call, for its id."""
    content, start = exchange.request.content, bytearray()
    if content.at_eof() or (not content.is_eof() and _awaits_permission(exchange.request)):
        return
    exchange.expect(_PEEK_SECONDS, STALLED_UPLOAD)
    try:
        while len(start) < PEEK_BYTES and not content.at_eof():
            start += await content.read(PEEK_BYTES - len(start))
    except web.RequestPayloadError:
        pass
    except asyncio.CancelledError:
        if not exchange.interruption():
            raise
    _salvage_id(exchange, start)


async def respond(exchange: Exchange, status: int, body: bytes, content_type: str) -> None:
    exchange.headers["Content-Type"] = content_type
    # Unlike a StreamResponse, a Response sends its headers and a small body in one write.
    small = len(body) <= _SLICE
    if not small:
        exchange.headers["Content-Length"] = str(len(body))
    response = web.Response(body=body if small else None, status=status, headers=exchange.headers)
    await _begin(exchange, response)
    if not small and exchange.request.method != "HEAD":
        await write(exchange, body)
    await end(exchange)


async def _begin(exchange: Exchange, response: web.StreamResponse) -> web.StreamResponse:
    exchange.response, exchange.call.status = response, response.status
    if exchange.all.draining or not exchange.request.content.is_eof():
        response.force_close()
    await response.prepare(exchange.request)
    return response


async def write(exchange: Exchange, data: bytes) -> None:
    """Write to the reply, which begins as a stream if it has not begun. A slow caller makes this wait."""
    exchange.quiet_at = math.inf
    response = await _begin_stream(exchange) if exchange.response is None else exchange.response
    exchange.writing, start = True, 0
    while start < len(data):
        exchange.expect(exchange.limits.write_seconds, STALLED_READER)
        await response.write(data[start : (start := start + _SLICE)])
    exchange.writing = False


async def _begin_stream(exchange: Exchange) -> web.StreamResponse:
    return await _begin(exchange, web.StreamResponse(headers=exchange.headers | _STREAM_HEADERS))


async def end(exchange: Exchange) -> None:
    assert exchange.response is not None
    exchange.quiet_at, exchange.writing = math.inf, True
    exchange.expect(exchange.limits.write_seconds, STALLED_READER)
    await exchange.response.write_eof()


def keep_alive(exchange: Exchange) -> None:
    """Send a comment while the call's own task waits for the upstream."""

    async def comment(due: float) -> None:
        if exchange.quiet_at == due and exchange.on_quiet:  # or the call has moved on, and may be inside an event
            response = await _begin_stream(exchange) if exchange.response is None else exchange.response
            await response.write(sse.COMMENT)

    exchange.quiet_at = monotonic() + exchange.limits.keepalive_seconds
    task = asyncio.create_task(comment(exchange.quiet_at))
    _commenting.add(task)
    task.add_done_callback(_commented)


def _commented(task: asyncio.Task[None]) -> None:
    _commenting.discard(task)
    if not task.cancelled():
        task.exception()  # a caller that has left is the call's own task's to notice


def _refuses_in_a_frame(envelope: Envelope) -> bool:
    """Clients of a streaming call may read nothing but frames; the 0.3 SDK loses the code of a JSON error.

    1.0's conformance kit, though, takes any stream for a subscription that was granted.
    """
    return envelope.operation in STREAMS and not (envelope.dialect.major and envelope.operation is Operation.SUBSCRIBE)


async def refuse(exchange: Exchange, error: GatewayError, resource_metadata: str) -> None:
    """Tell the caller of `error`, in its binding: inside the stream if one has begun."""
    envelope, request = exchange.envelope, exchange.request
    if exchange.unread:
        await _peek(exchange)
    status, body = envelope.error(error, exchange.call.request_id)
    if exchange.response is not None or (status == 200 and _refuses_in_a_frame(envelope)):
        await write(exchange, envelope.error_frame(body))
        await end(exchange)
        return
    if error.retry_after is not None:
        exchange.headers["Retry-After"] = str(max(1, math.ceil(error.retry_after)))
    if error.challenge is not None:
        parameters = {"realm": "a2a-gateway", **error.challenge}
        if resource_metadata:
            parameters["resource_metadata"] = resource_metadata
        quoted = (f'{name}="{_UNQUOTABLE.sub("?", value[:4096])}"' for name, value in parameters.items())
        exchange.headers["WWW-Authenticate"] = "Bearer " + ", ".join(quoted)
    await respond(exchange, status, body, envelope.content_type)
    # aiohttp reads on so that the caller can finish sending. That is for nothing if it has stalled, and dear if the
    # rest must be inflated. Closing at once could destroy the reply unread.
    hopeless = error.problem is Problem.REQUEST_TIMEOUT or "Content-Encoding" in request.headers
    if hopeless and not request.content.is_eof() and request.transport:
        asyncio.get_running_loop().call_later(_CLOSING_SECONDS, request.transport.close)
