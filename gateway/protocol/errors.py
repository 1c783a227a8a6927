"""Every way a call can fail, as one table and one exception.

An error's `message` goes to the caller, so it holds no host, secret or stack trace; its `cause` goes only to the log.
"""

from enum import Enum, unique
from typing import Any, Literal, Self

Party = Literal["caller", "upstream", "gateway"]
# What exactly went wrong, for programs and metric labels. `cause` says the same in words.
Fault = Literal[
    "",
    # On the way to an upstream.
    "no_address",
    "connection_refused",
    "connect_timeout",
    "certificate",
    "not_tls",
    "tls",
    "proxy",
    "connection_broke",
    "too_slow",
    "error_page",
    "no_card",
    "no_interface",
    # The operator's policy.
    "denied",
    "quota",
    "sunset",
    "loop",
    "hook_refused",
    "hook_failed",
    "on_end_missed",
    # The gateway's own bounds.
    "overloaded",
    "no_descriptors",
]


@unique
class Problem(Enum):
    """A member's name is the `reason` in errors, logs and metrics. `status` is JSON-RPC's; REST derives its own."""

    PARSE_ERROR = -32700, 200, "caller"
    INVALID_REQUEST = -32600, 200, "caller"
    METHOD_NOT_FOUND = -32601, 200, "caller"
    INVALID_PARAMS = -32602, 200, "caller"
    TASK_NOT_FOUND = -32001, 200, "caller"
    TASK_NOT_CANCELABLE = -32002, 200, "caller"
    PUSH_NOTIFICATION_NOT_SUPPORTED = -32003, 200, "caller"
    UNSUPPORTED_OPERATION = -32004, 200, "caller"
    CONTENT_TYPE_NOT_SUPPORTED = -32005, 200, "caller"
    INVALID_AGENT_RESPONSE = -32006, 502, "upstream"
    EXTENDED_AGENT_CARD_NOT_CONFIGURED = -32007, 200, "upstream"
    EXTENSION_SUPPORT_REQUIRED = -32008, 200, "caller"
    VERSION_NOT_SUPPORTED = -32009, 200, "caller"
    AGENT_ERROR = -32603, 200, "upstream"

    UNAUTHENTICATED = -31401, 401, "caller"
    PAYMENT_REQUIRED = -31402, 402, "caller"
    FORBIDDEN = -31403, 403, "caller"
    NOT_FOUND = -31404, 404, "caller"
    METHOD_NOT_ALLOWED = -31405, 405, "caller"
    REQUEST_TIMEOUT = -31408, 408, "caller"
    OUTCOME_UNKNOWN = -31409, 409, "caller"
    TOO_LARGE = -31413, 413, "caller"
    KEY_REUSED = -31422, 422, "caller"
    RATE_LIMITED = -31429, 429, "caller"
    QUOTA_EXCEEDED = -31429, 429, "caller", "quota"
    UPSTREAM_RATE_LIMITED = -31429, 429, "upstream"
    LOOP_DETECTED = -31508, 508, "caller"

    WEBHOOK_FAILED = -32603, 502, "caller"
    UPSTREAM_FAILED = -32603, 502, "upstream"
    UPSTREAM_TIMEOUT = -32603, 504, "upstream"
    CREDENTIAL_FAILED = -32603, 502, "gateway"
    UNAVAILABLE = -32603, 503, "gateway"
    INTERNAL_ERROR = -32603, 500, "gateway"

    def __init__(self, code: int, status: int, party: Party, *_distinct: str) -> None:
        """`_distinct` keeps apart two members that agree in all else: an enum would merge them."""
        self.code = code
        self.status = status
        self.party = party


class GatewayError(Exception):
    """A declared failure.

    `challenge` holds the parameters of a `WWW-Authenticate: Bearer` header (RFC 6750), unquoted. `facts` are
    machine-readable details for the caller, such as `delivery` or `taskId`. `fault`, `cause` and `remedy` are the
    operator's: what went wrong as a name, the same in words, and what to change.
    """

    http_body: bytes | None = None  # JSON that an HTTP caller gets in place of its binding's error

    def __init__(
        self,
        problem: Problem,
        message: str,
        *,
        cause: str = "",
        fault: Fault = "",
        remedy: str = "",
        retry_after: float | None = None,
        challenge: dict[str, str] | None = None,
        facts: dict[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.problem = problem
        self.code = problem.code
        self.status = problem.status
        self.message = message
        self.cause = cause
        self.fault = fault
        self.remedy = remedy
        self.retry_after = retry_after
        self.challenge = challenge
        self.facts = facts or {}

    def copy(self, **facts: str) -> Self:
        """A copy with more facts and no traceback. Many calls may share one error, so change or raise only a copy."""
        copy = Exception.__new__(type(self), self.message)
        copy.__dict__.update(self.__dict__, facts=facts | self.facts)
        return copy


def plain_refusal(problem: Problem, message: str) -> GatewayError:
    """An error whose message is its cause too. That goes to the log, so it must quote no secret and no content."""
    return GatewayError(problem, message, cause=message.removesuffix("."))


PROTOCOL_PROBLEMS = {problem.code: problem for problem in Problem if problem.status == 200} | {
    Problem.INVALID_AGENT_RESPONSE.code: Problem.INVALID_AGENT_RESPONSE
}


class AgentError(GatewayError):
    """The upstream's own protocol error, which keeps its code, message and data."""

    def __init__(self, code: int, message: str, data: Any = None) -> None:
        super().__init__(PROTOCOL_PROBLEMS.get(code, Problem.AGENT_ERROR), message)
        self.code = code
        self.status = 200
        self.data = data
