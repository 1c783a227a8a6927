"""The names, days and cursors that both stores share.

Digests are stored, so their inputs are part of format 1 and never change. Each input gives the length of every part
but the last, so no two different names encode alike.
"""

import base64
import json
import struct
import time
from collections.abc import Sequence
from functools import lru_cache
from hashlib import blake2s
from typing import Final, NamedTuple

from msgspec.structs import astuple

from gateway.store.contract import Caller, Reference, TaskPage, UsageKey

DAY_SECONDS: Final = 86400
NO_CONTEXT: Final = bytes(8)
USAGE_DAYS: Final = 30
USAGE_KEYS_A_DAY: Final = 1000
NAME_CHARACTERS: Final = 128
ANSWER_BYTES_AN_OWNER: Final = 64 << 20
# How the notes that the store itself writes begin.
BLOB_NOTE: Final = "blob:"
CALLER_NOTE: Final = "caller:"
# The ids of forgotten callers get this owner, so that no other caller can claim them.
FORGOTTEN: Final = b"(nobody)"

_POSITION: Final = struct.Struct(">QI")


class Position(NamedTuple):
    """A place in a task list: when the task was claimed, and its rank among those claimed at that same instant."""

    stamp: int
    rank: int


NEWEST: Final = Position(1 << 53, 0)


def now() -> float:
    return time.time()


def today() -> int:
    return int(now() // DAY_SECONDS)


def encode_text(text: str) -> bytes:
    """JSON can spell half a surrogate pair, which strict UTF-8 refuses."""
    return text.encode("utf-8", "surrogatepass")


def decode_text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def record_digest(reference: Reference) -> bytes:
    """Fifteen bytes."""
    scope = reference.scope
    return blake2s(encode_text(f"{reference.kind}:{len(scope)}:{scope}{reference.id}")).digest()[:15]


@lru_cache(maxsize=4096)
def agent_digest(agent: str) -> bytes:
    return blake2s(encode_text(agent)).digest()[:12]


@lru_cache(maxsize=4096)
def list_digest(owner: bytes, listing: str) -> bytes:
    return blake2s(owner + encode_text(listing)).digest()[:12]


def context_digest(context: str) -> bytes:
    """Short, because it only tells apart the contexts within one owner's list."""
    return blake2s(encode_text(context)).digest()[:8] if context else NO_CONTEXT


def answer_size(value: bytes) -> int:
    """What a kept answer counts for. Even the smallest takes a key and an index entry."""
    return max(len(value), 1024)


def blob_reference(key: bytes, *, claim: bool) -> Reference:
    """A blob's owner is kept as a record, so whatever finds a caller's records finds its blobs."""
    return Reference("blob", "name", key.hex(), claim, note=BLOB_NOTE + key.hex())


def caller_reference(owner: bytes, caller: Caller, *, claim: bool) -> Reference:
    return Reference(
        "caller", "name", owner.hex() + caller.listing, claim, note=CALLER_NOTE + json.dumps(astuple(caller))
    )


def caller_in(note: str) -> Caller:
    return Caller(*json.loads(note.removeprefix(CALLER_NOTE)))


def encode_cursor(position: Position, owner: bytes, listing: str, context: str) -> str:
    """The checksum catches a mangled cursor, or one from another query. A forged one shows only the forger's tasks."""
    packed = _POSITION.pack(*position)
    checksum = blake2s(packed + list_digest(owner, listing) + context_digest(context)).digest()[:6]
    return base64.urlsafe_b64encode(packed + checksum).decode()


def decode_cursor(cursor: str, owner: bytes, listing: str, context: str) -> Position:
    if not cursor:
        return NEWEST
    try:
        position = Position(*_POSITION.unpack(base64.urlsafe_b64decode(cursor[:16])))
    except (ValueError, struct.error):
        position = NEWEST
    if position >= NEWEST or cursor != encode_cursor(position, owner, listing, context):
        raise ValueError("the cursor is not from an earlier page of this list")
    return position


def storable(key: UsageKey) -> UsageKey:
    """Names come from tokens, so they are truncated, and characters that UTF-8 cannot encode are escaped."""
    return UsageKey(*(name[:NAME_CHARACTERS].encode("utf-8", "backslashreplace").decode() for name in key))


def usage_days() -> range:
    last = today()
    return range(last - USAGE_DAYS + 1, last + 1)


def task_page(
    found: Sequence[tuple[Position, bytes]], total: int, size: int, owner: bytes, listing: str, context: str
) -> TaskPage:
    """`found` holds more than `size` tasks if another page follows."""
    cursor = encode_cursor(found[size - 1][0], owner, listing, context) if len(found) > size > 0 else ""
    return TaskPage([decode_text(task) for _, task in found[:size]], total, cursor)
