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

Execute = Callable[[Sequence[Command]], Awaitable[list[Any]]]

# About a million hashes: 78 million records make 74 fields each, so Redis keeps them in its compact encoding.
BUCKET_DIGITS: Final = 5

_LIMIT: Final = struct.Struct(">BddH").pack
_RECORD: Final = struct.Struct(">B12s8sH??5p").pack
_LISTING: Final = struct.Struct(">B8s17s8sI").pack
_REFUSAL: Final = struct.Struct(">BQ").unpack
_LIMITS: Final[tuple[Literal["per_minute", "per_caller_per_minute"], ...]] = ("per_minute", "per_caller_per_minute")
_STAMP: Final = slice(10, 17)
_LENGTHS_WITH_REPLICA: Final = (14, 21)


class Keys:
    """Names from outside enter a key only as hexadecimal digests, so none can choose a slot or reach another key."""

    def __init__(self, prefix: str) -> None:
        self._stem = f"{prefix}:{FORMAT}:".encode()
        self.probe = self._stem + b"probe"
        self.buckets = self._stem + b"r:"
        self.tasks = lru_cache(maxsize=4096)(self._tasks)
        self.window = lru_cache(maxsize=1024)(self._window)

    def _window(self, agent: str) -> bytes:
        return b"%bw:{%b}" % (self._stem, hexlify(blake2s(encode_text(agent)).digest()[:12]))

    def _tasks(self, owner: bytes, listing: str) -> bytes:
        return b"%bl:%b" % (self._stem, hexlify(list_digest(owner, listing)))

    def blob(self, key: bytes) -> bytes:
        return b"%bb:%b" % (self._stem, hexlify(key))

    def usage(self, day: int) -> bytes:
        return b"%bu:%d" % (self._stem, day)


class _Steps:
    """The script's keys and its packed steps, in order."""

    def __init__(self, names: Keys) -> None:
        self._names = names
        self._keys: list[bytes] = []
        self._packed: list[bytes] = []

    def limit(self, call: Call, quota: Quota, records: int) -> None:
        """If it refuses, the next `records` records are left alone."""
        window = self._names.window(quota.agent)
        self._keys += window, window + hexlify(call.owner)
        self._packed.append(_LIMIT(0, quota.per_minute, quota.per_caller_per_minute, records))

    def record(self, call: Call, reference: Reference) -> bool:
        """Returns whether the reference belongs in a list."""
        digest = record_digest(reference)
        listed = reference.kind == "task" and reference.listing != ""
        self._keys.append(self._names.buckets + hexlify(digest)[:BUCKET_DIGITS])
        self._packed.append(_RECORD(1, digest[3:], call.owner, call.keep_days, reference.claim, listed, call.replica))
        return listed

    def listing(self, call: Call, reference: Reference, record: bytes) -> None:
        """`record` is the owner's record of the task, or empty for the one that the step before found."""
        task = encode_text(reference.id)
        self._keys.append(self._names.tasks(call.owner, reference.listing))
        self._packed.append(_LISTING(2, call.owner, record, context_digest(reference.context), len(task)) + task)

    def command(self) -> Command:
        return ADMIT.command(self._keys, b"".join(self._packed))

    async def run_by_slot(self, execute: Execute) -> list[bytes]:
        """For steps of one kind, which have as many keys each."""
        if not self._packed:
            return []
        width = len(self._keys) // len(self._packed)
        slots = [key_slot(key) for key in self._keys[::width]]
        groups: defaultdict[int, _Steps] = defaultdict(lambda: _Steps(self._names))
        for index, slot in enumerate(slots):
            groups[slot]._keys += self._keys[index * width : (index + 1) * width]
            groups[slot]._packed.append(self._packed[index])
        results = await execute([group.command() for group in groups.values()])
        replies = dict(zip(groups, map(iter, results), strict=True))
        return [next(replies[slot], b"") for slot in slots]


def _verdict(refusal: bytes, values: Sequence[bytes]) -> Verdict:
    if refusal:
        limit, microseconds = _REFUSAL(refusal)
        return Verdict((), microseconds / 1e6, _LIMITS[limit])
    records: list[Record | None] = []
    for value in values:
        records.append(Record(value[:8], value[-4:] if len(value) in _LENGTHS_WITH_REPLICA else b"") if value else None)
    return Verdict(records)


async def admit_at_once(names: Keys, execute: Execute, batch: Sequence[Call]) -> list[Verdict]:
    steps = _Steps(names)
    for call in batch:
        if call.quota is not None:
            steps.limit(call, call.quota, len(call.references))
        for reference in call.references:
            if steps.record(call, reference):
                steps.listing(call, reference, b"")
    [replies] = await execute([steps.command()])
    verdicts, end = [], 0
    for call in batch:
        refusal, start = (b"", end) if call.quota is None else (replies[end], end + 1)
        end = start + len(call.references)
        verdicts.append(_verdict(refusal, replies[start:end]))
    return verdicts


async def admit_by_slot(names: Keys, execute: Execute, batch: Sequence[Call]) -> list[Verdict]:
    """Listing is idempotent and follows every use of a task, so a retry completes a claim that failed half-way."""
    limits, records, listings = _Steps(names), _Steps(names), _Steps(names)
    for call in batch:
        if call.quota is not None:
            limits.limit(call, call.quota, 0)
    judged = iter(await limits.run_by_slot(execute))
    refusals = [b"" if call.quota is None else next(judged) for call in batch]
    uses = [
        (call, reference, records.record(call, reference))
        for call, refusal in zip(batch, refusals, strict=True)
        if not refusal
        for reference in call.references
    ]
    values = await records.run_by_slot(execute)
    # Nodes stamp their claims side by side, and a list takes entries fastest in order.
    for (call, reference, listed), value in sorted(zip(uses, values, strict=True), key=lambda use: use[1][_STAMP]):
        if listed and len(value) >= _STAMP.stop and value.startswith(call.owner):
            listings.listing(call, reference, value)
    await listings.run_by_slot(execute)
    found = iter(values)
    return [
        _verdict(refusal, () if refusal else [next(found) for _ in call.references])
        for call, refusal in zip(batch, refusals, strict=True)
    ]
