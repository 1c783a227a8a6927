"""Judging the ids that a request names, before anything is sent."""

from gateway.core.placement import Placement
from gateway.core.requests import Decoded, Grant
from gateway.isolation import ids
from gateway.isolation.gate import keys_of
from gateway.isolation.keys import Key, Owner
from gateway.isolation.records import Admit, Found, Records
from gateway.isolation.rules import Choice, Named, decide
from gateway.protocol.operations import SENDS


async def grant_isolated(records: Records, decoded: Decoded, admit: Admit) -> Grant:
    """Look the ids up, in the round trip that `admit` makes, and decide which ids the upstream gets."""
    source, task_ids, caller = decoded.naming, _task_ids(decoded), records.owner
    context = Choice(name, ids.derive(caller, name)) if (name := source.get("contextId")) else None
    message_id = source["messageId"] if decoded.operation in SENDS else None

    keys, new_names = [Key("task", it) for it in task_ids], {}
    if context:
        keys += [Key("context", context.name), Key("context", context.derived), Key("name", context.derived)]
    if message_id is not None:
        if ids.is_random_uuid(message_id):
            keys.append(Key("message", message_id))
        else:  # it is sure to be derived, so its name can be recorded in this same round trip
            new_names[ids.derive(caller, message_id)] = message_id
    found = await records.lookup(keys, new_names, admit)
    if context:
        context = await _follow_gift(records, context, found)

    decision = decide(Named(caller, task_ids, context, message_id), found.owners, adopt=records.adopts)

    names = {context.derived: context.name} if context and decision.context_id == context.derived else {}
    if message_id is not None and decision.message_id != message_id:
        names[decision.message_id] = message_id
    if message_id is not None and names:
        await _record_names(records, names, found)
    task_id = source.get("taskId", "")
    placement = Placement.of(found, task_id, decision.context_id, task_ids)
    return Grant(task_id, decision.context_id, decision.message_id, names, placement, decision.adoptions)


async def grant_shared(records: Records, decoded: Decoded, admit: Admit) -> Grant:
    """Without isolation every id passes as it is, and the records only say where its conversation is."""
    source, task_ids = decoded.naming, _task_ids(decoded)
    task_id, context_id = source.get("taskId", ""), source.get("contextId", "")
    found = await records.lookup([*keys_of("", context_id), *(Key("task", it) for it in task_ids)], admit=admit)
    return Grant(task_id, context_id, placement=Placement.of(found, task_id, context_id, task_ids))


def _task_ids(decoded: Decoded) -> list[str]:
    source = decoded.naming
    task_ids = [source["taskId"]] if source.get("taskId") else []
    return task_ids + source.get("referenceTaskIds", []) if decoded.operation in SENDS else task_ids


async def _follow_gift(records: Records, context: Choice, found: Found) -> Choice:
    """After `give`, the new owner's name for a conversation stands for the id that was derived for the old owner."""
    derived = found.notes.get(Key("name", context.derived), context.derived)[: ids.LENGTH]
    if derived == context.derived:
        return context
    more = await records.lookup([Key("context", derived), Key("name", derived)])
    found.owners.update(more.owners)
    found.replicas.update(more.replicas)
    return Choice(context.name, derived)


async def _record_names(records: Records, names: dict[str, str], found: Found) -> None:
    """Later replies hold only the derived ids, and the caller must go on seeing its own names in them."""
    recorded = {key.id for key, owner in found.owners.items() if key.kind == "name" and owner is not Owner.NOBODY}
    if new_names := {derived: name for derived, name in names.items() if derived not in recorded}:
        await records.lookup((), new_names)
