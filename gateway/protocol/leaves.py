"""Large values that pass through undecoded: the `text` and `data` of parts, and files in standard base64.

Decoded, a table takes twenty times its size and holds the interpreter meanwhile, and one emoji makes a string take four
bytes a character. So such a value stays a leaf: a `msgspec.Raw` view of the body, which is written out as it came. The
gateway decides nothing by what a leaf holds. `metadata` is decoded, since translation reads and changes it.
"""

import re
from functools import cache
from typing import Any, NamedTuple

import msgspec
import pybase64
from msgspec import Raw

from gateway.protocol.scanning import Buffer, Scanner, slices

LARGE = 1 << 16
_BASE64_STEP = 1 << 18
_MAX_KEYS = 10_000  # past these, the search would cost more than it can save
# In valid JSON this matches only at a real key, since a quote inside a string follows a backslash.
_KEY = re.compile(
    rb'"(?<=[{,\s]")(?:(?P<leaf>text"\s*+:\s*+(?=")|data"\s*+:\s*+(?=["\[{]))'
    rb'|(?:raw|bytes|fileWithBytes)"\s*+:\s*+(?=")'
    rb'|(?P<error>error"\s*+:\s*+\{|code"\s*+:\s*+-3))'
)


class Span(NamedTuple):
    """Where a large value stands in a text."""

    start: int
    end: int
    depth: int
    is_leaf: bool  # else it is a file that is not in standard base64, and is decoded to be mended or refused


def find_large(text: Buffer) -> list[Span]:
    """The large contents of parts, in order.

    An error reply is decoded whole, to hide secrets, so it gets none.
    """
    spans: list[Span] = []
    position = 0
    for _ in range(_MAX_KEYS):
        if not (key := _KEY.search(text, position)):
            break
        if key["error"]:
            return []
        position, depth = _end_of_value(text, key.end())
        if position - key.end() >= LARGE:
            is_leaf = bool(key["leaf"]) or is_base64(memoryview(text)[key.end() + 1 : position - 1])
            spans.append(Span(key.end(), position, depth, is_leaf))
    return spans


def _end_of_value(text: Buffer, start: int) -> tuple[int, int]:
    """Where the string, array or object at `start` ends, and how deep it nests."""
    if text[start] == ord('"') and (quote := text.find(b'"', start + 1)) > 0 and text[quote - 1] != ord("\\"):
        return quote + 1, 0
    scanner, position = Scanner(), start
    for piece in slices(text, start, len(text), 64):  # most values are short
        last = scanner.find_end(piece)
        position += last or len(piece)
        if last:
            break
    return position, scanner.deepest


def is_base64(raw: str | memoryview) -> bool:
    """Standard and padded. It is decoded in steps, to hold no copy of the file. `binascii` is twenty times slower."""
    size = 0
    try:
        for start in range(0, len(raw), _BASE64_STEP):
            if size != start // 4 * 3:  # there was padding before the end
                return False
            size += len(pybase64.b64decode(raw[start : start + _BASE64_STEP], validate=True))
    except ValueError:
        return False
    return len(raw) == (size + 2) // 3 * 4


def is_text(value: Any) -> bool:
    return type(value) is str or (type(value) is Raw and memoryview(value)[0] == ord('"'))


def is_object(value: Any) -> bool:
    return type(value) is dict or (type(value) is Raw and memoryview(value)[0] == ord("{"))


def only_member(value: Any, key: str) -> tuple[Any, ...]:
    """A tuple of `key`'s value, if `value` is an object with only that key; else an empty tuple.

    A leaf's member stays a leaf.
    """
    if type(value) is not Raw:
        return (value[key],) if type(value) is dict and value.keys() == {key} else ()
    try:
        return msgspec.structs.astuple(msgspec.json.decode(value, type=_wrapper(key)))
    except msgspec.ValidationError:
        return ()


@cache
def _wrapper(key: str) -> type[msgspec.Struct]:
    return msgspec.defstruct("Wrapper", [(key, Raw)], forbid_unknown_fields=True)
