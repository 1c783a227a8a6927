"""The one model that every dialect is read into and written from.

It is plain dicts with the names and enum values of 1.0, changed in place as they are read, so `data`, `metadata` and
base64 are never copied. `benchmarks/representation.py` measures that against structs. A field that was absent or
null is missing. The model also has slots for what only 0.3 has:

- `final` on a status update, and `stateTransitionHistory` in a card's capabilities;
- `schemes`, a list, in place of a webhook's `scheme`;
- `metadata` in the params of any operation.

Params name their task `taskId` in every operation, and a push configuration `id`.

The `TypedDict`s give the shapes as hooks see them. A number with a fraction is a `msgspec.Raw`, which keeps its digits.
So is a large `text`, `raw` or `data`: see `leaves`.
"""

from typing import Any, Final, Literal, NotRequired, Required, TypedDict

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

State = Literal[
    "TASK_STATE_UNSPECIFIED",
    "TASK_STATE_SUBMITTED",
    "TASK_STATE_WORKING",
    "TASK_STATE_COMPLETED",
    "TASK_STATE_FAILED",
    "TASK_STATE_CANCELED",
    "TASK_STATE_INPUT_REQUIRED",
    "TASK_STATE_REJECTED",
    "TASK_STATE_AUTH_REQUIRED",
]
Role = Literal["ROLE_USER", "ROLE_AGENT"]


class Part(TypedDict, total=False):
    """It has exactly one of `text`, `raw` (base64), `url` and `data`."""

    text: str
    raw: str
    url: str
    data: Any
    filename: str
    mediaType: str
    metadata: Json


class Message(TypedDict, total=False):
    messageId: Required[str]
    role: Required[Role]
    parts: Required[list[Part]]
    taskId: str
    contextId: str
    referenceTaskIds: list[str]
    extensions: list[str]
    metadata: Json


class Artifact(TypedDict, total=False):
    artifactId: Required[str]
    parts: Required[list[Part]]
    name: str
    description: str
    extensions: list[str]
    metadata: Json


class Status(TypedDict, total=False):
    state: Required[State]
    message: Message
    timestamp: str


class Task(TypedDict, total=False):
    """Like the updates, it has its ids once `fill_ids` has run."""

    id: Required[str]
    contextId: Required[str]
    status: Required[Status]
    artifacts: list[Artifact]
    history: list[Message]
    metadata: Json


class StatusUpdate(TypedDict):
    taskId: str
    contextId: str
    status: Status
    final: NotRequired[bool]
    metadata: NotRequired[Json]


class ArtifactUpdate(TypedDict):
    taskId: str
    contextId: str
    artifact: Artifact
    append: NotRequired[bool]
    lastChunk: NotRequired[bool]
    metadata: NotRequired[Json]


class Authentication(TypedDict):
    schemes: list[str]
    credentials: NotRequired[str]


class PushConfig(TypedDict, total=False):
    """Also the params of `CreateTaskPushNotificationConfig`, which have a `taskId`."""

    url: Required[str]
    id: str
    taskId: str
    token: str
    authentication: Authentication


class Configuration(TypedDict, total=False):
    acceptedOutputModes: list[str]
    historyLength: int
    returnImmediately: bool
    taskPushNotificationConfig: PushConfig


class SendParams(TypedDict, total=False):
    message: Required[Message]
    configuration: Configuration
    metadata: Json


class TaskParams(TypedDict, total=False):
    """Of `CancelTask`, `SubscribeToTask` and `GetTask`, which alone has `historyLength`."""

    taskId: Required[str]
    historyLength: int
    metadata: Json


class ListTasksParams(TypedDict, total=False):
    contextId: str
    status: State
    pageSize: int
    pageToken: str
    historyLength: int
    statusTimestampAfter: str
    includeArtifacts: bool
    metadata: Json


class PushParams(TypedDict, total=False):
    """Of getting or deleting a push configuration, by `id`, and of listing them, by page."""

    taskId: Required[str]
    id: str
    pageSize: int
    pageToken: str
    metadata: Json


Params = SendParams | TaskParams | ListTasksParams | PushConfig | PushParams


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
