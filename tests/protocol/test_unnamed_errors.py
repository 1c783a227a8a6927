import pytest

from gateway.protocol.bindings.grpc import GrpcUpstream
from gateway.protocol.bindings.rest import RestUpstream
from gateway.protocol.dialects.shapes import Unreadable
from gateway.protocol.errors import AgentError
from gateway.protocol.operations import Operation


@pytest.mark.parametrize(
    ("reply", "status", "operation", "code"),
    [
        ("Task 't' not found.", 404, Operation.GET_TASK, -32001),
        ({"status": 400, "detail": "Too late."}, 400, Operation.CANCEL, -32002),
        ({"status": 400, "detail": "Too late."}, 400, Operation.SEND, -32602),
        ({"status": 400, "detail": "Push notifications not supported."}, 400, Operation.CREATE_PUSH, -32003),
        ({"type": "https://a2a-protocol.org/errors/task-not-cancelable"}, 409, Operation.SEND, -32002),
        ({"error": "An internal error occurred during streaming."}, 200, Operation.STREAM, -32603),
    ],
)
def test_a_rest_agents_error_without_a_code_gets_one(reply, status, operation, code):
    with pytest.raises(AgentError) as raised:
        RestUpstream().result(reply, status, [], operation)
    assert raised.value.code == code


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        ({"detail": "Not Found"}, 404),
        ({"status": 404, "detail": "No route for /task/tasks/t"}, 404),
        ({"status": 404, "title": "Not Found"}, 404),
        ({"status": 503, "detail": "No healthy upstream"}, 503),
        ({"detail": "Bad host"}, 400),
    ],
)
def test_a_proxys_or_routers_page_is_not_the_agents_error(reply, status):
    with pytest.raises(Unreadable):
        RestUpstream().result(reply, status, [], Operation.GET_TASK)


@pytest.mark.parametrize(
    ("status", "message", "operation", "code"),
    [
        ("FAILED_PRECONDITION", "the order has shipped", Operation.CANCEL, -32002),
        ("FAILED_PRECONDITION", "the order has shipped", Operation.SEND, -32603),
        ("UNIMPLEMENTED", "push notification not supported", Operation.CREATE_PUSH, -32003),
        ("NOT_FOUND", "extended card not configured", Operation.EXTENDED_CARD, -32007),
        ("INVALID_ARGUMENT", "failed: incompatible content types", Operation.SEND, -32005),
    ],
)
def test_a_bare_grpc_status_gets_the_code_that_go_means_by_it(status, message, operation, code):
    with pytest.raises(AgentError) as raised:
        GrpcUpstream().result({"error": {"status": status, "message": message, "details": []}}, 500, [], operation)
    assert raised.value.code == code
