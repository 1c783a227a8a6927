"""What a workload of the wide benchmark is, and what it is prepared with."""

import itertools
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass

from benchmarks.callers import Caller, Target
from benchmarks.lab import Lab
from benchmarks.measuring import load
from benchmarks.wide_calls import (
    VERSION_1_0,
    Call,
    Reply,
    has_task_0_3,
    is_task_1_0,
    params_1_0,
    rpc,
    send,
)
from benchmarks.wire import Json

CONNECTIONS = 32
NAMES = itertools.count()


@dataclass
class Setting:
    """A running gateway, and the size to prepare for. `calls` is how many will be made, for a `counted` case."""

    lab: Lab
    target: Target
    size: int
    calls: int

    @property
    def mock(self) -> Target:
        return Target(self.lab.upstream, "", "", self.lab.redis, self.lab.upstream)

    async def once(self, call: Call) -> Reply:
        async with call.connect(self.target, 1) as (caller,):
            return await call.make(caller)

    async def repeat(self, call: Call, times: int) -> None:
        left = iter(range(times))

        async def share(caller: Caller) -> None:
            for _ in left:
                await call.make(caller)

        await load(self.target, CONNECTIONS, 0, share, 1)

    def new_tokens(self) -> Iterator[str]:
        """One for each call, all of the usual caller, and signed beforehand."""
        return iter([self.lab.sign(jti=str(next(NAMES))) for _ in range(self.calls)])

    def new_caller(self) -> str:
        return self.lab.sign_quickly(sub=f"user-{next(NAMES)}@example.com")

    def send(self, agent: str = "v1", tokens: Iterator[str] | None = None) -> Call:
        supply = tokens or itertools.repeat(self.lab.token)
        return Call(lambda caller: send(caller, agent, next(supply)), has_task_0_3)

    def send_1_0(self, agent: str) -> Call:
        return Call(
            lambda caller: rpc(caller, agent, self.lab.token, b"SendMessage", params_1_0(), VERSION_1_0),
            lambda reply: is_task_1_0(reply.result()),
        )


@dataclass(frozen=True)
class Case:
    prepare: Callable[[Setting], Awaitable[Call]]
    size: int = CONNECTIONS
    of: str = "connections"
    # Set when the size is that of one call: what its cost is divided by. Such calls are made one at a time.
    unit: str = ""
    # A round is a fixed number of calls, because each uses something up.
    counted: bool = False
    # Changes to the configuration. With these, each size gets a gateway of its own.
    changes: Callable[[Lab, int], Json] | None = None


def numbered_agents(lab: Lab, count: int) -> Json:
    return {"agents": {f"agent-{n}": {"url": f"{lab.origin}/v1/agent-{n}"} for n in range(count)}}
