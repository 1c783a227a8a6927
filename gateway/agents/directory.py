"""Compiling the configured entries, and finding the one that an id names. Building changes nothing that is in use."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable

from yarl import URL

from gateway.agents.agent import Agent
from gateway.agents.catalog import Catalog
from gateway.agents.hooks import HookError, build_hooks
from gateway.agents.limits import Limits
from gateway.agents.sunsets import build_sunsets
from gateway.auth.policy import Policy
from gateway.config.agent import WILDCARD
from gateway.config.schema import Config
from gateway.credentials import Credential, build_credential
from gateway.isolation.scopes import Scopes, canonical
from gateway.outbound.client import Client
from gateway.protocol.cards import Security
from gateway.upstream import payments
from gateway.upstream.cards import Cards
from gateway.upstream.discovery import Discovery
from gateway.upstream.link import Destination
from gateway.upstream.upstream import Upstream

# The caller's headers that go upstream by default. The gateway writes `traceparent`, `baggage` and the extensions.
_FORWARDED = frozenset(
    {
        "accept-language",
        "tracestate",
        "b3",
        *(f"x-b3-{part}" for part in ("traceid", "spanid", "parentspanid", "sampled", "flags")),
        "x-cloud-trace-context",
        "x-amzn-trace-id",
        "client-request-id",
        "x-correlation-id",
        *payments.REQUEST_HEADERS,
    }
)
# An id behind "*" may hold no character that a server might read as the end of a path segment, or decode twice.
_WILDCARD_ID = re.compile(r"(?!\.+$)[A-Za-z0-9._~@=+:-]{1,256}")
_CARD_KEYS = ("credentials", "proxy_url", "url", "version", "binding", "card", "headers")


def _place(url: URL) -> str:
    return canonical(f"{url.origin()}{url.raw_path_qs}").rstrip("/")


class Agents:
    """`held_back` says, for each agent or file, why its latest change was not applied.

    At start, when there is no previous entry to keep, a hook that cannot be built raises `HookError`.
    """

    def __init__(self, config: Config, http: Client, previous: "Agents | None" = None) -> None:
        self._config, self._http = config, http
        self.ways_in: tuple[bool, bool] = config.auth.anonymous, bool(config.auth.api_keys)
        self._same_ways_in = previous is not None and previous.ways_in == self.ways_in
        self.held_back = dict(config.held_back)
        # Agents with equal credentials share them, and so one token.
        self.credentials: dict[Hashable, Credential] = {}
        self._earlier_credentials = previous.credentials if previous else {}
        urls = {name: URL(agent.url) for name, agent in config.agents.items()}
        origins = Counter(url.origin() for url in urls.values())
        places = {name: _place(url) for name, url in urls.items()}
        records_at = defaultdict(list)
        for name, place in places.items():
            records_at[place].append(config.agents[name].records_as or name)

        self.by_name: dict[str, Agent] = {}
        for name, entry in config.agents.items():
            before = previous.by_name.get(name) if previous else None
            records = tuple(dict.fromkeys([entry.records_as or name, *records_at[places[name]]]))
            try:
                self.by_name[name] = self._compile(name, records, before, owns_origin=origins[urls[name].origin()] == 1)
            except HookError as error:
                if previous is None:
                    raise HookError(f"agent {name}: {error}") from None
                self.held_back[name] = str(error)
                self.by_name |= {name: before} if before else {}

        self.catalog = Catalog(self.by_name)
        self._renamed = {it.config.records_as: it for it in self.by_name.values() if it.config.records_as}
        named = [name for name in dict.fromkeys([*config.agents, *self.held_back]) if name != WILDCARD]
        self.default_id = config.default_agent or (named[0] if len(named) == 1 else None)
        self._reserved = set(map(canonical, named))
        if WILDCARD in places:
            start, _, end = places.pop(WILDCARD).partition("{id}")
            pattern = re.compile(f"{re.escape(start)}([^/?]+){re.escape(re.split('[/?]', end)[0])}([/?].*)?")
            self._reserved |= {canonical(hit[1]) for hit in map(pattern.fullmatch, places.values()) if hit}

    def _compile(self, name: str, records: tuple[str, ...], before: Agent | None, *, owns_origin: bool) -> Agent:
        """What has not changed since `before` carries over: tokens, cards, replicas' health, and the hooks."""
        entry, auth = self._config.agents[name], self._config.auth

        def kept(*keys: str) -> Agent | None:
            return before if before and all(getattr(before.config, it) == getattr(entry, it) for it in keys) else None

        isolated = entry.isolation.enabled and not auth.anonymous
        recorded = isolated or entry.replicas or entry.session_header
        scopes = Scopes(records, adopts=isolated and entry.isolation.adopt) if recorded else None
        # Making thousands of agents again, and freeing the old ones, would stall calls.
        unchanged = before and before.config is entry and self._same_ways_in and before.scopes == scopes
        if before and unchanged and before.discovery.owns_origin == owns_origin:
            self.credentials[entry.credentials, before.upstream.proxy] = before.credential
            return before

        upstream = Upstream(entry, self._http, same.upstream if (same := kept("url")) else None)
        key = entry.credentials, upstream.proxy
        credential = self.credentials[key] = (
            self.credentials.get(key)
            or self._earlier_credentials.get(key)
            or build_credential(entry.credentials, self._http, upstream.proxy)
        )
        discovery = Discovery(
            upstream, owns_origin=owns_origin, previous=same.discovery if (same := kept(*_CARD_KEYS)) else None
        )
        return Agent(
            name=name,
            config=entry,
            policy=Policy(entry),
            limits=Limits(records[0], entry),
            sunsets=build_sunsets(entry.sunset.get("0.3")),
            hooks=same.hooks if (same := kept("hooks")) else build_hooks(entry.hooks),
            security=Security(
                bearer="" if auth.anonymous and not credential.personal else entry.card.scheme_name,
                api_key="gatewayApiKey" if auth.api_keys and not credential.personal else "",
                scopes=tuple(entry.scopes),
            ),
            forwarded=_FORWARDED.union(map(str.lower, entry.headers.forward)) if entry.headers.forward else _FORWARDED,
            isolated=isolated,
            scopes=scopes,
            destination=Destination(upstream, discovery, credential),
            cards=Cards(discovery, credential),
        )

    def find_renamed(self, agent_id: str) -> Agent | None:
        """The entry that now holds the records of a stored agent id, even if the agent has been renamed."""
        return self._renamed.get(agent_id) or self.find(agent_id)

    def find(self, agent_id: str) -> Agent | None:
        """`"*"` never reaches an upstream that has an entry of its own, however the id is spelled."""
        if agent_id != WILDCARD and (agent := self.by_name.get(agent_id)):
            return agent
        if _WILDCARD_ID.fullmatch(agent_id) and canonical(agent_id) not in self._reserved:
            return self.by_name.get(WILDCARD)
        return None
