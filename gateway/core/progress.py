"""Noting in a call's report when its task was first seen running, and when it last made progress.

Progress is new content: an artifact or a message. A bare "working" status is not, since a stuck agent still sends it.
"""

from time import monotonic

from gateway.protocol import model
from gateway.protocol.model import Event, Json
from gateway.telemetry.call import CallReport

# Many agents say something like "Working on it" before they ask their model. That is part of the acknowledgement.
_ACKNOWLEDGING_SECONDS = 1

# Enough of a task to tell whether it has changed: its status message's id, its messages, parts and characters.
Content = tuple[str, int, int, int]


def note_progress(report: CallReport, event: Event, before: Content | None) -> Content | None:
    """Returns what to pass as `before` with the next event: the task's content, if this event showed all of it."""
    kind, body = event
    if kind == "artifactUpdate":
        report.progressed = monotonic()
        return None
    if kind != "message" and body["status"]["state"] not in model.RUNNING:
        if report.left:  # the state is otherwise noted when it is shown to the caller
            report.state = body["status"]["state"]
        return None
    now, content = monotonic(), None
    if kind == "task":
        content = _content_of(body)
        changed = before is not None and content != before
    else:
        changed = kind == "message" or "message" in body["status"]
    if not report.acknowledged:
        report.acknowledged = 0 if kind == "message" else now
    elif changed and now > report.acknowledged + _ACKNOWLEDGING_SECONDS:
        report.progressed = now
    return content


def _content_of(task: Json) -> Content:
    parts = [part for artifact in task.get("artifacts", ()) for part in artifact.get("parts", ())]
    said = task["status"].get("message", {}).get("messageId", "")
    return said, len(task.get("history", ())), len(parts), sum(len(part.get("text", "")) for part in parts)
