"""What goes into the core, what each phase makes of it, and what comes out."""

from collections.abc import AsyncGenerator, Awaitable
from typing import Protocol

from msgspec import Struct
from multidict import CIMultiDictProxy

from gateway.agents.agent import Agent
from gateway.auth.principal import Principal
from gateway.bounds.leases import Lease
from gateway.core.placement import Placement
from gateway.isolation.keys import Key
from gateway.protocol.bindings.binding import Envelope
from gateway.protocol.errors import GatewayError
from gateway.protocol.jsontext import Buffer
from gateway.protocol.model import Json
from gateway.protocol.operations import SENDS, Operation
from gateway.telemetry.call import CallReport


class Inbound(Protocol):
    """What the core asks of a binding's listener."""

    def read_body(self) -> Awaitable[Buffer]:
        """It is asked only once the caller is known to be allowed, and counts the body in the lease's memory."""

    def base_url(self, agent_id: str) -> str:
        """Where this caller reaches the agent over HTTP."""


class Request(Struct, frozen=True):
    """A call as it arrived. The phases leave what they learn in `report` and `reply_headers`."""

    inbound: Inbound
    envelope: Envelope
    agent_id: str
    headers: CIMultiDictProxy[str]
    lease: Lease
    report: CallReport
    reply_headers: dict[str, str]
    bad_version: GatewayError | None = None  # told only once the caller is known


class Access(Struct, frozen=True):
    """A caller who may use an agent."""

    principal: Principal
    agent: Agent
    agent_id: str


class Decoded(Struct, frozen=True):
    """The call in the model, with the ids as the caller wrote them."""

    operation: Operation
    params: Json

    @property
    def naming(self) -> Json:
        """The object that holds the call's ids."""
        return self.params["message"] if self.operation in SENDS else self.params


class Grant(Struct, frozen=True):
    """A call within its limits, whose every id is the caller's. Ids here are those that the upstream gets."""

    task_id: str = ""
    context_id: str = ""
    message_id: str = ""
    names: dict[str, str] = {}  # the caller's name for each derived id
    placement: Placement = Placement()
    adoptions: list[Key] = []


class Result(Struct, frozen=True):
    """A whole reply, in the caller's dialect and binding."""

    body: bytes
    status: int = 200


# A stream's events, as many at a time as one read brought. An empty list says that the upstream has granted the stream.
# Each list is emptied when the next is asked for. Give whatever it raises to `failures.explain`.
Events = AsyncGenerator[list[bytes], None]
Reply = Result | Events | GatewayError
