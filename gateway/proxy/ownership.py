"""Keeping callers apart, and conversations on their replica.

A task belongs to the caller whose send created it, a context to the caller that first got or named it. Both are
checked before anything is sent, and recorded before the caller sees an id. An agent with replicas and no isolation has
the same records, for where they point; their owners are then not enforced.
"""

import asyncio
import hashlib
import uuid
from collections.abc import Sequence
from time import monotonic

from gateway.config.agent import WILDCARD
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.model import Event, Json
from gateway.protocol.operations import SENDS, Operation
from gateway.proxy.agents import canonical
from gateway.proxy.link import Link
from gateway.store.contract import Kind, Record, Reference, Store, StoreDown

# Begins every stand-in for a message id, so that a caller who sends such an id is never taken at its word.
_STAND_IN = "a2a9a7e0"
_UUID_LENGTH = 32
_RETRY_SECONDS = 0.1


def _plain(name: str) -> str:
    """One spelling for all that an agent's database might take for the same id, such as a UUID in capitals.

    It matters for the ids that a caller can claim by naming them. Records are stored under it, so it never changes.
    """
    name = name.casefold().strip().removeprefix("urn:uuid:")
    return name.strip("{}()").replace("-", "") if len(name) >= _UUID_LENGTH else name


def task_not_found() -> GatewayError:
    return GatewayError(Problem.TASK_NOT_FOUND, "Task not found.")


def store_down(error: StoreDown) -> GatewayError:
    message = "The gateway cannot reach its records. Try again shortly."
    return GatewayError(Problem.UNAVAILABLE, message, cause=str(error), retry_after=2)


class Ownership:
    """One call's dealings with the records."""

    __slots__ = ("_link", "_message", "_message_ids", "_owner", "_store", "listing")

    def __init__(self, store: Store, link: Link) -> None:
        self._store = store
        self._link = link
        self._owner = link.exchange.principal.owner
        self._message: Json | None = None
        self._message_ids: tuple[str, str] | None = None  # the upstream's and the caller's, where they differ
        name = link.agent.name
        self.listing = f"{name}/{canonical(link.agent_id)}" if name == WILDCARD else name

    def references(self, kind: Kind, name: str, *, claim: bool, context: str = "") -> list[Reference]:
        """The first is this agent's own. Agents behind `"*"` may share their contexts, so those share one scope."""
        twins = self._link.agent.twins
        if kind == "task":
            own = Reference(self.listing, kind, name, claim, self.listing, context)
        else:
            name = _plain(name)
            own = Reference(twins[0], kind, name, claim)
        return [own] if len(twins) == 1 else [own, *(Reference(twin, kind, name, claim) for twin in twins[1:])]

    def named_in(self, operation: Operation, params: Json) -> list[Reference]:
        """What a request names, the most telling first."""
        agent = self._link.agent
        adopt = agent.isolated and agent.config.isolation.adopt
        source = params["message"] if operation in SENDS else params
        references = self.references("task", source["taskId"], claim=adopt) if "taskId" in source else []
        if operation in SENDS:
            if "contextId" in source:
                references += self.references("context", source["contextId"], claim=True)
            for task_id in source.get("referenceTaskIds", ()):
                references += self.references("task", task_id, claim=adopt)
            if agent.isolated:
                self._message = source
                references += self.references("message", source["messageId"], claim=True)
        return references

    def judge(self, references: Sequence[Reference], records: Sequence[Record | None]) -> None:
        """Refuse what is not the caller's, and point the link at the replica that holds the rest."""
        link, repeated = self._link, False
        for reference, record in zip(references, records, strict=True):
            if record is None:
                if link.agent.isolated and reference.listing:
                    raise task_not_found()
            elif record.owner == self._owner or not link.agent.isolated:
                link.holder = link.holder or record.replica
            elif reference.kind == "task":
                raise task_not_found()
            elif reference.kind == "context":
                raise GatewayError(Problem.INVALID_PARAMS, "params.message.contextId is not one of your contexts.")
            else:
                repeated = True
        message = self._message
        if message and (repeated or _plain(message["messageId"]).startswith(_STAND_IN)):
            # Some agents answer a repeated messageId with the stored task, whoever asks. This caller gets an id of
            # its own, the same on each retry.
            digest = hashlib.sha256(self._owner + message["messageId"].encode()).digest()
            stand_in = _STAND_IN + str(uuid.UUID(bytes=digest[:16], version=4))[len(_STAND_IN) :]
            self._message_ids = stand_in, message["messageId"]
            message["messageId"] = stand_in

    def restore_message_id(self, event: Event) -> None:
        if self._message_ids:
            kind, body = event
            for message in body.get("history", ()) if kind == "task" else [body] if kind == "message" else ():
                if message["messageId"] == self._message_ids[0]:
                    message["messageId"] = self._message_ids[1]

    async def record(self, ids: tuple[str, str]) -> None:
        """Make a reply's task and context the caller's, or refuse the reply if they are someone else's.

        The reply is paid for, so this waits out a short outage of the store.
        """
        link, (task_id, context_id) = self._link, ids
        references = self.references("task", task_id, claim=True, context=context_id) if task_id else []
        if context_id:
            references += self.references("context", context_id, claim=True)
        give_up = monotonic() + link.exchange.limits.store_seconds
        keep_days = link.agent.config.isolation.keep_days
        while references:
            try:
                verdict = await self._store.admit(self._owner, None, references, keep_days, link.holder)
            except StoreDown as error:
                if monotonic() > give_up:
                    raise store_down(error) from None
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            for record in verdict.records if link.agent.isolated else ():
                if record is None or record.owner != self._owner:
                    message = "The agent answered with a task or context that is not yours."
                    cause = "the reply names another caller's task or context"
                    raise GatewayError(Problem.INVALID_AGENT_RESPONSE, message, cause=cause)
            break
