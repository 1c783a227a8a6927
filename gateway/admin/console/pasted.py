"""The JSON values in pasted text: one document, JSON lines, or a stream as people copy it from a terminal or a log."""

import json
import re
from typing import Any, NamedTuple

from gateway.protocol import jsontext, sse

NESTING = 64
_FIELD = re.compile(r"\s*(data|event|id|retry|):(.*)")
_GAP = re.compile(r"\s*")
_NOT_A_NUMBER = re.compile(r'"(?:[^"\\]|\\.)*+"|(NaN|-?Infinity)')
# Only the standard library's decoder says where a flaw is. It builds no numbers, so none is too long for it.
_locate = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode


class Untranslatable(ValueError):
    """Its text is for the person who pasted. `line` and `column` count from 1, and are 0 if it names no place."""

    def __init__(self, message: str, before: str | None = None) -> None:
        """`before` is the pasted text up to the flaw."""
        super().__init__(message)
        self.line = 0 if before is None else before.count("\n") + 1
        self.column = 0 if before is None else len(before) - before.rfind("\n")


class Pasted(NamedTuple):
    values: list[Any]
    streamed: bool


def read(pasted: bytes) -> Pasted:
    """Raises `Untranslatable`."""
    try:
        text = re.sub("^\ufeff", " ", pasted.decode())  # a space for a byte order mark, so that columns stay right
    except UnicodeDecodeError as error:
        raise Untranslatable("The text is not valid UTF-8.", pasted[: error.start].decode()) from None
    if not text.strip():
        raise Untranslatable("The text is empty.")
    if has_fields := bool(_FIELD.match(text)):
        text = _only_data(text)
    values, position = [], 0
    while (gap := _GAP.match(text, position)) and gap.end() < len(text):
        value, position = _document(text, gap.end())
        values.append(value)
    return Pasted(values, has_fields or len(values) > 1)


def _only_data(text: str) -> str:
    """Replace everything in a stream but its JSON with spaces, so that errors keep their line and column."""
    lines, heartbeat = [], False
    for line in text.split("\n"):
        if field := _FIELD.match(line):
            kept = field[2] if field[1] == "data" and not heartbeat else ""
            heartbeat = sse.is_heartbeat(field[2].encode()) if field[1] == "event" else heartbeat and field[1] != "data"
            lines.append(kept.rjust(len(line)))
        else:
            heartbeat = heartbeat and bool(line.strip())
            lines.append(line)
    return "\n".join(lines)


def _document(text: str, start: int) -> tuple[Any, int]:
    """The value at `start`, and where it ends."""
    try:
        end = _locate(text, start)[1]
    except json.JSONDecodeError as error:
        raise _broken(error.msg.removesuffix(" at").removesuffix(" starting"), text, error.pos) from None
    except RecursionError:
        raise Untranslatable(f"The text nests deeper than {NESTING} levels.") from None
    for token in _NOT_A_NUMBER.finditer(text, start, end):
        if token[1]:
            raise _broken(f"JSON has no {token[1]}", text, token.start())
    try:
        return jsontext.parse(text[start:end].encode(), NESTING), end
    except jsontext.BadJson as error:
        raise Untranslatable(f"The text {error}.") from None


def _broken(complaint: str, text: str, position: int) -> Untranslatable:
    """A text that ends too soon is marked after its last character, not on the blank lines that follow."""
    return Untranslatable(f"The text is not valid JSON. {complaint}.", text[: min(position, len(text.rstrip()))])
