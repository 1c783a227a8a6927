"""What a stream must look like to its caller, whatever the upstream sent.

A stream is one Message, or a view of a task. In 1.0 that view opens with a Task and ends when the task does. In 0.3 it
holds at most one Task and ends with a status that is `final`. No outcome is invented, no text is shown twice, and a
stream does not end as a success when there is a sign that text is missing.
"""

from enum import Enum, auto

from msgspec import Struct

from gateway.protocol import model
from gateway.protocol.dialects.dialect import Dialect, without
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.join import Seen, artifacts_of
from gateway.protocol.losses import Loss, lose
from gateway.protocol.messages import artifact_of, merge
from gateway.protocol.model import Event, Json
from gateway.protocol.overlap import Overlap

ENDED_EARLY = GatewayError(Problem.UPSTREAM_FAILED, "The agent's stream ended before the task did.")
TEXT_MISSING = GatewayError(
    Problem.UPSTREAM_FAILED,
    "Part of the agent's stream was missed, and the agent has not stored all that it streamed. Text may be missing.",
    cause="the stored task lacks text that the agent streamed",
    remedy="Make the agent store what it streams. An artifact's first chunk must not set `append`.",
)
_ENDS_0_3 = model.FINISHED | {model.INPUT_REQUIRED}
_UNSUCCESSFUL = model.FINISHED - {model.COMPLETED}


class Snapshot(Struct, frozen=True):
    """The task as the agent has stored it."""

    task: Json
    events: list[Event] | None = None  # those that came with it, if it opens a subscription; None for a poll


class Closed(Struct, frozen=True):
    """There are no more events on this connection."""

    cut: GatewayError | None = None  # what broke it, unless the agent closed it


Update = list[Event] | Snapshot | Closed


class Phase(Enum):
    """The first four need the connection's next events, and the next two need a snapshot."""

    OPENING = auto()  # No task is named yet. Messages are gathered.
    LIVE = auto()  # Events pass.
    JOINING = auto()  # Events follow a snapshot, and may repeat it.
    ENDING = auto()  # The last status is held back, because some agents write their answer after it.
    BEHIND = auto()  # Events were missed, or cannot be trusted.
    CHECKING = auto()  # The last status is held back until the text since a snapshot is compared with the task.
    DONE = auto()


_LIVE = Phase.LIVE  # it is compared for each event, and a member of an enum is slow to look up


def finished_error(state: str) -> GatewayError:
    return GatewayError(Problem.UNSUPPORTED_OPERATION, f"The task has finished ({state}); get it, or start another.")


class StreamRules:
    """`take` turns the upstream's updates, with their ids filled in, into the caller's events.

    `phase` says which update is needed next. The first may be of any kind.
    """

    __slots__ = (
        "_answered",
        "_ends",
        "_fresh",
        "_gathered",
        "_had_snapshot",
        "_honours_final",
        "_ids",
        "_last",
        "_lost",
        "_old_status",
        "_overlap",
        "_seen",
        "_subscription",
        "_to_0_3",
        "phase",
    )

    def __init__(
        self, caller: Dialect, upstream: Dialect, *, subscription: bool, continued: bool, lost: list[str]
    ) -> None:
        self._to_0_3 = caller.major == 0
        self._honours_final = upstream.major == 0
        self._subscription = subscription
        self._fresh = not subscription and not continued  # this call began the task, so the caller sees all of it
        self._lost = lost

        self.phase = Phase.OPENING
        self._gathered: list[Json] = []  # while OPENING; clients stop at the first Message, so it must hold them all
        self._overlap: Overlap | None = None  # while JOINING
        self._last: Event | None = None  # the status that is held back
        self._ids: Json = {}
        self._seen = Seen()
        # The states in which a status update ends the stream.
        self._ends = _ENDS_0_3 if self._to_0_3 and not self._honours_final else model.FINISHED
        self._had_snapshot = False
        self._answered = False  # the last event was a Message that stands alone, which is an outcome too
        self._old_status: Json | None = None  # the question that this send answers, until the task moves on

    def take(self, update: Update) -> list[Event]:
        """Raises if the stream must end with an error."""
        if isinstance(update, list):
            shown: list[Event] = []
            for event in update:
                shown += self._pass(event) if self.phase is _LIVE else self._feed(event)
            return shown
        if isinstance(update, Closed):
            return self._close(update.cut)
        return self._catch_up(update.task, live=update.events is not None) + self.take(update.events or [])

    # Events

    def _feed(self, event: Event) -> list[Event]:
        """In any phase but `LIVE`."""
        if self.phase is Phase.OPENING:
            return self._open(event)
        if self.phase is Phase.JOINING:
            return self._join(event)
        return self._late(event) if self.phase is Phase.ENDING else []

    def _open(self, event: Event) -> list[Event]:
        kind, body = event
        if kind == "message":
            self._gathered.append(body)
            return []
        said, self._gathered = [merge(self._gathered)] if self._gathered else [], []
        if kind == "task":
            return self._open_with_task(body, said)
        state = model.SUBMITTED if self._fresh else model.WORKING
        opening = self._first_task({"id": body["taskId"], "contextId": body["contextId"], "status": {"state": state}})
        events = [shown for message in said for shown in self._message(message)] + self._pass(event)
        return events if self._to_0_3 else opening + events

    def _open_with_task(self, task: Json, said: list[Json]) -> list[Event]:
        is_answer = said and said[0]["role"] != model.USER and not task.get("artifacts")
        if said and not is_answer:
            task["history"] = [*task.get("history", ()), *said]
        opening = self._first_task(task)
        if is_answer:
            task["artifacts"] = [artifact_of(said[0])]
            self._seen.note_message_as_artifact(task["artifacts"][0])
        # A continued task opens with the question that the caller has just answered, and goes on from there.
        if not self._fresh and task["status"]["state"] in model.SETTLED - model.FINISHED:
            self._old_status = task["status"]
            self._seen.transcript.begin_turn()
        else:
            self._end_if_settled()
        return opening

    def _first_task(self, task: Json) -> list[Event]:
        self.phase, self._ids = Phase.LIVE, {"id": task["id"], "contextId": task["contextId"]}
        self._seen.note_task(task)
        return [("task", task)]

    def _pass(self, event: Event) -> list[Event]:
        kind, body = event
        self._answered = False
        if kind == "artifactUpdate":
            append, last = body.get("append", False), body.get("lastChunk", False)
            known = self._seen.note_artifact(body["artifact"], append, last=last)
            return [event] if known else self._appends_to_nothing(event)
        if kind == "statusUpdate":
            return self._status(event)
        return self._message(body) if kind == "message" else self._later_task(body)

    def _appends_to_nothing(self, event: Event) -> list[Event]:
        body = event[1]
        if self._fresh and not self._had_snapshot:
            body["append"] = False  # it is the first chunk, which the SDKs would drop
            return self._pass(event)
        self._seen.note_missed_start(body["artifact"])
        if self._had_snapshot:
            self.phase = Phase.BEHIND
            return []
        return [event]  # the caller has its start from an earlier turn

    def _status(self, event: Event) -> list[Event]:
        body = event[1]
        state, self._old_status = body["status"]["state"], None
        final = body["final"] = state in self._ends or (self._honours_final and body.get("final", False))
        if final and (self._to_0_3 or state in model.SETTLED):
            self.phase, self._last = Phase.ENDING, event
            return []
        if final:  # a 0.3 agent ends the stream while the task runs, but 1.0 promises the outcome
            self.phase = Phase.BEHIND
        self._seen.note_status(body["status"])
        return [event]

    def _message(self, message: Json) -> list[Event]:
        if message["role"] == model.USER:
            status = {"state": self._seen.status["state"], "message": message}
            return [model.status_update(self._ids | {"status": status})]
        self._seen.transcript.note(message, streamed=True)
        event = model.artifact_update(self._ids, artifact := artifact_of(message))
        event[1]["append"] = self._seen.note_message_as_artifact(artifact)
        self._answered = not event[1]["append"]
        return [event]

    def _later_task(self, task: Json) -> list[Event]:
        """The 0.3 SDKs take no second Task, so those callers get what is new in it as updates."""
        self._old_status = None
        if self._to_0_3:
            if task.get("history"):
                lose(self._lost, Loss.LATER_HISTORY, task, "history")
            events = self._seen.advance(without(task, "history"), exact=True)
        else:
            self._seen.note_task(task)
            events = [("task", task)]
        return self._hold_last(events) if self._end_if_settled() else events

    def _end_if_settled(self) -> bool:
        """After a Task. It has no `final`, so for a 0.3 caller a question ends the stream too."""
        if ended := self._seen.status["state"] in (self._ends | _ENDS_0_3 if self._to_0_3 else self._ends):
            self.phase = Phase.ENDING
        return ended

    def _hold_last(self, events: list[Event]) -> list[Event]:
        if events and events[-1][0] == "statusUpdate":
            self._last = events.pop()
        return events

    def _join(self, event: Event) -> list[Event]:
        assert self._overlap
        kind, body = event
        if kind == "statusUpdate" and "message" not in body["status"]:
            if body["status"] == self._seen.status and "metadata" not in body:
                return []
        elif self._overlap.may_hold(event):
            self.phase = Phase.BEHIND
            return []
        # Only a chunk shows that the repeats are over, because a snapshot need not keep every message.
        if kind == "artifactUpdate":
            self.phase, self._overlap = Phase.LIVE, None
        return self._pass(event)

    def _late(self, event: Event) -> list[Event]:
        """After the last status only content counts. A Message is taken for a repeat if there is another answer."""
        kind, body = event
        status = (self._last or self._current_status())[1]["status"]
        answers = kind == "message" and body["role"] != model.USER and "message" not in status
        if kind == "task":
            events = self._seen.advance_artifacts(body)
        elif kind == "artifactUpdate" or (answers and not self._seen.has_artifacts()):
            events = self._pass(event)
        else:
            events = []
        if events:  # a stream that was to end with a Task now needs a status after them
            self._last = self._last or self._current_status()
        return events

    # The end of a connection

    def _close(self, cut: GatewayError | None) -> list[Event]:
        if self.phase is Phase.OPENING:
            return self._close_without_task(cut)
        if self.phase is Phase.ENDING and (cut or self._had_snapshot):
            self.phase = Phase.BEHIND if cut else Phase.CHECKING
        elif self.phase in (Phase.ENDING, Phase.CHECKING) or (not cut and self._has_outcome()):
            return self._finish()
        else:
            self.phase = Phase.BEHIND
        return []

    def _close_without_task(self, cut: GatewayError | None) -> list[Event]:
        if cut and cut.problem is Problem.UPSTREAM_TIMEOUT:
            raise cut.copy()
        if not self._gathered:
            raise GatewayError(Problem.INVALID_AGENT_RESPONSE, "The agent's stream ended without an event.")
        if cut:
            raise GatewayError(Problem.UPSTREAM_FAILED, "The agent's stream broke before its answer was whole.")
        self.phase = Phase.DONE
        return [("message", merge(self._gathered))]

    def _has_outcome(self) -> bool:
        if self._answered:
            return True
        return self._seen.status["state"] in model.SETTLED and not (self._old_status and self._had_snapshot)

    def _finish(self) -> list[Event]:
        self.phase = Phase.DONE
        last = self._last or (self._current_status() if self._to_0_3 else None)
        return [("statusUpdate", last[1] | {"final": True})] if last else []

    def _current_status(self) -> Event:
        return model.status_update(self._ids | {"status": self._seen.status})

    # Snapshots

    def _catch_up(self, task: Json, *, live: bool) -> list[Event]:
        state, opens = task["status"]["state"], self.phase is Phase.OPENING
        self._had_snapshot, self._answered, self._overlap = True, False, None
        if not (opens and live and self._subscription):
            self._ends = model.SETTLED  # a send ends at a question, but a subscription to its task would stay open
        if opens:
            if self._subscription and state in model.FINISHED and not (live or self._to_0_3):
                raise finished_error(state)
            events = self._first_task(task)
            if self._end_if_settled():
                return events + self._finish()
        elif task["status"] == self._old_status:
            events = self._seen.advance_artifacts(task)
        elif self.phase is Phase.CHECKING and self._is_before_last_status(state):
            return self._finish()  # the store lags behind the events, so it cannot correct them
        elif state in model.SETTLED:
            return self._settle(task)
        else:
            self._old_status, events = None, self._seen.advance(task)
        # Where the snapshot lacks what the caller holds, it also lacks what came next. Later chunks would leave a hole.
        if live and not self._seen.holds_more_than(task):
            self.phase, self._overlap = Phase.JOINING, Overlap(task, artifacts_of(task))
        else:
            self.phase = Phase.BEHIND
        return events

    def _is_before_last_status(self, stored_state: str) -> bool:
        finished = (self._last or self._current_status())[1]["status"]["state"] in model.FINISHED
        return stored_state not in (model.FINISHED if finished else model.SETTLED)

    def _settle(self, task: Json) -> list[Event]:
        """The last events, from a snapshot of the settled task."""
        streamed, state = self._last, task["status"]["state"]
        if streamed and streamed[1]["status"]["state"] == state:
            task = task | {"status": streamed[1]["status"]}
        else:
            streamed = None
        has_artifact = task.get("artifacts") or self._seen.holds_last_message_as_artifact(task)
        only_messages = state == model.COMPLETED and not has_artifact
        if state not in _UNSUCCESSFUL and (
            self._seen.holds_more_than(task) or (only_messages and self._seen.transcript.may_lack_answer(task))
        ):
            raise TEXT_MISSING.copy()
        self._last = None
        events = self._hold_last(self._seen.advance(task))
        self._last = streamed or self._last or (self._current_status() if events and state in model.FINISHED else None)
        return events + self._finish()
