"""An error's details and name, as each version wants them."""

from typing import Any

from gateway.protocol.errors import PROTOCOL_PROBLEMS, AgentError, GatewayError, Problem
from gateway.protocol.losses import Loss, lose, lose_others
from gateway.protocol.model import Json

ERROR_INFO = "type.googleapis.com/google.rpc.ErrorInfo"
VALUE = "type.googleapis.com/google.protobuf.Value"
_A2A_CODES = range(-32009, -32000)
_IRREGULAR_TYPE_NAMES = {
    -32700: "JSONParseError",
    -32603: "InternalError",
    -32007: "AuthenticatedExtendedCardNotConfiguredError",
}


def type_name(code: int, problem: Problem) -> str:
    """As 0.3 names an error, such as `TaskNotFoundError`."""
    return _IRREGULAR_TYPE_NAMES.get(code) or problem.name.removesuffix("_ERROR").title().replace("_", "") + "Error"


def agent_error(code: int, error: Json, details: str, lost: list[str], *labels: str) -> AgentError:
    """The error in an agent's error object, whose data is under `details`. `labels` are keys that repeat the code."""
    message = error.get("message")
    lose_others(lost, Loss.ENVELOPE_FIELD, error, ("code", "message", details, *labels))
    if message is not None and type(message) is not str:
        lose(lost, Loss.UNREADABLE_FIELD, error, "message")
    return AgentError(code, message if type(message) is str else "", error.get(details))


def plain_details(error: GatewayError, request_id: str) -> Any:
    """For 0.3, whose `data` is any value."""
    if isinstance(error, AgentError):
        return error.data
    return {"reason": error.problem.name, "requestId": request_id, **error.facts}


def typed_details(error: GatewayError, request_id: str, *, always_info: bool = False) -> list[Json]:
    """For 1.0: an array of typed objects that loses nothing of an agent's `data` (1.0, 9.5)."""
    data = error.data if isinstance(error, AgentError) else None
    facts = {"requestId": request_id, **error.facts}
    details: list[Json] = []
    if type(data) is list and all(type(item) is dict and "@type" in item for item in data):
        if any(item["@type"] == ERROR_INFO for item in data) or not (always_info or error.code in _A2A_CODES):
            return data
        details = data
    elif data is not None:
        details = [{"@type": VALUE, "value": data}]
        if type(data) is dict:  # the SDKs show their users only the metadata of an ErrorInfo
            facts |= {key: value for key, value in data.items() if type(value) is str}
    known = error.problem is PROTOCOL_PROBLEMS.get(error.code)
    if isinstance(error, AgentError) and not known:
        facts["jsonRpcCode"] = str(error.code)
    # 1.0 calls -32603 INTERNAL_ERROR, whoever failed.
    internal = known and error.problem is Problem.AGENT_ERROR
    reason = Problem.INTERNAL_ERROR.name if internal else error.problem.name
    domain = "a2a-protocol.org" if known else "a2a-gateway"
    return [{"@type": ERROR_INFO, "reason": reason, "domain": domain, "metadata": facts}, *details]
