"""Fetching an upstream's card from the places where cards are kept."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Hashable, Mapping
from contextlib import closing
from typing import NamedTuple

from yarl import URL

from gateway.outbound.errors import ConnectFailed, HttpError
from gateway.protocol import jsontext
from gateway.protocol.bindings.binding import JSON
from gateway.protocol.dialects.card_reading import decode_card
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.model import Json
from gateway.upstream.errors import TOO_SLOW
from gateway.upstream.failures import transport_error
from gateway.upstream.refusals import read_refusal
from gateway.upstream.replicas import Replica
from gateway.upstream.transport import Sign
from gateway.upstream.upstream import Upstream, target_of

_FETCH_SECONDS = 10
_CARD_BYTES = 1 << 20
# A card that needs one of these, from `headers.set` or from the query of `url`, is not public.
_CREDENTIAL = re.compile("auth|key|token|secret|password|cookie|signature|^(code|sig)$", re.IGNORECASE)
_WELL_KNOWN = (".well-known/agent-card.json", ".well-known/agent.json")
# Vertex Agent Engine and Foundry keep the card elsewhere. By the end of the endpoint's path:
_HOSTED = {re.compile("/reasoningEngines/[^/]+/a2a$"): "v1/card", re.compile("/protocols/a2a$"): "agentCard/v1.0"}


class Viewer(NamedTuple):
    """Credentials to fetch a card with. Viewers with one `key` see the same card."""

    key: Hashable
    personal: bool
    headers: Callable[[], Awaitable[Mapping[str, str]]]
    rejected: Callable[[], None]  # the upstream answered 401
    sign: Sign | None = None


class Guarded(GatewayError):
    """The upstream shows its card only to those with credentials."""

    def __init__(self) -> None:
        message = "The agent does not show its card without credentials."
        remedy = "Give the agent `credentials`."
        super().__init__(Problem.CREDENTIAL_FAILED, message, cause="its card needs credentials", remedy=remedy)


class CardSearch:
    """One search, as `viewer` or as anyone. `owns_origin`: no other agent is configured on this server.

    `unanswered` collects the replicas that failed, and `connected` says whether any request may have left.
    """

    def __init__(self, upstream: Upstream, agent_id: str, viewer: Viewer | None, *, owns_origin: bool) -> None:
        self._upstream, self._agent_id, self._viewer, self._owns_origin = upstream, agent_id, viewer, owns_origin
        self.unanswered: list[Replica] = []
        self.connected = False

    async def run(self) -> tuple[Json, int]:
        """The card and its size in bytes. Raises `Guarded`, or another `GatewayError`."""
        upstream, viewer, config = self._upstream, self._viewer, self._upstream.config
        credentials = {
            **{name: it for name, it in upstream.headers.items() if viewer or not _CREDENTIAL.search(name)},
            **(await viewer.headers() if viewer else {}),
        }
        failure = GatewayError(
            Problem.UPSTREAM_FAILED, "The agent cannot be reached.", cause="its name has no address", fault="no_address"
        )
        seconds = min(_FETCH_SECONDS + config.timeouts.connect, config.timeouts.reply)
        while not self.connected and (replica := await upstream.replicas.pick(self.unanswered)):
            try:
                async with asyncio.timeout(seconds) as deadline:
                    return await self._search(replica, credentials, deadline)
            except (HttpError, TimeoutError) as error:
                failure = transport_error(error) if isinstance(error, HttpError) else TOO_SLOW.copy()
                self.unanswered.append(replica)
                self.connected |= not isinstance(error, ConnectFailed)
        raise failure

    async def _search(
        self, replica: Replica, credentials: dict[str, str], deadline: asyncio.Timeout
    ) -> tuple[Json, int]:
        viewer, config = self._viewer, self._upstream.config
        asking = {"Accept": JSON, "A2A-Version": "1.0" if config.version == "auto" else config.version}
        refusal: GatewayError | None = None
        seen = []
        for server, target in self._places(replica):
            # Credentials go to the configured origin and nowhere else.
            sent = credentials if server is replica else {}
            sign = self._viewer.sign if self._viewer and server is replica else None
            reply = await self._upstream.request(
                server, "GET", target, sent | asking, sign=sign, retry=True, timed_out=deadline.expired
            )
            with closing(reply):
                self.connected = True
                body = bytearray()
                while len(body) <= _CARD_BYTES and (chunk := await reply.read()):
                    body += chunk
            server.condition.rests_until = 0
            seen.append(f"{target.partition('?')[0]}: HTTP {reply.status}")  # a query may hold a key
            if reply.status == 200:
                try:
                    written, verifier = jsontext.parse(body, 100, mend=True), self._upstream.verifier
                    return await verifier.read(written) if verifier else decode_card(written), len(body)
                except GatewayError as unverified:
                    refusal = refusal or unverified
                except ValueError:
                    seen[-1] += ", not a card of at most 1 MiB"
            elif reply.status in (401, 403) and not viewer:
                refusal = refusal or Guarded()
            elif reply.status >= 500:
                refusal = refusal or GatewayError(
                    Problem.UPSTREAM_FAILED, "The agent is failing.", cause=seen[-1], fault="error_page"
                )
            elif reply.status != 402:  # a paywall may cover every path, and no caller can pay for a shared card
                if reply.status == 401 and viewer and server is replica:
                    viewer.rejected()
                refusal = refusal or read_refusal(reply, body, sent.values(), personal=bool(viewer and viewer.personal))
        raise refusal or GatewayError(
            Problem.NOT_FOUND if "{id}" in config.url else Problem.INVALID_AGENT_RESPONSE,
            "No agent card was found for this agent.",
            cause="; ".join(seen),
            fault="no_card",
            remedy="Set `card.url`, or pin `version`.",
        )

    def _places(self, replica: Replica) -> list[tuple[Replica, str]]:
        upstream = self._upstream
        if upstream.config.card.url:
            url = upstream.expand(upstream.config.card.url, self._agent_id)
            origin = str(URL(url).origin())
            return [(replica if origin in upstream.origins else Replica(origin), target_of(url))]
        path, _, query = target_of(upstream.config.url).partition("?")
        path = path.rstrip("/")
        folders = [path, path.rpartition("/")[0], ""]
        if "{id}" in path:  # a card in a folder above the id would be another agent's
            folders = [folder for folder in folders if "{id}" in folder]
        elif not self._owns_origin:
            folders = [folder for folder in folders if folder or not path]
        # The query may select the agent or its release, as AgentCore's `qualifier` does.
        query = "&".join(it for it in query.split("&") if self._viewer or not _CREDENTIAL.search(it.partition("=")[0]))
        paths = [f"{path}/{name}" for ending, name in _HOSTED.items() if ending.search(path)]
        paths += [f"{folder}/{name}" for folder in folders for name in _WELL_KNOWN]
        targets = [f"{it}?{query}" if query else it for it in paths]
        return [(replica, upstream.expand(target, self._agent_id)) for target in dict.fromkeys(targets)]
