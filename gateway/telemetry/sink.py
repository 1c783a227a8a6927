"""Lines on their way to a file, written in batches by a thread.

Whoever adds a line never waits: when the reader stalls, lines are dropped and counted. The thread writes to the file
descriptor itself: stuck inside a Python file object, it would hold a lock that the interpreter needs to exit.
"""

import os
import select
import threading
from collections import deque

BATCH_SECONDS = 0.05
CLOSE_SECONDS = 2
MAX_LINES = 16384


class Sink:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lines: deque[bytes] = deque()
        self._refused = 0
        self._unwritten = 0  # apart from `_refused`, because only the writing thread may add to it
        self._asleep = True
        self._wake = threading.Event()
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="log-writer", daemon=True)

    @property
    def dropped(self) -> int:
        return self._refused + self._unwritten

    def start(self) -> None:
        self._thread.start()

    def add(self, line: bytes) -> None:
        """Queue one line, without its line end. Any thread may call this."""
        if len(self._lines) >= MAX_LINES:
            self._refused += 1
            return
        self._lines.append(line)
        if self._asleep:
            self._asleep = False
            self._wake.set()

    def close(self) -> None:
        self._closing.set()
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join(CLOSE_SECONDS)

    def _run(self) -> None:
        while not self._closing.is_set():
            self._wake.wait()
            self._closing.wait(BATCH_SECONDS)
            # In this order, a line is either in the batch or wakes the thread again.
            self._wake.clear()
            self._asleep = True
            self._write_batch()
        self._write_batch()

    def _write_batch(self) -> None:
        lines = [self._lines.popleft() for _ in range(len(self._lines))]
        rest = memoryview(b"\n".join([*lines, b""]))
        while rest:
            try:
                rest = rest[os.write(self._descriptor, rest) :]
            except BlockingIOError:  # a process that shares the descriptor has made it non-blocking
                select.select([], [self._descriptor], [])
            except OSError:
                self._unwritten += bytes(rest).count(b"\n")
                return
