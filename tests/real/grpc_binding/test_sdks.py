"""The interop scenarios, for each pair of Python SDK and binding that `tests/real/interop` does not run.

Where an SDK is at fault, a test at the end says how, and shows the same without the gateway.
"""

import base64
import contextlib
import inspect
import json

import grpc
import pytest
from a2a.compat.v0_3 import a2a_v0_3_pb2 as proto
from a2a.compat.v0_3.a2a_v0_3_pb2_grpc import A2AServiceStub

from tests.interop import expectations
from tests.interop import test_scenarios as scenarios
from tests.interop.agents import SdkAgent
from tests.interop.callers import JSONRPC, PYTHON_CALLERS, PYTHON_V03, PYTHON_V03_REST, UPSTREAMS, Kind, SdkError
from tests.interop.wire import api_key
from tests.real.grpc_binding.sdks import GRPC, GRPC_V03, GRPC_V10, GrpcAgent, GrpcClient
from tests.support.processes import Gateway, free_port

KINDS = [*PYTHON_CALLERS, GRPC_V03, GRPC_V10]
PAIRS = [(caller, agent) for caller in KINDS for agent in KINDS if caller.binding == GRPC or agent not in UPSTREAMS]
TOKEN, KEY = api_key("alice")
ERROR_NAMES = {
    expectations.NOT_FOUND: ("NOT_FOUND", "TaskNotFoundError"),
    expectations.NOT_CANCELABLE: ("FAILED_PRECONDITION", "TaskNotCancelableError"),
}


def applies(scenario, caller, agent):
    """As it does for the same two SDKs over JSON-RPC."""
    return scenarios.applies(scenario, (Kind(caller.sdk, JSONRPC), Kind(agent.sdk, JSONRPC), "authenticated"))


def has_own_test(name, caller, agent):
    if name in ("test_files_and_data_reach_the_agent", "test_binary_file_reaches_the_caller"):
        return agent == PYTHON_V03_REST
    if name == "test_webhooks_are_listed_and_deleted":
        return agent in (PYTHON_V03_REST, GRPC_V03)  # these agents cannot
    return name == "test_card_names_only_the_gateway"


CASES = [
    pytest.param(caller, agent, scenario, id=f"{caller}-to-{agent}-{name.removeprefix('test_')}")
    for caller, agent in PAIRS
    for name, scenario in vars(scenarios).items()
    if name.startswith("test_") and applies(scenario, caller, agent) and not has_own_test(name, caller, agent)
]


@pytest.fixture(scope="module")
def agents(tmp_path_factory):
    folder = tmp_path_factory.mktemp("agents")
    with contextlib.ExitStack() as stack:
        running = {kind: stack.enter_context(SdkAgent(kind, folder)) for kind in KINDS if kind in UPSTREAMS}
        running |= {kind: stack.enter_context(GrpcAgent(kind, folder)) for kind in (GRPC_V03, GRPC_V10)}
        yield running | {PYTHON_V03_REST: running[PYTHON_V03]}


@pytest.fixture(scope="module")
def gateway(agents, tmp_path_factory):
    port = free_port()
    config = {
        "grpc": {"listen": f"127.0.0.1:{free_port()}"},
        "auth": {"api_keys": [KEY]},
        "defaults": {"scopes": []},
        "agents": {str(kind): {"url": agent.url} for kind, agent in agents.items()},
        "push": {"relay_url": f"http://127.0.0.1:{port}", "allow_hosts": ["127.0.0.1"]},
    }
    config["agents"][str(PYTHON_V03_REST)]["binding"] = "rest"
    with Gateway(tmp_path_factory.mktemp("gateway"), config, port=port) as running:
        yield running
    assert "Traceback" not in running.output()


@pytest.fixture(scope="module")
def clients():
    with GrpcClient(GRPC_V03) as older, GrpcClient(GRPC_V10) as current:
        yield {"0.3": older, "1.0": current}


@pytest.fixture(scope="module")
def connect(clients, gateway):
    callers = {}

    def through(kind, agent):
        if (kind, agent) not in callers:
            callers[kind, agent] = clients[kind.version].connect(kind, f"{gateway.url}/agents/{agent}", token=TOKEN)
        return callers[kind, agent]

    return through


@contextlib.contextmanager
def refused(caller, code):
    """The 0.3 SDK hands gRPC's own error to its user."""
    with pytest.raises(SdkError) if caller.kind == GRPC_V03 else expectations.refused(caller, code) as raised:
        yield raised
    if caller.kind == GRPC_V03:
        assert all(name in str(raised.value) for name in ERROR_NAMES[code]), raised.value


@pytest.mark.parametrize(("kind", "upstream", "scenario"), CASES)
def test_scenario(kind, upstream, scenario, connect, agents, gateway, monkeypatch):
    monkeypatch.setattr(scenarios, "refused", refused)
    given = {"caller": connect(kind, upstream), "agent": agents[upstream], "base": f"{gateway.url}/agents/{upstream}"}
    scenario(*(given[name] for name in inspect.signature(scenario).parameters))


@pytest.mark.parametrize(("kind", "upstream"), PAIRS, ids=str)
def test_the_card_names_only_the_gateway(kind, upstream, connect, agents):
    card = connect(kind, upstream).card
    assert GRPC in [it.get("protocolBinding") for it in card.get("supportedInterfaces", ())] + [
        it["transport"] for it in card.get("additionalInterfaces", ())
    ]
    ports = agents[upstream].port, getattr(agents[upstream], "grpc_port", agents[upstream].port)
    assert not any(f":{port}" in json.dumps(card) for port in ports)


@pytest.mark.parametrize("kind", [GRPC_V03, GRPC_V10], ids=str)
def test_python_0_3_rest_misreads_a_correct_file(kind, connect):
    caller = connect(kind, PYTHON_V03_REST)
    twice = scenarios.BYTES | {"raw": base64.b64encode(scenarios.BYTES["raw"].encode()).decode()}
    assert caller.send("chart").parts == [twice]
    with pytest.raises(SdkError, match=r"can't decode byte 0xfb|unknown exception"):
        caller.send("do", parts=[scenarios.BYTES])


@pytest.fixture
def direct(agents):
    with grpc.insecure_channel(f"127.0.0.1:{agents[GRPC_V03].grpc_port}", [("grpc.enable_http_proxy", 0)]) as channel:
        yield A2AServiceStub(channel)


def test_python_0_3_by_itself_encodes_files_twice(direct):
    message = {"message_id": "twice", "role": "ROLE_USER", "content": [{"text": "chart"}]}
    task = direct.SendMessage(proto.SendMessageRequest(request=message, configuration={"blocking": True})).task
    assert task.artifacts[0].parts[0].file.file_with_bytes == scenarios.BYTES["raw"].encode()


def test_python_0_3_by_itself_cannot_list_webhooks(direct):
    with pytest.raises(grpc.RpcError) as raised:
        direct.ListTaskPushNotificationConfig(proto.ListTaskPushNotificationConfigRequest(parent="tasks/t"))
    assert raised.value.code() is grpc.StatusCode.UNIMPLEMENTED
