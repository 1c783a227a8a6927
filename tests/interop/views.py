"""Either version's JSON as one plain view, so that a scenario is written once. It shares no code with the gateway.

A part is viewed in 1.0's spelling. Each reader takes only its own version's spelling.
"""

from collections import defaultdict
from dataclasses import dataclass, field

_FILE_FIELDS = {"bytes": "raw", "uri": "url", "name": "filename", "mimeType": "mediaType"}
_KINDS = {"task": "task", "message": "message", "statusUpdate": "status-update", "artifactUpdate": "artifact-update"}


@dataclass
class Event:
    """A task, a message or an update. `parts` are a message's own, or those of the artifacts."""

    kind: str
    task_id: str | None
    context_id: str | None
    state: str | None
    status_text: str
    parts: list
    artifacts: list
    history: list
    json: dict = field(repr=False)

    @property
    def text(self):
        return _text(self.parts)


def _text(parts):
    return "".join(part.get("text", "") for part in parts)


def write_part_v0_3(part):
    file = {name: part[key] for name, key in _FILE_FIELDS.items() if key in part}
    if file:
        return {"kind": "file", "file": file}
    return {"kind": "text" if "text" in part else "data", **part}


def _read_part_v0_3(part):
    kind = part["kind"]
    content = (
        {_FILE_FIELDS[name]: value for name, value in part["file"].items()} if kind == "file" else {kind: part[kind]}
    )
    return content | ({"metadata": part["metadata"]} if part.get("metadata") else {})


def _view(kind, body, state, read_part):
    artifacts = [body["artifact"]] if kind == "artifact-update" else body.get("artifacts", [])
    holders = [body] if kind == "message" else artifacts
    return Event(
        kind=kind,
        task_id=body["id"] if kind == "task" else body.get("taskId"),
        context_id=body.get("contextId"),
        state=state,
        status_text=_text(body.get("status", {}).get("message", {}).get("parts", [])),
        parts=[read_part(part) for holder in holders for part in holder.get("parts", [])],
        artifacts=artifacts,
        history=[_text(message["parts"]) for message in body.get("history", [])],
        json=body,
    )


def read_v0_3(body):
    return _view(body["kind"], body, body.get("status", {}).get("state"), _read_part_v0_3)


def read_v1_0(wrapper):
    ((name, body),) = wrapper.items()
    state = body.get("status", {}).get("state")
    assert state is None or state.startswith("TASK_STATE_")
    return _view(_KINDS[name], body, state and state[11:].lower().replace("_", "-"), dict)


def assemble(events, lenient=False):
    """The text that a caller holds after `events`. Unless `lenient`, only an artifact that exists takes `append`."""
    texts = defaultdict(str) if lenient else {}
    for event in events:
        for artifact in event.artifacts:
            before = texts[artifact["artifactId"]] if event.json.get("append") else ""
            texts[artifact["artifactId"]] = before + _text(artifact["parts"])
    return "".join(texts.values())
