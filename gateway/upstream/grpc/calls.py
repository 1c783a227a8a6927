"""One call over gRPC. Its messages and its status are given as the JSON that REST would have sent."""

import asyncio
import math
import re
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any

import grpc
from google.protobuf.message import Message
from multidict import CIMultiDict
from yarl import URL

from gateway.bounds.leases import Lease
from gateway.config.agent import Agent
from gateway.protocol import jsontext
from gateway.protocol.bindings.binding import Request
from gateway.protocol.dialects.shapes import Reading, Unreadable
from gateway.protocol.errors import GatewayError, Problem
from gateway.transcoding import details, weighing
from gateway.transcoding.methods import SIGNATURES
from gateway.transcoding.writing import from_json
from gateway.upstream.errors import TOO_SLOW, Broken, Dropped
from gateway.upstream.grpc.channels import Channel, Server
from gateway.upstream.replicas import Replica
from gateway.upstream.transport import LINGER_SECONDS, GrpcPort, Sign, too_large

Code = grpc.StatusCode

_STATUSES = {Code.UNAUTHENTICATED: 401, Code.PERMISSION_DENIED: 403, Code.RESOURCE_EXHAUSTED: 429}
_AGENT_ERROR = 500
# gRPC's libraries use the status of a rate limit for a message that is too large, and only their words tell them apart.
_REQUEST_TOO_LARGE = re.compile("received message.* larger than|message exceeds maximum size", re.IGNORECASE)
_REPLY_TOO_LARGE = re.compile("message.* larger than|metadata size exceeds", re.IGNORECASE)
# A call that a load balancer has reset can also be recognised only by its message, as its status varies.
_RESET = re.compile("RST_STREAM|^Stream removed|GOAWAY")
# A subscription may be silent from its start, and gRPC servers send their headers only with the first event.
_OPENING_SECONDS = 0.25
# The upstream is told a slightly later deadline, so that the gateway ends the call first and knows why.
_DEADLINE_SLACK_SECONDS = 0.1
_KEY = re.compile(r"(?!grpc-)[0-9a-z_.-]+(?<!-bin)")
_MAX_SERVERS = 256


class GrpcTransport:
    """The host is always a replica's own, whatever the card says."""

    def __init__(self, config: Agent, port: GrpcPort) -> None:
        self._config, self._port = config, port
        self._servers: dict[tuple[str, int], Server] = {}

    def _server(self, replica: Replica, message_bytes: int) -> Server:
        if (key := (replica.origin, message_bytes)) not in self._servers:
            if len(self._servers) >= _MAX_SERVERS:  # addresses from DNS come and go
                del self._servers[next(iter(self._servers))]
            own = URL(replica.origin)
            origin = own.with_scheme("https" if self._port.tls else own.scheme).with_port(self._port.number or own.port)
            self._servers[key] = Server(self._config, origin, replica.host, message_bytes)
        return self._servers[key]

    async def connect(self, replica: Replica) -> None:
        """Raises `NotConnected`."""
        (await self._server(replica, 0).take()).release()

    async def send(
        self,
        replica: Replica,
        target: str,
        request: Request,
        headers: CIMultiDict[str],
        lease: Lease,
        *,
        streaming: bool,
        sign: Sign | None,
        on_sent: Callable[[], None],
    ) -> "GrpcReply":
        if sign:
            raise _misconfigured("`credentials` that sign each request cannot be used over gRPC")
        signature, metadata = SIGNATURES[request.path], _metadata(headers)
        base64_files = self._config.grpc_files == "base64"
        try:
            reading = Reading(True, False, lease.report.lost, base64_files=base64_files)
            data = await lease.memory.work(from_json, signature.request, request.body, reading)
        except Unreadable as error:
            message = f"This agent is reached over gRPC, and {error.describe('params')}."
            cause = "gRPC cannot carry a value in the params"  # the message may quote that value
            raise GatewayError(Problem.INVALID_PARAMS, message, cause=cause) from None
        channel = await self._server(replica, _message_limit(lease, streaming=streaming)).take()
        # A stream's deadline moves with each event, so only the caller's can be told in advance.
        deadline = lease.caller_deadline if streaming else min(lease.caller_deadline, lease.due + 1)
        seconds = None if deadline == math.inf else deadline - monotonic() + _DEADLINE_SLACK_SECONDS
        # On the wire a reply is a stream of one message. Called as that, it is read only when it is asked for.
        method: Any = channel.grpc.unary_stream(request.path)
        on_sent()
        call = method(data, metadata=metadata, timeout=seconds)
        reading = Reading(False, False, lease.report.lost, base64_files=base64_files)
        reply = GrpcReply(call, channel, signature.reply, reading, lease, streaming=streaming)
        try:
            await reply.open(_OPENING_SECONDS if streaming and "Subscri" in request.path else None)
        except BaseException:
            reply.close(finished=False)
            raise
        return reply


def _message_limit(lease: Lease, *, streaming: bool) -> int:
    """The channel's limit, by which gRPC refuses a larger message before it takes it in."""
    return lease.limits.event_bytes if streaming else lease.limits.body_bytes


def _metadata(headers: CIMultiDict[str]) -> tuple[tuple[str, str], ...]:
    metadata = tuple((name.lower(), value) for name, value in headers.items())
    for name, value in metadata:
        if not (_KEY.fullmatch(name) and value.isascii() and value.isprintable()):
            raise _misconfigured(f"gRPC cannot carry the header {name}: its name is reserved, or it is not plain ASCII")
    return metadata


def _misconfigured(cause: str) -> GatewayError:
    message = "The gateway cannot call this agent as it is configured. Tell the gateway's operator."
    return GatewayError(Problem.CREDENTIAL_FAILED, message, cause=cause, remedy="Use another `binding`, or remove it.")


class GrpcReply:
    """The first message is read ahead, since a refusal takes its place and decides `status`."""

    __slots__ = (
        "_ahead",
        "_begun",
        "_call",
        "_channel",
        "_kind",
        "_lease",
        "_pending",
        "_reading",
        "_streaming",
        "headers",
        "status",
        "unfinished",
    )

    def __init__(
        self, call: Any, channel: Channel, kind: type[Message], reading: Reading, lease: Lease, *, streaming: bool
    ) -> None:
        self._call, self._kind, self._lease, self._streaming = call, kind, lease, streaming
        self._reading = reading
        self._channel: Channel | None = channel
        self._pending: asyncio.Task[bytes | None] | None = None
        self._ahead: list[bytes] = []
        self._begun = False
        self.status, self.unfinished = 200, 0
        self.headers: CIMultiDict[str] = CIMultiDict()

    @property
    def labelled(self) -> bool:
        return self.status == 200

    async def open(self, read_timeout: float | None) -> None:
        try:
            first = await self._receive(read_timeout)
        except TimeoutError:
            return
        except grpc.aio.AioRpcError as error:
            self.status, refusal = self._explain(error, opened=False)
            self._ahead.append(refusal)
            return
        self._add_headers(await self._call.initial_metadata())
        if not self._streaming:
            self._add_headers(await self._call.trailing_metadata())
        if first is not None:
            self._ahead.append(text := await self._transcode(first))
            self.unfinished = len(text)  # a stream keeps this much counted until it has asked for the event

    async def body(self) -> jsontext.Buffer:
        return self._ahead.pop() if self._ahead else b""

    async def events(self, read_timeout: float | None) -> list[jsontext.Buffer] | None:
        if self._ahead:
            self.unfinished = 0
            return [self._ahead.pop()]
        try:
            data = await self._receive(read_timeout) if self._channel or self._pending else None
        except grpc.aio.AioRpcError as error:
            return [self._explain(error, opened=True)[1]]
        return None if data is None else [await self._transcode(data)]

    async def _receive(self, read_timeout: float | None) -> bytes | None:
        """Cancelling a gRPC read cancels the whole call, so a read with a timeout runs as its own task."""
        if read_timeout is not None:
            self._pending = self._pending or asyncio.create_task(self._read())
            if not (await asyncio.wait([self._pending], timeout=read_timeout))[0]:
                raise TimeoutError
        pending, self._pending = self._pending, None
        return await (pending or self._read())

    async def _read(self) -> bytes | None:
        try:
            data = await (self._read_later_event() if self._begun else self._read_first())
        except grpc.aio.AioRpcError:
            self._release()
            if monotonic() >= self._lease.caller_deadline:
                # The caller's own deadline ended the call, so the agent must not be blamed for this error.
                self._lease.caller_left()
                await asyncio.sleep(0)  # the abort takes effect here
            raise
        if data is None or not self._streaming:
            self._release()
        return data

    async def _read_later_event(self) -> bytes | None:
        """Nothing shows that an event is coming, so it cannot be counted before it is whole."""
        lease, data = self._lease, await self._call.read()
        if not isinstance(data, bytes):
            return None
        if await lease.leases.grpc_messages.count_event(len(data), lease.memory, lease.report.agent):
            return data
        self.unfinished = len(data)  # the stream was cut inside this event
        del data  # the error's traceback keeps this frame
        raise Dropped("no room for an event (`limits.buffered_bytes`)")

    async def _read_first(self) -> bytes | None:
        """The headers show that the agent has begun to answer. So no call takes a place while its agent works."""
        call, lease, self._begun = self._call, self._lease, True
        await call.initial_metadata()
        if self._streaming:
            return await lease.leases.grpc_messages.first_events.receive(call.read, lease, lease.report.agent)
        data = await lease.leases.grpc_messages.replies.receive(call.read, lease, lease.report.agent)
        if await call.code() is not Code.OK:
            await call.read()  # raises the error that followed the message
        return data

    async def _transcode(self, data: bytes) -> bytes:
        lease, kind = self._lease, self._kind
        try:
            text, _ = await weighing.to_json_within(lease.memory, kind, data, self._reading, wait_for_room=True)
        except Unreadable as error:
            raise GatewayError(Problem.INVALID_AGENT_RESPONSE, f"The agent's reply {error}.") from None
        return text

    def _explain(self, error: grpc.aio.AioRpcError, *, opened: bool) -> tuple[int, bytes]:
        """The status and body of the agent's error. Raises if it is not the agent's."""
        code, message = error.code(), error.details() or ""
        # In an open stream this status comes from a proxy's limit on its length, so it counts as a broken connection.
        if code is Code.DEADLINE_EXCEEDED and not opened:
            raise TOO_SLOW.copy()
        if code in (Code.UNAVAILABLE, Code.CANCELLED, Code.DEADLINE_EXCEEDED):
            raise Broken(f"gRPC {code.name}")  # its message may be the agent's, and quote a secret
        status = _STATUSES.get(code, _AGENT_ERROR)
        if status == 429 and f"vs. {_message_limit(self._lease, streaming=self._streaming)})" in message:
            raise too_large(self._lease, event=self._streaming)
        if status == 429 and _REQUEST_TOO_LARGE.search(message):
            status = 413
        elif status == 429 and _REPLY_TOO_LARGE.search(message):
            status = _AGENT_ERROR
        elif _RESET.search(message):
            raise Broken(f"gRPC {code.name}: the call was reset")
        trailers: Any = error.trailing_metadata() or ()
        self._add_headers([*(error.initial_metadata() or ()), *trailers])
        found = [it for name, value in trailers if name == details.TRAILER for it in details.unpack(value)]
        for detail in found:
            if detail["@type"] == details.RETRY_INFO and "retryDelay" in detail:
                self.headers["Retry-After"] = str(math.ceil(float(detail["retryDelay"].removesuffix("s"))))
        return status, jsontext.write({"error": {"status": code.name, "message": message, "details": found}})

    def _add_headers(self, metadata: Iterable[tuple[str, str | bytes]]) -> None:
        self.headers.extend([(name, value) for name, value in metadata if isinstance(value, str)])

    def _release(self) -> None:
        if self._channel:
            self._channel.release()
            self._channel = None

    def close(self, *, finished: bool) -> None:
        if self._pending:
            self._pending.cancel()
            self._pending.add_done_callback(lambda task: task.cancelled() or task.exception())
        if finished and not self._call.done():  # a cancellation could reach the agent before it has tidied up
            asyncio.get_running_loop().call_later(LINGER_SECONDS, self._call.cancel)
        else:
            self._call.cancel()
        self._release()

    def discard_connection(self) -> None:
        """The channel stays: each call has an HTTP/2 stream of its own, so no reply can reach another call."""
