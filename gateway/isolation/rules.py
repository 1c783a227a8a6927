"""Which ids the upstream gets for those that a caller named. Nothing here reads or writes a record."""

from collections.abc import Mapping

from msgspec import Struct

from gateway.isolation import ids
from gateway.isolation.keys import Key, Owner
from gateway.protocol.errors import GatewayError, Problem, plain_refusal


class Choice(Struct, frozen=True, gc=False):
    """A context as the caller named it, and the derived id that the upstream gets if it may not have that name."""

    name: str
    derived: str


class Named(Struct, frozen=True, gc=False):
    """The ids in one request. `task_ids` holds the task of the call, and those that its message refers to."""

    caller: bytes
    task_ids: list[str]
    context: Choice | None
    message_id: str | None  # None unless the request is a send


class Decision(Struct, frozen=True, gc=False):
    """`adoptions` have no owner. They become the caller's once the agent has accepted the call."""

    context_id: str
    message_id: str
    adoptions: list[Key]


def task_not_found() -> GatewayError:
    return GatewayError(Problem.TASK_NOT_FOUND, "Task not found.")


def decide(named: Named, owners: Mapping[Key, Owner], *, adopt: bool) -> Decision:
    """Raises the refusal, if there is one."""
    adoptions = []
    for task_id in named.task_ids:
        owner = owners[task := Key("task", task_id)]
        if owner is Owner.NOBODY and adopt:
            adoptions.append(task)
        elif owner is not Owner.MINE:
            raise task_not_found()

    context_id = message_id = ""
    if named.context:
        context_id = _context_id(named.context, owners, adopt=adopt)
        as_named = Key("context", named.context.name)
        # Only a send adopts a context, since a list is answered without asking the agent about it.
        if named.message_id is not None and context_id == as_named.id and owners[as_named] is Owner.NOBODY:
            adoptions.append(as_named)
    if named.message_id is not None:
        message_id = _message_id(named.caller, named.message_id, owners)
    return Decision(context_id, message_id, adoptions)


def _context_id(context: Choice, owners: Mapping[Key, Owner], *, adopt: bool) -> str:
    as_named, as_derived = owners[Key("context", context.name)], owners[Key("context", context.derived)]
    if as_derived is Owner.MINE:
        return context.derived
    if as_named is Owner.MINE:
        return context.name
    if as_named is Owner.NOBODY and adopt and not ids.looks_derived(context.name):
        return context.name
    if Owner.OTHER in (as_derived, owners[Key("name", context.derived)]):  # the operator has run `give`
        message = "The conversation of this name now belongs to another caller. Use a new id."
        raise plain_refusal(Problem.INVALID_PARAMS, message)
    return context.derived


def _message_id(caller: bytes, chosen: str, owners: Mapping[Key, Owner]) -> str:
    """Some agents answer a repeated `messageId` with the stored task, whoever asks.

    Callers choose the same random UUID only by copying it, and its record shows that. They choose "1" by chance, also
    after its record has expired, so such an id is always derived.
    """
    if ids.is_random_uuid(chosen) and owners[Key("message", chosen)] is Owner.MINE:
        return chosen
    return ids.derive(caller, chosen)
