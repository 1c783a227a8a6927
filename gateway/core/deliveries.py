"""Taking a notification from an agent. It is checked, and is in its webhook's outbox before the agent gets its 200."""

import asyncio
import hashlib

from msgspec import Struct

from gateway.core.decoding import read_body
from gateway.core.handling import Core
from gateway.core.linking import reply_deadline
from gateway.core.recipients import Recipient, no_webhook
from gateway.core.requests import Request, Result
from gateway.isolation.gate import Withheld, keys_of
from gateway.protocol import jsontext, model
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.model import Event
from gateway.protocol.pairs import Pair
from gateway.push import relay
from gateway.push.outbox import MAX_WAITING_BYTES, Notification, Outbox
from gateway.push.registrations import Registration
from gateway.push.webhooks import POST_SECONDS, is_accepted, not_accepted
from gateway.store import formats
from gateway.upstream import secrets

# The agent's request waits this long for the first try. That slows a fast agent to its webhook's pace, as a direct post
# would, and stays below the five seconds after which the JavaScript SDK gives up.
_FIRST_TRY_SECONDS = 2
_TAKEN = Result(b"{}")


class _Arrival(Struct, frozen=True):
    recipient: Recipient
    event: Event
    pair: Pair

    @property
    def builds_task(self) -> bool:
        return self.pair.builds_whole_tasks and not self.recipient.can_fetch

    def note_in(self, outbox: Outbox, *, is_repeat: bool = False) -> Notification | None:
        (kind, body), details = self.event, self.recipient.registration.details
        # A 1.0 agent may announce a task before it has artifacts, which a 0.3 webhook must get if there are any by now.
        is_whole = not self.pair.builds_whole_tasks or ("artifacts" in body and not self.builds_task)
        notification = outbox.take(self.event, formats.now(), stands_alone=kind == "task" and is_whole)
        if notification and self.builds_task and not is_repeat:
            outbox.build(self.event, details.task, details.task_id)
        return notification


async def deliver(core: Core, request: Request, path: str) -> Result:
    registration = await Registration.load(core.store, path)
    if not registration:
        raise no_webhook()
    recipient = await Recipient.admit(core, request, registration)
    request.lease.take_shares(core.shares(recipient.access))
    body = await read_body(request)
    await request.lease.memory.work(relay.verify, request.headers, registration.details.token, body)
    with reply_deadline(request, recipient.access.agent):
        arrival = await _check(recipient, body)
        if registration.details.takes_whole_tasks and not registration.details.task_id:
            return _TAKEN  # a message outside any task, which 0.3 cannot say
        if core.store.sealer:
            return await _queue(arrival)
        async with core.push.outboxes.lock(registration, "post"):
            return await _post_without_queue(arrival)


async def _check(recipient: Recipient, body: jsontext.Buffer) -> _Arrival:
    """Nothing is stored unless it is about the registered task, and is the caller's to see."""
    request, registration, records = recipient.request, recipient.registration, recipient.records
    report, lease, registered = request.report, request.lease, registration.details.task_id
    body, hidden = await recipient.hide_tokens(body)
    event, pair = await lease.memory.work(
        relay.decode, body, request.envelope.dialect, lease.limits.nesting, report.lost
    )
    report.upstream_dialect = pair.upstream.version
    secrets.hide_in_failure(event[1], hidden)
    task_id, context_id = model.fill_ids(event, registered, "")
    task_id = task_id or registered
    try:
        await recipient.release(event[1], task_id)
    except Withheld:
        raise _not_this_task() from None
    if task_id and not registered:  # a webhook that came with a send can be notified before the send's reply
        if records and not recipient.access.agent.isolated:
            await records.claim_free(keys_of(task_id, context_id), context_id, recipient.tag)
        await registration.bind(task_id)
    if task_id != registration.details.task_id:
        raise _not_this_task()
    report.task_id, report.context_id = task_id, context_id
    return _Arrival(recipient, event, pair)


def _not_this_task() -> GatewayError:
    return GatewayError(Problem.FORBIDDEN, "The notification is about another task than this webhook's.")


async def _queue(arrival: _Arrival) -> Result:
    recipient = arrival.recipient
    push, registration, request = recipient.core.push, recipient.registration, recipient.request
    request.report.method = "PushQueued"
    large: dict[str, bytes] = {}

    def note(outbox: Outbox) -> list[Notification]:
        large.clear()
        if not (notification := arrival.note_in(outbox)):
            return []
        if len(notification.event) > MAX_WAITING_BYTES:
            large[notification.id] = notification.event
        if recipient.can_fetch and registration.details.task_id:
            outbox.plan_check(formats.now(), push.config.check_seconds, followed=False)
        return [notification]

    send_at = await push.outboxes.queue(registration, request.lease.memory, note)
    if 0 < send_at <= formats.now():
        push.leaseholder.large_events.update(large)
        try:
            turn = push.leaseholder.work_on(registration.address)
            await asyncio.wait([turn], timeout=POST_SECONDS if large else _FIRST_TRY_SECONDS)
        finally:
            for name in large:
                del push.leaseholder.large_events[name]
    return _TAKEN


async def _post_without_queue(arrival: _Arrival) -> Result:
    """With Redis and no `store_key`, the agent gets the webhook's status, and any retry is the agent's."""
    recipient = arrival.recipient
    registration, report, memory = recipient.registration, recipient.request.report, recipient.request.lease.memory
    outboxes = recipient.core.push.outboxes
    # The event is added to a built task before the post, since many agents never retry. The digest tells a retry.
    digest = hashlib.sha256(await memory.work(jsontext.write, arrival.event)).digest() if arrival.builds_task else b""

    def note(outbox: Outbox) -> tuple[Outbox, Notification | None]:
        is_repeat, outbox.unaccepted_digest = digest == outbox.unaccepted_digest, digest
        return outbox, arrival.note_in(outbox, is_repeat=is_repeat)

    def note_accepted(outbox: Outbox) -> None:
        outbox.unaccepted_digest = b""

    outbox, notification = await outboxes.change(registration, memory, note)
    if not notification:
        return _TAKEN
    try:
        status = (await recipient.post(*await recipient.prepare(outbox, notification))).status
    except Withheld:
        raise _not_this_task() from None
    if not is_accepted(status):
        report.outcome, report.error = "refused", not_accepted(status)
    elif digest:
        await outboxes.change(registration, memory, note_accepted)
    return Result(b"", status if is_accepted(status) or status >= 400 else 502)
