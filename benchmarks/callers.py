"""The load generator's connections. `Caller` speaks A2A 0.3, and parses and checks every reply before it counts."""

import asyncio
import contextlib
import itertools
import json
from collections.abc import AsyncIterator
from dataclasses import dataclass

from benchmarks import wire
from benchmarks.processes import Failure, Process
from benchmarks.wire import Headers, Json

SERIALS = itertools.count()


@dataclass
class Target:
    process: Process
    path: str
    token: str
    redis: Process
    upstream: Process
    admin_port: int = 0
    grpc_port: int = 0  # if it is not the port of `process`


def send_0_3(serial: int, method: bytes, word: bytes, more_parts: bytes = b"") -> bytes:
    return (
        b'{"jsonrpc":"2.0","id":%d,"method":"%s","params":{"message":{"kind":"message","role":"user",'
        b'"messageId":"3e550000-0000-4000-8000-%012x","parts":[{"kind":"text","text":"%s me the revenue '
        b'by region"}%s],"metadata":{"locale":"en-GB"}},"configuration":{"blocking":true}}}'
    ) % (serial, method, serial, word, more_parts)


def is_task_0_3(result: object) -> bool:
    match result:
        case {
            "kind": "task",
            "status": {"state": "completed"},
            "metadata": wire.METADATA,
            "history": [{"kind": "message", "role": "user"}],
            "artifacts": [{"parts": [{"kind": "text", "text": wire.ANSWER}, {"kind": "data", "data": wire.FIGURES}]}],
        }:
            return True
    return False


def result_of(text: bytes, serial: int) -> Json:
    """The result in a JSON-RPC reply or event, which must answer call number `serial`."""
    reply = json.loads(text)
    if "result" not in reply or str(reply.get("id")) != str(serial):
        raise Failure(f"wrong reply: {text[:300]!r}")
    result: Json = reply["result"]
    return result


class Caller:
    """One keep-alive connection."""

    def __init__(
        self, port: int, path: str, token: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        self.reader, self.writer = reader, writer
        self.head = (
            f"POST {path} HTTP/1.1\r\nHost: 127.0.0.1:{port}\r\n"
            f"Authorization: Bearer {token}\r\nContent-Type: application/json\r\n"
        ).encode()

    async def request(self, head: bytes, body: bytes) -> tuple[int, Headers]:
        """Write a request, and read its reply's status and headers."""
        request = memoryview(b"%sContent-Length: %d\r\n\r\n%s" % (head, len(body), body))
        for start in range(0, len(request), 1 << 18):
            self.writer.write(request[start : start + (1 << 18)])
            await self.writer.drain()
        start_line, headers = await wire.read_head(self.reader)
        return int(start_line[1]), headers

    async def post(self, method: bytes, word: bytes, more_parts: bytes = b"") -> tuple[int, int, Headers]:
        serial = next(SERIALS)
        return serial, *await self.request(self.head, send_0_3(serial, method, word, more_parts))

    async def call(self, method: bytes, word: bytes, more_parts: bytes = b"") -> tuple[int, Headers]:
        serial, status, headers = await self.post(method, word, more_parts)
        if status != 200:
            raise Failure(f"HTTP {status} {(await wire.read_body(self.reader, headers))[:200]!r}")
        return serial, headers

    async def send(self, word: bytes = b"send", more_parts: bytes = b"") -> None:
        serial, headers = await self.call(b"message/send", word, more_parts)
        if not is_task_0_3(result := result_of(await wire.read_body(self.reader, headers), serial)):
            raise Failure(f"wrong reply: {str(result)[:300]}")

    async def events(self, word: bytes) -> AsyncIterator[Json]:
        serial, headers = await self.call(b"message/stream", word)
        pending = b""
        async for chunk in wire.read_chunks(self.reader, headers):
            *lines, pending = (pending + chunk).split(b"\n")
            for line in lines:
                if line.startswith(b"data:"):
                    yield result_of(line[5:], serial)

    async def stream(self, word: bytes) -> None:
        first, *updates, last = [event async for event in self.events(word)]
        texts = [event["artifact"]["parts"][0]["text"] for event in updates if event["kind"] == "artifact-update"]
        if first["kind"] != "task" or texts != [wire.event_text(n) for n in range(wire.EVENTS)]:
            raise Failure(f"wrong stream: {len(texts)} updates after {str(first)[:200]}")
        if last["status"]["state"] != "completed" or not last["final"]:
            raise Failure(f"wrong last event: {str(last)[:300]}")


@contextlib.asynccontextmanager
async def callers(target: Target, count: int) -> AsyncIterator[list[Caller]]:
    opened = []
    try:
        for _ in range(count):
            streams = await asyncio.open_connection("127.0.0.1", target.process.port)
            opened.append(Caller(target.process.port, target.path, target.token, *streams))
        yield opened
    finally:
        for caller in opened:
            caller.writer.close()
