"""An agent on a2a-sdk 1.x, over one binding and without its 0.3 compatibility layer. Usage: PORT JSONRPC|HTTP+JSON"""

import sys

import httpx
from a2a.helpers import new_data_part, new_task_from_user_message, new_text_message
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes, create_rest_routes
from a2a.server.tasks import BasePushNotificationSender, InMemoryPushNotificationConfigStore, InMemoryTaskStore
from a2a.types import AgentCard, Part
from behaviour import CARD, EXTENDED_SKILLS, HAS_PUSH, Errands
from google.protobuf.json_format import MessageToDict, ParseDict
from starlette.applications import Starlette


class Agent(Errands):
    task = staticmethod(new_task_from_user_message)
    dump = staticmethod(MessageToDict)

    def message(self, text, context_id):
        return new_text_message(text, context_id=context_id)

    def text(self, text):
        return Part(text=text)

    def samples(self):
        return [
            new_data_part({"rows": [{"kind": "file", "total": 7.5}], "role": "user"}),
            Part(raw=b"\xfb\xff\x00\x01", filename="chart.png", media_type="image/png"),
            Part(url="https://files.example/q3", filename="q3.csv", media_type="text/csv"),
        ]

    async def ask(self, updater, question):
        await updater.requires_input(question)


def main(port, binding):
    interface = {"url": f"http://127.0.0.1:{port}/a2a", "protocolBinding": binding, "protocolVersion": "1.0"}
    fields = CARD | {
        "supportedInterfaces": [interface],
        "capabilities": {"streaming": True, "pushNotifications": HAS_PUSH, "extendedAgentCard": True},
    }
    card = ParseDict(fields, AgentCard())
    agent, configs = Agent(port), InMemoryPushNotificationConfigStore()
    handler = DefaultRequestHandler(
        agent,
        InMemoryTaskStore(),
        card,
        push_config_store=configs,
        push_sender=BasePushNotificationSender(httpx.AsyncClient(timeout=30, trust_env=False), configs),
        extended_agent_card=ParseDict(fields | {"skills": EXTENDED_SKILLS}, AgentCard()),
    )
    calls = (
        create_jsonrpc_routes(handler, "/a2a")
        if binding == "JSONRPC"
        else create_rest_routes(handler, path_prefix="/a2a")
    )
    agent.serve(Starlette(routes=[*agent.control_routes(), *create_agent_card_routes(card), *calls]))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
