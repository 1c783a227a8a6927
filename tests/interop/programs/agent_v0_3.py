"""An agent on a2a-sdk 0.3, over JSON-RPC and REST. Usage: PORT"""

import sys

import httpx
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import BasePushNotificationSender, InMemoryPushNotificationConfigStore, InMemoryTaskStore
from a2a.types import AgentCard, DataPart, FilePart, FileWithBytes, FileWithUri, Part, TaskStatusUpdateEvent, TextPart
from a2a.utils import new_agent_text_message, new_task
from behaviour import CARD, EXTENDED_SKILLS, HAS_PUSH, Errands


class Agent(Errands):
    message = staticmethod(new_agent_text_message)
    task = staticmethod(new_task)

    def text(self, text):
        return Part(TextPart(text=text))

    def samples(self):
        return [
            Part(DataPart(data={"rows": [{"kind": "file", "total": 7.5}], "role": "user"})),
            Part(FilePart(file=FileWithBytes(bytes="+/8AAQ==", name="chart.png", mime_type="image/png"))),
            Part(FilePart(file=FileWithUri(uri="https://files.example/q3", name="q3.csv", mime_type="text/csv"))),
        ]

    async def ask(self, updater, question):
        await updater.requires_input(question, final=True)

    async def answer_late(self, updater):
        """Only this SDK streams what follows `completed`, and only if that status is not `final`."""
        ids = {"task_id": updater.task_id, "context_id": updater.context_id}
        await updater.event_queue.enqueue_event(
            TaskStatusUpdateEvent(**ids, status={"state": "completed"}, final=False)
        )
        await updater.add_artifact([self.text("the answer")], "answer")

    def dump(self, message):
        return message.model_dump(mode="json", exclude_none=True)


def main(port):
    url = f"http://127.0.0.1:{port}"
    card = CARD | {
        "url": f"{url}/rpc",
        "additionalInterfaces": [{"url": f"{url}/rest", "transport": "HTTP+JSON"}],
        "capabilities": {"streaming": True, "pushNotifications": HAS_PUSH},
        "supportsAuthenticatedExtendedCard": True,
    }
    agent, configs = Agent(port), InMemoryPushNotificationConfigStore()
    sender = BasePushNotificationSender(httpx.AsyncClient(timeout=30, trust_env=False), configs)
    parts = {
        "agent_card": AgentCard.model_validate(card),
        "extended_agent_card": AgentCard.model_validate(card | {"skills": EXTENDED_SKILLS}),
        "http_handler": DefaultRequestHandler(agent, InMemoryTaskStore(), None, configs, sender),
    }
    app = A2AStarletteApplication(**parts).build(rpc_url="/rpc", routes=agent.control_routes())
    app.mount("/rest", A2ARESTFastAPIApplication(**parts).build())
    agent.serve(app)


if __name__ == "__main__":
    main(int(sys.argv[1]))
