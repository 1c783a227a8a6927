"""One spelling for each JSON value, so that checksums agree whether it was decoded or kept as a leaf."""

import re
from typing import Any

import msgspec
from msgspec import Raw

from gateway.protocol.jsontext import decode, write
from gateway.protocol.leaves import LARGE, is_text

_write_sorted = msgspec.json.Encoder(order="sorted").encode
_ESCAPE = rb"\\u[dD][89abAB]..\\u....|\\u....|\\."
# A bounded piece of a string, from an escape on. It never ends inside an escape, a surrogate pair or a character.
_PIECE = re.compile(rb'(?:%b)(?:[^\\"\x80-\xff]{1,256}+|%b){0,1024}+' % (_ESCAPE, _ESCAPE))
# The escapes that `write` may spell otherwise.
_MAYBE_OPTIONAL = re.compile(rb"\\[u/]")


def spell(value: Any) -> bytes:
    """Compact JSON. Keys are sorted, since protobuf's maps have no order, except in a value too large to decode."""
    if type(value) is not Raw:
        return text if len(text := _write_sorted(value)) < LARGE or type(value) is str else write(value)
    text = bytes(value) if is_text(value) else msgspec.json.format(value, indent=-1)
    if _MAYBE_OPTIONAL.search(text):
        text = _PIECE.sub(_respelled, text)
    return _write_sorted(decode(text)) if len(text) < LARGE else text


def _respelled(piece: re.Match[bytes]) -> bytes:
    return write(decode(b'"%b"' % piece[0]))[1:-1]


def text_of(spelled: bytes) -> str | Raw:
    """The text whose spelling, without its quotes, is `spelled`. A large one stays a leaf."""
    quoted = b'"%b"' % spelled
    return str(decode(quoted)) if len(spelled) < LARGE else Raw(quoted)
