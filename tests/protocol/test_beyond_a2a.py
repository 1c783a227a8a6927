import json

import pytest

from gateway.protocol.bindings.agno import AgnoEnvelope, AgnoUpstream
from gateway.protocol.bindings.binding import JSON
from gateway.protocol.bindings.rest import match_path
from gateway.protocol.dialects import V0_3, V0_3_REST
from gateway.protocol.dialects.shapes import Reading
from gateway.protocol.errors import AgentError, GatewayError, Problem
from gateway.protocol.operations import Operation


def send(**fields):
    return {"message": {"messageId": "m", "role": "user", "parts": [{"text": "hello"}], **fields}}


def test_a_0_3_part_is_written_back_as_it_came():
    parts = [{"kind": "data", "data": [1]}, {"kind": "text", "text": "a", "mediaType": "text/html", "filename": ""}]
    params = V0_3.decode_params(Operation.SEND, send(parts=json.loads(json.dumps(parts))), Reading(True, True, []))
    assert V0_3.encode_params(Operation.SEND, params, "", [])["message"]["parts"] == parts


def test_a_reading_can_keep_and_name_unknown_fields_but_not_ids():
    reading = Reading(True, False, [], unknown=[])
    message = V0_3.decode_params(Operation.SEND, send(command=1, nothing=None, id="t"), reading)["message"]
    assert (reading.unknown, message.keys()) == (["command"], {"messageId", "role", "parts", "command"})


@pytest.mark.parametrize(
    ("body", "dialect", "result", "error_key"),
    [
        ({"jsonrpc": "2.0", "id": 7, "params": {"id": "t"}}, V0_3, {"jsonrpc": "2.0", "id": 7, "result": {}}, "error"),
        ({"id": "t"}, V0_3_REST, {}, "code"),
    ],
)
def test_a_rest_path_answers_in_the_form_of_the_body(body, dialect, result, error_key):
    envelope = AgnoEnvelope(V0_3_REST, match_path("POST", "/tasks:get"), {}, JSON)
    assert envelope.open(json.dumps(body).encode(), 10, []) == (Operation.GET_TASK, {"id": "t"})
    assert (envelope.dialect, json.loads(envelope.result({}))) == (dialect, result)
    status, refusal = envelope.error(GatewayError(Problem.TASK_NOT_FOUND, "No."), "r")
    assert status == 404 and error_key in json.loads(refusal)


@pytest.mark.parametrize(("status", "detail", "code"), [(404, "Task not found", -32001), (400, "No contextId", -32602)])
def test_agnos_refusal_is_the_agents_error(status, detail, code):
    with pytest.raises(AgentError) as raised:
        AgnoUpstream().result({"detail": detail}, status, [])
    assert (raised.value.code, raised.value.message) == (code, detail)
    assert AgnoUpstream().result({"jsonrpc": "2.0", "id": 1, "result": 2}, 200, []) == 2
