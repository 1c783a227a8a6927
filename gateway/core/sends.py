"""A send that does not stream, with the outcome and the error codes that its caller was promised."""

from gateway.core.conversation import Conversation
from gateway.core.holding import is_running, kept_outcome, note_answer
from gateway.core.source import Source
from gateway.protocol import model
from gateway.protocol.errors import AgentError, GatewayError, Problem
from gateway.protocol.model import Event, Json
from gateway.protocol.operations import Operation
from gateway.protocol.streams import finished_error


async def send(conversation: Conversation, params: Json) -> Event:
    attempt = conversation.attempt
    if attempt and attempt.joined:
        kept = await kept_outcome(conversation, attempt.joined)
        event = kept or ("task", await conversation.fetch(conversation.history_length))
        must_wait = _must_wait(conversation, params, event)
    else:
        event = await send_once(conversation, params)
        must_wait = _must_wait(conversation, params, event)
        if attempt and not must_wait:
            attempt.expect_answer()
        event = await conversation.release(event)
    if must_wait:
        if attempt:
            attempt.name_task(conversation.ids[0])
        event = "task", await _outcome(conversation, event[1])
    if attempt:
        await note_answer(conversation, attempt, event)
    return event


def _must_wait(conversation: Conversation, params: Json, event: Event) -> bool:
    if not is_running(event) or not event[1].get("id", conversation.ids[0]):
        return False
    return not params.get("configuration", {}).get("returnImmediately", not conversation.link.pair.waits_unasked)


async def send_once(conversation: Conversation, params: Json) -> Event:
    """The agent's task or message, which must go to `Conversation.release` next."""
    try:
        event: Event = await conversation.link.call(Operation.SEND, params)
    except AgentError as error:
        if conversation.webhook and await conversation.webhook.follows_instead(error, params):
            return await send_once(conversation, params)
        raise await clarify(conversation, error) from None
    if event[0] not in ("task", "message"):
        raise GatewayError(Problem.INVALID_AGENT_RESPONSE, "The agent answered a send with neither task nor message.")
    return event


async def failure(conversation: Conversation, error: GatewayError) -> GatewayError:
    """The error as the caller is to see it. If it answers a send that holds, it is what a repeat gets too."""
    error = conversation.disguise(error)
    if conversation.attempt:
        await conversation.attempt.fail(error)
    return error


async def clarify(conversation: Conversation, error: AgentError) -> GatewayError:
    """For a send to a finished task the 0.3 Python server says -32602, where 1.0 requires -32004."""
    if error.problem is Problem.INVALID_PARAMS and conversation.continued and conversation.link.pair.clarifies_errors:
        try:
            state = (await conversation.link.get_task(conversation.ids[0], 0))["status"]["state"]
        except GatewayError:
            return error
        if state in model.FINISHED:
            return finished_error(state)
    return error


async def _outcome(conversation: Conversation, task: Json) -> Json:
    """Poll until the task settles (1.0, 3.2.2). When that cannot go on, the caller gets the task as it is."""
    lease, source = conversation.request.lease, Source(conversation)
    try:
        with lease.scope():
            while task["status"]["state"] in model.RUNNING:
                task = (await source.poll(conversation.history_length)).task
    except GatewayError:
        if lease.aborted and lease.aborted.problem.party == "caller":  # it has left, or its access was withdrawn
            raise
        lease.let_finish()  # after a deadline, a drain or failed polls, the task is a better answer than an error
    return task
