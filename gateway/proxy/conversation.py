"""What must happen to each task, message and update between the upstream and the caller."""

from gateway.protocol import model
from gateway.protocol.model import Event, Json
from gateway.protocol.operations import SENDS, Operation
from gateway.proxy.link import Link
from gateway.proxy.ownership import Ownership
from gateway.proxy.registrations import Registration

_WITH_HISTORY = SENDS | {Operation.GET_TASK}


class Conversation:
    """The task and context of one call: those that its request named, and then those that the upstream gave."""

    __slots__ = ("_settled", "continued", "history_length", "ids", "link", "ownership", "registration")

    def __init__(self, link: Link, ownership: Ownership | None, operation: Operation, params: Json) -> None:
        # Unknown fields may stand in params, so only the operation says which fields have been checked.
        source = params["message"] if operation in SENDS else params
        options = params.get("configuration", {}) if operation in SENDS else params
        self.link = link
        self.ownership = ownership
        self.ids: tuple[str, str] = source.get("taskId", ""), source.get("contextId", "")
        self.continued = "taskId" in source
        self.history_length: int | None = options.get("historyLength") if operation in _WITH_HISTORY else None
        self.registration: Registration | None = None  # of a webhook that the upstream has yet to take
        self._settled: tuple[str, str] | None = None

    def receive(self, event: Event) -> bool:
        """Complete an event, and say whether the caller may see it only after `settle`."""
        kind, body = event
        ids = model.fill_ids(event, *self.ids)
        if kind == "message":
            ids = ids[0] or self.ids[0], ids[1] or self.ids[1]
        elif kind == "task":
            # 0.3 does not say what a length of zero means, so between 0.3s the agent's reading stands.
            if self.link.exchange.envelope.dialect.major or self.link.endpoint.dialect.major:
                model.trim_history(body, self.history_length)
            if self.ownership:
                self.ownership.restore_message_ids(body.get("history", ()))
        self.ids = ids
        return ids != self._settled

    async def settle(self) -> None:
        ids = self.ids
        if self.ownership:
            await self.ownership.record(ids)
        if self.registration and ids[0]:
            await self.registration.bind(ids[0])
            self.registration = None
        self._settled = ids
        call = self.link.exchange.call
        call.task_id, call.context_id = ids

    async def admit(self, event: Event) -> Event:
        if self.receive(event):
            await self.settle()
        return event

    async def fetch(self) -> Json:
        """The task as it is now."""
        return await self.confirm(await self.link.get_task(self.ids[0], self.history_length))

    async def confirm(self, task: Json) -> Json:
        """Admit the answer about a task that was checked when it was named, so that it needs no second look."""
        named = self.ids[0]
        if self.receive(("task", task)) and (self.ids[0] != named or self.link.agent.adopts):
            await self.settle()
        return task
