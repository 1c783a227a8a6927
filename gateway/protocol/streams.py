"""What a stream must look like to its caller, whatever the upstream sent.

A stream is one Message, or a view of a task. In 1.0 that view opens with a Task and ends when the task does. In 0.3 it
holds at most one Task and ends with a status that is `final`. No outcome is ever invented: a stream that ends without
one is caught up from a snapshot of the task, or is an error.
"""

import itertools

from gateway.protocol import model
from gateway.protocol.dialects.dialect import Dialect, without
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.join import Seen, artifacts_of
from gateway.protocol.losses import Loss, lose
from gateway.protocol.model import Event, Json
from gateway.protocol.spelling import spell, text_of

ENDED_EARLY = GatewayError(Problem.UPSTREAM_FAILED, "The agent's stream ended before the task did.")
_ENDS_0_3 = model.FINISHED | {model.INPUT_REQUIRED}


def finished_error(state: str) -> GatewayError:
    return GatewayError(Problem.UNSUPPORTED_OPERATION, f"The task has finished ({state}); get it, or start another.")


class StreamRules:
    """Takes the upstream's events, with their ids filled in, and returns the caller's.

    Stop reading once `done` is set. Then `catch_up` for as long as the stream `lacks_outcome`, and last `finish`.
    """

    __slots__ = (
        "_answered",
        "_echo_due",
        "_fresh",
        "_ids",
        "_lost",
        "_outdated",
        "_rejoined",
        "_seen",
        "_subscription",
        "_to_0_3",
        "_upstream_0_3",
        "done",
        "gathered",
        "may_need_task",
    )

    def __init__(
        self, caller: Dialect, upstream: Dialect, *, subscription: bool, continued: bool, lost: list[str]
    ) -> None:
        self.done = False
        # Messages that came before any task. Clients stop at the first Message, so it must hold them all.
        self.gathered: list[Json] = []
        self._to_0_3 = caller.major == 0
        self._upstream_0_3 = upstream.major == 0
        self._subscription = subscription
        self.may_need_task = subscription and not self._to_0_3  # if not, `needs_task` need not be asked
        self._fresh = not subscription and not continued  # this call began the task, so the caller sees all of it
        self._lost = lost
        self._ids: Json = {}  # of the task, once the caller knows of one
        self._seen = Seen()
        self._answered = False  # the last event was a Message that stands alone
        self._outdated = False  # the last status is the question that the caller has just answered
        self._rejoined = False  # the caller has been caught up from a snapshot
        self._echo_due = False  # the next status may be the one that the snapshot had already

    @property
    def names_task(self) -> bool:
        return bool(self._ids) or self._subscription

    @property
    def lacks_opening(self) -> bool:
        """Whether a subscriber still waits for the Task that must come first, and at once (1.0, 3.1.6)."""
        return self.may_need_task and not self._ids and not self.gathered

    def needs_task(self, event: Event) -> bool:
        """Whether to fetch the task before this event is fed: for `open_with` if it `lacks_opening`, or `repair`."""
        if not self.may_need_task or event[0] in ("task", "message"):
            return False
        return self.lacks_opening or (bool(self._ids) and state_of(event) in model.SETTLED)

    def open_with(self, task: Json, *, was_running: bool) -> list[Event]:
        """Opens the stream with a fetched task. Raises if the task had finished before the caller subscribed."""
        if task["status"]["state"] in model.FINISHED and not was_running:
            raise finished_error(task["status"]["state"])
        return self._first_task(task)

    def repair(self, task: Json) -> list[Event]:
        """Chunks that follow a snapshot may overlap it, so the artifacts are checked before the last status."""
        if task["status"]["state"] not in model.SETTLED:
            return []
        artifacts = artifacts_of(task)
        if self._upstream_0_3:  # the 0.3 Python server stores each chunk once more for each subscriber
            artifacts = [it for it in artifacts if not self._seen.holds_less_of(it)]
        events = self._seen.missing_artifacts(task | {"artifacts": artifacts})
        return [shown for event in events for shown in self.feed(event)]

    def catch_up(self, task: Json, *, live: bool = False) -> list[Event]:
        """What a snapshot adds. `live` says that events will follow it. From here any settled state ends the stream."""
        self._rejoined, self._answered = True, False
        self.may_need_task = self._echo_due = live
        state = task["status"]["state"]
        if self._ids:
            if self._outdated and task["status"] == self._seen.status:
                self.done = False
                return [shown for event in self._seen.missing_artifacts(task) for shown in self.feed(event)]
            return self._later_task(task)
        if self._subscription and state in model.SETTLED and self._to_0_3:
            return self.feed(model.status_update(task))
        return self.open_with(task, was_running=not self._subscription)

    def feed(self, event: Event) -> list[Event]:
        kind, body = event
        if not self._ids:
            return self._open(event)
        self._answered = False
        if kind == "artifactUpdate":
            append = body.get("append", False)
            if self._seen.note_artifact(body["artifact"], append, self._fresh) is not append:
                body["append"] = False  # the SDKs drop a chunk that appends to nothing
            return [event]
        if kind == "statusUpdate":
            return self._status(event)
        if kind == "message":
            return self._message(body)
        if not self._to_0_3:
            self.may_need_task = False
            self._note_task(body)
            return [event]
        if body.get("history"):
            lose(self._lost, Loss.LATER_HISTORY, body, "history")
        return self._later_task(without(body, "history"))

    def lacks_outcome(self, *, broken: bool) -> bool:
        """Whether the stream is of a task that has yet to settle, as far as the caller knows."""
        if not self._ids:
            return self._subscription and not self.gathered
        if (self.done and self._to_0_3) or (self._answered and not broken):
            return False
        return self._seen.status["state"] not in model.SETTLED or (self._outdated and (broken or self._rejoined))

    def finish(self, *, broken: bool = False) -> list[Event]:
        """The last events. Raises if there was no outcome."""
        if self.gathered:
            if broken:
                raise GatewayError(Problem.UPSTREAM_FAILED, "The agent's stream broke before its answer was whole.")
            return [("message", _merged(self.gathered))]
        if not self._ids:
            raise GatewayError(Problem.INVALID_AGENT_RESPONSE, "The agent's stream ended without an event.")
        if self.lacks_outcome(broken=broken):
            raise ENDED_EARLY.noting()
        return [self._final()] if self._to_0_3 and not self.done else []

    def _open(self, event: Event) -> list[Event]:
        kind, body = event
        if kind == "message":
            self.gathered.append(body)
            return []
        said, self.gathered = [_merged(self.gathered)] if self.gathered else [], []
        if kind == "task":
            self.may_need_task = False
            if said and (body.get("artifacts") or said[0]["role"] == model.USER):
                body["history"] = [*body.get("history", ()), *said]
            elif said:
                body["artifacts"] = [_artifact_of(said[0])]
            # A continued task opens in the state that the caller has just answered, and goes on from there.
            return self._first_task(body, outdated=not self._fresh and not self._subscription)
        state = model.SUBMITTED if self._fresh else model.WORKING
        opening = self._first_task({"id": body["taskId"], "contextId": body["contextId"], "status": {"state": state}})
        events = [shown for message in said for shown in self._message(message)] + self.feed(event)
        return events if self._to_0_3 else opening + events

    def _first_task(self, task: Json, *, outdated: bool = False) -> list[Event]:
        self._ids = {"id": task["id"], "contextId": task["contextId"]}
        self._note_task(task, outdated=outdated)
        return [("task", task), self._final()] if self.done and self._to_0_3 else [("task", task)]

    def _later_task(self, task: Json) -> list[Event]:
        """What is new in a Task, as updates, since the SDKs take no second Task."""
        events = self._seen.missing(task)
        self._note_task(task)
        if events and events[-1][0] == "statusUpdate":
            events[-1][1]["final"] = self.done
        elif self.done and self._to_0_3:
            events.append(self._final())
        return events

    def _note_task(self, task: Json, *, outdated: bool = False) -> None:
        self._seen.note_task(task)
        self._outdated = outdated
        ends = model.SETTLED if self._rejoined else _ENDS_0_3 if self._to_0_3 and not outdated else model.FINISHED
        self.done = task["status"]["state"] in ends

    def _status(self, event: Event) -> list[Event]:
        body = event[1]
        status = body["status"]
        echo, self._echo_due = self._echo_due and status == self._seen.status, False
        if echo and status["state"] not in model.SETTLED and ("message" in status or "metadata" not in body):
            return []
        self._seen.note_status(status)
        self._outdated = False
        translated = self._to_0_3 and not self._upstream_0_3
        ends = model.SETTLED if self._rejoined else _ENDS_0_3 if translated else model.FINISHED
        self.done = body["final"] = status["state"] in ends or (self._upstream_0_3 and body.get("final", False))
        return [event]

    def _message(self, message: Json) -> list[Event]:
        """Clients take no Message inside a task, so the agent's becomes an artifact, or a further chunk of one."""
        self._seen.note_message(message)
        if message["role"] == model.USER:
            status = {"state": self._seen.status["state"], "message": message}
            return [model.status_update(self._ids | {"status": status})]
        event = model.artifact_update(self._ids, artifact := _artifact_of(message))
        event[1]["append"] = self._seen.note_artifact(artifact, append=True, from_start=True)
        self._answered = not event[1]["append"]
        return [event]

    def _final(self) -> Event:
        event = model.status_update(self._ids | {"status": self._seen.status})
        event[1]["final"] = True
        return event


def state_of(event: Event) -> str:
    """The state that a status update tells of."""
    return str(event[1]["status"]["state"]) if event[0] == "statusUpdate" else ""


def _artifact_of(message: Json) -> Json:
    others: Json = {name: message[name] for name in ("metadata", "extensions") if name in message}
    return {"artifactId": message["messageId"] or "message", "parts": message["parts"] or [{"text": ""}], **others}


def _merged(messages: list[Json]) -> Json:
    """One Message with all of the content. Neighbouring texts become one, as clients put a line break between parts."""
    if len(messages) == 1:
        return messages[0]
    merged: Json = {}
    metadata: Json = {}
    for message in messages:
        merged |= message
        metadata |= message.get("metadata", {})
    parts: list[Json] = []
    every_part = (part for message in messages for part in message["parts"])
    for others, run in itertools.groupby(every_part, lambda it: without(it, "text") if "text" in it else None):
        if others is None:
            parts += run
        else:
            parts.append({"text": text_of(b"".join(spell(it["text"])[1:-1] for it in run)), **others})
    return merged | {"parts": parts} | ({"metadata": metadata} if metadata else {})
