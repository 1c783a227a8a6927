"""Whatever ends a call early, as the error that its caller is told."""

import logging

from gateway.bounds.leases import CallerLeft
from gateway.core.requests import Request
from gateway.protocol.errors import AgentError, GatewayError, Problem
from gateway.protocol.operations import EVENTS, SENDS
from gateway.store.contract import StoreDown
from gateway.telemetry.call import Outcome

logger = logging.getLogger(__name__)

_OUTCOMES: dict[str, Outcome] = {"caller": "refused", "upstream": "upstream_failed", "gateway": "gateway_failed"}
_DELIVERIES = {
    "not_sent": "The message did not reach the agent, and may be sent again.",
    "unknown": "The agent may have acted on the message.",
}


def no_such_agent(agent_id: str) -> GatewayError:
    cause = f"no agent is served as {agent_id[:80]!r}" if agent_id else "no agent was named, and there is no default"
    message = "There is no such agent. `GET /agents` lists those that you may use."
    return GatewayError(Problem.NOT_FOUND, message, cause=cause)


def explain(raised: Exception, request: Request) -> GatewayError:
    """Also reports the error, and ends the call's work."""
    report = request.report
    if isinstance(raised, GatewayError):
        error = raised
    elif isinstance(raised, StoreDown):
        error = GatewayError(
            Problem.UNAVAILABLE, "The gateway cannot reach its records.", cause=str(raised), retry_after=2
        )
    else:
        logger.error("a call failed unexpectedly (request %s)", report.request_id, exc_info=raised)
        error = GatewayError(Problem.INTERNAL_ERROR, "The gateway failed. Give its operator this request's id.")
    _drop_frames(raised)
    if isinstance(error, CallerLeft):  # the listener reports this as a disconnection, and not as a failure
        return error
    report.error = error = error.copy() if isinstance(error, AgentError) else _with_outcome(error, request)
    report.outcome = "agent_error" if isinstance(error, AgentError) else _OUTCOMES[error.problem.party]
    request.lease.end_work()
    return error


def _drop_frames(error: BaseException | None) -> None:
    """Tracebacks form cycles with the frames that hold a call's bodies, and the collector runs seldom."""
    while error:
        error.__traceback__, error = None, error.__cause__ or error.__context__


def _with_outcome(error: GatewayError, request: Request) -> GatewayError:
    """Say what became of a send, and name the task that the caller can still get."""
    report, operation = request.report, request.envelope.operation
    facts, notes = {}, []
    serious = error.problem.party != "caller"
    # A call that is turned away before its body is read may be a send too.
    if operation in SENDS or (operation is None and report.binding and serious):
        facts["delivery"] = delivery = "unknown" if report.sent or report.joined else "not_sent"
        notes += [f"{_DELIVERIES[delivery]} (delivery: {delivery})"] if serious and not report.events else []
    if serious and report.task_id and operation in EVENTS:
        facts["taskId"] = report.task_id
        notes.append(f"Get task {report.task_id[:200]} to learn its state.")
    error = error.copy(**facts)
    if facts.get("delivery") == "unknown":
        error.retry_after = None  # HTTP libraries repeat a request that gets one
    error.message = " ".join([error.message, *notes])
    return error
