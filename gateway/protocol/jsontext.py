"""JSON in and out, within bounds. Numbers keep their digits: integers are exact, and floats stay as written."""

import gc
import re
import secrets
from codecs import BOM_UTF8, getincrementaldecoder
from typing import Any

import msgspec
from msgspec import Raw

from gateway.protocol.leaves import LARGE, Span, find_large
from gateway.protocol.scanning import Buffer as Buffer
from gateway.protocol.scanning import Scanner, slices
from gateway.protocol.sse import LINE_BREAKS

write = msgspec.json.Encoder().encode
decode = msgspec.json.Decoder(float_hook=Raw).decode  # has no bounds: what comes from outside goes to `parse`
_check_syntax = msgspec.json.Decoder(Raw).decode
# Begins the number that replaces a leaf during a parse. It is random, so that no sender can write one.
_STAND_IN = f"0.{secrets.randbits(128)}e"

_ESCAPE = re.compile(rb"(\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\\\)|\\u[dD][89a-fA-F]\w\w")
_TOKEN = re.compile(rb'"id"\s*:\s*("(?:[^"\\]|\\.)*+"|-?[\d.eE+]++(?=\s*[,}]))|"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)
_MAX_TOKENS = 500
_SMALL = 2048

# Bytes of memory for each byte of text. Output takes two copies: the JSON, and the event that frames it.
_WRITTEN = 2
_ASCII = 1 + _WRITTEN
# One emoji makes a string take four bytes a character, and Python sets as many aside again to find its UTF-8.
_WIDE = 4 + 4 + 1
# Bytes for the value that follows each mark. An object may be a part, which translation copies and adds to.
_MARK_WEIGHTS = {b"{": 800, b"[": 200, b",": 150, b":": 160}


class BadJson(ValueError):
    """Its message completes a sentence that begins "The body"."""


class BadSyntax(BadJson):
    pass


class TooDeep(BadJson):
    pass


def parse(text: Buffer, nesting: int, mend: bool = False, *, keep_leaves: bool = False) -> Any:
    """With `keep_leaves`, large texts and data stay undecoded, as views of `text`, which can then not be resized.

    With `mend`, half an emoji becomes U+FFFD, in place if `text` is a bytearray: agents that cut UTF-16 text send them,
    and refusing the reply would waste the agent's work.
    """
    try:
        if keep_leaves and len(text) > LARGE and (spans := [span for span in find_large(text) if span.is_leaf]):
            return _parse_around(text, spans, nesting)
        value = decode(memoryview(text)[3:] if text[:3] == BOM_UTF8 else text)
    except RecursionError:
        raise _too_deep(nesting) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if "UTF-8" in str(error).upper():
            raise BadJson("is not valid UTF-8") from None
        if not mend:
            raise BadSyntax(f"is not valid JSON ({error})" if text else "is empty") from None
    else:
        # Each level takes two bytes and one opening bracket, so most small bodies cannot be too deep.
        if len(text) > 2 * nesting and (len(text) > _SMALL or text.count(b"{") + text.count(b"[") > nesting):
            _bound_nesting(value, nesting, {})
        return value
    return parse(_mended(text), nesting, keep_leaves=keep_leaves)


def _parse_around(text: Buffer, spans: list[Span], nesting: int) -> Any:
    """Parse `text` with a placeholder number in place of each leaf. The decoder's float hook puts the leaves back."""
    view = memoryview(text)
    position = len(BOM_UTF8) * text.startswith(BOM_UTF8)
    _check_syntax(view[position:])
    if not text.isascii():  # the check of syntax does not look at UTF-8
        characters = getincrementaldecoder("utf-8")()
        for piece in slices(text, 0, len(text)):
            characters.decode(piece)
    pieces: list[bytes | memoryview] = []
    leaves, depths = {}, {}
    for span in spans:
        stand_in = f"{_STAND_IN}{span.start}"
        pieces += view[position : span.start], stand_in.encode()
        leaf = leaves[stand_in] = _leaf(text, span)
        depths[id(leaf)], position = span.depth, span.end
    decoder = msgspec.json.Decoder(float_hook=lambda digits: leaves.get(digits) or Raw(digits))
    value = decoder.decode(b"".join([*pieces, view[position:]]))
    _bound_nesting(value, nesting, depths)
    return value


def _leaf(text: Buffer, span: Span) -> Raw:
    """The leaf on one line, as an event must be."""
    view = memoryview(text)[span.start : span.end]
    return Raw(msgspec.json.format(view, indent=-1) if _has_lines(text, span) else view)


def _has_lines(text: Buffer, span: Span) -> bool:
    """Whether an array or object has line breaks. A JSON string cannot have any, as they must be escaped."""
    return span.depth > 0 and any(text.find(it, span.start, span.end) >= 0 for it in b"\n\r")


def _bound_nesting(value: Any, nesting: int, leaf_depths: dict[int, int]) -> None:
    # The collector's own traversal lists the next level's values without a step of Python for each.
    level = [value]
    for depth in range(1, nesting + 1):
        if not (level := gc.get_referents(*level)):
            return
        if leaf_depths and any(depth + leaf_depths[leaf] > nesting for leaf in leaf_depths.keys() & map(id, level)):
            raise _too_deep(nesting)
    if any(type(item) in (dict, list) for item in level):
        raise _too_deep(nesting)


def _too_deep(nesting: int) -> TooDeep:
    return TooDeep(f"nests deeper than {nesting} levels")


def _mended(text: Buffer) -> bytearray:
    mended = text if isinstance(text, bytearray) else bytearray(text)
    for escape in _ESCAPE.finditer(text):
        if not escape[1]:
            mended[escape.start() : escape.end()] = rb"\ufffd"
    return mended


def weigh(text: Buffer, *, opened: bool = False) -> int:
    """At least the memory that parsing with `keep_leaves`, translating, writing and framing take beyond `text` itself.

    With `opened`, the same for a value that is parsed without `keep_leaves`.
    """
    weight = position = 0
    for span in find_large(text) if len(text) > LARGE else ():
        weight += _weigh_decoded(text, position, span.start)
        if span.is_leaf and not opened:
            weight += (span.end - span.start) * (_WRITTEN + _has_lines(text, span))
        else:
            weight += _weigh_decoded(text, span.start, span.end)
        position = span.end
    weight += _weigh_decoded(text, position, len(text))
    if isinstance(text, bytes) and _holds(text, b"\\u", 0, len(text)):
        weight += len(text)  # the copy that is mended
    # Framing escapes these characters, in a further copy.
    breaks = 0 if text.isascii() else sum(text.count(char) for char in LINE_BREAKS if char[-1] in text)
    return weight + (len(text) + 8 * breaks if breaks else 0)


def _weigh_decoded(text: Buffer, start: int, end: int) -> int:
    scanner, weight, wide = Scanner(), 0, _holds(text, b"\\u", start, end)
    for piece in slices(text, start, end):
        wide = wide or not piece.isascii()
        if marks := scanner.punctuation(piece):
            weight += sum(marks.count(mark) * size for mark, size in _MARK_WEIGHTS.items())
    return weight + (end - start) * (_WIDE if wide else _ASCII)


def _holds(text: Buffer, pair: bytes, start: int, end: int) -> bool:
    """Whether the two bytes occur.

    It looks for the first byte alone first, which is much quicker and usually enough.
    """
    first = text.find(pair[0], start, end)
    return first >= 0 and text.find(pair, first, end) >= 0


def find_id(text: Buffer) -> Any:
    """The top-level `id` in the start of a body that cannot be parsed whole, or None."""
    depth = 0
    for _, token in zip(range(_MAX_TOKENS), _TOKEN.finditer(text), strict=False):
        if token[1] and depth == 1:
            try:
                return parse(token[1], 1)
            except BadJson:
                return None
        depth += (token[0] in (b"{", b"[")) - (token[0] in (b"}", b"]"))
    return None
