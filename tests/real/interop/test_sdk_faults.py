"""What the SDKs get wrong by themselves, with no gateway between. The scenarios allow for these and nothing else.

When an upgrade makes one fail, remove it and the allowance.
"""

import base64
import json
from asyncio import to_thread

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from tests.interop.callers import JS_V03_REST, PYTHON_V03, PYTHON_V03_REST, REST, SdkError


@pytest.fixture
def agent(agents):
    return agents[PYTHON_V03]


@pytest.fixture
async def exact_agent():
    """The URL of a 0.3 REST agent that streams one appended chunk of raw bytes, exactly as the proto says."""

    async def card(request):
        described = {"name": "Exact", "description": "", "version": "1", "skills": []}
        modes = {"defaultInputModes": [], "defaultOutputModes": [], "capabilities": {"streaming": True}}
        return web.json_response(described | modes | {"url": str(request.url.origin()), "preferredTransport": REST})

    async def stream(_):
        artifact = {"artifactId": "a", "parts": [{"file": {"fileWithBytes": "+/8AAQ=="}}]}
        event = {"artifactUpdate": {"taskId": "t", "contextId": "c", "artifact": artifact, "append": True}}
        return web.Response(text=f"data: {json.dumps(event)}\n\n", content_type="text/event-stream")

    app = web.Application()
    app.add_routes([web.get("/.well-known/agent-card.json", card), web.post("/v1/message:stream", stream)])
    async with TestServer(app) as server:
        yield f"http://127.0.0.1:{server.port}"


async def test_python_0_3_rest_encodes_files_twice(agent, http):
    message = {"messageId": "twice", "role": "ROLE_USER", "content": [{"text": "chart"}]}
    request = {"message": message, "configuration": {"blocking": True}}
    async with http.post(f"{agent.url}/rest/v1/message:send", json=request) as response:
        file = (await response.json())["task"]["artifacts"][0]["parts"][0]["file"]
    assert base64.b64decode(base64.b64decode(file["fileWithBytes"])) == b"\xfb\xff\x00\x01"


async def test_python_0_3_rest_cannot_read_a_binary_file(clients, exact_agent):
    with pytest.raises(SdkError, match="UnicodeDecodeError"):
        await to_thread(lambda: list(clients.connect(PYTHON_V03_REST, exact_agent).stream("file")))


async def test_js_0_3_rest_drops_append(clients, exact_agent):
    (event,) = await to_thread(lambda: list(clients.connect(JS_V03_REST, exact_agent).stream("file")))
    assert event.parts[0]["raw"] == "+/8AAQ==" and "append" not in event.json


def test_python_0_3_rest_ignores_the_status_of_a_subscription(clients, agent):
    caller = clients.connect(PYTHON_V03_REST, agent.url)
    with pytest.raises(SdkError, match="Invalid SSE response") as raised:
        list(caller.subscribe("no/such/route"))
    assert raised.value.status == 400  # The agent said 404.


def test_js_0_3_rest_drops_file_names(clients, agent):
    link = {"url": "https://files.example/q3", "mediaType": "text/csv"}
    caller = clients.connect(JS_V03_REST, agent.url)
    caller.send("do", parts=[link | {"filename": "q3.csv"}], messageId="named")
    assert agent.received("named").parts[1] == link
    assert caller.send("samples").parts[1] == link
