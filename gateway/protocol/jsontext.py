"""JSON in and out, within bounds. Numbers keep their digits: integers are exact, and floats stay as written."""

import gc
import re
from codecs import BOM_UTF8
from typing import Any

import msgspec

Buffer = bytes | bytearray

write = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(float_hook=msgspec.Raw).decode

_ESCAPE = re.compile(rb"(\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|\\\\)|\\u[dD][89a-fA-F]\w\w")
_TOKEN = re.compile(rb'"id"\s*:\s*("(?:[^"\\]|\\.)*+"|-?[\d.eE+]++(?=\s*[,}]))|"(?:[^"\\]|\\.)*+"?|[\[\]{}]', re.DOTALL)
_MAX_TOKENS = 500
_SMALL = 2048
_SLICE = 1 << 16
_UNCOUNTED = bytes(set(range(256)) - set(b",[{"))


class BadJson(ValueError):
    """The text finishes a sentence that begins "The body"."""


class BadSyntax(BadJson):
    pass


class TooDeep(BadJson):
    pass


def parse(text: Buffer, nesting: int, mend: bool = False) -> Any:
    """With `mend`, half an emoji becomes U+FFFD: agents that cut UTF-16 text send them, and a reply is paid for."""
    try:
        value = _decode(text[3:] if text[:3] == BOM_UTF8 else text)
    except RecursionError:
        raise TooDeep(f"nests deeper than {nesting} levels") from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        if "UTF-8" in str(error).upper():
            raise BadJson("is not valid UTF-8") from None
        if mend:
            return parse(_ESCAPE.sub(lambda match: match[1] or rb"\ufffd", text), nesting)
        raise BadSyntax(f"is not valid JSON ({error})" if text else "is empty") from None
    # Each level takes two bytes and one opening bracket, so most small bodies cannot be too deep.
    if len(text) > 2 * nesting and (len(text) > _SMALL or text.count(b"{") + text.count(b"[") > nesting):
        # The collector's own traversal lists the next level's values without a step of Python for each.
        level = [value]
        for _ in range(nesting):
            if not (level := gc.get_referents(*level)):
                return value
        if any(type(item) in (dict, list) for item in level):
            raise TooDeep(f"nests deeper than {nesting} levels")
    return value


def count_values(text: Buffer) -> int:
    """About how many values `parse` would build, found without building any."""
    count = in_string = end = 0
    while (start := end) < len(text):
        piece = bytes(text[start : start + _SLICE])
        # A backslash at the very end takes the next byte with it.
        end += len(piece) + (len(piece) - len(piece.rstrip(b"\\"))) % 2
        if b'"' in piece or not in_string:
            if b"\\" in piece and b'\\"' in piece:
                piece = piece.replace(b"\\\\", b"").replace(b'\\"', b"")
            runs = piece.split(b'"')
            count += len(b"".join(runs[in_string::2]).translate(None, _UNCOUNTED))
            in_string = (in_string + len(runs) - 1) % 2
    return count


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
