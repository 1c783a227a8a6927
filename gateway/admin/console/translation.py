"""The console's translator: pasted text in the other dialect, by the code that translates calls.

Only the guess at what the text is belongs here. Nothing is sent anywhere, and all of it runs off the event loop.
"""

from collections import Counter
from typing import Any, NamedTuple

import msgspec

from gateway.admin.console import pasted
from gateway.admin.console.pasted import Untranslatable as Untranslatable
from gateway.protocol import jsontext, model, sse
from gateway.protocol.bindings.jsonrpc import JsonRpcEnvelope, JsonRpcUpstream
from gateway.protocol.dialects import V0_3, V1_0
from gateway.protocol.dialects.dialect import Dialect
from gateway.protocol.dialects.shapes import Reading, Unreadable
from gateway.protocol.errors import AgentError, GatewayError
from gateway.protocol.losses import EXPLANATIONS, Loss, Path, Trace
from gateway.protocol.model import Json
from gateway.protocol.operations import Operation
from gateway.protocol.streams import ENDED_EARLY, Closed, Phase, StreamRules

MAX_BYTES = 128 << 10
_UPDATES = ("statusUpdate", "artifactUpdate")
_NOUNS = {"task": "task", "message": "message", "statusUpdate": "status update", "artifactUpdate": "artifact update"}
_RESULTS = {
    "tasks": Operation.LIST_TASKS,
    "configs": Operation.LIST_PUSH,
    "pushNotificationConfig": Operation.GET_PUSH,
    "url": Operation.GET_PUSH,
}
# Why whole events of a stream do not reach the caller.
_DROPPED = {
    "after_error": "An agent's error ends its stream, so later events are not sent",
    "after_end": "After the final status, only new artifacts or a missing answer are sent",
}
_ADDED_ERROR = (
    "The last event is not in the pasted text. The stream stops before its task has an outcome, so the gateway would "
    "ask the agent for the task, and would end with an error like this one if it could not get it."
)
_UPSTREAM = JsonRpcUpstream()


class _Translated(NamedTuple):
    what: str
    bodies: list[bytes]
    note: str = ""


def translate(text: bytes, source: Dialect | None) -> Json:
    """Without `source`, the dialect is judged from the text. Raises `Untranslatable`."""
    values, streamed = pasted.read(text)
    if not values or any(type(value) is not dict for value in values):
        raise Untranslatable("Paste a JSON object, or the `data:` lines of a stream.")
    dialect, lost = source or _dialect_of(values[0]), Trace(values)
    translator = _Translator(dialect, lost)
    translated = translator.run(values)
    if streamed:
        written = b"".join(map(sse.frame, translated.bodies)).rstrip()
    else:
        written = msgspec.json.format(translated.bodies[0], indent=2)
    dropped = [
        {"name": name, "count": len(numbers), "explanation": _DROPPED[name], "fields": [f"event {n}" for n in numbers]}
        for name, numbers in translator.dropped.items()
        if numbers
    ]
    return {
        "what": translated.what,
        "source": dialect.version,
        "target": _other(dialect).version,
        "text": written.decode(),
        "note": translated.note,
        "lost": dropped
        + [
            {
                "name": name,
                "count": count,
                "explanation": EXPLANATIONS[Loss(name)][1],
                "fields": [_spell(path if len(values) > 1 else path[1:]) for loss, path in lost.fields if loss == name],
            }
            for name, count in Counter(lost).items()
        ],
    }


def _other(dialect: Dialect) -> Dialect:
    return V0_3 if dialect is V1_0 else V1_0


def _dialect_of(value: Json) -> Dialect:
    """Guess the dialect from the outermost field that the two dialects spell differently."""
    level = [value]
    while level:
        for item in level:
            for key in ("method", "kind", "role", "state"):
                if type(word := item.get(key)) is str:
                    return V1_0 if word[:1].isupper() else V0_3
            if "pushNotificationConfig" in item or ("code" in item and type(item.get("data")) is not list):
                return V0_3
        inner = [it for item in level for key, it in item.items() if key not in ("metadata", "data")]
        level = [it for some in inner for it in (some if type(some) is list else [some]) if type(it) is dict]
    return V1_0


def _is_from_user(message: Any) -> bool:
    return type(message) is dict and message.get("role") in ("user", model.USER)


class _Translator:
    def __init__(self, source: Dialect, lost: Trace) -> None:
        self.lost = lost
        self.dropped: dict[str, list[int]] = {name: [] for name in _DROPPED}  # events, counted from 1
        self._source, self._target = source, _other(source)
        self._callers, self._agents = Reading(True, False, self.lost), Reading(False, False, self.lost)
        self._rules = StreamRules(self._target, source, subscription=False, continued=False, lost=self.lost)
        self._envelope = JsonRpcEnvelope(self._target)

    def run(self, values: list[Json]) -> _Translated:
        try:
            return self._stream(values) if len(values) > 1 else self._one(values[0])
        except Unreadable as error:
            raise Untranslatable(f"{_describe(error, 'The text')}.") from None
        except GatewayError as error:
            raise Untranslatable(error.message) from None

    def _one(self, value: Json) -> _Translated:
        if "method" in value:
            return self._request(value)
        if _is_reply(value):
            return self._reply(value)
        if _is_from_user(value.get("message")):
            return _Translated("body of a send", [jsontext.write(self._params(Operation.SEND, value))])
        event = self._event(value)
        written = self._target.encode_event(event, self.lost)
        if self._target is V1_0 and event[0] not in _UPDATES:
            written = written[event[0]]  # the pasted text had no wrapper either
        return _Translated(_NOUNS[event[0]], [jsontext.write(written)])

    def _request(self, value: Json) -> _Translated:
        envelope = JsonRpcEnvelope(self._source)
        operation, params = envelope.read(value, self.lost)
        request = _UPSTREAM.request(self._target, operation, self._params(operation, params), envelope.id)
        return _Translated("request", [request.body])

    def _params(self, operation: Operation, params: Any) -> Json:
        self._require(operation)
        try:
            decoded = self._source.decode_params(operation, params, self._callers)
        except Unreadable as error:
            raise Untranslatable(f"{error.describe('params')}.") from None
        return self._target.encode_params(operation, decoded, "", self.lost)

    def _require(self, operation: Operation) -> None:
        if operation not in V0_3.methods:
            raise Untranslatable(f"0.3 has no {operation}. The gateway answers it from its own records of tasks.")

    def _reply(self, value: Json) -> _Translated:
        try:
            result = self._result(value)
        except AgentError as error:
            return _Translated("error", [self._failure(error)])
        if operation := _operation_of(result):
            self._require(operation)
            decoded = self._source.decode_result(operation, result, self._agents)
            return _Translated(
                "reply", [self._envelope.result(self._target.encode_result(operation, decoded, self.lost))]
            )
        event = self._event(result)
        note = "As the reply to a send. GetTask and CancelTask give the task without its wrapper."
        body = self._envelope.result(self._target.encode_event(event, self.lost))
        what = "event" if event[0] in _UPDATES else "reply"
        return _Translated(what, [body], note if event[0] == "task" and self._target is V1_0 else "")

    def _result(self, value: Json) -> Any:
        self._envelope.id = value.get("id")
        return _UPSTREAM.result(value, 200, self.lost)

    def _failure(self, error: GatewayError) -> bytes:
        return self._envelope.error(error, "(the request's id)")[1]

    def _event(self, value: Any) -> model.Event:
        event = self._source.decode_event(value, self._callers if _is_from_user(value) else self._agents)
        model.fill_ids(event, "", "")
        if event[0] == "statusUpdate":
            self._rules.take([event])  # they set whether it is `final`
        return event

    def _stream(self, values: list[Json]) -> _Translated:
        events: list[model.Event] = []
        failure, note = [], ""
        try:
            self._take_events(values, events)
            events += self._rules.take(Closed())
            if self._rules.phase is not Phase.DONE:
                raise ENDED_EARLY.copy()
        except GatewayError as error:
            failure = [self._failure(error)]
            note = "" if isinstance(error, AgentError) else _ADDED_ERROR
        write = self._envelope.result if _is_reply(values[0]) else jsontext.write
        return _Translated("stream", [write(self._target.encode_event(it, self.lost)) for it in events] + failure, note)

    def _take_events(self, values: list[Json], events: list[model.Event]) -> None:
        """Add what the caller gets to `events`, and note the events that it does not get. Raises the agent's error."""
        ids = "", ""
        for number, value in enumerate(values, 1):
            had_ended = self._rules.phase in (Phase.ENDING, Phase.BEHIND)
            try:
                event = self._source.decode_event(self._result(value) if _is_reply(value) else value, self._agents)
            except (AgentError, Unreadable) as error:
                if had_ended:  # the gateway stops reading, and the stream keeps its outcome
                    self.dropped["after_end"] += range(number, len(values) + 1)
                    return
                if isinstance(error, Unreadable):
                    raise Untranslatable(f"Event {number} cannot be read: {_describe(error, 'it')}.") from None
                self.dropped["after_error"] += range(number + 1, len(values) + 1)
                raise
            named = model.fill_ids(event, *ids)
            ids = named[0] or ids[0], named[1] or ids[1]
            events += (shown := self._rules.take([event]))
            if had_ended and not shown:
                self.dropped["after_end"].append(number)


def _describe(error: Unreadable, whole: str) -> str:
    """`whole` is the subject of a complaint that is about no field."""
    in_field = error.path and not error.path[0].startswith("[")  # as opposed to an index in a list
    return error.describe(error.path.pop(0) if in_field else whole)


def _is_reply(value: Json) -> bool:
    return not value.keys().isdisjoint(("jsonrpc", "result", "error"))


def _operation_of(result: Any) -> Operation | None:
    """None for a task, a message or an update."""
    if type(result) is list:
        return Operation.LIST_PUSH
    if result is None or result == {}:
        return Operation.DELETE_PUSH
    if type(result) is not dict or not result.keys().isdisjoint(("status", "parts", "skills")):
        return None
    return next((operation for key, operation in _RESULTS.items() if key in result), None)


def _spell(path: Path) -> str:
    return "".join(f"[{step}]" if type(step) is int else f".{step}" for step in path).removeprefix(".")
