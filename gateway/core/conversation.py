"""What happens to each task, message and update between the upstream and the caller."""

from gateway.core import ids
from gateway.core.hooking import Hooked
from gateway.core.records import Records, task_not_found
from gateway.core.requests import Grant, Request
from gateway.protocol import model
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.model import Event, Json
from gateway.push.registrations import Registration
from gateway.store.patience import patiently
from gateway.upstream.link import Link


class Conversation:
    """The task and context of one call: those that its request named, and then those that the upstream gave.

    An event is first `admit`ted, which completes it and records its ids, and last `present`ed, which shows it as the
    caller is to see it. In between it has the upstream's ids and text, so it can be held against later snapshots.
    """

    __slots__ = (
        "_adopting",
        "_adoptions",
        "_names",
        "_settled",
        "continued",
        "history_length",
        "hooked",
        "ids",
        "link",
        "records",
        "registration",
        "request",
    )

    def __init__(
        self,
        request: Request,
        grant: Grant,
        link: Link,
        records: Records | None,
        hooked: Hooked | None,
        history_length: int | None = None,
    ) -> None:
        self.request, self.link, self.records, self.hooked = request, link, records, hooked
        self.ids = request.report.task_id, request.report.context_id = grant.task_id, grant.context_id
        self.continued = bool(grant.task_id)
        self.history_length = history_length
        self.registration: Registration | None = None  # of a webhook that came with a send, until that has a task
        self._names, self._adoptions = dict(grant.names), grant.adoptions
        self._adopting = bool(grant.adoptions)
        self._settled: tuple[str, str] | None = None

    def receive(self, event: Event) -> bool:
        """Complete an event, and say whether the caller may see it only after `settle`."""
        named = model.fill_ids(event, *self.ids)
        if event[0] == "message":
            named = named[0] or self.ids[0], named[1] or self.ids[1]
        self.ids = named
        return named != self._settled

    async def settle(self) -> None:
        """The agent has accepted the call, so what it named and what it answered are now the caller's."""
        task_id, context_id = named = self.ids
        if self.records:
            await self.records.record(task_id, context_id, self.link.tag, self._adoptions)
            self._adoptions = []
        if (registration := self.registration) and task_id:
            await patiently(self.request.lease.limits.store_seconds, registration.bind, task_id)
            self.registration = None
        self._settled = self.request.report.task_id, self.request.report.context_id = named

    async def admit(self, event: Event) -> Event:
        if self.receive(event):
            await self.settle()
        return event

    async def fetch(self, history_length: int | None) -> Json:
        """The task as it is now."""
        return await self.confirm(await self.link.get_task(self.ids[0], history_length))

    async def confirm(self, task: Json) -> Json:
        """Admit the answer about a task that was checked when it was named, so that it needs no second look."""
        named = self.ids[0]
        if self.receive(("task", task)) and (self.ids[0] != named or self._adoptions):
            await self.settle()
        return task

    async def accepted(self) -> None:
        """For a call whose result names no task."""
        if self._adoptions:
            await self.settle()

    def disguise(self, error: GatewayError) -> GatewayError:
        """Adoption lets an unknown id reach the agent, whose answer must not set it apart from someone else's."""
        return task_not_found() if self._adopting and error.problem is Problem.TASK_NOT_FOUND else error

    def is_plain(self, event: Event) -> bool:
        """Whether `present` would leave it as it is."""
        kind, body = event
        if kind == "artifactUpdate":
            return not (self.hooked or (self.records and ids.looks_derived(body["contextId"])))
        if kind != "message":
            self.request.report.state = body["status"]["state"]
        trimmed = kind == "task" and self.history_length is not None
        return not (trimmed or self.hooked or (self.records and ids.derived_in(body)))

    async def present(self, event: Event) -> Event:
        if self.is_plain(event):
            return event
        if event[0] == "task" and self.link.pair.trims_history:
            model.trim_history(event[1], self.history_length)
        return await present(event, self.records, self.hooked, self._names)


async def present(event: Event, records: Records | None, hooked: Hooked | None, names: dict[str, str]) -> Event:
    """An event as its caller is to see it: with the ids that the caller chose, and as the hooks leave it."""
    kind, body = event
    if records:
        [body] = await records.with_names([body], names)
    return kind, (await hooked.on_result({kind: body}))[kind] if hooked else body
