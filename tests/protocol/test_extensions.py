import json

import pytest

from gateway.protocol.bindings.jsonrpc import JsonRpcEnvelope, extension_request
from gateway.protocol.dialects import DIALECTS, V0_3
from gateway.protocol.extensions import is_core_method

SPELLINGS = [
    "TASKS/GET",
    "tasks.get",
    "get_task",
    "getTask",
    "a2a.GetTask",
    "a2a/tasks/get",
    "/v1/message:send",
    "v1.0/tasks/get",
    "tasks/send",
    "tasks/list",
    "TaskSubscription",
    "GetAgentCard",
    "lf.a2a.v1.A2AService/GetTask",
    "A2AService.GetTask",
    "tasks:cancel",
]


@pytest.mark.parametrize("name", sorted({*SPELLINGS, *(name for it in DIALECTS.values() for name in it.operations)}))
def test_a_core_method_is_known_in_any_dialect_and_spelling(name):
    assert is_core_method(name)


@pytest.mark.parametrize("name", ["tasks/search", "SearchTasks", "a2a.ext/ping", "payments/get", "billing/tasks/get"])
def test_other_methods_are_not(name):
    assert not is_core_method(name)


@pytest.mark.parametrize("params", [{}, {"params": [{"task_id": 1}]}])
def test_a_listed_method_goes_upstream_with_its_params_alone(params):
    envelope, call = JsonRpcEnvelope(V0_3), {"jsonrpc": "2.0", "method": "tasks/search", **params}
    envelope.extension_methods = ["tasks/search"]
    _, opened = envelope.read({**call, "id": 1, "Method": "tasks/get"}, [])
    assert json.loads(extension_request(opened, "ours").body) == {**call, "id": "ours"}
