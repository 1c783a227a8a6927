"""The gRPC binding, of 1.0 and 0.3, with each message as its ProtoJSON. `gateway.transcoding` makes protobuf of it.

An error has REST's shape of 1.0 in both versions, which is `google.rpc.Status` with its code as a name.
"""

import re
from typing import Any, NamedTuple

from gateway.protocol import jsontext
from gateway.protocol.bindings.binding import Envelope, Request, unparsable
from gateway.protocol.bindings.details import type_name
from gateway.protocol.bindings.rest import RestUpstream, http_status, rpc_status
from gateway.protocol.bindings.unnamed_errors import problem_by_words
from gateway.protocol.dialects import V0_3_REST, V1_0, dialect_of
from gateway.protocol.dialects.dialect import Dialect
from gateway.protocol.errors import PROTOCOL_PROBLEMS, AgentError, GatewayError, Problem, plain_refusal
from gateway.protocol.jsontext import BadJson, Buffer, write
from gateway.protocol.model import Json
from gateway.protocol.operations import Operation

NAME = "grpc"
SERVICES: dict[Dialect, str] = {V1_0: "lf.a2a.v1.A2AService", V0_3_REST: "a2a.v1.A2AService"}
_NAMES_0_3 = {
    Operation.SUBSCRIBE: "TaskSubscription",
    Operation.LIST_PUSH: "ListTaskPushNotificationConfig",
    Operation.EXTENDED_CARD: "GetAgentCard",
}
_RESOURCE = re.compile(r"tasks/([^/]+)(?:/pushNotificationConfigs(?:/(.*))?)?", re.DOTALL)
_ONE_CONFIG = (Operation.GET_PUSH, Operation.DELETE_PUSH)
# 0.3 has no details: its servers begin a status's message with one of these and a colon, and its clients look for it.
_TYPE_NAMES = {code: type_name(code, problem) for code, problem in PROTOCOL_PROBLEMS.items()}
_CODES_BY_TYPE_NAME = {name: code for code, name in _TYPE_NAMES.items()}
# The codes for errors that name no reason. FAILED_PRECONDITION is left out, because it stands for several A2A errors,
# and guessing "wrong version" would cause a send to be repeated.
_CODES_BY_STATUS = {
    "INVALID_ARGUMENT": Problem.INVALID_PARAMS.code,
    "NOT_FOUND": Problem.TASK_NOT_FOUND.code,
    "UNIMPLEMENTED": Problem.UNSUPPORTED_OPERATION.code,
}
# The 0.3 SDKs give these as UNIMPLEMENTED, and Go's reads every FAILED_PRECONDITION as "not cancelable".
_UNSUPPORTED = (Problem.PUSH_NOTIFICATION_NOT_SUPPORTED, Problem.UNSUPPORTED_OPERATION)
# How gRPC's libraries word UNIMPLEMENTED when no handler ran. Only then may a send be tried in the other dialect.
_NO_HANDLER = re.compile(r"^$|\b(method|service|404)\b", re.IGNORECASE)


class Method(NamedTuple):
    dialect: Dialect
    operation: Operation


PATHS = {
    Method(dialect, operation): f"/{service}/{operation if dialect.major else _NAMES_0_3.get(operation, operation)}"
    for dialect, service in SERVICES.items()
    for operation in Operation
    if dialect.major or operation is not Operation.LIST_TASKS
}


def check_version(written: str, dialect: Dialect) -> GatewayError | None:
    """The service decides the dialect, and `written`, the caller's `a2a-version`, may only agree."""
    if not written or ((asked := dialect_of(written)) and asked.version == dialect.version):
        return None
    served = " and ".join(f"{service} serves {it.version}" for it, service in SERVICES.items())
    return plain_refusal(Problem.VERSION_NOT_SUPPORTED, f"a2a-version says {written[:40]!r}, but {served}.")


class GrpcEnvelope(Envelope):
    __slots__ = ()
    binding = NAME

    def open(self, body: Buffer, nesting: int, lost: list[str]) -> tuple[Operation, Any]:
        assert self.operation
        try:
            params = jsontext.parse(body, nesting, keep_leaves=True)
        except BadJson as error:
            raise unparsable(error) from None
        return self.operation, params if self.dialect.major else _with_ids(self.operation, params)

    def result(self, result: Any) -> bytes:
        if self.operation is Operation.EXTENDED_CARD and not self.dialect.major:
            result = _card_0_3(result)
        return write(result)

    def error(self, error: GatewayError, request_id: str) -> tuple[int, bytes]:
        status = http_status(error, V1_0)
        body = rpc_status(error, status, request_id)
        if error.problem is Problem.METHOD_NOT_FOUND or (not self.dialect.major and error.problem in _UNSUPPORTED):
            body["status"] = "UNIMPLEMENTED"
        if not self.dialect.major and error.code in _TYPE_NAMES:
            body["message"] = f"{_TYPE_NAMES[error.code]}: {error.message}"
        return status, write(body)


def _with_ids(operation: Operation, params: Json) -> Json:
    """Turn 0.3's resource name, such as `tasks/{id}`, into the id fields that REST takes from its path."""
    if operation in (Operation.SEND, Operation.STREAM, Operation.EXTENDED_CARD):
        return params
    key = "parent" if operation in (Operation.CREATE_PUSH, Operation.LIST_PUSH) else "name"
    found = _RESOURCE.fullmatch(params.pop(key, ""))
    if not found or (bool(found[2]) != (operation in _ONE_CONFIG)):
        form = "tasks/{id}/pushNotificationConfigs/{id}" if operation in _ONE_CONFIG else "tasks/{id}"
        raise plain_refusal(Problem.INVALID_PARAMS, f"params.{key} must have the form {form}.")
    if operation in _ONE_CONFIG:
        return params | {"taskId": found[1], "id": found[2]}
    return params | {"taskId" if key == "parent" else "id": found[1]}


def _card_0_3(card: Json) -> Json:
    """Convert a 0.3 REST card for gRPC, by dropping the JSON-RPC spellings for which the proto has no fields."""
    card = {key: value for key, value in card.items() if key not in ("supportedInterfaces", "security_requirements")}
    card["capabilities"] = {key: it for key, it in card["capabilities"].items() if key != "stateTransitionHistory"}
    card["securitySchemes"] = {
        name: {key: it for key, it in scheme.items() if type(it) is dict}
        for name, scheme in card.get("securitySchemes", {}).items()
    }
    card["security"] = [
        {"schemes": {name: {"list": scopes} for name, scopes in way.items()}} for way in card.get("security", ())
    ]
    return card


class GrpcUpstream(RestUpstream):
    name = NAME

    def request(self, dialect: Dialect, operation: Operation, params: Json, call_id: str | int) -> Request:
        return Request("POST", PATHS[Method(dialect, operation)], write(params))

    def result(self, reply: Any, status: int, lost: list[str], operation: Operation | None = None) -> Any:
        if "error" not in reply:
            return reply
        error = reply["error"]
        kind, _, rest = error["message"].partition(": ")
        if kind in _CODES_BY_TYPE_NAME:
            raise AgentError(_CODES_BY_TYPE_NAME[kind], rest, error["details"] or None)
        # A reason in the details outweighs this code.
        code = _CODES_BY_STATUS.get(error["status"], Problem.AGENT_ERROR.code)
        if error["status"] == "UNIMPLEMENTED" and _NO_HANDLER.search(error["message"]):
            code = Problem.METHOD_NOT_FOUND.code
        elif error["status"] == "FAILED_PRECONDITION" and operation is Operation.CANCEL:
            code = Problem.TASK_NOT_CANCELABLE.code
        elif problem := problem_by_words(error["message"]):
            code = problem.code
        return super().result({"error": error | {"code": code}}, status, lost)
