"""The phases of a push delivery, which shows a webhook what `GetTask` would show its caller."""

import contextlib
import hashlib
from collections.abc import Awaitable, Callable

from gateway.agents.agent import Agent
from gateway.auth.principal import Principal
from gateway.core.conversation import present, store_seconds
from gateway.core.decoding import read_body
from gateway.core.handling import Core
from gateway.core.hooking import Hooked
from gateway.core.linking import discover, open_link, reply_deadline
from gateway.core.placement import Placement
from gateway.core.requests import Access, Grant, Request, Result
from gateway.isolation.gate import Gate, Withheld, keys_of
from gateway.isolation.keys import Key, Owner
from gateway.isolation.records import Records
from gateway.protocol import jsontext, model, tasks
from gateway.protocol.dialects import DIALECTS
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.model import Event, Json
from gateway.push import relay
from gateway.push.registrations import Details, Registration
from gateway.store import format_1
from gateway.upstream import marks, secrets

MAX_KEPT_TASK_BYTES = 4 << 20


async def deliver(core: Core, request: Request, path: str) -> Result:
    registration = await Registration.load(core.store, path)
    agent = core.agents.find_renamed(registration.details.agent_id) if registration else None
    if not registration or not agent:
        raise _no_webhook()
    details, report, memory = registration.details, request.report, request.lease.memory
    report.agent, report.dialect = agent.name, details.dialect
    access = Access(_confirm(core, agent, details), agent, details.agent_id)
    request.lease.take_shares(core.shares(access))
    body = await read_body(request)
    await memory.work(relay.verify, request.headers, details.token, body)
    with reply_deadline(request, agent):
        return await _pass_on(core, request, access, registration, path, body)


async def _pass_on(
    core: Core, request: Request, access: Access, registration: Registration, path: str, body: jsontext.Buffer
) -> Result:
    agent, details, report, memory = access.agent, registration.details, request.report, request.lease.memory
    dialect = request.envelope.dialect = DIALECTS[details.dialect]
    tokens = await _own_tokens(agent)
    shown = {*marks.marks_of(tokens), *agent.destination.recent_marks(details.caller).marks, *details.token_marks}
    body = await memory.work(marks.hide, secrets.hide_in_result(body, agent.upstream.credential_patterns), shown)
    event, pair = await memory.work(relay.decode, body, dialect, request.lease.limits.nesting, report.lost)
    report.upstream_dialect = pair.upstream.version
    secrets.hide_in_failure(event[1], [*agent.upstream.secrets, *tokens, details.token, registration.secret])
    task_id, context_id = model.fill_ids(event, details.task_id, "")
    if task_id and details.task_id not in ("", task_id):
        raise _not_this_task()
    records, task_id = core.records(access), task_id or details.task_id
    tag = await _replica_of_task(access, records, details)
    gate = Gate(records, details.task_id, (), store_seconds(request)) if records and agent.isolated else None

    async def release(body: Json) -> None:
        if gate:
            try:
                await gate.release(body, task_id, body.get("contextId", ""), tag)
            except Withheld:
                raise _not_this_task() from None

    await release(event[1])
    if task_id and not details.task_id:  # a webhook that came with a send can be notified before the send's reply
        if records and not gate:
            await records.claim_free(keys_of(task_id, context_id), context_id, tag)
        await registration.bind(task_id)
    report.task_id, report.context_id = task_id, context_id

    async def post(event: Event) -> int:
        await release(event[1])  # a whole task for a 0.3 webhook holds more than the notification did
        event = await present(request, event, records, agent.hooks and Hooked(agent.hooks, request, access), {})
        headers, outgoing = await memory.work(relay.encode, event, dialect, details.webhook, report.lost)
        return await core.push.webhooks.post(details.webhook["url"], headers, outgoing, core.push.allow_hosts)

    if not pair.builds_whole_tasks:
        status = await post(event)
    elif not task_id:
        return Result(b"{}")  # a message outside any task, which 0.3 cannot say
    elif agent.credential.personal:
        async with core.push.turn_of(registration):
            status = await _post_added_up(core, request, path, event, post)
    else:
        status = await post(("task", await _fetch(request, access, Grant(task_id, placement=Placement(tag)), event)))
    if status >= 300:
        report.outcome = "upstream_failed"
    return Result(b"", 502 if 300 <= status < 400 or status < 200 else status)


def _no_webhook() -> GatewayError:
    return GatewayError(Problem.NOT_FOUND, "No webhook is registered here.")


def _not_this_task() -> GatewayError:
    return GatewayError(Problem.FORBIDDEN, "The notification is about another task than this webhook's.")


def _confirm(core: Core, agent: Agent, details: Details) -> Principal:
    """The webhook's caller, if it may still use the agent. A token's scopes are those that it registered with."""
    names = details.caller, details.client, details.issuer, details.owner
    principal = Principal(*names, details.scopes, details.audiences, details.tenant, details.identity)
    principal = core.authenticator.confirm_stored(principal)
    if not format_1.lacks_scopes(details.issuer):
        agent.policy.authorise(principal)
    return principal


async def _own_tokens(agent: Agent) -> list[str]:
    """What the gateway shows the agent now, which it may echo in a notification."""
    if not agent.credential.personal:
        with contextlib.suppress(GatewayError):
            return [*(await agent.credential.headers("")).values()]
    return []


async def _replica_of_task(access: Access, records: Records | None, details: Details) -> bytes:
    """Raises if the webhook's task has expired, or has been given to another caller."""
    if not (records and details.task_id):
        return details.tag
    found = await records.lookup([task := Key("task", details.task_id)])
    if access.agent.isolated and found.owners[task] is not Owner.MINE:
        raise GatewayError(Problem.NOT_FOUND, "The task is no longer that of this webhook's caller.")
    return found.replicas.get(task, details.tag)


async def _post_added_up(
    core: Core, request: Request, path: str, event: Event, post: Callable[[Event], Awaitable[int]]
) -> int:
    """For an agent that shows a task only for the caller's token, which is not at hand.

    The event is stored before the post, since many agents never retry. A retry is told by its digest.
    """
    if not (registration := await Registration.load(core.store, path)):
        raise _no_webhook()
    details, report, memory = registration.details, request.report, request.lease.memory
    digest = hashlib.sha256(await memory.work(jsontext.write, event)).digest()
    if digest != details.undelivered:
        details.task = await memory.work(_add_up, details.task, event, report.task_id, report.context_id)
        details.undelivered = digest
        await registration.save()
    status = await post(("task", await memory.work(jsontext.parse, details.task, request.lease.limits.nesting)))
    if status < 300 and (registration := await Registration.load(core.store, path)):
        registration.details.undelivered = b""
        await registration.save()
    return status


def _add_up(before: bytes, event: Event, task_id: str, context_id: str) -> bytes:
    empty = {"id": task_id, "contextId": context_id, "status": {"state": model.WORKING}}
    task = jsontext.write(tasks.apply(jsontext.parse(before, len(before)) if before else empty, event))
    if len(task) > MAX_KEPT_TASK_BYTES:
        message = f"The relay builds a task of at most {MAX_KEPT_TASK_BYTES} bytes for this 0.3 webhook."
        raise GatewayError(Problem.TOO_LARGE, message, cause="the task is too large to keep for a 0.3 webhook")
    return task


async def _fetch(request: Request, access: Access, grant: Grant, event: Event) -> Json:
    """The task, in the state that the notification tells of."""
    kind, body = event
    if kind == "task" and "artifacts" in body:
        return body
    try:
        endpoint = access.agent.discovery.known_endpoint(access.agent_id) or await discover(request, access)
        task = await open_link(request, access, grant, endpoint).find_task(grant.task_id)
    except GatewayError as error:
        if kind == "task" and error.problem is Problem.TASK_NOT_FOUND:  # it is announced before it is stored
            return body
        message = "The task could not be fetched for a 0.3 webhook. Send the notification again."
        raise GatewayError(Problem.UPSTREAM_FAILED, message, cause=error.cause or error.problem.name) from None
    return task | {"status": body["status"]} if "status" in body else task
