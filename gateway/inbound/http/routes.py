"""From a method and a path to what is asked for. A trailing slash never matters."""

import re
from enum import Enum, auto
from urllib.parse import unquote, urlsplit

from msgspec import Struct
from msgspec.structs import replace

from gateway.agents.agent import Agent
from gateway.agents.directory import Agents
from gateway.core.signing import JWKS_PATH
from gateway.protocol.bindings.jsonrpc import CARD_PATH_0_2
from gateway.protocol.bindings.rest import Match, match_path
from gateway.protocol.dialects import DIALECTS
from gateway.protocol.dialects.dialect import Dialect
from gateway.protocol.operations import Operation

METADATA_PATH = "/.well-known/oauth-protected-resource"
_AGENT = re.compile(r"/(?:agents|a2a)/([^/]+)(.*)")
_JSONRPC = re.compile(r"(?:/a2a(?:/v(1\.0|0\.3|0\.2))?)?")
_CARD = re.compile(r"(?:/a2a(?:/v(?:1\.0|0\.3|0\.2))?)?/\.well-known/agent(?:-card)?\.json")
_READ = ("GET", "HEAD")


class Kind(Enum):
    CALL = auto()
    CARD = auto()
    AGENTS = auto()
    PUSH = auto()
    METADATA = auto()
    KEYS = auto()
    NOTHING = auto()


CALL = Kind.CALL  # every call needs this, and looking up an enum's attribute is slow


class Route(Struct, frozen=True):
    kind: Kind
    allowed: tuple[str, ...] = ()  # set when the path exists, but not for this method
    agent_id: str = ""
    agent: Agent | None = None
    pinned: Dialect | None = None  # the dialect that the URL names
    rest: Match | None = None
    under_v1: bool = False
    path: str = ""  # below `public_url`; for metadata, of the resource that it describes


class Router:
    def __init__(self, agents: Agents, public_url: str | None) -> None:
        self._agents = agents
        self._prefix = urlsplit(public_url or "").path

    def route(self, method: str, raw_path: str) -> Route:
        """A proxy in front may have taken off the path of `public_url`, or left it on."""
        path = re.sub("//+", "/", raw_path).rstrip("/")
        for candidate in dict.fromkeys((self._below_prefix(path), path)):
            if route := self._find(method, candidate):
                # RFC 9728 has a client compare the resource with the URL that it used, to the letter.
                resource = route.path if route.kind is Kind.METADATA else candidate
                return replace(route, path=f"{resource}/" if raw_path[1:].endswith("/") else resource)
        return Route(Kind.NOTHING)

    def _below_prefix(self, path: str) -> str:
        return path.removeprefix(self._prefix) if f"{path}/".startswith(f"{self._prefix}/") else path

    def _find(self, method: str, path: str) -> Route | None:
        if path == "/agents":
            return _only(Kind.AGENTS, method, _READ)
        if path == JWKS_PATH:
            return _only(Kind.KEYS, method, _READ)
        if path.startswith("/push/"):
            return _only(Kind.PUSH, method, ("POST",))
        if f"{path}/".startswith(f"{METADATA_PATH}/"):
            return replace(_only(Kind.METADATA, method, _READ), path=self._below_prefix(path[len(METADATA_PATH) :]))

        # Under /a2a, a configured name wins; then comes the default agent's own path (`/a2a/tasks`); then any id.
        named = _AGENT.fullmatch(path)
        agent_id = unquote(named[1]) if named else ""
        places = [(agent_id, named[2])] if named else []
        default = self._agents.default_id or ""
        if agent_id not in self._agents.by_name and not path.startswith("/agents/"):
            places[:0] = [(default, path), (default, path.removeprefix("/a2a"))]
        if path == f"/agents/{CARD_PATH_0_2}":  # 0.2 puts it beside the card's `url`, and its SDKs put it below
            places = [(default, f"/{CARD_PATH_0_2}")]
        for agent_id, tail in places:
            if route := _under_agent(method, tail):
                return replace(route, agent_id=agent_id, agent=self._agents.find(agent_id))
        return None


def _only(kind: Kind, method: str, methods: tuple[str, ...]) -> Route:
    return Route(kind, () if method in methods else methods)


def _under_agent(method: str, tail: str) -> Route | None:
    if call := _JSONRPC.fullmatch(tail):
        return replace(_only(Kind.CALL, method, ("POST",)), pinned=DIALECTS.get(call[1]))
    if _CARD.fullmatch(tail):
        return _only(Kind.CARD, method, _READ)
    if tail == f"/{CARD_PATH_0_2}":
        return replace(_only(Kind.CALL, method, _READ), pinned=DIALECTS["0.2"], rest=Match(Operation.EXTENDED_CARD, {}))
    under_v1 = tail.startswith("/v1/")
    if match := match_path(method, tail[3:] if under_v1 else tail):
        return Route(Kind.CALL, match.allowed, rest=match, under_v1=under_v1)
    return None
