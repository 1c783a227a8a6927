"""An SDK agent that asks another agent about each message. It knows nothing of hops: OpenTelemetry carries them."""

import sys
import uuid

import httpx
import uvicorn
from a2a.client import ClientConfig, ClientFactory
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore
from a2a.types import AgentCapabilities, AgentCard, AgentInterface, Message, Part, Role, SendMessageRequest
from opentelemetry import trace
from opentelemetry.instrumentation.asgi import OpenTelemetryMiddleware
from opentelemetry.instrumentation.httpx import HTTPXClientInstrumentor
from opentelemetry.sdk.trace import TracerProvider
from starlette.applications import Starlette

PORT, OTHER = int(sys.argv[1]), sys.argv[2]


def card(url):
    interface = AgentInterface(url=url, protocol_binding="JSONRPC", protocol_version="1.0")
    return AgentCard(name="calling", capabilities=AgentCapabilities(), supported_interfaces=[interface])


def message(role, text):
    return Message(message_id=str(uuid.uuid4()), role=role, parts=[Part(text=text)])


class Asking(AgentExecutor):
    async def execute(self, context, event_queue):
        request = SendMessageRequest(message=message(Role.ROLE_USER, context.get_user_input()))
        async with httpx.AsyncClient(timeout=50, verify=False) as http:
            client = ClientFactory(ClientConfig(httpx_client=http, streaming=False)).create(card(OTHER))
            try:
                [heard] = [reply.message.parts[0].text async for reply in client.send_message(request)]
            except Exception as error:
                heard = str(error)
        await event_queue.enqueue_event(message(Role.ROLE_AGENT, f"asked; {heard}"))

    async def cancel(self, context, event_queue):
        raise NotImplementedError


trace.set_tracer_provider(TracerProvider())
HTTPXClientInstrumentor().instrument()
own = card(f"http://127.0.0.1:{PORT}/")
handler = DefaultRequestHandler(agent_executor=Asking(), task_store=InMemoryTaskStore(), agent_card=own)
app = Starlette(routes=[*create_agent_card_routes(own), *create_jsonrpc_routes(handler, "/")])
uvicorn.run(OpenTelemetryMiddleware(app), host="127.0.0.1", port=PORT, log_level="warning")
