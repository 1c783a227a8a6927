"""A caller's stream, which outlives any one connection to the upstream. The send is never repeated.

The events of one read are yielded together, and the next read waits for them.
"""

from time import monotonic

from gateway.bounds.leases import Scope
from gateway.core import sends
from gateway.core.conversation import Conversation
from gateway.core.pace import Pace, refuses_caller
from gateway.core.requests import Decoded, Events
from gateway.protocol import model
from gateway.protocol.errors import AgentError, GatewayError, Problem
from gateway.protocol.model import Event, Json
from gateway.protocol.operations import Operation
from gateway.protocol.streams import ENDED_EARLY, StreamRules, state_of
from gateway.upstream import link
from gateway.upstream.errors import TOO_SLOW, Broken


class _Silent(GatewayError):
    """The upstream's stream sent nothing for `timeouts.silence`. It is resumed like one that broke."""


SILENT = _Silent(
    Problem.UPSTREAM_TIMEOUT, "The agent's stream fell silent.", cause="timeouts.silence", fault="too_slow"
)
_UNCHANGED = GatewayError(
    Problem.UPSTREAM_TIMEOUT, "The task has not changed for too long.", cause="timeouts.unchanged", fault="too_slow"
)
_PROMPT_SECONDS = 1
_GRACE_SECONDS = 0.25
# Streams that were cut together come back at about this rate.
_TRIES_PER_SECOND = 1000
_NOT_STREAMED = (Problem.UNSUPPORTED_OPERATION, Problem.METHOD_NOT_FOUND)
# Servers refuse a subscription to a task that is not running, each with its own code.
_REFUSED_SUBSCRIPTION = (*_NOT_STREAMED, Problem.TASK_NOT_FOUND, Problem.INVALID_PARAMS)


class Stream:
    __slots__ = (
        "_conversation",
        "_cut",
        "_decoded",
        "_granted",
        "_pace",
        "_ready",
        "_reply_due",
        "_rules",
        "_subscribes",
        "_upstream",
    )

    def __init__(self, conversation: Conversation, decoded: Decoded) -> None:
        self._conversation, self._decoded = conversation, decoded
        self._ready: list[bytes] = []
        self._upstream: link.Events | None = None
        self._granted = False  # the upstream has answered, so an error of its own is no refusal
        self._cut: GatewayError | None = None  # how the last connection ended, unless the upstream closed it
        self._pace: Pace | None = None
        self._subscribes = True
        self._reply_due = monotonic() + conversation.link.timeouts.reply
        self._rules = self._new_rules()

    def _new_rules(self) -> StreamRules:
        conversation = self._conversation
        return StreamRules(
            conversation.link.pair.caller,
            conversation.link.pair.upstream,
            subscription=self._decoded.operation is Operation.SUBSCRIBE,
            continued=conversation.continued,
            lost=conversation.request.report.lost,
        )

    async def events(self) -> Events:
        memory = self._conversation.request.lease.memory
        try:
            with self._opening_deadline():
                await self._open()
            if self._upstream and self._upstream.reply.labelled:
                yield []
            while True:
                if self._upstream:
                    await self._read(self._upstream)
                elif not self._rules.lacks_outcome(broken=bool(self._cut)):
                    break
                elif not self._ready:
                    await self._resume()
                if self._ready:
                    yield self._ready
                    self._ready.clear()  # the wait for the next may take hours
                if not self._rules.gathered:
                    memory.release(self._upstream.reply.unfinished if self._upstream else 0)
            await self._show(self._rules.finish(broken=bool(self._cut)))
        except GatewayError as error:
            self._close()
            if self._ready:
                yield self._ready  # the events before a failure are still the caller's
            raise self._conversation.disguise(error) from None
        finally:
            self._close()
        if self._ready:
            yield self._ready

    def _close(self) -> None:
        if self._upstream:
            self._upstream.reply.close(finished=self._rules.done)
            self._upstream = None

    def _opening_deadline(self) -> Scope:
        """All the steps before the upstream grants a stream share one `timeouts.reply`."""
        return self._conversation.request.lease.deadline(self._reply_due - monotonic(), TOO_SLOW)

    def _reply_deadline(self) -> Scope:
        return self._conversation.request.lease.deadline(self._conversation.link.timeouts.reply, TOO_SLOW)

    async def _open(self) -> None:
        link = self._conversation.link
        if (link.endpoint.capabilities or {}).get("streaming") is False:
            await self._open_without_stream()
        else:
            self._upstream = await link.stream(self._decoded.operation, self._decoded.params)

    async def _open_without_stream(self) -> None:
        conversation, params = self._conversation, self._decoded.params
        self._subscribes = False
        if self._decoded.operation is Operation.SUBSCRIBE:
            event: Event = "task", await self._fetch()
        else:
            # An early answer about a continued task could still show the question that this send answers.
            params.setdefault("configuration", {})["returnImmediately"] = not conversation.continued
            event = await sends.send_once(conversation, params)
            self._rules = self._new_rules()
        self._grant()
        await self._show(self._rules.catch_up(event[1]) if event[0] == "task" else self._rules.feed(event))

    async def _read(self, upstream: link.Events) -> None:
        """One read. The upstream's stream is closed once it has ended, or has nothing more to give."""
        conversation, rules = self._conversation, self._rules
        lease = conversation.request.lease
        streaming = self._granted or upstream.reply.labelled
        # Without the label it may be a plain reply, which has `timeouts.reply`.
        deadline = lease.deadline(conversation.link.timeouts.silence, SILENT) if streaming else self._opening_deadline()
        try:
            awaits_opening = rules.may_need_task and streaming and rules.lacks_opening
            with deadline:
                events = await upstream.read(_GRACE_SECONDS if awaits_opening else None)
        except TimeoutError:  # a subscriber gets its Task at once, even if the upstream does not open with one
            await self._fetch_for(None)
        except AgentError as error:
            if self._granted:
                raise
            self._close()
            with self._reply_deadline():
                await self._instead_of(error)
        except (Broken, _Silent) as error:
            self._cut = error.noting()
            self._close()
            if not streaming or (isinstance(error, _Silent) and not rules.names_task):
                raise self._cut.noting() from None
        else:
            if events is None:
                self._close()
            else:
                await self._take_in(events, upstream.large)

    async def _take_in(self, events: list[Event], large: tuple[int, ...]) -> None:
        conversation, rules = self._conversation, self._rules
        lease = conversation.request.lease
        if events and not self._granted:
            self._grant()
        for event in events:
            await conversation.release(event)
            if rules.may_need_task and rules.needs_task(event):
                await self._fetch_for(event)
                if rules.done:
                    break
            # By the event and not by the read: a trip to the thread costs ten times what a small event does.
            if (large and id(event) in large) or (rules.gathered and event[0] != "message"):
                await self._show(await lease.memory.work(rules.feed, event))
            else:
                for shown in rules.feed(event):
                    self._ready.append(self._encode(await conversation.present(shown)))
            if rules.done:
                self._close()
                break
        if rules.gathered and lease.memory.held - lease.memory.kept > lease.limits.event_bytes:
            message = f"The agent's messages add up to over {lease.limits.event_bytes} bytes (`limits.event_bytes`)."
            raise GatewayError(Problem.INVALID_AGENT_RESPONSE, message, cause="limits.event_bytes")

    def _grant(self) -> None:
        """A stream may stay open for hours, so it lets go of its request. Hooks keep theirs, to see with each event."""
        self._granted = True
        self._decoded.params.clear()
        if not self._conversation.hooked:
            self._conversation.request.lease.memory.kept = 0

    async def _fetch(self) -> Json:
        with self._reply_deadline():
            return await self._conversation.fetch(None)  # the history holds the messages of missed statuses

    async def _fetch_for(self, event: Event | None) -> None:
        """Open a subscription with its task, or check the artifacts before the last status."""
        request, rules = self._conversation.request, self._rules
        if rules.lacks_opening:
            # A last status that comes at once is how qRaptor says that the task had finished already.
            prompt = monotonic() < request.report.started + _PROMPT_SECONDS
            was_running = not (event and prompt and state_of(event) in model.FINISHED)
            task = await self._fetch()
            if event and not event[1]["contextId"]:
                event[1]["contextId"] = task["contextId"]
            await self._show(rules.open_with(task, was_running=was_running))
            if rules.done:
                self._close()
            return
        try:
            task = await self._fetch()
        except GatewayError:
            request.lease.raise_if_aborted()  # otherwise the outcome is at hand, and the caller gets it unchecked
        else:
            await self._show(await request.lease.memory.work(rules.repair, task))

    async def _instead_of(self, error: AgentError) -> None:
        """The upstream has refused the call, so nothing ran."""
        link, operation = self._conversation.link, self._decoded.operation
        if link.changes_dialect(operation, error):
            self._rules = self._new_rules()
            await self._open()
        elif operation is Operation.SUBSCRIBE:
            if error.problem not in _REFUSED_SUBSCRIPTION:
                raise error
            await self._open_without_stream()
        elif error.problem in _NOT_STREAMED and not (link.endpoint.capabilities or {}).get("streaming"):
            await self._open_without_stream()
        else:
            raise await sends.clarify(self._conversation, error)

    async def _resume(self) -> None:
        """One try to catch up with the task: by a new subscription, which is then read on, or by a poll."""
        conversation = self._conversation
        lease, link = conversation.request.lease, conversation.link
        pace = self._pace = self._pace or Pace(conversation)
        if not conversation.ids[0]:
            raise ENDED_EARLY.noting()
        if pace.quiet > link.timeouts.unchanged:
            raise _UNCHANGED.noting()
        await pace.wait(spread=len(lease.leases.open) / _TRIES_PER_SECOND)
        # Every other try is a poll, in case only streams fail.
        subscribes = self._subscribes and link.pair.resumes_by_subscription and pace.failures % 2 == 0
        try:
            with self._reply_deadline():
                events = await self._subscribe() if subscribes else []
            if events:
                _, task = await conversation.release(events.pop(0))
            else:
                conversation.request.report.polls += 1
                task = await self._fetch()
        except GatewayError as failure:
            self._close()
            lease.raise_if_aborted()
            if not pace.bears(failure):
                raise self._giving_up(failure) from None
            return
        pace.succeeded()
        self._grant()
        self._cut, live = None, self._upstream is not None
        await self._show(await lease.memory.work(lambda: self._rules.catch_up(task, live=live)))
        if self._rules.done:
            self._close()
        elif self._upstream:
            await self._take_in(events, self._upstream.large)

    async def _subscribe(self) -> list[Event]:
        """The first events of a new subscription, which open with the Task; or none, and the task is to be polled."""
        conversation = self._conversation
        link, task_id = conversation.link, conversation.ids[0]
        conversation.request.report.resumes += 1
        upstream = self._upstream = await link.stream(Operation.SUBSCRIBE, {"taskId": task_id})
        try:
            while (events := await upstream.read()) == []:
                conversation.request.lease.memory.release(upstream.reply.unfinished)
        except AgentError:
            events = []
        if events and events[0][0] == "task" and events[0][1].get("id", task_id) == task_id:
            return events
        self._subscribes = events is None  # it was not refused, only closed
        self._close()
        return []

    def _giving_up(self, failure: GatewayError) -> GatewayError:
        if refuses_caller(failure):
            return failure.noting(taskId=self._conversation.ids[0])
        error = (SILENT if isinstance(self._cut, _Silent) else ENDED_EARLY).noting(**failure.facts)
        # An agent's own words may quote the caller's, so they stay out of the log.
        error.cause = f"it could not be resumed: {failure.cause or failure.problem.name}"
        error.fault, error.remedy = failure.fault, failure.remedy
        return error

    async def _show(self, events: list[Event]) -> None:
        conversation = self._conversation
        for event in events:
            event = await conversation.present(event)
            self._ready.append(await conversation.request.lease.memory.work(self._encode, event))

    def _encode(self, event: Event) -> bytes:
        request = self._conversation.request
        return request.envelope.result(request.envelope.dialect.encode_event(event, request.report.lost))
