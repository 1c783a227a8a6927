"""The client of a2a-sdk 1.x, driven through `remote`."""

import asyncio

from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from google.protobuf.json_format import MessageToDict, ParseDict
from remote import Session, serve

CALLS = {
    "GetTask": ("get_task", types.GetTaskRequest),
    "ListTasks": ("list_tasks", types.ListTasksRequest),
    "CancelTask": ("cancel_task", types.CancelTaskRequest),
    "CreateTaskPushNotificationConfig": ("create_task_push_notification_config", types.TaskPushNotificationConfig),
    "GetTaskPushNotificationConfig": ("get_task_push_notification_config", types.GetTaskPushNotificationConfigRequest),
    "ListTaskPushNotificationConfigs": (
        "list_task_push_notification_configs",
        types.ListTaskPushNotificationConfigsRequest,
    ),
    "DeleteTaskPushNotificationConfig": (
        "delete_task_push_notification_config",
        types.DeleteTaskPushNotificationConfigRequest,
    ),
    "GetExtendedAgentCard": ("get_extended_agent_card", types.GetExtendedAgentCardRequest),
}


class Client(Session):
    async def connect(self, url, binding, token, scheme, card_headers):
        card = await A2ACardResolver(self.http, url).get_agent_card(http_kwargs={"headers": card_headers})
        interceptors = await self.interceptors(token, scheme)
        self.plain, self.streaming = (
            ClientFactory(
                ClientConfig(streaming=streaming, httpx_client=self.http, supported_protocol_bindings=[binding])
            ).create(card, interceptors)
            for streaming in (False, True)
        )
        return MessageToDict(card)

    async def call(self, method, params):
        if method == "SendMessage":
            (result,) = [event async for event in self._send(self.plain, params)]
        else:
            name, request = CALLS[method]
            result = await getattr(self.plain, name)(ParseDict(params, request()), context=self.context)
        return None if result is None else MessageToDict(result)

    async def stream(self, method, params):
        if method == "SubscribeToTask":
            events = self.streaming.subscribe(types.SubscribeToTaskRequest(**params), context=self.context)
        else:
            events = self._send(self.streaming, params)
        async for event in events:
            yield MessageToDict(event)

    def _send(self, client, params):
        return client.send_message(ParseDict(params, types.SendMessageRequest()), context=self.context)


if __name__ == "__main__":
    asyncio.run(serve(Client))
