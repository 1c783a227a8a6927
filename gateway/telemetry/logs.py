"""The log: one line for each call, and the `logging` tree, as JSON or as text.

A line holds no token and no message content, so an error's `message` is never written: it may quote either. Every
value is cut to a bound and escaped, so whoever chose it can neither forge a line nor steer a terminal.
"""

import json
import logging
import os
import re
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from typing import IO, Any

import msgspec

from gateway.config.schema import Log
from gateway.telemetry.call import FAILURES, MAX_MESSAGE, MAX_VALUE, CallReport
from gateway.telemetry.records import message_of, traceback_of
from gateway.telemetry.sink import Sink

_NEEDS_NO_QUOTES = re.compile(r"[!#-<>-\[\]-~]+")
_encode = msgspec.json.Encoder().encode


class _Line(msgspec.Struct, omit_defaults=True, gc=False):
    time: datetime
    level: str
    message: str


class _CallLine(_Line, gc=False):
    request_id: str
    outcome: str
    status: int
    duration_ms: float
    agent: str = ""
    method: str = ""
    binding: str = ""
    dialect: str = ""
    upstream_dialect: str = ""
    caller: str = ""
    client: str = ""
    address: str = ""
    task_id: str = ""
    context_id: str = ""
    message_id: str = ""
    state: str = ""
    replica: str = ""
    trace_id: str = ""
    hops: int = 0
    events: int = 0
    resumes: int = 0
    polls: int = 0
    joined: bool = False
    outlived: bool = False
    sunset: bool = False
    agent_id: str = ""
    hook_ms: float | None = None
    first_event_ms: float | None = None
    lost: list[str] | None = None
    code: int | None = None
    reason: str = ""
    party: str = ""
    fault: str = ""
    cause: str = ""
    remedy: str = ""
    delivery: str = ""


class _RecordLine(_Line, gc=False):
    logger: str
    traceback: list[str] | None = None


def _line_of(call: CallReport, seconds: float) -> _CallLine:
    line = _CallLine(
        datetime.now(UTC),
        "warning" if call.outcome in FAILURES else "info",
        "call",
        call.request_id[:MAX_VALUE],
        call.outcome,
        call.status,
        seconds * 1e6 // 1 / 1000,  # `round` would cost a fifth of the whole line
        call.agent,
        call.method,
        call.binding,
        call.dialect,
        call.upstream_dialect,
        call.caller[:MAX_VALUE],
        call.client[:MAX_VALUE],
        call.address[:MAX_VALUE],
        call.task_id[:MAX_VALUE],
        call.context_id[:MAX_VALUE],
        call.message_id[:MAX_VALUE],
        call.state[:MAX_VALUE],
        call.replica,
        call.trace_id,
        call.hops,
        call.events,
        call.resumes,
        call.polls,
        call.joined,
        call.outlived,
        call.sunset,
    )
    if call.agent_id:
        line.agent_id = call.agent_id[:MAX_VALUE]
    if call.hook_seconds:
        line.hook_ms = round(call.hook_seconds * 1000, 3)
    if call.first_event:
        line.first_event_ms = round(call.first_event * 1000, 3)
    if call.lost:
        line.lost = sorted(set(call.lost))
    if (error := call.error) is not None:
        line.code = error.code
        line.reason = error.problem.name
        line.party = error.problem.party
        line.fault = error.fault
        line.cause = error.cause[:MAX_MESSAGE]
        line.remedy = error.remedy[:MAX_MESSAGE]
        line.delivery = error.facts.get("delivery", "")
    return line


def fields_of(call: CallReport, seconds: float) -> dict[str, Any]:
    """The fields of the call's line, without its level and its constant message."""
    fields: dict[str, Any] = msgspec.to_builtins(_line_of(call, seconds))
    del fields["level"], fields["message"]
    return fields


def _as_json(line: _Line) -> bytes:
    try:
        data = _encode(line)
        if data.isascii():
            return data
    except UnicodeEncodeError:  # a lone surrogate, as from a header that is not UTF-8
        pass
    # msgspec cannot escape what lies beyond ASCII, where there are more line ends and terminal controls.
    return json.dumps(msgspec.to_builtins(line), separators=(",", ":")).encode()


def _as_text(line: _Line) -> bytes:
    fields = msgspec.to_builtins(line)
    del fields["time"], fields["level"], fields["message"]
    traceback = fields.pop("traceback", [])
    words = [f"{line.time.astimezone():%H:%M:%S.%f}"[:-3], f"{line.level.upper():7}", line.message]
    for name, value in fields.items():
        text = ",".join(value) if isinstance(value, list) else str(value)
        words.append(f"{name}={text if _NEEDS_NO_QUOTES.fullmatch(text) else json.dumps(text, ensure_ascii=False)}")
    return "\n    ".join(map(_printable, [" ".join(words), *traceback])).encode()


def _printable(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class _Handler(logging.Handler):
    def __init__(self, write: Callable[[_Line], None]) -> None:
        super().__init__()
        self._write = write

    def emit(self, record: logging.LogRecord) -> None:
        try:
            message = message_of(record)
        except (TypeError, ValueError, KeyError):  # arguments that don't fit their format must not fail a call
            message = str(record.msg)
        traceback = [line[:MAX_MESSAGE] for line in traceback_of(record)]
        time = datetime.fromtimestamp(record.created, UTC)
        self._write(_RecordLine(time, record.levelname.lower(), message[:MAX_MESSAGE], record.name, traceback or None))


class Logs:
    def __init__(self, config: Log, stream: IO[Any] = sys.stdout) -> None:
        """`stream` must be a real file, pipe or terminal: lines go to its descriptor."""
        self._terminal = os.isatty(stream.fileno())
        self._sink = Sink(stream.fileno())
        self._handler = _Handler(lambda line: self._sink.add(self._format(line)))
        self.configure(config)

    @property
    def dropped(self) -> int:
        """Lines lost because the stream's reader was too slow, or gone."""
        return self._sink.dropped

    def start(self) -> None:
        self._sink.start()
        logging.getLogger().addHandler(self._handler)
        logging.captureWarnings(True)

    def configure(self, config: Log) -> None:
        readable = config.format == "text" or (config.format == "auto" and self._terminal)
        self._format = _as_text if readable else _as_json
        level = logging.getLevelNamesMapping()[config.level.upper()]
        self._shows_calls = level <= logging.INFO
        self._shows_failures = level <= logging.WARNING
        logging.getLogger("gateway").setLevel(level)
        logging.getLogger().setLevel(max(level, logging.WARNING))

    def call(self, call: CallReport, seconds: float) -> None:
        if self._shows_failures if call.outcome in FAILURES else self._shows_calls:
            self._sink.add(self._format(_line_of(call, seconds)))

    def close(self) -> None:
        """Write what is queued, waiting a bounded time for a stalled reader."""
        logging.captureWarnings(False)
        logging.getLogger().removeHandler(self._handler)
        self._sink.close()
