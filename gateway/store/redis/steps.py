"""Turns calls into the steps that `lua/admit.lua` runs, and its replies into verdicts.

A step spends from a call's limits, uses one record, or makes a swap. One server runs a batch's steps in a single script
call. Shards take three rounds, with a script call for each slot: limits, then records and swaps, then task lists.
"""

import struct
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, Final

from gateway.store import formats, quotas
from gateway.store.batching import QueuedCall, QueuedSwap
from gateway.store.contract import Record, Reference, Verdict
from gateway.store.formats import context_digest, decode_text, encode_text, record_digest
from gateway.store.redis import lists
from gateway.store.redis.keys import Keys
from gateway.store.redis.receipts import Receipts
from gateway.store.redis.scripts import ADMIT, Command, Execute

# The script's keys, and the packed arguments.
_Step = tuple[list[bytes], bytes]

_LIMITS, _RECORD, _NAME, _LISTED_TASK, _ALL_OR_NONE, _SWAP = range(6)
_PACK_LIMITS: Final = struct.Struct(">BBH").pack
_PACK_ALL_OR_NONE: Final = struct.Struct(">BH").pack
_PACK_BOUND: Final = struct.Struct(">dd").pack
_PACK_RECORD: Final = struct.Struct(">B12s8sH??5pI").pack
_PACK_SWAP: Final = struct.Struct(">B?III").pack
_UNPACK_REFUSAL: Final = struct.Struct(">BQ").unpack
_LENGTHS_WITH_REPLICA: Final = (14, 21)


def record_value(owner: bytes, last_day: int, stamp: int, replica: bytes) -> bytes:
    return owner + last_day.to_bytes(2) + (stamp.to_bytes(7) if stamp else b"") + replica


def last_day_of(value: bytes) -> int:
    return int.from_bytes(value[8:10])


def stamp_of(value: bytes) -> int:
    """Zero for a record that is in no list."""
    return int.from_bytes(value[10:17]) if len(value) >= 17 else 0


def read_record(reply: bytes | list[bytes]) -> Record:
    value, note = reply if isinstance(reply, list) else (reply, b"")
    return Record(value[:8], value[-4:] if len(value) in _LENGTHS_WITH_REPLICA else b"", decode_text(note))


def _spend(names: Keys, receipts: Receipts, call: QueuedCall, day: int, records: int) -> _Step:
    """If the limits refuse, the next `records` steps are skipped."""
    keys, packed = [], _PACK_LIMITS(_LIMITS, len(call.limits), records)
    for limit in call.limits:
        keys.append(names.limit(limit, day))
        packed += _PACK_BOUND(limit.bound, 0 if limit.window == "minute" else quotas.wait(limit.window, day) * 1e6)
    if charged := quotas.among(call.limits):
        keys.append(receipts.add(charged[0].agent, keys))
        packed += receipts.number.to_bytes(8)
    return keys, packed


def _use(names: Keys, call: QueuedCall, reference: Reference, *, listing: bool) -> _Step:
    """With `listing`, the same step also puts a task in its owner's list."""
    key, field = names.record(record_digest(reference), is_name=reference.kind == "name")
    listed = reference.kind == "task" and reference.listing != ""
    kind, keys, text = _RECORD, [key], b""
    if reference.kind == "name":
        kind, text = _NAME, encode_text(reference.note)
    elif listed and listing:
        kind, text = _LISTED_TASK, context_digest(reference.context) + encode_text(reference.id)
        keys.append(names.tasks(call.owner, reference.listing))
    packed = _PACK_RECORD(kind, field, call.owner, call.keep_days, reference.claim, listed, call.replica, len(text))
    return keys, packed + text


def _swap(names: Keys, swap: QueuedSwap) -> _Step:
    expected = swap.expected or b""
    packed = _PACK_SWAP(_SWAP, swap.expected is None, swap.seconds, len(expected), len(swap.value))
    return [names.send(swap.key)], packed + expected + swap.value


def _command(steps: Sequence[_Step]) -> Command:
    return ADMIT.command([key for keys, _ in steps for key in keys], b"".join([packed for _, packed in steps]))


def _verdict(refusal: bytes, replies: Sequence[Any], day: int) -> Verdict:
    if refusal:
        index, microseconds = _UNPACK_REFUSAL(refusal)
        return Verdict((), microseconds / 1e6, index)
    return Verdict([read_record(reply) if reply else None for reply in replies], day=day)


async def admit_at_once(
    names: Keys, receipts: Receipts, execute: Execute, batch: Sequence[QueuedCall], swaps: Sequence[QueuedSwap]
) -> list[Verdict]:
    steps, day = [_swap(names, it) for it in swaps], formats.today()
    for call in batch:
        if call.limits:
            steps.append(_spend(names, receipts, call, day, len(call.references)))
        if call.all_or_none:
            steps.append(([], _PACK_ALL_OR_NONE(_ALL_OR_NONE, len(call.references))))
        for reference in call.references:
            steps.append(_use(names, call, reference, listing=True))
    replies = iter((await execute([_command(steps)]))[0])
    for swap in swaps:
        swap.found = next(replies)
    return [
        _verdict(next(replies) if call.limits else b"", [next(replies) for _ in call.references], day) for call in batch
    ]


async def admit_by_slot(
    names: Keys, receipts: Receipts, execute: Execute, batch: Sequence[QueuedCall], swaps: Sequence[QueuedSwap]
) -> list[Verdict]:
    """Listing is idempotent and follows every use of a task, so a retry completes a claim that failed half-way."""
    day = formats.today()
    spends = [_spend(names, receipts, call, day, 0) for call in batch if call.limits]
    judged = iter(await _run_by_slot(execute, spends))
    calls = [(call, next(judged) if call.limits else b"") for call in batch]
    uses = [(call, reference) for call, refusal in calls if not refusal for reference in call.references]
    steps = [_use(names, call, reference, listing=False) for call, reference in uses]
    values = await _run_by_slot(execute, steps + [_swap(names, it) for it in swaps])
    for swap in reversed(swaps):
        swap.found = values.pop()
    entries = defaultdict(list)
    for (call, reference), value in zip(uses, values, strict=True):
        if reference.kind == "task" and reference.listing and value.startswith(call.owner) and stamp_of(value):
            position, last_day = formats.Position(stamp_of(value), 0), last_day_of(value)
            entry = lists.Entry(position, last_day, context_digest(reference.context), encode_text(reference.id))
            entries[names.tasks(call.owner, reference.listing)].append(entry)
    await execute([lists.add(key, its_entries) for key, its_entries in entries.items()])
    found = iter(values)
    return [
        _verdict(refusal, () if refusal else [next(found) for _ in call.references], day) for call, refusal in calls
    ]


async def _run_by_slot(execute: Execute, steps: Sequence[_Step]) -> list[Any]:
    """Steps share a script call only if they share a key or its hash tag, as services differ in how they hash."""
    tags = [keys[0].rpartition(b"{")[2].partition(b"}")[0] for keys, _ in steps]
    groups = defaultdict(list)
    for tag, step in zip(tags, steps, strict=True):
        groups[tag].append(step)
    results = await execute([_command(group) for group in groups.values()])
    replies = dict(zip(groups, map(iter, results), strict=True))
    return [next(replies[tag]) for tag in tags]
