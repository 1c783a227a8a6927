"""Following the structure of JSON text without building its values, in steps so small that other threads go on."""

import re
from array import array
from collections.abc import Iterator
from itertools import accumulate

Buffer = bytes | bytearray

_SLICE = 1 << 14
_TOKEN = re.compile(rb'"[^"]*+"?|[\[\]{}]')
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},:'))
_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")  # 1 and -1, as signed bytes
_BACKSLASH = ord("\\")


def slices(text: Buffer, start: int, end: int, size: int = _SLICE) -> Iterator[Buffer]:
    """Slices of `text` from `start` to `end`. The first has `size` bytes, and later ones grow up to `_SLICE`."""
    while start < end:
        yield text[start : min(start + size, end)]
        start, size = start + size, min(size * 4, _SLICE)


class Scanner:
    """Takes JSON text piece by piece, from a point outside any string. No piece is empty. It checks no syntax."""

    __slots__ = ("_depth", "_escaped", "_in_string", "_is_string", "deepest")

    def __init__(self) -> None:
        self.deepest = self._depth = 0
        self._in_string = self._escaped = False
        self._is_string: bool | None = None

    def punctuation(self, piece: Buffer) -> bytes:
        """The brackets, commas and colons that stand outside strings."""
        return self._outside_strings(self._plain(piece))

    def find_end(self, piece: Buffer) -> int:
        """How many bytes of `piece` complete the string, array or object that the text began with; 0 if it goes on."""
        plain = self._plain(piece)
        added = len(plain) - len(piece)
        if self._is_string is None:
            self._is_string = plain[:1] == b'"'
        if self._is_string:
            self._in_string = True
            return max(plain.find(b'"', 1) + 1 - added, 0)
        steps = self._outside_strings(plain).translate(_STEPS, b",:")
        depths = [*accumulate(array("b", steps), initial=self._depth)]
        if steps and min(depths[1:]) <= 0:
            return self._last_bracket(plain) - added
        self._depth, self.deepest = depths[-1], max(self.deepest, max(depths))
        return 0

    def _plain(self, piece: Buffer) -> bytes:
        """The piece with its escaped quotes blanked out.

        If it starts inside a string, an opening quote is put first.
        """
        if self._escaped and piece[0] in b'"\\':
            piece = b"_" + piece[1:]
        if _BACKSLASH in piece:
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        self._escaped = piece[-1] == _BACKSLASH
        return b'"' * self._in_string + piece

    def _outside_strings(self, plain: bytes) -> bytes:
        if self._in_string and plain.find(b'"', 1) < 0:
            return b""
        # Most strings shrink to two quotes, and dropping those leaves little to split.
        runs = plain.translate(None, _NOT_STRUCTURE).replace(b'""', b"").split(b'"')
        self._in_string = len(runs) % 2 == 0
        return b"".join(runs[::2])

    def _last_bracket(self, plain: bytes) -> int:
        tokens = _TOKEN.finditer(plain)
        while True:
            token = next(tokens)
            if token[0] in b"[{":
                self._depth += 1
                self.deepest = max(self.deepest, self._depth)
            elif token[0] in b"]}":
                self._depth -= 1
                if self._depth <= 0:
                    return token.end()
