import json

import pytest

from gateway.protocol.bindings.agno import AgnoUpstream
from gateway.protocol.bindings.jsonrpc import JsonRpcEnvelope, JsonRpcUpstream
from gateway.protocol.bindings.rest import RestEnvelope, RestUpstream, RestUpstream03, match_path
from gateway.protocol.dialects import V0_2, V0_3, V0_3_REST, V1_0
from gateway.protocol.dialects.shapes import Unreadable
from gateway.protocol.errors import AgentError, GatewayError, Problem
from gateway.protocol.operations import Operation

INFO = "type.googleapis.com/google.rpc.ErrorInfo"


def rest(dialect=V1_0, method="POST", path="/message:send", query=None):
    return RestEnvelope(dialect, match_path(method, path), query or {}, "application/json")


def written(envelope, error):
    status, body = envelope.error(error, "req")
    return status, json.loads(body)


@pytest.mark.parametrize(
    ("body", "code", "call_id", "cause"),
    [
        (b'{"id":1,', -32700, None, "not valid JSON"),
        (b'{"id":1,"x":"\xff"}', -32700, 1, "UTF-8"),
        (b'{"id":"a","x":' + b"[" * 30 + b"]" * 30 + b"}", -32600, "a", "deeper than 20"),
        (b"[]", -32600, None, "no batches"),
        (b"5", -32600, None, "request object"),
        pytest.param(b'{"id":"%b"}' % (b"x" * 4097), -32600, None, "at most 4096", id="long id"),
        (b'{"id":{}}', -32600, None, "`id`"),
        (b'{"id":1.5,"jsonrpc":"1.0"}', -32600, 1.5, "`jsonrpc`"),
        (b'{"id":1,"jsonrpc":"2.0"}', -32600, 1, "`method`"),
        (b'{"id":1,"jsonrpc":"2.0","method":"SendMessage"}', -32601, 1, "A2A-Version: 1.0"),
        (b'{"id":1,"jsonrpc":"2.0","method":"tasks/send"}', -32601, 1, "message/send"),
    ],
)
def test_a_bad_envelope_names_its_cause_under_the_callers_id(body, code, call_id, cause):
    envelope = JsonRpcEnvelope(V0_3)
    with pytest.raises(GatewayError) as raised:
        envelope.open(body, 20, [])
    status, reply = written(envelope, raised.value)
    assert (status, reply["id"], reply["error"]["code"]) == (200, call_id, code)
    assert cause in reply["error"]["message"]


def test_a_result_carries_the_callers_id():
    envelope = JsonRpcEnvelope(V1_0)
    assert envelope.open(b'{"jsonrpc":"2.0","id":"7","method":"GetTask","params":5}', 20, []) == (Operation.GET_TASK, 5)
    assert envelope.error_frame(envelope.result(None)) == b'data: {"jsonrpc":"2.0","id":"7","result":null}\n\n'


def test_our_own_errors_carry_their_facts_in_both_versions():
    error = GatewayError(Problem.UPSTREAM_FAILED, "down", cause="10.1.2.3").copy(delivery="not_sent")
    facts = {"requestId": "req", "delivery": "not_sent"}
    assert written(JsonRpcEnvelope(V0_3), error)[1]["error"]["data"] == {"reason": "UPSTREAM_FAILED", **facts}
    info = {"@type": INFO, "reason": "UPSTREAM_FAILED", "domain": "a2a-gateway", "metadata": facts}
    assert written(JsonRpcEnvelope(V1_0), error) == (
        502,
        {"jsonrpc": "2.0", "id": None, "error": {"code": -32603, "message": "down", "data": [info]}},
    )


@pytest.mark.parametrize("data", [{"code": "INSUFFICIENT_CREDITS", "left": 0}, "text", [1]])
def test_an_agents_data_reaches_1_0_whole_in_a_typed_array(data):
    info, value = written(JsonRpcEnvelope(V1_0), AgentError(-32603, "no", data))[1]["error"]["data"]
    assert (info["reason"], value["value"]) == ("INTERNAL_ERROR", data)
    assert written(JsonRpcEnvelope(V0_3), AgentError(-32603, "no", data))[1]["error"]["data"] == data


def test_only_a2a_codes_get_a_missing_error_info():
    typed = [{"@type": "x"}]
    assert written(JsonRpcEnvelope(V1_0), AgentError(-32602, "", typed))[1]["error"]["data"] == typed
    info, kept = written(JsonRpcEnvelope(V1_0), AgentError(-32001, "", typed))[1]["error"]["data"]
    assert (info["reason"], info["domain"], kept) == ("TASK_NOT_FOUND", "a2a-protocol.org", typed[0])
    assert "data" not in written(JsonRpcEnvelope(V0_3), AgentError(-32001, ""))[1]["error"]


@pytest.mark.parametrize(
    ("code", "v1", "v03"),
    [
        (-32001, (404, "NOT_FOUND"), (404, "TaskNotFoundError")),
        (-32002, (400, "FAILED_PRECONDITION"), (409, "TaskNotCancelableError")),
        (-32602, (400, "INVALID_ARGUMENT"), (400, "InvalidParamsError")),
        (-32603, (500, "INTERNAL"), (500, "InternalError")),
        (-32050, (500, "INTERNAL"), (500, "AgentError")),
    ],
)
def test_rest_errors_have_each_versions_shape(code, v1, v03):
    status, body = written(rest(), AgentError(code, "why"))
    assert (status, body["error"]["status"], body["error"]["code"]) == (*v1, v1[0])
    assert written(rest(V0_3_REST), AgentError(code, "why")) == (
        v03[0],
        {"code": code, "message": "why", "type": v03[1]},
    )


@pytest.mark.parametrize("problem", Problem)
def test_every_problem_can_be_told_in_rest(problem):
    status, body = written(rest(), GatewayError(problem, "why"))
    assert status >= 400
    assert body["error"]["details"][0]["metadata"]["requestId"] == "req"
    assert written(rest(V0_3_REST), GatewayError(problem, "why"))[1]["data"]["reason"] == problem.name


def test_the_path_decides_the_task():
    envelope = rest(path="/tasks/a%2Fb%3Acancel:cancel", query={"id": "q", "A2A-Version": "1.0", "empty": ""})
    assert envelope.open(b'{"id":"other"}', 20, []) == (Operation.CANCEL, {"id": "a/b:cancel"})
    assert envelope.error_frame(envelope.result({})) == b"event: error\ndata: {}\n\n"
    assert match_path("POST", "/message%3Astream").operation is Operation.STREAM
    assert match_path("PUT", "/tasks/t/pushNotificationConfigs").allowed == ("GET", "POST")
    assert match_path("GET", "/tasks/a/b") is None


@pytest.mark.parametrize(("body", "code"), [(b"{", -32700), (b"[]", -32600)])
def test_a_bad_rest_body_is_refused(body, code):
    with pytest.raises(GatewayError) as raised:
        rest().open(body, 20, [])
    assert raised.value.code == code


def test_ids_stay_one_segment_toward_a_rest_upstream():
    request = RestUpstream().request(
        V1_0, Operation.GET_TASK, {"id": "../a:b%?", "historyLength": 0, "tenant": "x/y"}, 1
    )
    assert (request.method, request.path) == ("GET", "/x%2Fy/tasks/..%2Fa%3Ab%25%3F?historyLength=0")
    assert RestUpstream().request(V1_0, Operation.CANCEL, {"id": "t"}, 1).body == b"{}"
    with pytest.raises(GatewayError, match="only dots"):
        RestUpstream().request(V1_0, Operation.GET_TASK, {"id": ".."}, 1)


@pytest.mark.parametrize(
    ("error", "code"),
    [
        ({"code": 400, "details": [{"@type": INFO, "reason": "TASK_NOT_CANCELABLE"}]}, -32002),
        ({"code": 415}, -32005),
        ({"code": 503, "message": None}, -32603),
    ],
)
def test_a_rest_upstreams_error_gets_its_code(error, code):
    with pytest.raises(AgentError) as raised:
        RestUpstream().result({"error": error}, 400, [])
    assert raised.value.code == code


@pytest.mark.parametrize("binding", [JsonRpcUpstream(), RestUpstream()])
@pytest.mark.parametrize(("reply", "status"), [([], 500), ({"error": {"code": "Graph"}}, 200), ({"result": {}}, 500)])
def test_what_is_not_a2a_is_unreadable(binding, reply, status):
    with pytest.raises(Unreadable):
        binding.result(reply, status, [])


def test_upstream_envelopes():
    request = JsonRpcUpstream().request(V0_3, Operation.CANCEL, {"id": "t"}, 4)
    assert json.loads(request.body) == {"jsonrpc": "2.0", "id": 4, "method": "tasks/cancel", "params": {"id": "t"}}
    assert JsonRpcUpstream().result({"result": 1, "error": None}, 200, []) == RestUpstream().result(1, 200, []) == 1
    with pytest.raises(AgentError, match="gone"):
        JsonRpcUpstream().result({"error": {"code": -32001, "message": "gone"}}, 404, [])


def test_only_an_operations_own_fields_pass_through_a_query():
    query = {"history_length": "2", "agent": "other", "access_token": "secret"}
    assert rest(method="GET", path="/tasks/t", query=query).open(b"", 20, [])[1] == {"history_length": "2", "id": "t"}
    assert rest(query=query).open(b"{}", 20, [])[1] == {}
    params = {"includeArtifacts": True, "agent": "other"}
    assert RestUpstream().request(V1_0, Operation.LIST_TASKS, params, 1).path == "/tasks?includeArtifacts=true"


def test_0_2_has_its_extended_card_at_a_path_and_bare():
    request = JsonRpcUpstream().request(V0_2, Operation.EXTENDED_CARD, {}, 1)
    assert (request.method, request.path, request.body) == ("GET", "agent/authenticatedExtendedCard", b"")
    card = {"name": "a", "capabilities": {}}
    assert JsonRpcUpstream().result(card, 200, []) is card


def to_0_3_rest(operation, params):
    request = RestUpstream03().request(V0_3_REST, operation, V0_3_REST.encode_params(operation, params, "", []), 1)
    return f"{request.method} {request.path}", json.loads(request.body or "null")


@pytest.mark.parametrize(
    ("operation", "params", "line", "body"),
    [
        (Operation.GET_TASK, {"taskId": "a:b", "historyLength": 2}, "GET /v1/tasks/a%3Ab?historyLength=2", None),
        (Operation.CANCEL, {"taskId": "t", "metadata": {"a": 1}}, "POST /v1/tasks/t:cancel", {"name": "tasks/t"}),
        (Operation.SUBSCRIBE, {"taskId": "t", "name": "tasks/other"}, "GET /v1/tasks/t:subscribe", None),
        (Operation.GET_PUSH, {"taskId": "t", "id": "p/q"}, "GET /v1/tasks/t/pushNotificationConfigs/p%2Fq", None),
        (Operation.DELETE_PUSH, {"taskId": "t", "id": "p"}, "DELETE /v1/tasks/t/pushNotificationConfigs/p", None),
        (Operation.LIST_PUSH, {"taskId": "t", "name": "tasks/x"}, "GET /v1/tasks/t/pushNotificationConfigs", None),
        (Operation.EXTENDED_CARD, {}, "GET /v1/card", None),
        (
            Operation.CREATE_PUSH,
            {"taskId": "t", "id": "p", "url": "u"},
            "POST /v1/tasks/t/pushNotificationConfigs",
            {
                "parent": "tasks/t",
                "configId": "p",
                "config": {
                    "name": "tasks/t/pushNotificationConfigs/p",
                    "pushNotificationConfig": {"id": "p", "url": "u"},
                },
            },
        ),
        (
            Operation.SEND,
            {
                "message": {"messageId": "m", "role": "ROLE_USER", "parts": [{"text": "a"}]},
                "configuration": {"taskPushNotificationConfig": {"url": "u"}},
            },
            "POST /v1/message:send",
            {
                "message": {"messageId": "m", "role": "ROLE_USER", "content": [{"text": "a"}]},
                "configuration": {"acceptedOutputModes": [], "blocking": True, "pushNotification": {"url": "u"}},
            },
        ),
    ],
)
def test_a_0_3_rest_upstream_gets_its_protos_paths_and_messages(operation, params, line, body):
    assert to_0_3_rest(operation, params) == (line, body)


def test_a_task_id_that_would_name_another_task_in_0_3_rest_is_refused():
    with pytest.raises(GatewayError, match="slash"):
        to_0_3_rest(Operation.CREATE_PUSH, {"taskId": "theirs/mine", "url": "u"})


@pytest.mark.parametrize(
    ("reply", "status", "code"),
    [
        ({"code": -32002, "message": "why"}, 200, -32002),
        ({"message": "why"}, 404, -32001),
        ({"code": 3, "message": "why"}, 422, -32602),
        ({"error": {"code": 409, "message": "why"}}, 409, -32002),
    ],
)
def test_a_0_3_rest_upstreams_error_is_read_as_each_server_writes_it(reply, status, code):
    with pytest.raises(AgentError, match="why") as raised:
        RestUpstream03().result(reply, status, [])
    assert raised.value.code == code


SEND_ID = "0b3f1c1e-7c52-4d0e-9c3a-1f2e3d4c5b6a"
FILE = {"url": "u", "filename": "a"}


def opened(call_id, method, params):
    envelope = JsonRpcEnvelope(V0_3)
    envelope.open(json.dumps({"jsonrpc": "2.0", "id": call_id, "method": method, "params": params}).encode(), 20, [])
    return envelope.dialect


def test_fasta2a_2s_client_gets_results_in_both_forms():
    task = {"id": "t", "status": {"state": "TASK_STATE_WORKING"}, "artifacts": [{"artifactId": "a", "parts": [FILE]}]}
    plain = V0_3.encode_task(task, [])
    sent = opened(SEND_ID, "message/send", {"message": {}}).encode_result(Operation.SEND, ("task", task), [])
    assert sent == {**plain, "task": {**plain, "artifacts": task["artifacts"]}}
    fetched = opened(None, "tasks/get", {}).encode_result(Operation.GET_TASK, task, [])
    assert fetched["artifacts"][0]["parts"] == [FILE | plain["artifacts"][0]["parts"][0]]


@pytest.mark.parametrize(
    "call",
    [
        (SEND_ID, "message/send", {"message": {"kind": "message"}}),
        (SEND_ID, "message/send", None),
        (1, "message/send", {"message": {}}),
        (1, "tasks/get", {}),
        (None, "tasks/cancel", {}),
    ],
)
def test_other_callers_get_plain_0_3(call):
    assert opened(*call) is V0_3


def test_agno_takes_sends_beside_its_stream():
    paths = [AgnoUpstream().request(V0_3, it, {}, 1).path for it in (Operation.SEND, Operation.STREAM)]
    assert paths == ["/v1/message:send", "/v1/message:stream"]


def test_a_proxys_message_is_no_0_3_rest_error():
    with pytest.raises(Unreadable):
        RestUpstream03().result({"message": "Endpoint request timed out"}, 504, [])
