"""`owner`, and finding the records of one task or context."""

from typing import Literal, NamedTuple

from gateway.commands.records.deployment import Deployment, Identity, Output
from gateway.commands.stores import Failed
from gateway.config.auth import API_KEY_ISSUER
from gateway.isolation import format_1, ids
from gateway.isolation.scopes import Scopes, chosen_name
from gateway.store import formats
from gateway.store.contract import Caller, Record, Reference, Store

# Records are read as this made-up owner, because reading one as its real owner would extend its life.
_NOBODY = b"operator"


class Item(NamedTuple):
    agent_id: str
    kind: Literal["task", "context"]
    id: str


class Found(NamedTuple):
    id: str  # as the agent knows it
    owner: bytes
    references: list[Reference]
    scopes: Scopes
    listings: list[str]  # the task lists that may hold it, as entries with one `url` share their records


class Unrecorded(Failed):
    """The item has no record at all, unlike one of a caller that was forgotten."""


async def read_records(store: Store, references: list[Reference]) -> list[Record]:
    return [record for record in (await store.admit(_NOBODY, (), references, 0)).records if record]


async def find(deployment: Deployment, item: Item, caller: Identity | None) -> Found:
    """A context that a caller named is found only with that `caller`, as each caller's names are its own."""
    store, own = deployment.store, deployment.agent(item.agent_id).scopes
    if own is None:
        raise Failed(f"The gateway keeps no records for {item.agent_id!r}, as it does not keep its callers apart.")
    # Records that `isolation.adopt` made are looked for even if it has since been turned off.
    scopes, upstream_id = Scopes(own.names, adopts=True), item.id
    if item.kind == "task":
        references = scopes.task(item.agent_id, upstream_id, claim=False)
    else:
        for named in await read_records(store, [chosen_name(ids.derive(caller.owner, item.id))] if caller else []):
            upstream_id = named.note[: ids.LENGTH]
        references = scopes.context(upstream_id, claim=False)
    found = zip(references, (await store.admit(_NOBODY, (), references, 0)).records, strict=True)
    records = [record for _, record in format_1.deciding([(it, record) for it, record in found if record])]
    if not records or records[0].owner == formats.FORGOTTEN:
        hint = " If a caller chose this name, say which caller." if item.kind == "context" and not caller else ""
        raise (Failed if records else Unrecorded)(
            f"No caller owns the {item.kind} {item.id!r} at {item.agent_id!r}.{hint}"
        )
    return Found(upstream_id, records[0].owner, references, scopes, scopes.listings(item.agent_id))


async def _name_of(deployment: Deployment, found: Found, guess: Identity | None) -> Identity | None:
    """The store has a caller's name only if it has called since format 2. Otherwise, try `guess` and each API key."""
    notes = [formats.caller_reference(found.owner, Caller("", "", it), claim=False) for it in found.listings]
    for record in await read_records(deployment.store, notes):
        caller = formats.caller_in(record.note)
        return Identity(deployment.config.auth.issuer_name(caller.issuer) or caller.issuer, caller.name)
    guesses = [guess, *(Identity(API_KEY_ISSUER, key.name) for key in deployment.config.auth.api_keys)]
    return next((it for it in guesses if it and it.owner == found.owner), None)


async def owner(deployment: Deployment, item: Item, caller: Identity | None) -> Output:
    found = await find(deployment, item, caller)
    named, digest = await _name_of(deployment, found, caller), found.owner.hex()
    facts = {item.kind: found.id, "caller": named and named.name, "issuer": named and named.issuer, "digest": digest}
    whom = named or f"a caller whose name is not stored (digest {digest}); try a name with --caller"
    return Output(facts, [f"The {item.kind} {found.id!r} belongs to {whom}."])
