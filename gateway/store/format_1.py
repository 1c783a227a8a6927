"""All code that exists only to read what format 1 stored."""

from collections.abc import Iterable

from gateway.store import formats
from gateway.store.contract import Record, Reference, Store

_LONGEST_KEEP_DAYS = 3650


def context_references(folded: Iterable[Reference]) -> list[Reference]:
    """Format 1 recorded every context under its folded spelling. Those records are read, but no longer made."""
    return [Reference(it.scope, it.kind, it.id, claim=False) for it in folded]


def deciding(found: list[tuple[Reference, Record]]) -> list[tuple[Reference, Record]]:
    """Of the records of one id, those that say whose it is.

    Format 1's record of a context overrules the record of the exact spelling, whose scope begins with "=". Release 0.2
    could make that second record for a caller from whom it then withheld the reply.
    """
    return [(reference, record) for reference, record in found if not reference.scope.startswith("=")] or found


async def mark_forgotten(store: Store, owner: bytes) -> None:
    """Format 1 stored a webhook with no record of its owner, so `forget` cannot find it, and leaves a mark instead."""
    await store.put_blob(_mark(owner), b"", _LONGEST_KEEP_DAYS)


async def is_forgotten(store: Store, blob_key: bytes, owner: bytes) -> bool:
    """Whether this is a blob of format 1 whose owner has since been forgotten."""
    if await store.get_blob(_mark(owner)) is None:
        return False
    [record] = (await store.admit(owner, (), [formats.blob_reference(blob_key, claim=False)], 0)).records
    return record is None


def lacks_scopes(issuer: str) -> bool:
    """Format 1 stored a webhook without its caller's issuer and scopes, so the agent's policy cannot be applied."""
    return not issuer


def _mark(owner: bytes) -> bytes:
    return b"forgotten" + owner
