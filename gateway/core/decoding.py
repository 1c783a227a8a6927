"""From a request's body to the call in the model."""

from typing import Any

from gateway.core.requests import Decoded, Request
from gateway.protocol import jsontext
from gateway.protocol.bindings.agno import AgnoUpstream
from gateway.protocol.dialects.dialect import MAX_ID_LENGTH
from gateway.protocol.dialects.shapes import Reading, Unreadable
from gateway.protocol.errors import Problem, plain_refusal
from gateway.protocol.operations import SENDS, ExtensionCall, Operation
from gateway.protocol.pairs import pair_of
from gateway.upstream.endpoints import Endpoint

BY_TASK_ID = (Operation.GET_TASK, Operation.CANCEL)
# A smaller body cannot hold enough values to matter.
_WEIGHED_BYTES = 1024


async def read_body(request: Request) -> jsontext.Buffer:
    body = await request.inbound.read_body()
    if len(body) > _WEIGHED_BYTES:
        await request.lease.memory.grow_to_translate(body, wait_for_room=False)
    return body


async def open_envelope(request: Request) -> tuple[Operation, Any]:
    """The operation, and its params as the caller spelled them."""
    memory = request.lease.memory
    body = await read_body(request)
    opened = await memory.work(request.envelope.open, body, request.lease.limits.nesting, request.report.lost)
    memory.kept, memory.copies = memory.held, request.envelope.dialect.copies
    request.report.method = opened[1].method if type(opened[1]) is ExtensionCall else opened[0]
    return opened


async def decode_for(request: Request, operation: Operation, params: Any, to: Endpoint) -> tuple[Decoded, Endpoint]:
    """The call, and the endpoint that gets it. What the agent would read from this caller directly must reach it."""
    caller = request.envelope.dialect
    keep = pair_of(caller, to.dialect).keeps_unknown_fields
    if to.older and not keep and operation in SENDS and pair_of(caller, to.older.dialect).keeps_unknown_fields:
        # A field such as LangGraph's `message.command` cannot go in 1.0, where some agents refuse unknown fields.
        unknown: list[str] = []
        decoded = await decode(request, operation, params, unknown=unknown)
        if unknown:
            return decoded, to.older
        for part in decoded.naming["parts"]:
            part.pop("kind", None)  # the mark of a part that stays in 0.3
        return decoded, to
    if isinstance(to.binding, AgnoUpstream) and operation in BY_TASK_ID and _names_a_context(params):
        # Agno finds a task only with its `contextId`. In the model that id is checked like any other.
        context_id = params.pop("contextId")
        decoded = await decode(request, operation, params, keep_unknown=keep)
        decoded.params["contextId"] = context_id
        return decoded, to
    return await decode(request, operation, params, keep_unknown=keep), to


def _names_a_context(params: Any) -> bool:
    context_id = params.get("contextId") if type(params) is dict else None
    return type(context_id) is str and 0 < len(context_id) <= MAX_ID_LENGTH


async def decode(
    request: Request, operation: Operation, params: Any, *, keep_unknown: bool = False, unknown: list[str] | None = None
) -> Decoded:
    reading = Reading(True, keep_unknown, request.report.lost, unknown)
    try:
        decoded = await request.lease.memory.work(request.envelope.dialect.decode_params, operation, params, reading)
    except Unreadable as error:
        raise plain_refusal(Problem.INVALID_PARAMS, f"{error.describe('params')}.") from None
    if operation in SENDS:
        request.report.message_id = decoded["message"].get("messageId", "")
    return Decoded(operation, decoded)
