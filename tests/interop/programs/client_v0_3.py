"""The client of a2a-sdk 0.3, driven through `remote`. It has no methods to list or delete push configurations."""

import asyncio

from a2a import types
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from remote import Session, serve

CALLS = {
    "GetTask": ("get_task", types.TaskQueryParams),
    "CancelTask": ("cancel_task", types.TaskIdParams),
    "CreateTaskPushNotificationConfig": ("set_task_callback", types.TaskPushNotificationConfig),
    "GetTaskPushNotificationConfig": ("get_task_callback", types.GetTaskPushNotificationConfigParams),
}


def dump(value):
    return value.model_dump(mode="json", exclude_none=True)


class Client(Session):
    async def connect(self, url, binding, token, scheme, card_headers):
        card = await A2ACardResolver(self.http, url).get_agent_card(http_kwargs={"headers": card_headers})
        interceptors = await self.interceptors(token, scheme)
        if token and binding == "HTTP+JSON":
            # This SDK's REST transport never runs its interceptors.
            self.http.headers["Authorization"] = f"Bearer {token}"
        self.plain, self.streaming = (
            ClientFactory(
                ClientConfig(streaming=streaming, httpx_client=self.http, supported_transports=[binding])
            ).create(card, interceptors=interceptors)
            for streaming in (False, True)
        )
        return dump(card)

    async def call(self, method, params):
        if method == "SendMessage":
            (result,) = [event async for event in self._unpack(self._send(self.plain, params))]
            return result
        if method == "GetExtendedAgentCard":
            return dump(await self.plain.get_card(context=self.context))
        name, request = CALLS[method]
        return dump(await getattr(self.plain, name)(request.model_validate(params), context=self.context))

    def stream(self, method, params):
        if method == "SubscribeToTask":
            return self._unpack(self.streaming.resubscribe(types.TaskIdParams(**params), context=self.context))
        return self._unpack(self._send(self.streaming, params))

    def _send(self, client, params):
        request = types.MessageSendParams.model_validate(params)
        return client.send_message(request.message, configuration=request.configuration, context=self.context)

    async def _unpack(self, events):
        """Each event; an update also carries the task as the SDK has assembled it so far."""
        async for event in events:
            task, update = event if isinstance(event, tuple) else (event, None)
            yield dump(update) | {"assembled": dump(task)} if update else dump(task)


if __name__ == "__main__":
    asyncio.run(serve(Client))
