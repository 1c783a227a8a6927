"""The A2A code of an agent's error that does not name one, judged by its status, its words and the operation.

Go's 0.3 gRPC server gives only a status. .NET's REST server gives RFC 9457 problem details, and a JSON string with 404.
"""

import re
from typing import Any

from gateway.protocol.errors import PROTOCOL_PROBLEMS, AgentError, Problem
from gateway.protocol.operations import Operation

# These SDKs' own messages, for the errors that share a status with another.
_PROBLEMS_BY_WORDS = {
    "push notifications? not supported": Problem.PUSH_NOTIFICATION_NOT_SUPPORTED,
    "extended (agent )?card not configured": Problem.EXTENDED_AGENT_CARD_NOT_CONFIGURED,
    "incompatible content types": Problem.CONTENT_TYPE_NOT_SUPPORTED,
    "is in a terminal state and cannot": Problem.UNSUPPORTED_OPERATION,
}
# Any other status probably comes from a proxy.
_PROBLEMS_BY_STATUS = {
    400: Problem.INVALID_PARAMS,
    409: Problem.INVALID_PARAMS,
    415: Problem.CONTENT_TYPE_NOT_SUPPORTED,
    422: Problem.CONTENT_TYPE_NOT_SUPPORTED,
    500: Problem.AGENT_ERROR,
}
# Drafts of 1.0 named each error by a problem type.
_PROBLEMS_BY_TYPE = {
    f"https://a2a-protocol.org/errors/{it.name.lower().replace('_', '-')}": it for it in PROTOCOL_PROBLEMS.values()
}
# A server also answers 404 for a path that it does not have, and may quote that path, which holds `tasks`.
_MISSING_TASK = re.compile(r"(?<![\w/])task\b(?!/)", re.IGNORECASE)


def problem_by_words(message: str) -> Problem | None:
    start = message[:500].lower()
    return next((problem for words, problem in _PROBLEMS_BY_WORDS.items() if re.search(words, start)), None)


def http_error(reply: Any, status: int, operation: Operation | None = None) -> AgentError | None:
    """The agent's own error in a reply that is not one of A2A's errors. None if the reply may be a proxy's page."""
    fields = reply if type(reply) is dict else {"detail": reply}
    message = fields.get("detail")
    if problem := _PROBLEMS_BY_TYPE.get(str(fields.get("type"))):
        return AgentError(problem.code, message if type(message) is str else "")
    if type(message) is not str:
        return None
    if status == 404:
        return AgentError(Problem.TASK_NOT_FOUND.code, message) if _MISSING_TASK.search(message) else None
    if status not in _PROBLEMS_BY_STATUS or fields.get("status") != status:
        return None
    if operation is Operation.CANCEL and status in (400, 409):
        return AgentError(Problem.TASK_NOT_CANCELABLE.code, message)
    return AgentError((problem_by_words(message) or _PROBLEMS_BY_STATUS[status]).code, message)
