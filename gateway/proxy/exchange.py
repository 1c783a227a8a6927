"""One call in flight, and the bounds on all of them together.

An exchange has one deadline at a time. Setting it costs an assignment and no timer: `Exchanges.watch` looks at all of
them a few times a second, and cancels the task of one that is overdue.
"""

import asyncio
import gc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from math import inf
from time import monotonic
from typing import Any, TypeVar

from aiohttp import web
from msgspec import Struct, field

from gateway.auth.principal import ANONYMOUS, Principal
from gateway.config.schema import Limits
from gateway.protocol import jsontext
from gateway.protocol.bindings.binding import Envelope
from gateway.protocol.errors import GatewayError, Problem
from gateway.telemetry.call import Call

T = TypeVar("T")

# What each call may hold outside the shared budget, so that large uploads cannot starve small calls.
_FREE_BYTES = 1 << 16
LARGE_BYTES = 1 << 17
_FULL_READ = 1 << 15
_BYTES_PER_VALUE = 64
_TICK_SECONDS = 0.1
_CALLS_PER_TICK = 2000


class Exchanges:
    """All open calls of the process. It outlives reloads."""

    def __init__(self) -> None:
        self.open: set[Exchange] = set()
        self.buffered = 0
        self.draining = False
        self.worker = ThreadPoolExecutor(1, "translate")

    async def watch(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS * (1 + len(self.open) / _CALLS_PER_TICK))
            now = monotonic()
            for exchange in [it for it in self.open if it.deadline < now or it.quiet_at < now]:
                if exchange.deadline < now and exchange.overdue:
                    exchange.interrupt(exchange.overdue)
                elif exchange.on_quiet:
                    exchange.on_quiet()


class Exchange(Struct, eq=False):
    """It is open from when it is added to `all.open` until `close`."""

    all: Exchanges
    limits: Limits
    request: web.BaseRequest
    call: Call
    envelope: Envelope
    headers: dict[str, str]  # of the reply
    task: asyncio.Task[Any] | None
    principal: Principal = ANONYMOUS
    lost: list[str] = field(default_factory=list)
    response: web.StreamResponse | None = None  # set once the reply has begun
    unread: bool = True  # nothing of the request's body has been read
    writing: bool = False  # the reply is cut off inside an event or a body
    sent: bool = False  # the upstream may have acted on the call
    deadline: float = inf
    overdue: GatewayError | None = None  # what passing the deadline means
    quiet_at: float = inf
    on_quiet: Callable[[], None] | None = None
    _held: int = 0
    _interruption: GatewayError | None = None

    def close(self) -> None:
        self.release()
        self.on_quiet = self.task = None
        self.all.open.discard(self)

    def expect(self, seconds: float, overdue: GatewayError) -> None:
        self.deadline, self.overdue = monotonic() + seconds, overdue

    def interrupt(self, reason: GatewayError) -> None:
        self.deadline = inf
        if self.task and self._interruption is None:
            self._interruption = reason
            self.task.cancel()

    def interruption(self) -> GatewayError | None:
        """After a `CancelledError`: the reason if the gateway caused it, or None if the caller has left."""
        reason, self._interruption = self._interruption, None
        return reason if reason and self.task and self.task.uncancel() == 0 else None

    def hold(self, size: int) -> bool:
        """Count the bytes of a read that is small and needs nothing of the budget. For any other, await `make_room`."""
        if size >= _FULL_READ or self._held + size > _FREE_BYTES:
            return False
        self._held += size
        return True

    def _charge(self, size: int) -> bool:
        charge = max(self._held + size, _FREE_BYTES) - max(self._held, _FREE_BYTES)
        if charge and self.all.buffered + charge > self.limits.buffered_bytes:
            return False
        self.all.buffered += charge
        self._held += size
        return True

    async def make_room(self, size: int, patience: float) -> None:
        """Count `size` more bytes against `limits.buffered_bytes`, waiting up to `patience` seconds for room.

        It always lets other calls run: a reader of compressed data may never have to wait for its next read.
        """
        await asyncio.sleep(0)
        give_up = monotonic() + patience
        while not self._charge(size):
            if self._held + size > self.limits.buffered_bytes:
                message = f"The body needs more memory than the limit of {self.limits.buffered_bytes} bytes"
                problem = Problem.INVALID_AGENT_RESPONSE if self.sent else Problem.TOO_LARGE
                raise GatewayError(problem, f"{message} (`limits.buffered_bytes`).")
            if monotonic() >= give_up:
                message = "The gateway holds too many large bodies (`limits.buffered_bytes`)."
                raise GatewayError(Problem.UNAVAILABLE, message, retry_after=1)
            await asyncio.sleep(0.02)

    def release(self, keep: int = 0) -> None:
        if self._held > _FREE_BYTES:
            self.all.buffered -= self._held - max(keep, _FREE_BYTES)
        self._held = keep

    def give_back(self, size: int) -> None:
        self.release(self._held - max(size, 0))

    async def weigh(self, body: jsontext.Buffer, patience: float) -> int:
        """Before a large parse. Many small values take far more memory than their text, so they are held too."""
        size = await self.work(jsontext.count_values, body) * _BYTES_PER_VALUE
        await self.make_room(size, patience)
        return size

    async def work(self, function: Callable[..., T], *arguments: Any) -> T:
        """Run a step of translation; for a large body, on a thread, so that other calls go on meanwhile."""
        if self._held <= LARGE_BYTES:
            return function(*arguments)
        return await asyncio.wrap_future(self.all.worker.submit(_uncollected, function, *arguments))


def _uncollected(function: Callable[..., T], *arguments: Any) -> T:
    """Translation makes no cycles, and each collection during it would walk all that it has built so far."""
    gc.disable()
    try:
        return function(*arguments)
    finally:
        gc.enable()
