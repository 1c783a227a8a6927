"""Whether an event that follows a snapshot may already be part of it.

A subscription opens with the task. The Python 1.x server then sends the events that were queued when it read the task,
although the task holds them. Events have no numbers, and a repeat looks the same as a word that is said twice. But
events come in order: once a chunk is certainly new, so are all that follow.
"""

from gateway.protocol import model
from gateway.protocol.checksums import content_of
from gateway.protocol.model import Event, Json

# Of the snapshot's content. Nothing is certain about content that did not fit.
_MAX_KEPT_BYTES = 32 << 10


class Overlap:
    __slots__ = ("_artifacts", "_message_ids", "_room")

    def __init__(self, task: Json, artifacts: list[Json]) -> None:
        self._room = _MAX_KEPT_BYTES
        messages = [*task.get("history", ()), task["status"].get("message")]
        self._message_ids = self._keep([_marked_id(it) for it in messages if it])
        # The last artifact is the likeliest to be growing, so it gets the room first.
        self._artifacts = {hash(it["artifactId"]): self._keep(_contents(it)) for it in reversed(artifacts)}

    def _keep(self, pieces: list[bytes]) -> bytes | None:
        if (size := sum(map(len, pieces))) > self._room:
            return None
        self._room -= size
        return b"".join(pieces)

    def may_hold(self, event: Event) -> bool:
        """For an event with content: a status update must have a message."""
        kind, body = event
        if kind == "task":
            return body["status"]["state"] not in model.FINISHED
        if kind == "artifactUpdate":
            if (key := hash(body["artifact"]["artifactId"])) not in self._artifacts:
                return False
            # A whole artifact may be an older version of the snapshot's.
            kept = self._artifacts[key]
            return kept is None or not body.get("append") or b"".join(_contents(body["artifact"])) in kept
        message = body if kind == "message" else body["status"]["message"]
        return self._message_ids is None or _marked_id(message) in self._message_ids


def _contents(artifact: Json) -> list[bytes]:
    return [*map(content_of, artifact["parts"])]


def _marked_id(message: Json) -> bytes:
    return b"<%x>" % hash(message["messageId"])
