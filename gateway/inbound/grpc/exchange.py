"""The caller's side of one RPC: reading its message and writing its replies, each under a deadline."""

import contextlib
import math
from collections.abc import Callable, Hashable, Mapping
from time import monotonic
from typing import TypeAlias

import grpc
from msgspec.structs import replace

from gateway.agents.directory import Agents
from gateway.bounds.fairness import Claim
from gateway.bounds.leases import STALLED_READER, Lease
from gateway.bounds.memory import SMALL_BYTES
from gateway.core.requests import Events, Reply, Request, Result
from gateway.inbound.http.site import Site
from gateway.protocol import jsontext
from gateway.protocol.bindings.binding import Envelope
from gateway.protocol.dialects.shapes import Reading, Unreadable
from gateway.protocol.errors import GatewayError, Problem, plain_refusal
from gateway.protocol.operations import SENDS
from gateway.telemetry.call import CallReport
from gateway.transcoding import details, weighing
from gateway.transcoding.methods import Signature
from gateway.transcoding.writing import from_json

Context: TypeAlias = "grpc.aio.ServicerContext[bytes, bytes]"

AGENT_KEY = "a2a-agent"
FILES_KEY = "a2a-files"
_STALLED_UPLOAD = GatewayError(Problem.REQUEST_TIMEOUT, "The message came too slowly (`limits.upload_seconds`).")
_TOO_MUCH_UNREAD = GatewayError(
    Problem.UNAVAILABLE,
    "gRPC callers have left too many large messages unread (`limits.buffered_bytes`).",
    cause="limits.buffered_bytes",
    fault="overloaded",
    retry_after=1,
)
# Until its message names the agent, a call counts for its caller alone, who may have 80% of a bound.
_SHARE_FACTOR = 4
_MESSAGE_BYTES = 1000  # an error's message is in the trailers twice, and clients accept only 8 KiB of trailers


def _form_of_files(request: Request, site: Site) -> str:
    listener = site.config.grpc  # a reload may remove the section, but the listener stays until a restart
    form = request.headers.get(FILES_KEY, listener.files if listener else "base64")
    if form not in ("base64", "bytes"):
        raise plain_refusal(Problem.INVALID_REQUEST, f"The metadata `{FILES_KEY}` must be `base64` or `bytes`.")
    return form


def choose_agent(agents: Agents, report: CallReport, metadata: Mapping[str, str], tenant: str) -> str | None:
    """The id that the call names. The call is reported as that agent's, in place of any earlier choice."""
    agent_id = tenant or metadata.get(AGENT_KEY, "").strip() or agents.default_id
    report.agent, report.hooked = "", None
    if agent_id and (agent := agents.find(agent_id)):
        agent.take_call(report, agent_id)
    return agent_id


class Exchange:
    """`site` returns the current configuration's site. `headers` are the reply's."""

    def __init__(
        self,
        context: Context,
        site: Callable[[], Site],
        signature: Signature,
        envelope: Envelope,
        lease: Lease,
    ) -> None:
        self._context, self._site = context, site
        self._signature, self._envelope, self._lease = signature, envelope, lease
        self.headers = {"X-Request-Id": lease.report.request_id}
        self._body = self._reply = b""
        self._trailers: list[tuple[str, str | bytes]] = []
        self._refusal: tuple[grpc.StatusCode, str] | None = None
        self._caller: Hashable = None
        self._unread: Claim | None = None  # the large message that gRPC is sending
        self._begun = self._base64_files = False

    def base_url(self, agent_id: str) -> str:
        return self._site().addresses.base_for_grpc(agent_id)

    async def read_body(self) -> jsontext.Buffer:
        body, self._body = self._body, b""
        return body

    async def reply(self, request: Request) -> Reply:
        """Authenticate, read the message, and then run the core.

        The message is read early because it may name the agent.
        """
        report = request.report
        principal = await self._site().core.authenticate(request)
        self._base64_files = _form_of_files(request, self._site()) == "base64"
        self._caller = principal.owner if principal.caller else report.address
        tenant = await self._receive()
        core = self._site().core  # a reload may have withdrawn the caller's access meanwhile
        agent_id = choose_agent(core.agents, report, request.headers, tenant)
        if not agent_id:
            message = f"Name the agent, in the request's `tenant` or in the metadata `{AGENT_KEY}`."
            raise plain_refusal(Problem.NOT_FOUND, message)
        return await core.handle(replace(request, agent_id=agent_id))

    async def _receive(self) -> str:
        """Keep the message for `read_body`, and return its `tenant`."""
        lease, kind, limits = self._lease, self._signature.request, self._lease.limits
        lease.take_shares({("uploads", self._caller): _SHARE_FACTOR})
        # Sends can be large and slow, so a caller's other calls, such as a cancellation, do not wait behind them.
        sender = self._caller, self._envelope.operation in SENDS
        with lease.deadline(limits.upload_seconds, _STALLED_UPLOAD):
            data = await lease.leases.grpc_messages.uploads.receive(self._context.read, lease, sender)
        # If the message is over the limit, gRPC ends the call itself, and the read returns no message.
        if data is None or len(data) > limits.body_bytes:
            message = f"The call needs one message of at most {limits.body_bytes} bytes (`limits.body_bytes`)."
            raise GatewayError(Problem.TOO_LARGE, message)
        reading = Reading(True, False, lease.report.lost, base64_files=self._base64_files)
        try:
            self._body, tenant = await weighing.to_json_within(lease.memory, kind, data, reading, wait_for_room=False)
        except Unreadable as error:
            cause = "the protobuf message cannot be read"  # the error may quote a value from it
            raise GatewayError(Problem.INVALID_REQUEST, f"The message {error}.", cause=cause) from None
        return tenant

    async def respond(self, result: Result) -> None:
        reply, memory = await self._transcode(result.body), self._lease.memory
        memory.keep_only(2 * len(reply))
        memory.note_write(len(reply))
        if len(reply) > SMALL_BYTES:
            await self._count_as_unread(reply)
            memory.close()
        self._reply = reply

    async def _count_as_unread(self, message: bytes) -> None:
        """gRPC keeps a message until the caller reads it or leaves, even if the call is aborted. So it needs room."""
        lease, limit = self._lease, self._lease.limits.buffered_bytes
        self._unread = lease.leases.grpc_messages.unread_by(self._caller)
        size = min(2 * len(message), limit)  # gRPC makes a copy
        if not self._unread.take(size, limit):
            with lease.deadline(lease.limits.write_seconds, _TOO_MUCH_UNREAD):
                await self._unread.wait_for(size, limit, self._caller)

    def note_sent(self) -> None:
        """gRPC no longer holds the last message."""
        if self._unread:
            self._unread.close()
            self._unread = None

    async def stream(self, events: Events) -> None:
        report = self._lease.report
        async with contextlib.aclosing(events):
            async for batch in events:
                report.events += len(batch)
                if batch:
                    report.first_event = report.first_event or monotonic() - report.started
                for event in batch:
                    await self._write(await self._transcode(event))
                event = b""  # free the last event, since the next may be hours away

    async def _transcode(self, text: bytes) -> bytes:
        try:
            reading = Reading(False, False, self._lease.report.lost, base64_files=self._base64_files)
            return await self._lease.memory.work(from_json, self._signature.reply, text, reading)
        except Unreadable as error:
            message = f"gRPC cannot carry the agent's reply: {error.describe('result')}. Use another binding."
            raise GatewayError(Problem.INVALID_AGENT_RESPONSE, message) from None

    async def _write(self, data: bytes) -> None:
        """A slow caller makes this wait."""
        lease = self._lease
        lease.memory.note_write(len(data))
        if len(data) > SMALL_BYTES:
            await self._count_as_unread(data)
        try:
            with lease.deadline(lease.limits.write_seconds, STALLED_READER):
                lease.writing = True
                if not self._begun:
                    self._begun = True
                    await self._context.send_initial_metadata(self._metadata())
                await self._context.write(data)
        except grpc.aio.BaseError:
            raise ConnectionResetError from None
        lease.writing = False
        self.note_sent()

    def _metadata(self) -> tuple[tuple[str, str], ...]:
        return tuple((name.lower(), value) for name, value in self.headers.items() if value.isascii())

    async def refuse(self, error: GatewayError) -> None:
        report = self._lease.report
        status, body = self._envelope.error(error, report.request_id)
        told = jsontext.parse(body, 1000)
        code, message = grpc.StatusCode[told["status"]], told["message"].encode()
        if len(message) > _MESSAGE_BYTES:  # cut the middle, because the end says whether a send was delivered
            message = message[: _MESSAGE_BYTES // 2] + b" ... " + message[-_MESSAGE_BYTES // 2 :]
        shown = message.decode(errors="ignore")
        wait = None if error.retry_after is None else max(1, math.ceil(error.retry_after))
        self._trailers.append((details.TRAILER, details.pack(code.value[0], shown, told["details"], wait, report.lost)))
        if error.facts.get("delivery") == "unknown":  # a client's retry policy would repeat the send
            self._trailers.append(("grpc-retry-pushback-ms", "-1"))
        if not self._begun:
            report.status = status
        self._refusal = code, shown

    async def finish(self) -> bytes:
        """Return the reply of a call that does not stream.

        Its headers go as trailers, as in the SDKs, to save a write.
        """
        self._context.set_trailing_metadata([*self._trailers, *(() if self._begun else self._metadata())])
        if self._refusal:  # a return would send an empty message before the status
            await self._context.abort(*self._refusal)
        return self._reply

    def abandon(self) -> None:
        self._refusal = grpc.StatusCode.CANCELLED, ""  # a stream that was cut must not end with OK
        if not self._begun:
            self._lease.report.status = 499
