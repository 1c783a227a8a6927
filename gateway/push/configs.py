"""Push configurations. With a relay the upstream only ever learns the relay's URL, and the caller only its own."""

from __future__ import annotations

import asyncio
import contextlib
import secrets
import uuid
from dataclasses import dataclass, field
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from gateway.auth.principal import Principal
from gateway.protocol import jsontext
from gateway.protocol.dialects.dialect import without
from gateway.protocol.errors import AgentError, GatewayError, Problem
from gateway.protocol.model import Json
from gateway.protocol.operations import Operation
from gateway.protocol.pairs import Pair
from gateway.push.registrations import SECRET, Details, Registration
from gateway.store.contract import Store
from gateway.upstream.link import Link

if TYPE_CHECKING:
    from gateway.push.webhooks import Webhooks

_WEBHOOK = ("url", "token", "authentication")
_MAX_PAGES = 100


@dataclass
class PushConfigs:
    store: Store
    webhooks: Webhooks
    relay_url: str | None
    allow_hosts: frozenset[str]
    _turns: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)

    def turn_of(self, registration: Registration) -> asyncio.Lock:
        """The lock that makes deliveries update a registration one at a time, in their order of arrival."""
        return self._turns.setdefault(registration.secret, asyncio.Lock())

    def carries(self, pair: Pair) -> bool:
        """Whether a notification can reach the caller in a form that it reads."""
        return self.relay_url is not None or not pair.needs_relay

    def _require(self, link: Link) -> None:
        capabilities = link.endpoint.capabilities
        if capabilities is not None and not capabilities.get("pushNotifications"):
            raise GatewayError(Problem.PUSH_NOTIFICATION_NOT_SUPPORTED, "This agent sends no push notifications.")
        if not self.carries(link.pair):
            message = "Push notifications across versions need the relay; ask the operator to set `public_url`."
            raise GatewayError(Problem.PUSH_NOTIFICATION_NOT_SUPPORTED, message)

    async def register(self, link: Link, principal: Principal, task_id: str, config: Json) -> Registration | None:
        """Check a caller's configuration, and change it into the one that the upstream gets."""
        self._require(link)
        await self.webhooks.check(config, self.allow_hosts)
        if link.pair.names_push_configs:
            config.setdefault("id", str(uuid.uuid4()))
        if self.relay_url is None:
            return None
        details = Details(
            agent_id=link.agent_id,
            dialect=link.pair.caller.version,
            owner=principal.owner,
            identity=principal.headers,
            webhook={key: config.pop(key) for key in _WEBHOOK if key in config},
            token=secrets.token_urlsafe(24),
            task_id=task_id,
            keep_days=link.to.upstream.config.isolation.keep_days,
            caller=principal.caller,
            client=principal.client,
            issuer=principal.issuer,
            tenant=principal.tenant,
            scopes=principal.scopes,
            audiences=principal.audiences,
            tag=link.tag,
            token_marks=await link.token_marks(),
        )
        if task_id and link.to.credential.personal and link.pair.builds_whole_tasks:
            details.task = jsontext.write(await link.get_task(task_id))  # no token will be at hand to fetch it later
        registration = Registration(self.store, details)
        await registration.save()
        link.sender.lease.on_end.append(lambda: _withdraw_if_refused(link, registration))
        config["url"] = f"{self.relay_url}/push/{registration.secret}"
        # Servers differ in which of the two they send back.
        config["token"] = details.token
        config["authentication"] = {"schemes": ["Bearer"], "credentials": details.token}
        link.secrets |= {config["url"], registration.secret, details.token}
        return registration

    async def perform(self, link: Link, principal: Principal, operation: Operation, params: Json) -> Json:
        task_id = params["taskId"]
        if operation is Operation.CREATE_PUSH:
            registration = await self.register(link, principal, task_id, params)
            answer: Json = await link.call(operation, params)
            created = answer if _is_config_of(task_id, answer) else params
            return _unmasked(created, registration) if registration else created
        self._require(link)
        owner = principal.owner if link.to.upstream.config.isolation.enabled else None
        if operation is Operation.DELETE_PUSH:
            return await self._delete(link, params, owner)
        if operation is Operation.LIST_PUSH:
            page = await (link.call(operation, params) if link.pair.caller_turns_pages else _all_pages(link, params))
            shown = [await self._as_registered(config, task_id, owner) for config in page["configs"]]
            # Any object reads as an empty page, even another caller's task, so no other field is passed on.
            return {"configs": [config for config in shown if config], "nextPageToken": page["nextPageToken"]}
        found = await self._find(link, params)
        if found and (config := await self._as_registered(found, task_id, owner)):
            return config
        raise GatewayError(Problem.TASK_NOT_FOUND, "The task has no such push notification configuration.")

    async def _find(self, link: Link, params: Json) -> Json | None:
        """The configuration with this id; 0.3 may leave the id out, for the task's first."""
        wanted = params.get("id")
        if wanted or not link.pair.upstream_needs_config_id:
            config: Json = await link.call(Operation.GET_PUSH, params)
            if not wanted or config.setdefault("id", wanted) == wanted:
                return config
        # The 0.3 SDK answers with the first, whichever was asked for.
        configs = (await _all_pages(link, {"taskId": params["taskId"]}))["configs"]
        return next((it for it in configs if wanted in (None, it.get("id"))), None)

    async def _delete(self, link: Link, params: Json, owner: bytes | None) -> Json:
        registration = None
        if self.relay_url:
            with contextlib.suppress(AgentError):
                if config := await self._find(link, params):
                    registration = await self._registration_of(config, params["taskId"], owner)
        await link.call(Operation.DELETE_PUSH, params)
        if registration:
            await registration.delete()
        return {}

    async def _as_registered(self, config: Json, task_id: str, owner: bytes | None) -> Json | None:
        """None for the configuration of another task, and for a relay's whose registration is gone or another's."""
        if not _is_config_of(task_id, config):
            return None
        if not SECRET.search(config["url"]):
            return config
        registration = await self._registration_of(config, task_id, owner)
        return _unmasked(config, registration) if registration else None

    async def _registration_of(self, config: Json, task_id: str, owner: bytes | None) -> Registration | None:
        """None unless it is for this task and is `owner`'s. Without isolation `owner` is None, and anyone's will do."""
        registration = await Registration.load(self.store, config["url"])
        if not registration or registration.details.task_id not in ("", task_id):
            return None
        return registration if owner in (None, registration.details.owner) else None


def _is_config_of(task_id: str, answer: Json) -> bool:
    """A careless agent may answer with anything that it has stored, such as another caller's task."""
    return bool(answer.get("url")) and answer.setdefault("taskId", task_id) == task_id


async def _all_pages(link: Link, params: Json) -> Json:
    configs: list[Json] = []
    for _ in range(_MAX_PAGES):
        page: Json = await link.call(Operation.LIST_PUSH, params)
        configs += page["configs"]
        if not page["nextPageToken"]:
            return {**page, "configs": configs}
        params = {**params, "pageToken": page["nextPageToken"]}
    message = f"The agent lists this task's push configurations on over {_MAX_PAGES} pages. Turn them yourself, in 1.0."
    raise GatewayError(Problem.INVALID_AGENT_RESPONSE, message, cause=f"more than {_MAX_PAGES} pages")


def _withdraw_if_refused(link: Link, registration: Registration) -> None:
    """Delete the registration, unless the upstream may have accepted the webhook."""
    report = link.sender.report
    if not report.sent or (isinstance(report.error, AgentError) and not report.events):
        link.sender.lease.leases.detach(registration.delete())


def _unmasked(config: Json, registration: Registration) -> Json:
    """Show the caller's own webhook instead of the relay's. Its secrets are left out if the agent left ours out."""
    webhook = registration.details.webhook
    if "token" not in config:
        webhook = without(webhook, "token")
        if "authentication" in webhook:
            webhook["authentication"] = without(webhook["authentication"], "credentials")
    return without(config, *_WEBHOOK) | webhook
