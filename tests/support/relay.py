"""A TCP relay before a server on loopback, which closes connections as a proxy or a roll-out does."""

import asyncio
import contextlib

from tests.support.processes import free_port


class Relay:
    """With `rng`, it cuts connections at random bytes, though never before a send's first event has passed."""

    def __init__(self, target, rng=None):
        self._target, self._rng = target, rng
        self._open = set()
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.sent = b""
        self.cuts = 0

    async def up(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", self.port, backlog=2048)
        return self

    def down(self):
        """Cut every connection, and refuse new ones."""
        self._server.close()
        for writer in self._open:
            writer.transport.abort()

    __aenter__ = up

    async def __aexit__(self, *_):
        self.down()

    async def _serve(self, reader, writer):
        self._open.add(writer)
        answers, inner = await asyncio.open_connection("127.0.0.1", self._target)
        unnamed = False

        async def forward():
            nonlocal unnamed
            with contextlib.suppress(ConnectionError):
                while data := await reader.read(1 << 16):
                    self.sent += data
                    unnamed |= b'"messageId"' in data
                    inner.write(data)
            inner.close()

        forwarding = asyncio.create_task(forward())
        with contextlib.suppress(ConnectionError):
            while data := await answers.read(1 << 16):
                if unnamed:
                    unnamed = b"data:" not in data
                elif self._rng and self._rng.random() < (0.2 if b"data:" in data else 0.02):
                    writer.write(data[: self._rng.randrange(len(data))])
                    self.cuts += 1
                    break
                writer.write(data)
        forwarding.cancel()
        inner.close()
        writer.close()
        self._open.discard(writer)
