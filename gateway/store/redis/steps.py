"""Turns calls into the steps that `lua/admit.lua` runs, and its replies into verdicts.

There are three kinds: spend from the limits, use a record, list a task. One server runs a batch's steps in a single
script call. A cluster runs the same steps in three rounds, one kind each, with a script call for each slot.
"""

import struct
from binascii import hexlify
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from functools import lru_cache
from hashlib import blake2s
from typing import Any, Final, Literal

from redis.crc import key_slot

from gateway.store.batching import Call
from gateway.store.contract import Quota, Record, Reference, Verdict
from gateway.store.formats import FORMAT, context_digest, encode_text, list_digest, record_digest
from gateway.store.redis.commands import ADMIT, Command

Step = tuple[tuple[bytes, ...], bytes]
Execute = Callable[[Sequence[Command]], Awaitable[list[Any]]]

_LIMIT: Final = struct.Struct(">BddH").pack
_RECORD: Final = struct.Struct(">B12s8sd??5p").pack
_LISTING: Final = struct.Struct(">B8sB").pack
_ENTRY: Final = struct.Struct(">I8sI").pack
_REFUSAL: Final = struct.Struct(">BQ").unpack
_LIMITS: Final[tuple[Literal["per_minute", "per_caller_per_minute"], ...]] = ("per_minute", "per_caller_per_minute")
_LENGTHS_WITH_REPLICA: Final = (14, 21)


class Keys:
    """Names from outside enter a key only as hexadecimal digests, so none can choose a slot or reach another key."""

    def __init__(self, prefix: str) -> None:
        self._stem = f"{prefix}:{FORMAT}:".encode()
        self.probe = self._stem + b"probe"
        self.window = lru_cache(maxsize=1024)(self._window)

    def _window(self, agent: str) -> bytes:
        return b"%bw:{%b}" % (self._stem, hexlify(blake2s(encode_text(agent)).digest()[:12]))

    def bucket(self, digest: bytes) -> bytes:
        return b"%br:%.5b" % (self._stem, hexlify(digest[:3]))

    def tasks(self, owner: bytes, listing: str) -> bytes:
        return b"%bl:%b" % (self._stem, hexlify(list_digest(owner, listing)))

    def blob(self, key: bytes) -> bytes:
        return b"%bb:%b" % (self._stem, hexlify(key))

    def usage(self, day: int) -> bytes:
        return b"%bu:%d" % (self._stem, day)


def _limit_step(keys: Keys, call: Call, quota: Quota, dependents: int) -> Step:
    """If it refuses, the next `dependents` steps are skipped."""
    window = keys.window(quota.agent)
    return (window, window + hexlify(call.owner)), _LIMIT(0, quota.per_minute, quota.per_caller_per_minute, dependents)


def _record_step(keys: Keys, call: Call, reference: Reference, listed: bool) -> Step:
    digest = record_digest(reference)
    step = _RECORD(1, digest[3:], call.owner, call.keep_days, reference.claim, listed, call.replica)
    return (keys.bucket(digest),), step


def _listing_step(keys: Keys, call: Call, reference: Reference, record: bytes) -> Step:
    """An empty `record` stands for the reply of the step before."""
    task = encode_text(reference.id)
    entry = _ENTRY(12 + len(task), context_digest(reference.context), len(task))
    return (keys.tasks(call.owner, reference.listing),), _LISTING(2, call.owner, len(record)) + record + entry + task


def _is_listed(reference: Reference) -> bool:
    return reference.kind == "task" and reference.listing != ""


def _command(steps: Sequence[Step]) -> Command:
    return ADMIT.command([key for keys, _ in steps for key in keys], b"".join([step for _, step in steps]))


def _record(value: bytes) -> Record | None:
    return Record(value[:8], value[-4:] if len(value) in _LENGTHS_WITH_REPLICA else b"") if value else None


def _refusal(reply: bytes) -> Verdict:
    limit, microseconds = _REFUSAL(reply)
    return Verdict((), microseconds / 1e6, _LIMITS[limit])


async def admit_at_once(keys: Keys, execute: Execute, batch: Sequence[Call]) -> list[Verdict]:
    steps: list[Step] = []
    places = []
    for call in batch:
        start, records = len(steps), []
        first = start + (call.quota is not None)
        own: list[Step] = []
        for reference in call.references:
            listed = _is_listed(reference)
            records.append(first + len(own))
            own.append(_record_step(keys, call, reference, listed))
            if listed:
                own.append(_listing_step(keys, call, reference, b""))
        if call.quota is not None:
            steps.append(_limit_step(keys, call, call.quota, len(own)))
        steps += own
        places.append((start if call.quota is not None else None, records))
    [replies] = await execute([_command(steps)])
    return [
        _refusal(replies[limit])
        if limit is not None and replies[limit]
        else Verdict([_record(replies[place]) for place in records])
        for limit, records in places
    ]


async def admit_by_slot(keys: Keys, execute: Execute, batch: Sequence[Call]) -> list[Verdict]:
    """Listing is idempotent and follows every use of a task, so a retry completes a claim that failed half-way."""
    limits = [_limit_step(keys, call, call.quota, 0) for call in batch if call.quota is not None]
    judged = iter(await _run_by_slot(execute, limits))
    refusals = [next(judged) if call.quota is not None else b"" for call in batch]
    uses = [
        (call, reference)
        for call, refusal in zip(batch, refusals, strict=True)
        if not refusal
        for reference in call.references
    ]
    values = await _run_by_slot(execute, [_record_step(keys, call, use, _is_listed(use)) for call, use in uses])
    listings = [
        _listing_step(keys, call, reference, value)
        for (call, reference), value in zip(uses, values, strict=True)
        if _is_listed(reference) and value.startswith(call.owner)
    ]
    await _run_by_slot(execute, listings)
    records = map(_record, values)
    return [
        _refusal(refusal) if refusal else Verdict([next(records) for _ in call.references])
        for call, refusal in zip(batch, refusals, strict=True)
    ]


async def _run_by_slot(execute: Execute, steps: Sequence[Step]) -> list[bytes]:
    slots = [key_slot(keys[0]) for keys, _ in steps]
    groups: defaultdict[int, list[Step]] = defaultdict(list)
    for slot, step in zip(slots, steps, strict=True):
        groups[slot].append(step)
    results = await execute([_command(group) for group in groups.values()])
    replies = dict(zip(groups, map(iter, results), strict=True))
    return [next(replies[slot]) for slot in slots]
