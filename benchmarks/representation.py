"""Plain dicts against msgspec structs as the model: `python -m benchmarks.representation`.

Both turn the bytes of a 1.0 result into the bytes of the same result in 0.3, and must agree. The dicts are the
gateway's own dialects, with every check and repair. The structs are the least that translates these three inputs, so
their figure is a floor: they keep no unknown field, read one spelling of each key, and do not bound nesting.
"""

import gc
import json
import time
import timeit
from collections.abc import Callable

import msgspec
from msgspec import Raw, Struct

from benchmarks import wire
from benchmarks.processes import Failure
from benchmarks.upstream import Dialect
from benchmarks.wide_upstream import with_table
from benchmarks.wire import Json
from gateway.protocol import jsontext
from gateway.protocol.dialects import V0_3, V1_0
from gateway.protocol.dialects.objects import ROLES_0_3, STATES_0_3
from gateway.protocol.dialects.shapes import Reading

_ABSENT = Raw()
_NESTING = 200


class Shape(Struct, rename="camel", omit_defaults=True, kw_only=True, gc=False):
    """One class serves both versions: `kind` is set, and enums are respelled, in place."""

    kind: str = ""
    metadata: Raw = _ABSENT


class Part(Shape):
    text: str | None = None
    data: Raw = _ABSENT


class Message(Shape):
    message_id: str
    role: str
    parts: list[Part]


class Artifact(Shape):
    artifact_id: str
    parts: list[Part]
    name: str | None = None


class Status(Shape):
    state: str
    timestamp: str | None = None


class Task(Shape):
    id: str
    context_id: str
    status: Status
    artifacts: list[Artifact]
    history: list[Message]


class ArtifactUpdate(Shape):
    task_id: str
    context_id: str
    artifact: Artifact
    append: bool | None = None


class Result(Shape):
    task: Task | None = None
    artifact_update: ArtifactUpdate | None = None


_decode = msgspec.json.Decoder(Result).decode


def _tag(parts: list[Part]) -> None:
    for part in parts:
        part.kind = "data" if part.text is None else "text"


def by_structs(text: bytes) -> bytes:
    result = _decode(text)
    if update := result.artifact_update:
        update.kind = "artifact-update"
        _tag(update.artifact.parts)
    elif task := result.task:
        task.kind, task.status.state = "task", STATES_0_3[task.status.state]
        for artifact in task.artifacts:
            _tag(artifact.parts)
        for message in task.history:
            message.kind, message.role = "message", ROLES_0_3[message.role]
            _tag(message.parts)
    return jsontext.write(update or result.task)


def by_structs_twice(text: bytes) -> bytes:
    """With the untyped parse that finding unknown and respelled keys would take, though not the search for them."""
    jsontext.parse(text, _NESTING)
    return by_structs(text)


def by_dicts(text: bytes) -> bytes:
    lost: list[str] = []
    event = V1_0.decode_event(jsontext.parse(text, _NESTING), Reading(False, False, lost))
    return jsontext.write(V0_3.encode_event(event, lost))


WAYS = {"dicts": by_dicts, "structs": by_structs, "structs_twice": by_structs_twice}


def _microseconds(translate: Callable[[bytes], bytes], text: bytes, seconds: float) -> float:
    """CPU time, with the collector on, as it is in the gateway."""
    timer = timeit.Timer(lambda: translate(text), gc.enable, time.process_time)
    number = max(1, int(seconds / 5 / max(timer.timeit(3) / 3, 1e-6)))
    return min(timer.repeat(5, number)) / number * 1e6


def run(seconds: float) -> Json:
    agent, results = Dialect("1.0", ""), {}
    replies = {"A task": agent.task, "A stream event": agent.updates[1], "100,000 values": with_table(agent, 100_000)}
    for name, reply in replies.items():
        text = wire.encode(json.loads(reply)["result"])
        if json.loads(by_dicts(text)) != json.loads(by_structs(text)):
            raise Failure(f"{name}: the two translations differ")
        results[name] = {way: _microseconds(translate, text, seconds) for way, translate in WAYS.items()}
    return results


if __name__ == "__main__":
    for name, row in run(0.5).items():
        print(f"{name:16}", *(f"{way} {microseconds:9.1f} µs  " for way, microseconds in row.items()))
