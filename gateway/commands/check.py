"""`check`: tries what a configuration depends on, by the code that a running gateway uses.

It sends no message, leaves no file, and prints no secret. Only what is known to be wrong fails: what cannot be tried
without a user or a call is `partly`.
"""

import asyncio
import importlib.util
import re
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Hashable
from typing import Literal, NamedTuple

import aiohttp
import click

from gateway.auth.authenticator import Authenticator
from gateway.auth.principal import ANONYMOUS
from gateway.commands import stores
from gateway.commands.table import table
from gateway.config.agent import WILDCARD
from gateway.config.credentials import OAuthClient
from gateway.config.schema import Config
from gateway.protocol import cards
from gateway.protocol.dialects import dialect_of
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.model import Json
from gateway.proxy.agents import Agent, Agents
from gateway.proxy.link import viewer_of
from gateway.store.contract import StoreDown
from gateway.upstream.client import open_session
from gateway.upstream.discovery import Discovery, Guarded
from gateway.upstream.endpoints import choose_endpoint
from gateway.upstream.replicas import Replica, Replicas
from gateway.upstream.upstream import Upstream

_AT_ONCE = 100
_ANY_ID = "a2a-gateway-check"
_BINDINGS = {"jsonrpc": cards.JSONRPC, "rest": cards.REST}
_COLOURS = {"ok": "green", "partly": "yellow", "FAIL": "red"}
_UNCERTAIN = re.compile("are unchecked|does not say")
_NO_CARD = "; set `card.url`, or pin `version`"
# A URL's query may hold a key.
_QUERY = re.compile(r"\?[^\s=]+=\S*?(?=[:;,]?(\s|$))")
_REACH_AGENT = "Check the agent's `url`, that it is running, and that the gateway may connect to it (`proxy_url`)."


class Finding(NamedTuple):
    result: Literal["ok", "partly", "FAIL"]
    text: str
    remedy: str = ""
    version: str = ""  # the dialect that an agent was found to speak


Row = tuple[str, Finding]


def check(config: Config, seconds: float) -> bool:
    """Print the table, and say whether nothing failed. `seconds` bounds each try."""
    stores.silence_log()
    rows = asyncio.run(_try_all(config, seconds))
    cells = [("RESULT", "PART", "FOUND")]
    for part, finding in rows:
        cells.append((finding.result, part, _QUERY.sub("?...", finding.text)))
        cells += [("", "", f"-> {finding.remedy}")] if finding.remedy else []
    for (result, *_), line in zip(cells, table(cells), strict=True):
        click.echo(click.style(result, fg=_COLOURS.get(result), bold=True) + line[len(result) :])
    counts = Counter(finding.result for _, finding in rows)
    click.echo(f"\n{counts['ok']} ok, {counts['partly']} partly tried, {counts['FAIL']} failed. No message was sent.")
    return not counts["FAIL"]


async def _try_all(config: Config, seconds: float) -> list[Row]:
    async with open_session() as session:
        trial = _Trial(config, session, seconds)
        agents = Agents(config, session).by_name.values()
        parts = await asyncio.gather(trial.store(), trial.issuers(), *map(trial.agent, agents))
    if config.tracing.otlp_endpoint and not importlib.util.find_spec("opentelemetry"):
        parts.append([("tracing", Finding("FAIL", "its libraries are missing", "Install a2a-gateway[tracing]."))])
    return [row for rows in parts for row in rows]


class _Trial:
    def __init__(self, config: Config, session: aiohttp.ClientSession, seconds: float) -> None:
        self._config, self._session, self._seconds = config, session, seconds
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._credentials: dict[Hashable, asyncio.Task[list[Finding]]] = {}

    async def _bounded(self, attempt: Callable[[], Awaitable[list[Finding]]], remedy: str) -> list[Finding]:
        try:
            async with self._turns, asyncio.timeout(self._seconds):
                return await attempt()
        except TimeoutError:
            return [Finding("FAIL", f"no answer within {self._seconds:g} s", remedy)]

    async def store(self) -> list[Row]:
        config = self._config
        remedy = "Check `redis.url` and its password, and that the gateway may connect to it." if config.redis else ""

        async def attempt() -> list[Finding]:
            try:
                return await _try_store(config)
            except StoreDown as error:
                return [Finding("FAIL", str(error), remedy)]

        return [("store", it) for it in await self._bounded(attempt, remedy or "Check the disk under `state_dir`.")]

    async def issuers(self) -> list[Row]:
        authenticator = Authenticator(self._config.auth, self._session)
        try:
            async with asyncio.timeout(self._seconds):
                problems = await authenticator.check()
        except TimeoutError:
            late = f"no keys within {self._seconds:g} s; check the URL, and that the gateway may connect to it"
            problems = {name: "" if healthy else late for name, healthy in authenticator.health().items()}
        return [
            ("issuer", _failure(f"{name}: {problem}") if problem else Finding("ok", f"{name} serves its keys"))
            for name, problem in problems.items()
        ]

    async def agent(self, agent: Agent) -> list[Row]:
        part, replicas = f"agent {agent.name}", agent.upstream.replicas

        async def resolve() -> list[Finding]:
            missing = Finding("FAIL", f"{agent.upstream.url.host} has no address", "Check the agent's `url`, and DNS.")
            return [] if await replicas.pick() else [missing]

        async def ask(replica: Replica) -> list[Row]:
            found = await self._bounded(lambda: _try_replica(agent, replica, self._session), _REACH_AGENT)
            return [(f"{part} at {replica.origin}" if replica.tag else part, it) for it in found]

        rows = [(part, it) for it in await self._bounded(resolve, "Check the agent's `url`, and DNS.")]
        *each, credential = await asyncio.gather(*map(ask, replicas.all), self._credential(agent))
        rows += [row for some in each for row in some]
        if len(versions := sorted({it.version for _, it in rows} - {""})) > 1:
            remedy = "Pin `version` to one that all of them speak: the gateway uses one dialect for an agent."
            rows.append((part, Finding("FAIL", f"its replicas differ: {' and '.join(versions)}", remedy)))
        return rows + credential

    async def _credential(self, agent: Agent) -> list[Row]:
        """Agents that share a client ask its token endpoint once."""
        if agent.config.credentials.type == "none":
            return []
        key = agent.config.credentials, agent.upstream.proxy
        if key not in self._credentials:
            remedy = "Check `token_url`, and that the gateway may connect to it."
            self._credentials[key] = asyncio.create_task(self._bounded(lambda: _try_credential(agent), remedy))
        return [(f"credential {agent.name}", it) for it in await self._credentials[key]]


def _failure(problem: str) -> Finding:
    """The gateway words a problem as "what is wrong; what to do"."""
    text, _, remedy = problem.rpartition("; ")
    return Finding("FAIL", text, _sentence(remedy)) if text else Finding("FAIL", problem)


def _sentence(text: str) -> str:
    return f"{text[:1].upper()}{text[1:].rstrip('.')}."


async def _try_store(config: Config) -> list[Finding]:
    if stores.is_unmade(config):
        folder = config.state_dir.absolute()
        try:
            tempfile.TemporaryFile(dir=next(it for it in (folder, *folder.parents) if it.exists())).close()
        except OSError as error:
            return [_failure(stores.unusable(config, error))]
        return [Finding("ok", f"SQLite can be made in {config.state_dir}")]
    async with stores.opened(config) as store:
        risks = [risk.rpartition(": ") for risk in await store.inspect()]
    sound = "Redis answers, persists and does not evict" if config.redis else f"SQLite opens in {config.state_dir}"
    return [
        Finding("partly" if _UNCERTAIN.search(risk) else "FAIL", risk, _sentence(remedy)) for risk, _, remedy in risks
    ] or [Finding("ok", sound)]


async def _try_credential(agent: Agent) -> list[Finding]:
    config, personal = agent.config.credentials, agent.credential.personal
    if problem := await agent.credential.check():
        return [_failure(problem)]
    if not isinstance(config, OAuthClient):
        why = (
            "it is each caller's own token" if personal else "only the agent can judge it, on a guarded card or a call"
        )
        return [Finding("partly", f"{config.type}: {why}")]
    if personal:
        return [
            Finding("partly", f"{config.type}: the token endpoint accepts the client; a trade needs a user's token")
        ]
    return [Finding("ok", f"{config.type}: the token endpoint issues a token")]


class _OneOf(Replicas):
    """An agent's replicas, of which only one is ever picked."""

    def __init__(self, upstream: Upstream, chosen: Replica) -> None:
        super().__init__(upstream.url, None)
        self.all, self._chosen = upstream.replicas.all, chosen

    async def pick(self, tried: Collection[Replica] = ()) -> Replica | None:
        return None if tried else self._chosen


async def _try_replica(agent: Agent, replica: Replica, session: aiohttp.ClientSession) -> list[Finding]:
    upstream = Upstream(agent.config, session)
    upstream.replicas = _OneOf(agent.upstream, replica)
    discovery = Discovery(upstream, owns_origin=agent.discovery.owns_origin)
    wildcard = agent.name == WILDCARD
    try:
        if wildcard or agent.credential.personal:
            card = await discovery.card(_ANY_ID if wildcard else agent.name, None)
        else:
            card = await discovery.any_card(agent.name, viewer_of(agent, ANONYMOUS))
        if not wildcard:
            return [_judge_card(agent, card)]
    except GatewayError as error:
        if not wildcard or replica.rests_until:
            return [_judge_error(agent, error)]
    return [Finding("partly", "the server answers; its agents' ids are not known, so no card was read")]


def _judge_card(agent: Agent, card: Json) -> Finding:
    endpoint = choose_endpoint(agent.upstream, agent.name, card)
    dialect, binding = endpoint.dialect, _BINDINGS[endpoint.binding.name]
    offers = {(it["protocolBinding"].upper(), it["protocolVersion"]): None for it in card["supportedInterfaces"]}
    # 0.2 and 0.3 have the same messages, and many cards of 0.3 agents name no version.
    fits = any(way == binding and (it := dialect_of(version)) and it.major == dialect.major for way, version in offers)
    if offers and not fits:
        offered = ", ".join(f"{version} over {way}" for way, version in offers)[:200]
        remedy = "Correct `version` and `binding`, or remove them so that the card decides."
        return Finding("FAIL", f"pinned to {dialect.version} over {binding}, but its card offers {offered}", remedy)
    return Finding("ok", f"speaks {dialect.version} over {binding}: {card['name'][:80]}", version=dialect.version)


def _judge_error(agent: Agent, error: GatewayError) -> Finding:
    cause, credentials = error.cause, agent.config.credentials
    if isinstance(error, Guarded):
        return Finding("partly", "the server answers; its card needs a user's token")
    if cause.endswith(_NO_CARD):
        text = f"the server answers, but has no card at {cause.removesuffix(_NO_CARD)}"
        if agent.config.version == "auto":
            return Finding("FAIL", text, "Set `card.url`, or pin `version`.")
        return Finding("partly", text, "Calls need none, as `version` is pinned. For callers that do, set `card.url`.")
    if error.problem is Problem.CREDENTIAL_FAILED and credentials.type == "none":
        return Finding("FAIL", "its card needs credentials", "Give the agent `credentials`.")
    if error.problem is Problem.CREDENTIAL_FAILED:
        return Finding("FAIL", f"its card was not given: {_failure(cause).text}", "Correct its `credentials`.")
    if "WRONG_VERSION_NUMBER" in cause:
        return Finding("FAIL", cause, "The server does not speak TLS: write http:// in the agent's `url`.")
    if "Certificate" in cause:
        return Finding("FAIL", cause, "For a private CA, set the agent's `tls.ca_file`; else correct the certificate.")
    if error.problem is Problem.INVALID_AGENT_RESPONSE and "`version`" in cause:
        return Finding("FAIL", error.message, _sentence(cause))
    return Finding("FAIL", cause or error.message, _REACH_AGENT)
