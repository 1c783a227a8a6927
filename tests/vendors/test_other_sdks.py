"""What the Go, Java and .NET SDKs, A2UI, LangGraph and Agno send and demand over HTTP, each as its source has it."""

import json
import uuid

import pytest
from a2a.client.card_resolver import parse_agent_card
from a2a.types import a2a_pb2
from aiohttp import web
from google.protobuf.json_format import ParseDict

from tests.interop.wire import api_key
from tests.support.processes import Gateway, free_port
from tests.support.upstream import V1, Upstream, ask, rpc, send

(ALICE, ALICES_KEY), (BOB, BOBS_KEY) = api_key("alice"), api_key("bob")
PORT = free_port()
ORIGIN = f"http://127.0.0.1:{PORT}"


def interface(path, version, binding="JSONRPC"):
    return {"url": ORIGIN + path, "protocolBinding": binding, "protocolVersion": version}


CARDS = {
    "current": {"supportedInterfaces": [interface("/current", "1.0")]},
    "older": {"url": f"{ORIGIN}/older", "protocolVersion": "0.3.0"},
    "dotnet": {"supportedInterfaces": [interface("/dotnet", "1.0", "HTTP+JSON")]},
    "langgraph": {"url": f"{ORIGIN}/langgraph", "supportedInterfaces": [interface("/langgraph", "1.0")]},
    "both": {"supportedInterfaces": [interface("/both", "1.0"), interface("/both/old", "0.3")]},
    "homepage": {"url": f"{ORIGIN}/about", "supportedInterfaces": [interface("/homepage", "1.0")]},
    "agno": {"url": f"{ORIGIN}/agno/v1/message:stream", "protocolVersion": "0.3.0"},
}


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    config = {
        "auth": {"api_keys": [ALICES_KEY, BOBS_KEY]},
        "defaults": {"scopes": []},
        "agents": {name: {"url": f"{ORIGIN}/{name}"} for name in CARDS},
    }
    with Gateway(tmp_path_factory.mktemp("gateway"), config) as running:
        yield running


@pytest.fixture
async def agent():
    """It answers in the dialect of each request."""

    def card(fetch):
        own = CARDS.get(fetch.request.path.split("/")[1])
        capabilities = {"streaming": True, "extendedAgentCard": True}
        return own and {"name": "Scripted", "capabilities": capabilities, **own}

    def answer(call):
        upstream.version = "1.0" if call.json["method"][0].isupper() else "0.3"
        if call.json["method"] == "SubscribeToTask":  # its tasks have all finished
            return call.error(-32004)
        return upstream.complete(call)

    async with Upstream(answer=answer, card=card, port=PORT) as upstream:
        yield upstream


@pytest.fixture
def call(gateway, agent, http):
    def through(path, body=None, headers=(), method=None, key=ALICE):
        return ask(http, f"{gateway.url}/agents/{path}", body, {"X-API-Key": key, **dict(headers)}, method)

    return through


async def test_go_java_and_python_read_the_security_of_a_card_fetched_without_a_version(call):
    card = (await call("current/.well-known/agent-card.json")).json
    assert card["securitySchemes"]
    # Go wants exactly one wrapper in each scheme, and a bare list of scopes in `securityRequirements`.
    for scheme in card["securitySchemes"].values():
        assert len([key for key in scheme if key.endswith("SecurityScheme")]) == 1
    assert "securityrequirements" not in map(str.lower, card)
    # Java parses the card as ProtoJSON, and sends a credential only for a scheme that a requirement names.
    as_java = ParseDict(card, a2a_pb2.AgentCard(), ignore_unknown_fields=True)
    assert {name for it in as_java.security_requirements for name in it.schemes} == set(card["securitySchemes"])
    assert all(scheme.WhichOneof("scheme") for scheme in as_java.security_schemes.values())
    as_python = parse_agent_card(card)
    assert as_python.security_requirements == as_java.security_requirements
    assert as_python.security_schemes == as_java.security_schemes


@pytest.mark.parametrize("name", ["current", "older"])
async def test_go_and_dotnet_find_a_refused_subscription_in_a_frame(call, name):
    finished = (await call(name, send("1.0"))).result["task"]["id"]
    for task_id, code in ((finished, -32004), ("unknown", -32001)):
        reply = await call(name, rpc("SubscribeToTask", {"id": task_id}), {"Accept": "text/event-stream"})
        assert [event["error"]["code"] for event in reply.events] == [code]


async def test_go_sends_null_on_each_rest_call_without_a_body(call, agent):
    task = (await call("current", send("1.0"))).result["task"]
    agent.tasks[task["id"]]["status"] |= {"timestamp": "2026-01-01T00:00:00Z"}

    async def as_go(method, path):
        return await call(f"current/tasks{path}", b"null", V1, method)

    assert (await as_go("GET", f"/{task['id']}")).json["id"] == task["id"]
    assert (await as_go("POST", f"/{task['id']}:cancel")).json["id"] == task["id"]
    assert (await as_go("POST", f"/{task['id']}:subscribe")).error["details"][0]["reason"] == "UNSUPPORTED_OPERATION"
    listing = f"?contextId={task['contextId']}&lastUpdatedAfter="
    assert [it["id"] for it in (await as_go("GET", listing + "2025-01-01T00:00:00Z")).json["tasks"]] == [task["id"]]
    assert (await as_go("GET", listing + "2026-06-01T00:00:00Z")).json["tasks"] == []


def problem(status, detail):
    body = {"type": "https://tools.ietf.org/html/rfc9110#section-15.5.1", "title": "Refused", "status": status}
    return web.json_response(body | {"detail": detail}, status=status, content_type="application/problem+json")


@pytest.mark.parametrize(
    ("method", "status", "message", "code"),
    [
        ("GetTask", 404, "Task 't' not found.", -32001),
        ("CancelTask", 404, "Task 't' not found.", -32001),
        ("CancelTask", 400, "Task is already in a terminal state.", -32002),
        ("SendMessage", 400, "Task is in a terminal state and cannot accept messages.", -32004),
        ("SendMessage", 400, "No such city.", -32602),
        ("SendMessage", 422, "Only text.", -32005),
        ("SendMessage", 500, "The model is away.", -32603),
        ("GetExtendedAgentCard", 500, "Extended agent card not configured.", -32007),
    ],
)
async def test_a_dotnet_rest_agents_refusal_is_its_own_error(call, agent, method, status, message, code):
    task = agent.task(str(uuid.uuid4()), str(uuid.uuid4()))
    agent.answer = lambda _: {"task": task}
    await call("dotnet", send("1.0"))
    agent.answer = lambda _: web.json_response(message, status=404) if status == 404 else problem(status, message)
    reply = await call("dotnet", send("1.0") if method == "SendMessage" else rpc(method, {"id": task["id"]}))
    assert (reply.status, reply.error["code"], reply.error["message"]) == (200, code, message)


async def test_a_404_that_is_not_about_a_task_still_means_a_wrong_path(call, agent):
    agent.answer = lambda _: problem(404, "No static resource dotnet/tasks/t.")
    reply = await call("dotnet", send("1.0"))
    assert reply.status == 502 and "no A2A endpoint" in reply.error["message"]


async def test_javas_empty_fields_add_nothing_for_a_0_3_agent(call, agent):
    empty = {"metadata": {}, "filename": "", "mediaType": ""}
    parts = [{"text": "hello", **empty}, {"data": {"a": 1}, **empty}, {"raw": "AQ==", **empty}]
    body = send("1.0", parts=parts, contextId="", taskId="", extensions=[], referenceTaskIds=[])
    body["params"]["tenant"] = ""
    assert (await call("older", body)).result
    assert agent.calls[0].json["params"]["message"]["parts"] == [
        {"kind": "text", "text": "hello", "metadata": {}},
        {"kind": "data", "data": {"a": 1}, "metadata": {}},
        {"kind": "file", "file": {"bytes": "AQ=="}, "metadata": {}},
    ]


A2UI = [
    {"kind": "data", "data": [{"beginRendering": {"root": "r"}}], "metadata": {"mimeType": "application/json+a2ui"}},
    {"kind": "data", "data": ["large" * 20_000], "mediaType": "application/json"},
    {"kind": "data", "data": {"value": [1]}, "metadata": {"data_part_compat": True}},
]


@pytest.mark.parametrize("stream", [False, True])
async def test_a2uis_list_passes_unchanged_within_0_3(call, agent, stream):
    reply = await call("older", send(parts=A2UI, stream=stream))
    assert agent.calls[0].json["params"]["message"]["parts"] == A2UI
    assert (reply.events[0] if stream else reply.json)["result"]["history"][0]["parts"] == A2UI


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("name", "path"), [("langgraph", "/langgraph"), ("both", "/both/old")])
async def test_a_field_beyond_a2a_goes_untranslated_to_an_agent_that_also_takes_0_3(call, agent, name, path, stream):
    assert (await call(name, send(command={"resume": {"approved": True}}, parts=A2UI[:2], stream=stream))).result
    [received] = agent.calls
    assert (received.request.path, received.headers["A2A-Version"]) == (path, "0.3")
    assert received.json["params"]["message"]["command"] == {"resume": {"approved": True}}
    assert received.json["params"]["message"]["parts"] == A2UI[:2]


def strictly(call):
    """As a2a-sdk 1.0 and 1.1 read a send."""
    assert call.json["method"] == "SendMessage"
    return ParseDict(call.json["params"], a2a_pb2.SendMessageRequest())


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        ("langgraph", {"command": None, "tenant": "other"}),
        ("current", {"command": {"resume": 1}}),
        ("homepage", {"command": {"resume": 1}}),
    ],
)
async def test_any_other_send_is_translated_exactly(call, agent, name, fields):
    assert (await call(name, send(parts=A2UI[:1], **fields))).result
    [received] = agent.calls
    assert strictly(received).message.parts[0].data.HasField("list_value")


async def test_an_agent_that_turns_out_to_refuse_0_3_gets_the_send_in_exact_1_0(call, agent):
    agent.answer = lambda it: agent.complete(it) if it.json["method"] == "SendMessage" else it.error(-32601)
    assert (await call("langgraph", send(command={"resume": 1}, parts=A2UI[:1]))).result["kind"] == "task"
    assert len(agent.calls) == 2 and strictly(agent.calls[1])


def as_agno(stream=False, **fields):
    body = send(stream=stream, **fields)
    del body["params"]["message"]["kind"]
    return body | {"id": body["params"]["message"]["messageId"]}


@pytest.mark.parametrize("name", ["current", "older"])
async def test_agnos_default_client_posts_json_rpc_to_rest_paths(call, name):
    body = as_agno()
    reply = await call(f"{name}/v1/message:send", body)
    assert (reply.json["id"], reply.result["status"]["state"]) == (body["id"], "completed")
    assert reply.result["history"][0]["parts"] == [{"kind": "text", "text": "hello"}]
    streamed = await call(f"{name}/v1/message:stream", as_agno(stream=True))
    assert (streamed.result["kind"], streamed.result["final"]) == ("status-update", True)
    for verb in ("get", "cancel"):
        about = rpc(f"tasks/{verb}", {"id": reply.result["id"], "contextId": reply.result["contextId"]})
        assert (await call(f"{name}/v1/tasks:{verb}", about)).result["id"] == reply.result["id"]
        refused = await call(f"{name}/v1/tasks:{verb}", about, key=BOB)
        assert (refused.status, refused.error["code"]) == (404, -32001)


@pytest.mark.parametrize("method", ["tasks/get", "tasks/cancel", "GetTask", "CancelTask"])
async def test_an_agno_agent_gets_the_context_of_the_task_as_it_knows_it(call, agent, method):
    task = (await call("agno", send(contextId=f"session-{method}"))).result
    known = agent.calls[0].json["params"]["message"]["contextId"]
    reply = await call("agno", rpc(method, {"id": task["id"], "contextId": task["contextId"]}))
    assert reply.result["contextId"] == f"session-{method}" != known
    assert agent.calls[1].json["params"] == {"id": task["id"], "contextId": known}


async def test_anothers_context_does_not_reach_an_agno_agent(call, agent):
    hers, his = (await call("agno", send())).result, (await call("agno", send(), key=BOB)).result
    await call("agno", rpc("tasks/get", {"id": his["id"], "contextId": hers["contextId"]}), key=BOB)
    assert hers["contextId"] not in json.dumps(agent.calls[2].json)


async def test_other_agents_get_no_context_with_a_read(call, agent):
    task = (await call("older", send())).result
    await call("older", rpc("tasks/get", {"id": task["id"], "contextId": task["contextId"]}))
    assert agent.calls[1].json["params"] == {"id": task["id"]}
