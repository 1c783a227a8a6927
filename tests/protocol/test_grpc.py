"""The gRPC binding, with each message as its ProtoJSON."""

import json

import pytest

from gateway.protocol import cards
from gateway.protocol.bindings.grpc import GrpcEnvelope, GrpcUpstream, check_version
from gateway.protocol.dialects import V0_3_REST, V1_0
from gateway.protocol.dialects.card_reading import decode_card
from gateway.protocol.errors import AgentError, GatewayError, Problem
from gateway.protocol.operations import Operation

INFO = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": "TASK_NOT_CANCELABLE"}


def opened(dialect, operation, params):
    return GrpcEnvelope(dialect, operation).open(json.dumps(params).encode(), 16, [])[1]


@pytest.mark.parametrize(
    ("operation", "params", "ids"),
    [
        (Operation.SEND, {"message": {}}, {"message": {}}),
        (Operation.GET_TASK, {"name": "tasks/t", "historyLength": 1}, {"id": "t", "historyLength": 1}),
        (Operation.LIST_PUSH, {"parent": "tasks/t"}, {"taskId": "t"}),
        (Operation.CREATE_PUSH, {"parent": "tasks/t/pushNotificationConfigs"}, {"taskId": "t"}),
        (Operation.GET_PUSH, {"name": "tasks/t/pushNotificationConfigs/a/b"}, {"taskId": "t", "id": "a/b"}),
    ],
)
def test_only_0_3_names_resources(operation, params, ids):
    assert opened(V0_3_REST, operation, params) == ids
    assert opened(V1_0, operation, params) == params


def test_bad_params_are_named():
    with pytest.raises(GatewayError, match=r"params\.name must have the form tasks/{id}/push"):
        opened(V0_3_REST, Operation.DELETE_PUSH, {"name": "tasks/t"})
    with pytest.raises(GatewayError, match="nests deeper than 16"):
        opened(V1_0, Operation.SEND, json.loads('{"a":' * 20 + "1" + "}" * 20))


def test_the_version_may_only_agree_with_the_service():
    assert [check_version(it, V0_3_REST) for it in ("", "0.3.0")] == [None, None]
    assert {check_version(it, V0_3_REST).problem for it in ("1.0", "next")} == {Problem.VERSION_NOT_SUPPORTED}


@pytest.mark.parametrize(
    ("dialect", "error", "status", "message"),
    [
        (V1_0, AgentError(-32601, "No."), "UNIMPLEMENTED", "No."),
        (V0_3_REST, AgentError(-32001, "No."), "NOT_FOUND", "TaskNotFoundError: No."),
        (V0_3_REST, GatewayError(Problem.QUOTA_EXCEEDED, "No."), "RESOURCE_EXHAUSTED", "No."),
    ],
)
def test_an_error_has_a_status_and_its_reason(dialect, error, status, message):
    told = json.loads(GrpcEnvelope(dialect).error(error, "r")[1])
    assert (told["status"], told["message"], told["details"][0]["reason"]) == (status, message, error.problem.name)


@pytest.mark.parametrize(
    ("status", "message", "details", "code"),
    [
        ("FAILED_PRECONDITION", "done", [INFO], -32002),
        ("UNIMPLEMENTED", "TaskNotCancelableError: done", [], -32002),
        ("UNIMPLEMENTED", "unknown service a2a.v1.A2AService", [], -32601),
        ("UNIMPLEMENTED", "I cannot draw", [], -32004),
        ("FAILED_PRECONDITION", "the order is closed", [], -32603),
        ("NOT_FOUND", "", [], -32001),
        ("DATA_LOSS", "", [], -32603),
    ],
)
def test_an_agents_error_gets_its_code(status, message, details, code):
    with pytest.raises(AgentError) as raised:
        GrpcUpstream().result({"error": {"status": status, "message": message, "details": details}}, 500, [])
    assert raised.value.code == code


def test_a_call_goes_to_its_dialects_method():
    request = GrpcUpstream().request(V0_3_REST, Operation.SUBSCRIBE, {"name": "tasks/t"}, 1)
    assert (request.path, request.body) == ("/a2a.v1.A2AService/TaskSubscription", b'{"name":"tasks/t"}')
    assert GrpcUpstream().result({"id": "t"}, 200, []) == {"id": "t"}
    assert GrpcEnvelope(V1_0, Operation.GET_TASK).result({"id": "t"}) == b'{"id":"t"}'


def test_a_0_3_card_is_spelled_as_its_proto():
    over_grpc = cards.grpc_interfaces("gw:1", "a", None)
    card = cards.present(decode_card({"name": "A"}), "http://gw", push=False, hidden_origins=(), grpc=over_grpc)
    encoded = V0_3_REST.encode_card(card, cards.Security("bearer", "", ("ask",)))
    written = json.loads(GrpcEnvelope(V0_3_REST, Operation.EXTENDED_CARD).result(encoded))
    assert written["securitySchemes"] == {"bearer": {"httpAuthSecurityScheme": {"scheme": "bearer"}}}
    assert written["security"] == [{"schemes": {"bearer": {"list": ["ask"]}}}]
    assert written["additionalInterfaces"][-1] == {"url": "gw:1", "transport": "GRPC"}
