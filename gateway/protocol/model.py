"""The one model that every dialect is read into and written from.

It is plain dicts with the names and enum values of 1.0, changed in place as they are read, so `data`, `metadata` and
base64 are never copied. `benchmarks/representation.py` measures that against structs. A field that was absent or
null is missing. The model also has slots for what only 0.3 has:

- `final` on a status update, and `stateTransitionHistory` in a card's capabilities;
- `schemes`, a list, in place of a webhook's `scheme`;
- `metadata` in the params of any operation.

Params name their task `taskId` in every operation, and a push configuration `id`.
"""

from typing import Any, Final, Literal

Json = dict[str, Any]
EventKind = Literal["task", "message", "statusUpdate", "artifactUpdate"]
# The result of a send, or one event of a stream.
Event = tuple[EventKind, Json]

UNSPECIFIED: Final = "TASK_STATE_UNSPECIFIED"
SUBMITTED: Final = "TASK_STATE_SUBMITTED"
WORKING: Final = "TASK_STATE_WORKING"
COMPLETED: Final = "TASK_STATE_COMPLETED"
FAILED: Final = "TASK_STATE_FAILED"
CANCELED: Final = "TASK_STATE_CANCELED"
INPUT_REQUIRED: Final = "TASK_STATE_INPUT_REQUIRED"
REJECTED: Final = "TASK_STATE_REJECTED"
AUTH_REQUIRED: Final = "TASK_STATE_AUTH_REQUIRED"

# In the order of their numbers, which 0.3 and 1.0 share.
STATES: Final = (UNSPECIFIED, SUBMITTED, WORKING, COMPLETED, FAILED, CANCELED, INPUT_REQUIRED, REJECTED, AUTH_REQUIRED)
RUNNING: Final = frozenset({SUBMITTED, WORKING})
FINISHED: Final = frozenset({COMPLETED, FAILED, CANCELED, REJECTED})
# A call has its outcome once the task has finished or waits for the caller (1.0, 3.2.2).
SETTLED: Final = FINISHED | {INPUT_REQUIRED, AUTH_REQUIRED}

USER: Final = "ROLE_USER"
AGENT: Final = "ROLE_AGENT"


def fill_ids(event: Event, task_id: str, context_id: str) -> tuple[str, str]:
    """Give a task or update the ids that it left out, and return the ids that the event then names."""
    kind, body = event
    if kind == "message":
        return body.get("taskId", ""), body.get("contextId", "")
    return body.setdefault("id" if kind == "task" else "taskId", task_id), body.setdefault("contextId", context_id)


def trim_history(task: Json, length: int | None) -> None:
    """Keep the last `length` messages; zero leaves no key (1.0, 3.2.4)."""
    if length == 0:
        task.pop("history", None)
    elif length and "history" in task:
        del task["history"][:-length]


def status_update(task: Json) -> Event:
    return "statusUpdate", {"taskId": task["id"], "contextId": task["contextId"], "status": task["status"]}


def artifact_update(task: Json, artifact: Json) -> Event:
    ids = {"taskId": task["id"], "contextId": task["contextId"]}
    return "artifactUpdate", {**ids, "artifact": artifact, "append": False}
