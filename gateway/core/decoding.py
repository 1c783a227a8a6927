"""From a request's body to the call in the model."""

from typing import Any

from gateway.core.requests import Decoded, Request
from gateway.protocol import jsontext
from gateway.protocol.dialects.shapes import Reading, Unreadable
from gateway.protocol.errors import Problem, plain_refusal
from gateway.protocol.operations import Operation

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
    request.report.method = opened[0]
    return opened


async def decode(request: Request, operation: Operation, params: Any, *, keep_unknown: bool) -> Decoded:
    reading = Reading(True, keep_unknown, request.report.lost)
    try:
        decoded = await request.lease.memory.work(request.envelope.dialect.decode_params, operation, params, reading)
    except Unreadable as error:
        raise plain_refusal(Problem.INVALID_PARAMS, f"{error.describe('params')}.") from None
    return Decoded(operation, decoded)
