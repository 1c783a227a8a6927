"""What is known of an upstream: its card, and the endpoint that follows from it.

A card is cached by who fetched it, so one fetched as a user is never shown to another. An endpoint is shared: it holds
only a path, a dialect and three flags. What has grown old is still used while it is fetched again, so no call waits.

Callers cannot cause unlimited fetches: once a request has left, its outcome is cached for at least a second, and all
unknown ids behind `"*"` share one rate limit.
"""

import asyncio
import contextlib
from collections.abc import Awaitable, Hashable, Iterable
from dataclasses import dataclass, field
from time import monotonic

from cachetools import LRUCache

from gateway.flights import Flights
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.model import Json
from gateway.protocol.operations import Operation
from gateway.upstream.card_search import CardSearch, Guarded, Viewer
from gateway.upstream.endpoints import Endpoint, choose_endpoint, in_other_dialect
from gateway.upstream.summaries import Summary, summarise
from gateway.upstream.upstream import Upstream

__all__ = ["CARD_SECONDS", "Discovery", "Guarded", "Viewer", "read_cards_ahead", "run_paced"]

CARD_SECONDS = 60
_STALE_SECONDS = 540  # how much longer a card is shown while it is fetched again
_SUMMARY_STALE_SECONDS = 240  # how much longer a card serves searches before it is fetched again
_RETRY_SECONDS = 1
_PINNED_WAIT_SECONDS = 2
_CACHE_BYTES = 16 << 20
_ENTRY_BYTES = 4096
_MAX_ENDPOINTS = 4096
_MAX_FETCHES = 256
_NEW_IDS_AT_ONCE = 100
_NEW_IDS_PER_SECOND = 10
_REFUND_IF_FOUND = 0.9  # an id that has a card costs a tenth of one that has none
_READERS_AHEAD = 16
_PAUSE_AHEAD_SECONDS = 0.05
_NEEDS_NO_CARD = ("0.2", "0.3")


@dataclass(slots=True)
class _Entry:
    outcome: Json | GatewayError
    size: int
    fresh_until: float
    summary: Summary | None = None  # made when a search first needs it


@dataclass(slots=True)
class _Route:
    declared: Endpoint  # by the card and the configuration
    endpoint: Endpoint  # the same, unless the upstream has proved the card wrong
    made: float
    fresh_until: float


@dataclass(slots=True)
class _Allowance:
    """A token bucket."""

    left: float = _NEW_IDS_AT_ONCE
    counted: float = field(default_factory=monotonic)

    def take(self) -> bool:
        now = monotonic()
        self.left, self.counted = min(_NEW_IDS_AT_ONCE, self.left + (now - self.counted) * _NEW_IDS_PER_SECOND), now
        if self.left < 1:
            return False
        self.left -= 1
        return True


class Discovery:
    """`previous` is this agent's `Discovery` from before a reload. Pass it to keep its caches, if they still apply."""

    def __init__(self, upstream: Upstream, *, owns_origin: bool, previous: "Discovery | None" = None) -> None:
        self.upstream = upstream
        self.owns_origin = owns_origin
        self.cached_cards: LRUCache[tuple[str, Hashable], _Entry] = (
            previous.cached_cards if previous else LRUCache(_CACHE_BYTES, lambda entry: entry.size + _ENTRY_BYTES)
        )
        self.routes: dict[str, _Route] = previous.routes if previous else {}
        self.new_ids: _Allowance = previous.new_ids if previous else _Allowance()
        self._fetches: Flights[_Entry] = Flights()
        self._lookups: Flights[Endpoint] = Flights()

    def known_endpoint(self, agent_id: str) -> Endpoint | None:
        route = self.routes.get(agent_id)
        return route.endpoint if route and monotonic() < route.fresh_until else None

    def spoken(self) -> list[tuple[str, str]]:
        """The version and binding of each endpoint found so far, however long ago."""
        return sorted({(it.endpoint.dialect.version, it.endpoint.binding.name) for it in self.routes.values()})

    def public_name(self, agent_id: str) -> str:
        """The name on the card, if one is held that was fetched without credentials."""
        entry = self.cached_cards.get(_key(agent_id, None))
        return "" if entry is None or isinstance(entry.outcome, GatewayError) else str(entry.outcome["name"])

    def summary(self, agent_id: str, viewer: Viewer | None) -> Summary | None:
        """The summary of the card that is held for `viewer`, however old. It fetches nothing."""
        entry = self.cached_cards.get(_key(agent_id, viewer))
        if entry is None or isinstance(entry.outcome, GatewayError):
            return None
        entry.summary = entry.summary or summarise(entry.outcome, self.upstream.credential_patterns)
        return entry.summary

    def summary_due(self, agent_id: str, viewer: Viewer | None) -> bool:
        entry = self.cached_cards.get(_key(agent_id, viewer))
        return entry is None or not _is_answer(entry) or monotonic() >= entry.fresh_until + _SUMMARY_STALE_SECONDS

    def guarded(self, agent_id: str) -> bool:
        """Whether the card is known to need credentials."""
        if self.upstream.config.card.public is False:
            return True
        entry = self.cached_cards.get(_key(agent_id, None))
        return entry is not None and isinstance(entry.outcome, Guarded)

    def cached(self, agent_id: str, viewer: Viewer | None) -> bool:
        """Whether `card` would answer without a request to the upstream."""
        entry = self.cached_cards.get(_key(agent_id, viewer))
        return entry is not None and monotonic() < entry.fresh_until

    async def endpoint(self, agent_id: str, viewer: Viewer) -> Endpoint:
        """The endpoint, by a card that is read again in the background once it is old."""
        config = self.upstream.config
        if config.version in _NEEDS_NO_CARD:
            return self._remember(agent_id, None, CARD_SECONDS)
        lookup = self._lookups.start(_key(agent_id, viewer), lambda: self._look_up(agent_id, viewer))
        if stale := self.routes.get(agent_id):
            return stale.endpoint
        if config.version == "auto":
            return await asyncio.shield(lookup)
        # A pinned 1.0 agent needs its card only for the binding and tenant, and works without one.
        await asyncio.wait([lookup], timeout=min(_PINNED_WAIT_SECONDS, config.timeouts.reply / 4))
        return self.known_endpoint(agent_id) or self._remember(agent_id, None, _RETRY_SECONDS)

    def misled(self, agent_id: str, endpoint: Endpoint, *, wrong_version: bool) -> Endpoint | None:
        """The endpoint to try after `endpoint` refused a method or version. Only `confirmed` makes the change last."""
        route = self.routes.get(agent_id)
        if route and wrong_version and monotonic() > route.made + _RETRY_SECONDS:
            # No caller can provoke this error. The agent has probably been replaced, so its card is read again.
            route.made, route.fresh_until = monotonic(), 0
            for key in [key for key in self.cached_cards if key[0] == agent_id]:
                del self.cached_cards[key]
        if self.upstream.config.version != "auto" or route is None:
            return None
        if endpoint != route.endpoint:  # another call, or a newer card, has corrected it meanwhile
            return route.endpoint
        # The card's own dialect is worth another try too: the agent may have been rolled back behind the same card.
        return in_other_dialect(endpoint) if endpoint == route.declared else route.declared

    def confirmed(self, agent_id: str, endpoint: Endpoint, operation: Operation) -> None:
        """The endpoint from `misled` worked, so use it until the card changes.

        Only required operations count as proof, because an agent may offer an optional one in just one of its dialects.
        """
        streams = operation is Operation.STREAM and (endpoint.capabilities or {}).get("streaming")
        route = self.routes.get(agent_id)
        essential = streams or operation in (Operation.SEND, Operation.GET_TASK)
        # The card may have changed while the call ran.
        if essential and route and endpoint in (route.declared, in_other_dialect(route.declared)):
            route.endpoint = endpoint

    async def card(self, agent_id: str, viewer: Viewer | None) -> Json:
        """The card as `viewer` sees it, or as anyone does. Raises `Guarded`, or another `GatewayError`."""
        key, now = _key(agent_id, viewer), monotonic()
        entry = self.cached_cards.get(key)
        if entry is None or now >= entry.fresh_until:
            if len(self._fetches) >= _MAX_FETCHES:
                raise _too_many()
            fetch = self._fetches.start(key, lambda: self._refresh(agent_id, viewer))
            if entry is None or not _is_answer(entry) or now >= entry.fresh_until + _STALE_SECONDS:
                entry = await asyncio.shield(fetch)
        if isinstance(entry.outcome, GatewayError):
            raise entry.outcome.copy()
        return entry.outcome

    async def any_card(self, agent_id: str, viewer: Viewer) -> Json:
        if self.upstream.config.card.public is not False:
            with contextlib.suppress(Guarded):
                return await self.card(agent_id, None)
        return await self.card(agent_id, viewer)

    async def read_ahead(self, agent_id: str, viewer: Viewer | None) -> None:
        """Fetch the card before any call needs it. A failure leaves no trace, as the agent may still be starting."""
        if self.upstream.config.version not in _NEEDS_NO_CARD and agent_id not in self.routes:
            await self.read_unasked(agent_id, viewer)

    async def read_unasked(self, agent_id: str, viewer: Viewer | None) -> None:
        """Fetch the card as anyone, or else as `viewer`. A failure is recorded only if an earlier outcome is held."""

        async def read(who: Viewer | None) -> None:
            key = _key(agent_id, who)
            await self._fetches.join(key, lambda: self._refresh(agent_id, who, ahead=key not in self.cached_cards))

        if self.upstream.config.card.public is not False:
            await read(None)
        if viewer and self.guarded(agent_id):
            await read(viewer)

    async def _look_up(self, agent_id: str, viewer: Viewer) -> Endpoint:
        try:
            return self._remember(agent_id, await self.any_card(agent_id, viewer), CARD_SECONDS)
        except GatewayError as error:
            if self.upstream.config.version == "auto" and agent_id not in self.routes:
                raise
            # An agent that answered without a usable card probably will again, so only one that did not answer is
            # retried soon.
            answered = error.problem in (Problem.INVALID_AGENT_RESPONSE, Problem.NOT_FOUND)
            return self._remember(agent_id, None, CARD_SECONDS if answered else _RETRY_SECONDS)

    def _remember(self, agent_id: str, card: Json | None, seconds: float) -> Endpoint:
        last = self.routes.get(agent_id)
        declared = last.declared if last and card is None else choose_endpoint(self.upstream, agent_id, card)
        endpoint = last.endpoint if last and last.declared == declared else declared
        if not last and len(self.routes) >= _MAX_ENDPOINTS:
            del self.routes[next(iter(self.routes))]
        self.routes[agent_id] = _Route(declared, endpoint, monotonic(), monotonic() + seconds)
        return endpoint

    async def _refresh(self, agent_id: str, viewer: Viewer | None, *, ahead: bool = False) -> _Entry:
        key, route = _key(agent_id, viewer), self.routes.get(agent_id)
        new_id = "{id}" in self.upstream.config.url and (route is None or route.declared.capabilities is None)
        if new_id and not self.new_ids.take():
            raise _too_many()
        search = CardSearch(self.upstream, agent_id, viewer, owns_origin=self.owns_origin)
        try:
            card, size = await search.run()
            self._remember(agent_id, card, CARD_SECONDS)
            self.new_ids.left += _REFUND_IF_FOUND * new_id
            entry = _Entry(card, size, monotonic() + CARD_SECONDS)
        except Guarded as error:
            entry = _Entry(error.copy(), 0, monotonic() + CARD_SECONDS)
        except GatewayError as error:
            entry, last = _Entry(error.copy(), 0, monotonic() + _RETRY_SECONDS), self.cached_cards.get(key)
            if last and _is_answer(last) and error.problem in (Problem.UPSTREAM_FAILED, Problem.UPSTREAM_TIMEOUT):
                entry.outcome, entry.size = last.outcome, last.size
            elif ahead or (search.unanswered and not search.connected):
                return entry  # not cached, so that an agent is served the moment that it is up
        finally:
            for replica in () if ahead else search.unanswered:
                replica.fail()
        self.cached_cards[key] = entry
        return entry


async def read_cards_ahead(agents: Iterable[tuple[Discovery, str, Viewer | None]]) -> None:
    await run_paced(discovery.read_ahead(agent_id, viewer) for discovery, agent_id, viewer in agents)


async def run_paced(readings: Iterable[Awaitable[None]]) -> None:
    """Await them a few at a time and at most 320 a second, so that calls go on meanwhile."""
    waiting = iter(readings)

    async def read() -> None:
        for reading in waiting:
            await reading
            await asyncio.sleep(_PAUSE_AHEAD_SECONDS)

    await asyncio.gather(*(read() for _ in range(_READERS_AHEAD)))


def _key(agent_id: str, viewer: Viewer | None) -> tuple[str, Hashable]:
    return agent_id, viewer.key if viewer else None


def _is_answer(entry: _Entry) -> bool:
    """Whether the upstream answered: with a card, or by saying that the card needs credentials."""
    return isinstance(entry.outcome, (dict, Guarded))


def _too_many() -> GatewayError:
    message = "Too many cards are being fetched. Try again."
    return GatewayError(Problem.UNAVAILABLE, message, fault="overloaded", retry_after=1)
