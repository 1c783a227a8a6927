"""A stream, rewritten event by event. All the events of one read leave in one write, and the next read waits for it."""

import asyncio
import contextlib
import functools
from time import monotonic

import aiohttp

from gateway.protocol import model, sse
from gateway.protocol.bindings.binding import EVENT_STREAM
from gateway.protocol.errors import AgentError, GatewayError, Problem
from gateway.protocol.model import Event, Json
from gateway.protocol.operations import Operation
from gateway.protocol.streams import StreamRules, state_of
from gateway.proxy import downstream, sends
from gateway.proxy.conversation import Conversation
from gateway.proxy.exchange import LARGE_BYTES
from gateway.proxy.link import TOO_SLOW, hang_up
from gateway.upstream.upstream import BROKEN

SILENT = GatewayError(Problem.UPSTREAM_TIMEOUT, "The agent's stream fell silent.", cause="timeouts.silence")
# Until the first event a failure can still be an HTTP status; the caller is not kept waiting longer for headers.
_OPENING_SECONDS = 1
_GRACE_SECONDS = 0.25
_REFUSED_SUBSCRIPTION = (Problem.UNSUPPORTED_OPERATION, Problem.TASK_NOT_FOUND, Problem.INVALID_PARAMS)


class Stream:
    __slots__ = ("_broken", "_conversation", "_exchange", "_frames", "_granted", "_keepalive", "_operation", "_rules")

    def __init__(self, conversation: Conversation, operation: Operation) -> None:
        link = conversation.link
        self._conversation = conversation
        self._exchange = link.exchange
        self._operation = operation
        self._keepalive = link.exchange.limits.keepalive_seconds
        self._frames: list[bytes] = []
        self._granted = False  # the upstream has sent an event, so an error of its own is no refusal
        self._broken = False
        self._rules = StreamRules(
            link.exchange.envelope.dialect,
            link.endpoint.dialect,
            subscription=operation is Operation.SUBSCRIBE,
            continued=conversation.continued,
            lost=link.exchange.lost,
        )

    async def run(self, params: Json) -> None:
        exchange = self._exchange
        exchange.on_quiet = functools.partial(downstream.keep_alive, exchange)
        exchange.quiet_at = monotonic() + self._keepalive
        try:
            await self._relay(params)
            self._frame(self._rules.finish(broken=self._broken))
        except GatewayError:
            await self._flush()  # the events before a failure are still the caller's
            raise
        finally:
            exchange.on_quiet = None
        await self._flush()
        await downstream.end(exchange)

    async def _relay(self, params: Json) -> None:
        exchange, link = self._exchange, self._conversation.link
        reply = await link.open(self._operation, params)
        params.clear()  # a stream may stay open for hours
        exchange.release()
        try:
            if reply.status == 200 and reply.headers.get("Content-Type", "").lower().startswith(EVENT_STREAM):
                await self._pump(reply)
            else:
                event = await self._conversation.admit(await link.read(self._operation, reply))
                await exchange.work(self._frame, self._rules.feed(event))
        except AgentError as error:
            if self._granted:
                raise
            await self._instead_of(error)
        finally:
            hang_up(reply, finished=self._rules.done)

    async def _pump(self, reply: aiohttp.ClientResponse) -> None:
        exchange, conversation, rules = self._exchange, self._conversation, self._rules
        link, limits, operation = conversation.link, exchange.limits, self._operation
        silence = link.agent.config.timeouts.silence
        parser = sse.Parser(limits.event_bytes)
        exchange.quiet_at = min(exchange.quiet_at, monotonic() + _OPENING_SECONDS)
        while not rules.done:
            exchange.expect(silence, SILENT)
            try:
                chunk = await (self._read_subscription(reply) if rules.may_need_task else reply.content.readany())
            except BROKEN:
                chunk, self._broken = b"", True  # whether that matters is for the rules to say
            if not chunk:
                return
            if not exchange.hold(len(chunk)):
                await exchange.make_room(len(chunk), limits.store_seconds)
            for data in parser.feed(chunk):
                if isinstance(data, sse.EventTooLarge):
                    message = f"An event is over the limit of {limits.event_bytes} bytes (`limits.event_bytes`)."
                    raise GatewayError(Problem.INVALID_AGENT_RESPONSE, message)
                if large := len(data) > LARGE_BYTES:
                    await exchange.weigh(data, limits.store_seconds)
                    event = await exchange.work(link.decode, operation, data, reply)
                else:
                    event = link.decode(operation, data, reply)
                self._granted = True
                if conversation.receive(event):
                    await conversation.settle()
                if rules.may_need_task and rules.needs_task(event):
                    await self._fetch_for(event)
                    if rules.done:
                        return
                if large:
                    await exchange.work(self._frame, rules.feed(event))
                else:
                    self._frame(rules.feed(event))
                if rules.done:
                    return
            if self._frames:
                chunk = data = b""
                event = None
                await self._flush()
            exchange.release(parser.held)

    async def _read_subscription(self, reply: aiohttp.ClientResponse) -> bytes:
        """A read, before which a subscriber gets its Task if the upstream does not open with one at once."""
        if self._rules.lacks_opening:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_GRACE_SECONDS):
                    return await reply.content.readany()
            await self._fetch_for(None)
            await self._flush()
            self._exchange.expect(self._conversation.link.agent.config.timeouts.silence, SILENT)
        return b"" if self._rules.done else await reply.content.readany()

    async def _fetch_for(self, event: Event | None) -> None:
        exchange, conversation = self._exchange, self._conversation
        # A last status that comes at once is how qRaptor says that the task had finished already.
        prompt = monotonic() < exchange.call.started + _OPENING_SECONDS
        was_running = not (event and prompt and state_of(event) in model.FINISHED)
        exchange.expect(conversation.link.agent.config.timeouts.reply, TOO_SLOW)
        task = await conversation.fetch()
        if event and not event[1]["contextId"]:
            event[1]["contextId"] = task["contextId"]
        await exchange.work(self._frame, self._rules.take_task(task, was_running=was_running))

    async def _instead_of(self, error: AgentError) -> None:
        """Servers refuse a subscription to a task that is not running, each with its own code."""
        conversation = self._conversation
        if self._operation is Operation.STREAM:
            raise await sends.clarify(conversation, error)
        both_1_0 = self._exchange.envelope.dialect.major and conversation.link.endpoint.dialect.major
        if both_1_0 or error.problem not in _REFUSED_SUBSCRIPTION:
            raise error
        task = await conversation.fetch()
        if task["status"]["state"] not in model.SETTLED and error.problem is Problem.UNSUPPORTED_OPERATION:
            raise error  # the agent does not stream
        self._frame(self._rules.answer_from(task))

    def _frame(self, events: list[Event]) -> None:
        exchange = self._exchange
        envelope = exchange.envelope
        for event in events:
            self._frames.append(sse.frame(envelope.result(envelope.dialect.encode_event(event, exchange.lost))))

    async def _flush(self) -> None:
        if self._frames:
            exchange, data = self._exchange, b"".join(self._frames)
            call = exchange.call
            call.events += len(self._frames)
            self._frames.clear()
            call.first_event = call.first_event or monotonic() - call.started
            await downstream.write(exchange, data)
            exchange.quiet_at = monotonic() + self._keepalive
