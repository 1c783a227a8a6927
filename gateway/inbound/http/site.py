"""What the public listener serves under one configuration."""

import functools
import hashlib
from collections.abc import Awaitable

from aiohttp import web

from gateway.core.deliveries import deliver
from gateway.core.handling import Core
from gateway.core.requests import Reply, Request, Result
from gateway.inbound.http.addresses import Addresses
from gateway.inbound.http.agent_list import list_agents
from gateway.inbound.http.cors import admit_origin
from gateway.inbound.http.routes import CALL, Kind, Route, Router
from gateway.protocol import jsontext
from gateway.protocol.cards import API_KEY_HEADER
from gateway.protocol.dialects import V0_3
from gateway.protocol.errors import Problem, plain_refusal
from gateway.protocol.model import Json
from gateway.upstream.discovery import CARD_SECONDS


class Site:
    def __init__(self, core: Core) -> None:
        self.core, self.config, self.limits = core, core.config, core.config.limits
        self.addresses = Addresses(core.config)
        # A cache inside the router would be a reference cycle, and would keep all agents alive after a reload.
        router = Router(core.agents, core.config.public_url)
        self.route = functools.lru_cache(4096 + 2 * len(core.agents.by_name))(router.route)

    def serve(self, route: Route, request: Request, http: web.BaseRequest) -> Awaitable[Reply]:
        if (origin := request.headers.get("Origin")) is not None:
            returned = route.agent.upstream.returned_headers if route.agent else ()
            if admit_origin(http, request.reply_headers, origin, self.config.cors.origins, returned):
                return _preflight()
        if route.allowed:
            request.reply_headers["Allow"] = ", ".join(route.allowed)
            raise plain_refusal(Problem.METHOD_NOT_ALLOWED, f"This URL takes {' or '.join(route.allowed)}.")
        return self.core.handle(request) if route.kind is CALL else self._serve_other(route, request, http)

    async def _serve_other(self, route: Route, request: Request, http: web.BaseRequest) -> Result:
        match route.kind:
            case Kind.CARD:
                request.report.method = "GetAgentCard"
                return await self._card(request, http)
            case Kind.PUSH:
                request.report.method = "PushDelivery"
                return await deliver(self.core, request, http.path)
            case Kind.AGENTS:
                request.report.method = "ListAgents"
                query = " ".join(http.query.getall("q", ()))
                return await list_agents(self.core, request, self.addresses.root(http), query)
            case Kind.KEYS if self.core.signer:
                request.reply_headers["Cache-Control"] = f"public, max-age={CARD_SECONDS}"
                return Result(self.core.signer.key_set)
            case Kind.METADATA if not self.config.auth.anonymous:
                return Result(jsontext.write(self._metadata(http, route.path)))
        raise plain_refusal(Problem.NOT_FOUND, "There is nothing at this path. Agents are at /agents/{id}.")

    async def _card(self, request: Request, http: web.BaseRequest) -> Result:
        if request.bad_version:  # the card is how a client learns the versions, and 0.3's lists them all
            request.envelope.dialect = V0_3
        body, public = await self.core.card(request)
        etag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
        request.reply_headers.update(
            {
                "ETag": etag,
                "Vary": "A2A-Version, Origin" + ("" if public else f", Authorization, {API_KEY_HEADER}"),
                "Cache-Control": f"{'public' if public else 'private'}, max-age={CARD_SECONDS}",
            }
        )
        unchanged = any(f'"{it.value}"' == etag or it.value == "*" for it in http.if_none_match or ())
        return Result(b"", 304) if unchanged else Result(body)

    def resource_metadata(self, http: web.BaseRequest, route: Route) -> str:
        return "" if self.config.auth.anonymous else self.addresses.metadata(http, route.path)

    def _metadata(self, http: web.BaseRequest, path: str) -> Json:
        """RFC 9728."""
        document: Json = {
            "resource": self.addresses.root(http) + path,
            "authorization_servers": self.core.authenticator.authorization_servers,
            "bearer_methods_supported": ["header"],
        }
        if agent := self.route("POST", path).agent:
            by_method = (scope for scopes in agent.config.method_scopes.values() for scope in scopes)
            document["scopes_supported"] = list(dict.fromkeys([*agent.config.scopes, *by_method]))
        return document


async def _preflight() -> Result:
    return Result(b"", 204)
