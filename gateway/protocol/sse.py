"""Server-sent events, on bytes, as the WHATWG standard frames them. Chunk boundaries never change the result."""

from codecs import BOM_UTF8

_CR = ord("\r")
COMMENT = b": keep-alive\n\n"
_HEARTBEATS = (b"ping", b"heartbeat", b"keepalive", b"keep-alive")
# Some clients split lines on these too. In JSON they occur only inside strings, where an escape means the same.
_LINE_BREAKS = {char.encode(): b"\\u%04x" % ord(char) for char in "\u2028\u2029\u0085"}


class EventTooLarge(ValueError):
    pass


def frame(data: bytes) -> bytes:
    """One event whose data is compact JSON."""
    if not data.isascii():
        for char, escape in _LINE_BREAKS.items():
            if char[-1] in data:  # a search for one byte is many times quicker
                data = data.replace(char, escape)
    return b"data: %b\n\n" % data


class Parser:
    """Yields each event's data. A2A events say in their data what they are; a name only marks a heartbeat."""

    __slots__ = ("_after_cr", "_data", "_first", "_heartbeat", "_limit", "_line", "held")

    def __init__(self, limit: int) -> None:
        self.held = 0  # bytes of the event that is not complete yet
        self._limit = limit
        self._line = bytearray()
        self._data: bytes | bytearray | None = None
        self._after_cr = False
        self._first = True
        self._heartbeat = False

    def feed(self, chunk: bytes) -> list[bytes | bytearray | EventTooLarge]:
        """The events that `chunk` completes. One past the limit is given as an error, and nothing follows it."""
        if self._after_cr and chunk:
            chunk, self._after_cr = chunk.removeprefix(b"\n"), False
        if _CR in chunk:
            self._after_cr = chunk.endswith(b"\r")
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = chunk.split(b"\n")
        rest = lines.pop()
        if lines and self._line:
            self._line += lines[0]
            lines[0] = bytes(self._line)
            self._line.clear()
        if lines and self._first:
            lines[0], self._first = lines[0].removeprefix(BOM_UTF8), False

        events: list[bytes | bytearray | EventTooLarge] = []
        data, limit = self._data, self._limit
        for line in lines:
            if not line:
                if data and not self._heartbeat:
                    events.append(data)
                data, self._heartbeat = None, False
            elif len(line) + (len(data) if data else 0) > limit:
                return [*events, EventTooLarge()]
            elif (start := line[:6]) == b"data: " or start[:5] in (b"data:", b"data"):
                value = line[6:] if start == b"data: " else line[5:]
                if data is None:
                    data = value
                else:
                    data = data if isinstance(data, bytearray) else bytearray(data)
                    data += b"\n" + value
            elif line.startswith(b"event:"):
                self._heartbeat = line[6:].strip().lower() in _HEARTBEATS
        self._data = data
        self._line += rest
        self.held = len(self._line) + len(data) if data else len(self._line)
        if rest and self.held > limit + len(BOM_UTF8) * self._first:
            events.append(EventTooLarge())
        return events
