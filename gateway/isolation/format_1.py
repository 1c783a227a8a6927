"""All code that exists only to read what format 1 stored."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING
from urllib.parse import unquote

from msgspec.structs import replace

from gateway.auth.identity import HEADER_CHARS
from gateway.auth.principal import Principal
from gateway.store import formats
from gateway.store.contract import Record, Reference, Store

if TYPE_CHECKING:
    from gateway.auth.authenticator import Authenticator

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


def stored_the_webhook(issuer: str) -> bool:
    """Format 1 stored a webhook without its caller's issuer and scopes, so the agent's policy cannot be applied."""
    return not issuer


def confirm_caller(authenticator: Authenticator, stored: Principal) -> Principal:
    """Format 1 kept the names of a webhook's caller only in the headers for the upstream, where long ones are cut."""
    caller, client = (stored.headers.get(it, "") for it in ("X-Gateway-Caller", "X-Gateway-Client"))
    named = replace(stored, caller=unquote(caller), client=unquote(client))
    return authenticator.confirm_stored(named, name_is_cut=len(caller) == HEADER_CHARS)


def _mark(owner: bytes) -> bytes:
    return b"forgotten" + owner
