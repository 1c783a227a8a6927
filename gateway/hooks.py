"""What a hook's author imports. docs/hooks.md has the guide."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Required, TypedDict

from gateway.protocol.model import Artifact, ArtifactUpdate, Message, Params, Part, SendParams, StatusUpdate, Task

__all__ = ["Artifact", "Call", "Message", "Outcome", "Part", "Refuse", "Result", "SendParams", "Task"]


class Result(TypedDict, total=False):
    """It has one of these keys. A push configuration or an extended card stands bare, as 1.0 shapes it."""

    task: Task
    message: Message
    statusUpdate: StatusUpdate
    artifactUpdate: ArtifactUpdate
    tasks: list[Task]


class Outcome(TypedDict, total=False):
    """How a call ended: the fields of its log line, which docs/monitoring.md explains. Empty ones are left out."""

    time: Required[str]
    request_id: Required[str]
    outcome: Required[str]
    status: Required[int]
    duration_ms: Required[float]
    agent: str
    method: str
    binding: str
    dialect: str
    upstream_dialect: str
    caller: str
    client: str
    address: str
    task_id: str
    context_id: str
    message_id: str
    state: str
    replica: str
    trace_id: str
    hops: int
    events: int
    resumes: int
    polls: int
    joined: bool
    outlived: bool
    sunset: bool
    agent_id: str
    hook_ms: float
    first_event_ms: float
    lost: list[str]
    code: int
    reason: str
    party: str
    fault: str
    cause: str
    remedy: str
    delivery: str


class Refuse(Exception):
    """Raised by a hook to end the call with 403. Its message goes to the caller."""


@dataclass(slots=True)
class Call:
    """One call, whatever its dialect and binding. All of a call's hooks and results get the same object."""

    agent: str  # the id that the caller asked for
    method: str  # the operation's 1.0 name, or PushDelivery
    caller: str
    client: str
    claims: Mapping[str, Any]  # of the caller's token; empty for an API key, and for a push delivery
    params: Params  # shaped as in A2A 1.0, except that the task is `taskId` in every method
    request_id: str = ""  # as in the log; a caller may choose it, so two calls can have the same one
    trace_id: str = ""  # empty if the caller sent no `traceparent` and tracing is off
    notes: dict[Any, Any] = field(default_factory=dict)  # for hooks to keep values in until the call's `on_end`
