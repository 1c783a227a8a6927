"""What a caller holds of a task, and the updates that bring it level with a snapshot.

`Seen` keeps sizes and checksums, so it does not grow with the text that has passed. A snapshot need not agree with the
agent's events: its store may lag, drop chunks, or keep an artifact's fields in a way of its own.
"""

from enum import Enum, auto

from gateway.protocol import model
from gateway.protocol.checksums import Checksum
from gateway.protocol.dialects.dialect import without
from gateway.protocol.model import Event, Json
from gateway.protocol.spelling import spell
from gateway.protocol.transcript import Transcript

MAX_ARTIFACTS = 10_000
_FIELDS = ("name", "description", "metadata", "extensions")


class _Origin(Enum):
    """How an artifact reached the caller."""

    TASK = auto()  # from a Task or a snapshot, and no event has added to it
    WHOLE = auto()  # the agent streamed it in one event
    CHUNKS = auto()  # the agent streamed a chunk that appends to it
    MESSAGES = auto()  # the gateway made it from Messages, so no snapshot has it


_WHOLE, _CHUNKS = _Origin.WHOLE, _Origin.CHUNKS


class _Held(Checksum):
    """What the caller holds of one artifact."""

    __slots__ = ("ended", "fields", "from_start", "origin")

    def __init__(self, *, from_start: bool = True) -> None:
        super().__init__()
        self.from_start = from_start
        self.ended = False  # the agent has marked the latest chunk as the last
        self.origin = _WHOLE
        self.fields: dict[str, int] = {}

    def exceeds(self, stored: Json | None, *, settled: bool) -> bool:
        """Whether the stored artifact is absent, or only the start of this one. Other content is a new version.

        While the task runs, that may be a store that lags. Once it has settled, it matters only for what was streamed.
        """
        if stored is None:
            return self.origin in (_WHOLE, _CHUNKS) or (self.origin is _Origin.TASK and not settled)
        return (self.origin is _CHUNKS or not settled) and self.extends(stored["parts"])

    def is_all_of(self, message: Checksum | None) -> bool:
        return self.ended and message is not None and (self.size, self.crc) == (message.size, message.crc)


class Seen:
    """Past `MAX_ARTIFACTS`, further artifacts count as not seen."""

    __slots__ = ("_artifacts", "_metadata", "status", "transcript")

    def __init__(self) -> None:
        self.status: Json = {"state": model.UNSPECIFIED}
        self.transcript = Transcript()
        self._artifacts: dict[int, _Held] = {}  # by the hash of the id, whose length has no bound
        self._metadata = 0

    def note_artifact(self, artifact: Json, append: bool, origin: _Origin | None = None, *, last: bool = False) -> bool:
        """Returns False, and notes nothing, for a chunk that appends to an artifact that the caller does not hold."""
        held = self._artifacts.get(key := hash(artifact["artifactId"]))
        if held is None and len(self._artifacts) >= MAX_ARTIFACTS:
            return True
        if not append:
            held = self._artifacts[key] = _Held()
        elif held is None:
            return False
        held.origin = origin or (_CHUNKS if append else _WHOLE)
        held.ended = last
        held.add(artifact["parts"])
        if len(artifact) > 2:
            held.fields |= _fields_of(artifact)
        return True

    def note_missed_start(self, artifact: Json) -> None:
        """The artifact began where the gateway did not see it, so a snapshot must give all of it."""
        self._artifacts[hash(artifact["artifactId"])] = _Held(from_start=False)

    def note_message_as_artifact(self, artifact: Json) -> bool:
        """Returns whether it appends to an earlier Message with the same id."""
        if not (append := self.note_artifact(artifact, True, _Origin.MESSAGES)):
            self.note_artifact(artifact, False, _Origin.MESSAGES)
        return append

    def note_status(self, status: Json) -> None:
        self.status = status
        if "message" in status:
            self.transcript.note(status["message"], streamed=True)

    def note_task(self, task: Json) -> None:
        """The caller gets the Task itself."""
        for artifact in artifacts_of(task):
            self.note_artifact(artifact, False, _Origin.TASK)
        self.transcript.note_task(task)
        self.status, self._metadata = task["status"], _metadata_of(task)

    def has_artifacts(self) -> bool:
        """Not counting those that were made from Messages."""
        return any(it.origin is not _Origin.MESSAGES for it in self._artifacts.values())

    def holds_more_than(self, task: Json) -> bool:
        """Whether the snapshot lacks an artifact, or the end of one, that the caller holds."""
        stored = {hash(it["artifactId"]): it for it in artifacts_of(task)}
        settled, last_said = task["status"]["state"] in model.SETTLED, _last_said_in(task)
        return any(
            held.exceeds(stored.get(key), settled=settled) and not held.is_all_of(last_said)
            for key, held in self._artifacts.items()
        )

    def holds_last_message_as_artifact(self, task: Json) -> bool:
        """LangGraph streams its answer as an artifact, and stores it only as the last message of the history."""
        last_said = None if task.get("artifacts") else _last_said_in(task)
        return any(held.is_all_of(last_said) for held in self._artifacts.values())

    def advance(self, task: Json, *, exact: bool = False) -> list[Event]:
        """Note and return the updates that bring the caller to `task`: artifacts, missed messages, then the status.

        A status that differs only in its timestamp is not news. See `advance_artifacts` for `exact`.
        """
        events, before, status = self.advance_artifacts(task, exact=exact), self.status, task["status"]
        new_metadata = "metadata" in task and _metadata_of(task) != self._metadata
        self.status, self._metadata = status, _metadata_of(task)
        for missed in (said := self.transcript.missing(task)):
            self.transcript.note(missed, streamed=False)
        message = status.get("message")
        if self.holds_last_message_as_artifact(task):
            said = [it for it in said if it is not task["history"][-1]]
        events += [_working(task, it) for it in said if it is not message]
        if message is None:
            news = bool(said) or "message" in before or new_metadata
        else:
            news = message != before.get("message") if message["role"] == model.USER else bool(said)
            if not news and status["state"] not in model.SETTLED:
                status = without(status, "message")
        if news or status["state"] != before["state"]:
            events.append(model.status_update(task | {"status": status}))
            if "metadata" in task:
                events[-1][1]["metadata"] = task["metadata"]
        return events

    def advance_artifacts(self, task: Json, *, exact: bool = False) -> list[Event]:
        """Note and return the rest of each artifact whose start the caller holds, and the whole of any other.

        `exact` is for a Task that the agent has streamed. Unlike a snapshot, it replaces whatever differs from it.
        """
        events, state = [], task["status"]["state"]
        for artifact in artifacts_of(task):
            held = self._artifacts.get(hash(artifact["artifactId"]))
            rest = _rest_of(artifact, held, state, exact=exact) if held and held.from_start else None
            if rest != []:
                update = artifact | {"parts": rest} if rest else artifact
                self.note_artifact(update, bool(rest), held.origin if held and rest else _Origin.TASK)
                events.append(model.artifact_update(task, update))
                events[-1][1].update(append=bool(rest), lastChunk=state in model.FINISHED)
        return events


def artifacts_of(task: Json) -> list[Json]:
    """A task's artifacts, merged where they share an id or have none.

    Sent as separate updates, each would replace the one before.
    """
    by_id: dict[str, Json] = {}
    for artifact in task.get("artifacts", ()):
        joined = by_id.setdefault(artifact["artifactId"], {"parts": []})
        joined["parts"] += artifact["parts"]
        joined |= without(artifact, "parts")
    return list(by_id.values())


def _rest_of(artifact: Json, held: _Held, state: str, *, exact: bool) -> list[Json] | None:
    """The parts to append, or None if the artifact must be replaced."""
    rest, fields = held.rest_of(artifact["parts"]), _fields_of(artifact)
    if exact:
        return rest if fields == held.fields else None
    if rest is None:
        return [] if held.exceeds(artifact, settled=state in model.SETTLED) else None
    if rest or fields.items() <= held.fields.items():
        return rest
    # An empty chunk carries the new fields, so that a client that prints as it goes does not print the text again.
    return [{"text": ""}] if any("text" in it for it in artifact["parts"][-1:]) else None


def _last_said_in(task: Json) -> Checksum | None:
    """Of the history's last message, if that is the agent's."""
    history = task.get("history")
    return Checksum().add(history[-1]["parts"]) if history and history[-1]["role"] != model.USER else None


def _working(task: Json, message: Json) -> Event:
    return model.status_update(task | {"status": {"state": model.WORKING, "message": message}})


def _fields_of(artifact: Json) -> dict[str, int]:
    return {name: hash(spell(artifact[name])) for name in _FIELDS if artifact.get(name)}


def _metadata_of(task: Json) -> int:
    return hash(spell(task.get("metadata")))
