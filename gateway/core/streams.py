"""A caller's stream, which outlives any one connection to the upstream.

It opens a `Source`, and writes what `follow` yields in the caller's dialect. The events of one read are yielded
together, and the next read waits for them.
"""

from contextlib import aclosing

from gateway.core import sends
from gateway.core.conversation import Conversation
from gateway.core.requests import Decoded, Events, Request
from gateway.core.source import NOT_STREAMED, Source, follow, streams
from gateway.protocol.errors import AgentError, GatewayError
from gateway.protocol.model import Event, Json
from gateway.protocol.operations import Operation
from gateway.protocol.streams import Snapshot, StreamRules, Update
from gateway.upstream.errors import TOO_SLOW


async def stream(conversation: Conversation, decoded: Decoded) -> Events:
    request, link, source = conversation.request, conversation.link, Source(conversation)
    subscription = decoded.operation is Operation.SUBSCRIBE
    try:
        if subscription:
            first: Update = await source.subscribe(decoded.params)
        elif streams(link):
            if await source.send(decoded.params):
                yield []
            first = await _first_update(source, decoded.params)
        else:
            first = await _send_without_stream(source, decoded.params)
        _drop_request(conversation, decoded)
        # Only now is the upstream's dialect certain.
        rules = StreamRules(
            link.pair.caller,
            link.pair.upstream,
            subscription=subscription,
            continued=conversation.continued,
            lost=request.report.lost,
        )
        async with aclosing(follow(source, rules, first)) as batches:
            del first
            async for events in batches:
                failure = await _present(conversation, events)
                if ready := await request.lease.memory.work(_encode, request, events):
                    yield ready
                    ready.clear()  # the wait for the next may take hours
                if failure:
                    raise failure
    except GatewayError as error:
        raise conversation.disguise(error) from None
    finally:
        source.close()


async def _first_update(source: Source, params: Json) -> Update:
    """If the upstream refuses the stream, nothing ran, so the send may be made in another way."""
    conversation, link = source.conversation, source.conversation.link
    try:
        return await source.first_events()
    except AgentError as error:
        source.close()
        if not link.changes_dialect(Operation.STREAM, error):
            if error.problem in NOT_STREAMED and not (link.endpoint.capabilities or {}).get("streaming"):
                return await _send_without_stream(source, params)
            with conversation.request.lease.deadline(link.timeouts.reply, TOO_SLOW):
                raise await sends.clarify(conversation, error) from None
    if not streams(link):
        return await _send_without_stream(source, params)
    await source.send(params)
    return await _first_update(source, params)


async def _send_without_stream(source: Source, params: Json) -> Update:
    conversation = source.conversation
    source.never_subscribe()
    # An early answer about a continued task could still show the question that this send answers.
    params.setdefault("configuration", {})["returnImmediately"] = not conversation.continued
    with conversation.request.lease.deadline(conversation.link.timeouts.reply, TOO_SLOW):
        kind, body = await sends.send_once(conversation, params)
    return Snapshot(body) if kind == "task" else [(kind, body)]


def _drop_request(conversation: Conversation, decoded: Decoded) -> None:
    """A stream may stay open for hours, so it lets go of its request. Hooks keep theirs, to see with each event."""
    decoded.params.clear()
    if not conversation.hooked:
        conversation.request.lease.memory.kept = 0


async def _present(conversation: Conversation, events: list[Event]) -> GatewayError | None:
    """Change `events` to what the caller is to see. A failure is returned, so that the events before it are sent."""
    for index, event in enumerate(events):
        try:
            events[index] = await conversation.present(event)
        except GatewayError as error:
            del events[index:]
            return error.noting()
    return None


def _encode(request: Request, events: list[Event]) -> list[bytes]:
    envelope, lost = request.envelope, request.report.lost
    return [envelope.result(envelope.dialect.encode_event(it, lost)) for it in events]
