"""A size and a checksum that stand for a list of parts, so that a stream can be compared without keeping its text.

The parts are read as one run of bytes in which neighbouring texts are joined. So it does not matter how an agent merges
the chunks that it stores.
"""

from collections.abc import Sequence
from typing import Self
from zlib import crc32

from gateway.protocol.dialects.dialect import without
from gateway.protocol.jsontext import write
from gateway.protocol.model import Json
from gateway.protocol.spelling import spell, text_of

_HEAD_BYTES = 64
# No JSON text holds these bytes.
_TEXT_MARK, _OTHER_MARK = b"\0", b"\1"


class Checksum:
    __slots__ = ("_style", "crc", "head", "size")

    def __init__(self) -> None:
        self.size = self.crc = 0
        self.head = b""
        self._style = 0  # a checksum of the last text part's other fields

    def add(self, parts: Sequence[Json]) -> Self:
        for part in parts:
            if len(part) == 1 and type(text := part.get("text")) is str and not self._style:
                data = write(text)[1:-1]
            else:
                data = self._bytes_of(part)
            if self.size < _HEAD_BYTES:
                self.head += data[: _HEAD_BYTES - self.size]
            self.size += len(data)
            self.crc = crc32(data, self.crc)
        return self

    def _bytes_of(self, part: Json) -> bytes:
        if "text" not in part:
            self._style = 0
            return _OTHER_MARK + content_of(part)
        if part == {"text": ""}:
            return b""
        others = spell(without(part, "text")) if len(part) > 1 else b""
        before, self._style = self._style, crc32(others)
        return (b"" if self._style == before else _TEXT_MARK + others) + content_of(part)

    def rest_of(self, parts: list[Json]) -> list[Json] | None:
        """What `parts` hold after the summed content, or None if they do not begin with it."""
        read = Checksum()
        for index, part in enumerate(parts):
            at_boundary = (read.size, read.crc) == (self.size, self.crc)
            if (extra := read.add([part]).size - self.size) <= 0:
                continue
            if at_boundary:
                return parts[index:]
            rest = spell(part.get("text", ""))[1:-1][-extra:]
            if len(rest) < extra or crc32(rest, self.crc) != read.crc:
                return None
            return [part | {"text": text_of(rest)}, *parts[index + 1 :]]
        return [] if (read.size, read.crc) == (self.size, self.crc) else None

    def extends(self, parts: list[Json]) -> bool:
        """Whether the summed content is longer than `parts`, and its first bytes are the same."""
        other = Checksum().add(parts)
        return other.size < self.size and self.head.startswith(other.head)


def content_of(part: Json) -> bytes:
    """A text without its quotes, or the whole of any other part."""
    if "text" in part:
        return spell(part["text"])[1:-1]
    return spell(without(part, "data")) + spell(part.get("data"))
