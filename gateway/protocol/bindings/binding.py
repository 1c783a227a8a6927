"""What every binding does, toward a caller and toward an upstream."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from typing import Any, ClassVar

from msgspec import Struct

from gateway.protocol import sse
from gateway.protocol.dialects.dialect import Dialect
from gateway.protocol.errors import GatewayError, Problem, plain_refusal
from gateway.protocol.jsontext import BadJson, Buffer, TooDeep
from gateway.protocol.model import Json
from gateway.protocol.operations import Operation

JSON = "application/json"
A2A_JSON = "application/a2a+json"
EVENT_STREAM = "text/event-stream"


class Envelope(ABC):
    """The wire format of one caller's call. It can write an error at any time, even before the call has been read."""

    __slots__ = ("dialect", "extension_methods", "id", "operation")
    binding: ClassVar[str]
    content_type = JSON

    def __init__(self, dialect: Dialect, operation: Operation | None = None) -> None:
        self.dialect = dialect
        self.operation = operation
        self.id: Any = None
        self.extension_methods: Collection[str] = ()  # `open` gives an `ExtensionCall` as the params of these

    @abstractmethod
    def open(self, body: Buffer, nesting: int, lost: list[str]) -> tuple[Operation, Any]:
        """The operation and its params, still in the caller's dialect. Raises `GatewayError`."""

    @abstractmethod
    def result(self, result: Any) -> bytes: ...

    @abstractmethod
    def error(self, error: GatewayError, request_id: str) -> tuple[int, bytes]:
        """The HTTP status and body."""

    def error_frame(self, body: bytes) -> bytes:
        return sse.frame(body)


def unparsable(error: BadJson) -> GatewayError:
    problem = Problem.INVALID_REQUEST if isinstance(error, TooDeep) else Problem.PARSE_ERROR
    return plain_refusal(problem, f"The body {error}.")


class Request(Struct, gc=False):
    method: str
    # Percent-encoded, and may end in a query. With a first slash it is appended to the endpoint. Without, it takes the
    # place of what follows the endpoint's last slash, as a relative URL does.
    path: str
    body: bytes


class UpstreamBinding(ABC):
    name: ClassVar[str]

    @abstractmethod
    def request(self, dialect: Dialect, operation: Operation, params: Json, call_id: str | int) -> Request: ...

    @abstractmethod
    def result(self, reply: Any, status: int, lost: list[str], operation: Operation | None = None) -> Any:
        """What a parsed reply or event holds. Raises `AgentError` for the agent's error, else `Unreadable`.

        `operation` helps to tell which error it is, where the agent does not say.
        """
