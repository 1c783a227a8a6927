"""The HTTP+JSON binding, of 1.0 and 0.3."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlencode

from gateway.protocol import jsontext, sse
from gateway.protocol.bindings.binding import Envelope, Request, UpstreamBinding, unparsable
from gateway.protocol.bindings.details import ERROR_INFO, agent_error, plain_details, type_name, typed_details
from gateway.protocol.bindings.unnamed_errors import http_error
from gateway.protocol.dialects.dialect import Dialect
from gateway.protocol.dialects.shapes import Unreadable, fold
from gateway.protocol.dialects.v0_3_rest import CONFIGS, TASKS
from gateway.protocol.errors import PROTOCOL_PROBLEMS, AgentError, GatewayError, Problem, plain_refusal
from gateway.protocol.jsontext import BadJson, Buffer, write
from gateway.protocol.losses import Loss, lose_others
from gateway.protocol.model import Json
from gateway.protocol.operations import Operation

NAME = "rest"
_CONFIGS = "/tasks/{taskId}/pushNotificationConfigs"
# Callers may use any route of an operation, and upstreams are called on its first. There are two routes to subscribe
# because the SDKs disagree, `/card` is 0.3's path, and the last two are Agno's.
ROUTES = (
    (Operation.SEND, "POST", "/message:send"),
    (Operation.STREAM, "POST", "/message:stream"),
    (Operation.LIST_TASKS, "GET", "/tasks"),
    (Operation.CANCEL, "POST", "/tasks/{id}:cancel"),
    (Operation.SUBSCRIBE, "POST", "/tasks/{id}:subscribe"),
    (Operation.SUBSCRIBE, "GET", "/tasks/{id}:subscribe"),
    (Operation.GET_TASK, "GET", "/tasks/{id}"),
    (Operation.CREATE_PUSH, "POST", _CONFIGS),
    (Operation.LIST_PUSH, "GET", _CONFIGS),
    (Operation.GET_PUSH, "GET", _CONFIGS + "/{id}"),
    (Operation.DELETE_PUSH, "DELETE", _CONFIGS + "/{id}"),
    (Operation.EXTENDED_CARD, "GET", "/extendedAgentCard"),
    (Operation.EXTENDED_CARD, "GET", "/card"),
    (Operation.GET_TASK, "POST", "/tasks:get"),
    (Operation.CANCEL, "POST", "/tasks:cancel"),
)
# The routes that every 0.3 SDK's server accepts.
_UPSTREAM_ROUTES_0_3 = {
    Operation.SUBSCRIBE: ("GET", "/tasks/{id}:subscribe"),
    Operation.EXTENDED_CARD: ("GET", "/card"),
}
# Only these fields pass through a query. Any other could override a parameter in the agent's configured URL.
_QUERY_FIELDS = {
    Operation.GET_TASK: ("historyLength",),
    Operation.LIST_TASKS: (
        "contextId",
        "status",
        "pageSize",
        "pageToken",
        "historyLength",
        "statusTimestampAfter",
        "includeArtifacts",
    ),
    Operation.LIST_PUSH: ("pageSize", "pageToken"),
}
_QUERY_ALIASES = {"lastUpdatedAfter": "statusTimestampAfter"}  # the Go SDK uses a draft's name
_FIELD = re.compile(r"\{(\w+)\}")
_PATTERNS = [(operation, method, re.compile(_FIELD.sub(r"(?P<\1>[^/]+)", path))) for operation, method, path in ROUTES]
_UPSTREAM_ROUTES = {operation: (method, path) for operation, method, path in reversed(ROUTES)}

# For the errors that JSON-RPC sends with HTTP 200 (1.0, 5.4). Any other is 400.
_STATUSES = {-32001: 404, -32601: 404, -32006: 500, -32603: 500}
_STATUSES_0_3 = {**_STATUSES, -32002: 409}
# These outweigh the HTTP status. The gateway's own -32006 has 502, but UNAVAILABLE would invite a retry.
_STATUS_NAMES_BY_CODE = {
    **dict.fromkeys((-32002, -32003, -32004, -32007, -32008, -32009), "FAILED_PRECONDITION"),
    -32006: "INTERNAL",
}
_STATUS_NAMES = {
    400: "INVALID_ARGUMENT",
    401: "UNAUTHENTICATED",
    402: "FAILED_PRECONDITION",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    405: "UNIMPLEMENTED",
    408: "DEADLINE_EXCEEDED",
    409: "ABORTED",
    413: "RESOURCE_EXHAUSTED",
    422: "INVALID_ARGUMENT",
    429: "RESOURCE_EXHAUSTED",
    500: "INTERNAL",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
    508: "FAILED_PRECONDITION",
}
_CODES_BY_REASON = {problem.name: code for code, problem in PROTOCOL_PROBLEMS.items()}
# For an error without a known reason. 1.0.0 gave three errors a status of their own.
_CODES_BY_STATUS = {400: -32602, 404: -32001, 409: -32002, 415: -32005, 502: -32006}
# The 0.3 Python server's errors have only a message, so the status gives the code. With 502 or above, such a body
# probably comes from a proxy.
_CODES_BY_STATUS_0_3 = {400: -32602, 404: -32001, 409: -32002, 415: -32005, 422: -32602, 500: -32603, 501: -32004}


class Match(NamedTuple):
    """`operation` is None if the path exists only for the methods in `allowed`."""

    operation: Operation | None
    fields: dict[str, str]
    allowed: tuple[str, ...] = ()


def match_path(method: str, path: str) -> Match | None:
    """Look up a percent-encoded path under an agent's base. An encoded `/` or `:` belongs to the id."""
    if path.startswith("/message"):
        path = unquote(path)
    found = [(operation, verb, hit) for operation, verb, pattern in _PATTERNS if (hit := pattern.fullmatch(path))]
    for operation, verb, hit in found:
        if verb == method:
            return Match(operation, {name: unquote(value) for name, value in hit.groupdict().items()})
    return Match(None, {}, tuple(sorted({verb for _, verb, _ in found}))) if found else None


class RestEnvelope(Envelope):
    __slots__ = ("_fields", "_query", "content_type")
    binding = NAME

    def __init__(self, dialect: Dialect, route: Match, query: Mapping[str, str], content_type: str) -> None:
        super().__init__(dialect, route.operation)
        self.content_type = content_type
        self._fields = route.fields
        self._query = {}
        if route.operation in _QUERY_FIELDS:
            known = set(map(fold, _QUERY_FIELDS[route.operation]))
            named = ((_QUERY_ALIASES.get(key, key), value) for key, value in query.items())
            self._query = {key: value for key, value in named if value and fold(key) in known}

    def open(self, body: Buffer, nesting: int, lost: list[str]) -> tuple[Operation, Any]:
        assert self.operation
        try:
            params = jsontext.parse(body, nesting, keep_leaves=True) if body else None
        except BadJson as error:
            raise unparsable(error) from None
        if params is None:  # where a call has no body, the Go SDK sends `null`
            params = {}
        if type(params) is not dict:
            raise plain_refusal(Problem.INVALID_REQUEST, "The body must be a JSON object.")
        return self.operation, {**self._query, **params, **self._fields}

    def result(self, result: Any) -> bytes:
        return write(result)

    def error(self, error: GatewayError, request_id: str) -> tuple[int, bytes]:
        status = http_status(error, self.dialect)
        if self.dialect.major:
            return status, write({"error": rpc_status(error, status, request_id)})
        body = {"code": error.code, "message": error.message, "type": type_name(error.code, error.problem)}
        if (data := plain_details(error, request_id)) is not None:
            body["data"] = data
        return status, write(body)

    def error_frame(self, body: bytes) -> bytes:
        return b"event: error\n" + sse.frame(body)


def http_status(error: GatewayError, dialect: Dialect) -> int:
    if error.status != 200:
        return error.status
    statuses = _STATUSES if dialect.major else _STATUSES_0_3
    return statuses.get(error.code, 400 if error.code in PROTOCOL_PROBLEMS else 500)


def rpc_status(error: GatewayError, status: int, request_id: str) -> Json:
    """An error as 1.0 writes it: a `google.rpc.Status`, with the HTTP status as its code and gRPC's code by name."""
    name = _STATUS_NAMES_BY_CODE.get(error.code) or _STATUS_NAMES[status]
    details = typed_details(error, request_id, always_info=True)
    return {"code": status, "status": name, "message": error.message, "details": details}


def segment(value: str) -> str:
    """Any text as one path segment."""
    if not value.strip("."):
        raise plain_refusal(Problem.INVALID_PARAMS, "This agent's REST binding cannot carry an id that is only dots.")
    return quote(value, safe="")


def _request(operation: Operation, method: str, path: str, params: Json) -> Request:
    if method == "POST":
        return Request(method, path, write(params))
    given = [(key, params[key]) for key in _QUERY_FIELDS.get(operation, ()) if key in params]
    query = [(key, str(value).lower() if type(value) is bool else value) for key, value in given]
    return Request(method, f"{path}?{urlencode(query)}" if query else path, b"")


class RestUpstream(UpstreamBinding):
    name = NAME

    def request(self, dialect: Dialect, operation: Operation, params: Json, call_id: str | int) -> Request:
        method, template = _UPSTREAM_ROUTES[operation]
        params = params.copy()
        prefix = f"/{segment(params.pop('tenant'))}" if "tenant" in params else ""
        path = prefix + _FIELD.sub(lambda field: segment(params.pop(field[1])), template)
        return _request(operation, method, path, params)

    def result(self, reply: Any, status: int, lost: list[str], operation: Operation | None = None) -> Any:
        error = reply.get("error") if type(reply) is dict else None
        if type(error) is not dict or type(error.get("code")) is not int:
            if status < 300 and type(error) is str and len(reply) == 1:  # how .NET ends a stream that has failed
                raise AgentError(Problem.AGENT_ERROR.code, error)
            if status >= 300 or error is not None:
                raise http_error(reply, status, operation) or Unreadable("is not an A2A error")
            return reply
        if not error.get("details"):
            error.pop("details", None)
        details = error["details"] if type(error.get("details")) is list else []
        reasons = [str(it.get("reason")) for it in details if type(it) is dict and it.get("@type") == ERROR_INFO]
        by_status = error["code"] if error["code"] < 0 else _CODES_BY_STATUS.get(error["code"], -32603)
        code = next((_CODES_BY_REASON[reason] for reason in reasons if reason in _CODES_BY_REASON), by_status)
        lose_others(lost, Loss.ENVELOPE_FIELD, reply, ("error",))
        raise agent_error(code, error, "details", lost, "status")


class RestUpstream03(RestUpstream):
    """Goes with the dialect `V0_3_REST`."""

    def request(self, dialect: Dialect, operation: Operation, params: Json, call_id: str | int) -> Request:
        method, template = _UPSTREAM_ROUTES_0_3.get(operation) or _UPSTREAM_ROUTES[operation]
        if template.startswith("/tasks/"):
            name = params["parent" if template == _CONFIGS else "name"]
            ids = iter(name.removeprefix(TASKS).split(CONFIGS, 1))
            template = _FIELD.sub(lambda _: segment(next(ids)), template)
        return _request(operation, method, f"/v1{template}", params)

    def result(self, reply: Any, status: int, lost: list[str], operation: Operation | None = None) -> Any:
        if type(reply) is dict and type(reply.get("message")) is str:
            code = reply.get("code")
            if type(code) is not int or code >= 0:
                code = _CODES_BY_STATUS_0_3.get(status)
            if code:
                raise agent_error(code, reply, "data", lost, "type")
        return super().result(reply, status, lost, operation)
