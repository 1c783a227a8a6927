"""Finding and caching an upstream's card, and the endpoint that follows from it.

A card is cached by who fetched it, so one fetched as a user is never shown to another. An endpoint is shared: it holds
only a path, a dialect and three flags.
"""

import asyncio
import re
from collections.abc import Awaitable, Callable, Hashable, Mapping
from dataclasses import dataclass
from time import monotonic
from typing import NamedTuple

from cachetools import LRUCache
from yarl import URL

from gateway.flights import Flights
from gateway.protocol import jsontext
from gateway.protocol.bindings.binding import JSON
from gateway.protocol.dialects.card_reading import decode_card
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.model import Json
from gateway.upstream.endpoints import Endpoint, choose_endpoint
from gateway.upstream.refusals import read_refusal
from gateway.upstream.replicas import Replica
from gateway.upstream.upstream import BROKEN, NOT_CONNECTED, Upstream, target_of, transport_error

CARD_SECONDS = 60
_RETRY_SECONDS = 1
_FETCH_SECONDS = 10
_PINNED_WAIT_SECONDS = 2
_CARD_BYTES = 1 << 20
_CACHE_BYTES = 16 << 20
_MAX_ENDPOINTS = 4096
_MAX_FETCHES = 256
# A card that needs one of these from `headers.set` is not public.
_CREDENTIAL = re.compile("auth|key|token|secret|password|cookie|signature", re.IGNORECASE)
_NAMES = ("agent-card.json", "agent.json")


class Viewer(NamedTuple):
    """Credentials to fetch a card with. Viewers with one `key` see the same card."""

    key: Hashable
    personal: bool
    headers: Callable[[], Awaitable[Mapping[str, str]]]
    rejected: Callable[[], None]  # the upstream answered 401


class Guarded(GatewayError):
    """The upstream shows its card only to those with credentials."""

    def __init__(self) -> None:
        message = "The agent does not show its card without credentials."
        super().__init__(Problem.CREDENTIAL_FAILED, message, cause="give the agent `credentials`")


@dataclass(slots=True)
class _Entry:
    outcome: Json | GatewayError
    size: int
    fresh_until: float


class Discovery:
    def __init__(self, upstream: Upstream, *, owns_origin: bool) -> None:
        self.upstream = upstream
        self.owns_origin = owns_origin
        self._cards: LRUCache[Hashable, _Entry] = LRUCache(_CACHE_BYTES, lambda entry: entry.size)
        self._endpoints: dict[str, tuple[Endpoint, float]] = {}
        self._fetches: Flights[_Entry] = Flights()
        self._lookups: Flights[Endpoint] = Flights()

    def known_endpoint(self, agent_id: str) -> Endpoint | None:
        endpoint, fresh_until = self._endpoints.get(agent_id) or (None, 0)
        return endpoint if monotonic() < fresh_until else None

    def spoken(self) -> list[tuple[str, str]]:
        """The version and binding of each endpoint found so far, however long ago."""
        return sorted({(it.dialect.version, it.binding.name) for it, _ in self._endpoints.values()})

    def public_name(self, agent_id: str) -> str:
        """The name on the card, if one is held that was fetched without credentials."""
        entry = self._cards.get((agent_id, None))
        return "" if entry is None or isinstance(entry.outcome, GatewayError) else str(entry.outcome["name"])

    async def endpoint(self, agent_id: str, viewer: Viewer) -> Endpoint:
        """The endpoint, by a card that is read again in the background once it is old."""
        config = self.upstream.config
        stale = self._endpoints.get(agent_id)
        if config.version in ("0.2", "0.3"):
            return self._remember(agent_id, None, CARD_SECONDS)
        lookup = self._lookups.start((agent_id, viewer.key), lambda: self._look_up(agent_id, viewer))
        if stale:
            return stale[0]
        if config.version == "auto":
            return await asyncio.shield(lookup)
        # A pinned 1.0 agent needs its card only for the binding and tenant, and works without one.
        await asyncio.wait([lookup], timeout=min(_PINNED_WAIT_SECONDS, config.timeouts.reply / 4))
        return self.known_endpoint(agent_id) or self._remember(agent_id, None, _RETRY_SECONDS)

    def forget(self, agent_id: str) -> None:
        self._endpoints.pop(agent_id, None)
        self._cards.clear()

    async def card(self, agent_id: str, viewer: Viewer | None) -> Json:
        """The card as `viewer` sees it, or as anyone does. Raises `Guarded`, or another `GatewayError`."""
        key = agent_id, viewer.key if viewer else None
        entry = self._cards.get(key)
        if entry is None or monotonic() > entry.fresh_until:
            if len(self._fetches) >= _MAX_FETCHES:
                raise GatewayError(Problem.UNAVAILABLE, "Too many cards are being fetched. Try again.", retry_after=1)
            entry = await self._fetches.join(key, lambda: self._refresh(key, agent_id, viewer))
        if isinstance(entry.outcome, GatewayError):
            raise entry.outcome.noting()
        return entry.outcome

    async def any_card(self, agent_id: str, viewer: Viewer) -> Json:
        if self.upstream.config.card.public is not False:
            try:
                return await self.card(agent_id, None)
            except Guarded:
                pass
        return await self.card(agent_id, viewer)

    async def _look_up(self, agent_id: str, viewer: Viewer) -> Endpoint:
        try:
            return self._remember(agent_id, await self.any_card(agent_id, viewer), CARD_SECONDS)
        except GatewayError as error:
            if self.upstream.config.version == "auto" and agent_id not in self._endpoints:
                raise
            return self._remember(agent_id, None, _lifetime(error))

    def _remember(self, agent_id: str, card: Json | None, seconds: float) -> Endpoint:
        stale = self._endpoints.get(agent_id)
        endpoint = stale[0] if stale and card is None else choose_endpoint(self.upstream, agent_id, card)
        if not stale and len(self._endpoints) >= _MAX_ENDPOINTS:
            del self._endpoints[next(iter(self._endpoints))]
        self._endpoints[agent_id] = endpoint, monotonic() + seconds
        return endpoint

    async def _refresh(self, key: Hashable, agent_id: str, viewer: Viewer | None) -> _Entry:
        try:
            card, size = await self._fetch(agent_id, viewer)
            entry = _Entry(card, size, monotonic() + CARD_SECONDS)
            self._remember(agent_id, card, CARD_SECONDS)
        except GatewayError as error:
            last = self._cards.get(key)
            if last and error.problem in (Problem.UPSTREAM_FAILED, Problem.UPSTREAM_TIMEOUT) and _is_card(last):
                entry = _Entry(last.outcome, last.size, monotonic() + _RETRY_SECONDS)
            elif error.problem is Problem.UPSTREAM_FAILED:
                raise  # not cached, so that an agent is served the moment that it is up
            else:
                entry = _Entry(
                    error.noting(), 4096, monotonic() + (CARD_SECONDS if type(error) is Guarded else _RETRY_SECONDS)
                )
        self._cards[key] = entry
        return entry

    async def _fetch(self, agent_id: str, viewer: Viewer | None) -> tuple[Json, int]:
        config = self.upstream.config
        headers = {
            **{name: it for name, it in self.upstream.headers.items() if viewer or not _CREDENTIAL.search(name)},
            **(await viewer.headers() if viewer else {}),
            "Accept": JSON,
            "A2A-Version": "1.0" if config.version == "auto" else config.version,
        }
        tried: list[Replica] = []
        failure = GatewayError(Problem.UPSTREAM_FAILED, "The agent cannot be reached.", cause="its name has no address")
        while replica := await self.upstream.replicas.pick(tried):
            tried.append(replica)
            try:
                async with asyncio.timeout(min(_FETCH_SECONDS + config.timeouts.connect, config.timeouts.reply)):
                    return await self._search(replica, agent_id, viewer, headers)
            except BROKEN as error:
                failure = transport_error(error)
                replica.fail()
                if not isinstance(error, NOT_CONNECTED):
                    break
        raise failure

    async def _search(
        self, replica: Replica, agent_id: str, viewer: Viewer | None, headers: dict[str, str]
    ) -> tuple[Json, int]:
        refusal: GatewayError | None = None
        seen = []
        for server, target in self._places(replica, agent_id):
            # Credentials go to the configured origin and nowhere else.
            sent = headers if server is replica else {name: headers[name] for name in ("Accept", "A2A-Version")}
            async with await self.upstream.request(server, "GET", target, sent) as reply:
                body = bytearray()
                while len(body) <= _CARD_BYTES and (chunk := await reply.content.readany()):
                    body += chunk
            server.rests_until = 0
            seen.append(f"{target}: HTTP {reply.status}")
            if reply.status == 200:
                try:
                    return decode_card(jsontext.parse(body, 100, mend=True)), len(body) + 4096
                except ValueError:
                    seen[-1] += ", not a card of at most 1 MiB"
            elif reply.status in (401, 403) and not viewer:
                refusal = refusal or Guarded()
            elif reply.status >= 500:
                refusal = refusal or GatewayError(Problem.UPSTREAM_FAILED, "The agent is failing.", cause=seen[-1])
            else:
                if reply.status == 401 and viewer and server is replica:
                    viewer.rejected()
                refusal = refusal or read_refusal(reply, body, sent.values(), personal=bool(viewer and viewer.personal))
        if refusal:
            raise refusal
        problem = Problem.NOT_FOUND if "{id}" in self.upstream.config.url else Problem.INVALID_AGENT_RESPONSE
        cause = f"{'; '.join(seen)}; set `card.url`, or pin `version`"
        raise GatewayError(problem, "No agent card was found for this agent.", cause=cause)

    def _places(self, replica: Replica, agent_id: str) -> list[tuple[Replica, str]]:
        upstream = self.upstream
        if upstream.config.card.url:
            url = upstream.expand(upstream.config.card.url, agent_id)
            origin = str(URL(url).origin())
            return [(replica if origin in upstream.origins else Replica(origin), target_of(url))]
        template = target_of(upstream.config.url).partition("?")[0].rstrip("/")
        folders = [template, template.rpartition("/")[0], ""]
        if "{id}" in template:  # above the id, the card would be another agent's
            folders = [folder for folder in folders if "{id}" in folder]
        elif not self.owns_origin:
            folders = [folder for folder in folders if folder or not template]
        targets = [f"{upstream.expand(folder, agent_id)}/.well-known/{name}" for folder in folders for name in _NAMES]
        return [(replica, target) for target in dict.fromkeys(targets)]


def _is_card(entry: _Entry) -> bool:
    return not isinstance(entry.outcome, GatewayError)


def _lifetime(error: GatewayError) -> float:
    """An agent that answered without a card will do so again; one that did not answer may soon."""
    return CARD_SECONDS if error.problem in (Problem.INVALID_AGENT_RESPONSE, Problem.NOT_FOUND) else _RETRY_SECONDS
