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
        self.helpers = await self.interceptors(token, scheme)
        if token and binding == "HTTP+JSON":
            # This SDK's REST transport never runs its interceptors.
            self.http.headers["Authorization"] = f"Bearer {token}"
        self.card, self.binding = card, binding
        return dump(card)

    def client(self, **options):
        config = ClientConfig(httpx_client=self.http, supported_transports=[self.binding], **options)
        return ClientFactory(config).create(self.card, interceptors=self.helpers)

    async def call(self, method, params):
        if method == "SendMessage":
            (result,) = [event async for event in self._unpack(self._send(params, streaming=False))]
            return result
        if method == "GetExtendedAgentCard":
            return dump(await self.client().get_card(context=self.context))
        name, request = CALLS[method]
        return dump(await getattr(self.client(), name)(request.model_validate(params), context=self.context))

    def stream(self, method, params):
        if method == "SubscribeToTask":
            return self._unpack(self.client().resubscribe(types.TaskIdParams(**params), context=self.context))
        return self._unpack(self._send(params, streaming=True))

    def _send(self, params, streaming):
        request = types.MessageSendParams.model_validate(params)
        webhook = request.configuration.push_notification_config
        client = self.client(
            streaming=streaming,
            polling=not request.configuration.blocking,
            push_notification_configs=[webhook] if webhook else [],
        )
        return client.send_message(request.message, context=self.context)

    async def _unpack(self, events):
        """Each event; an update also carries the task as the SDK has assembled it so far."""
        async for event in events:
            task, update = event if isinstance(event, tuple) else (event, None)
            yield dump(update) | {"assembled": dump(task)} if update else dump(task)


if __name__ == "__main__":
    asyncio.run(serve(Client))
