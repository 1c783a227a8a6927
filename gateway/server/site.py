"""What the public listener serves under one configuration."""

from collections.abc import Awaitable

from gateway.config.agent import WILDCARD
from gateway.config.schema import Config
from gateway.protocol import jsontext
from gateway.protocol.bindings.binding import JSON
from gateway.protocol.dialects import V0_3
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.model import Json
from gateway.proxy import cards, downstream, relay
from gateway.proxy.exchange import Exchange
from gateway.proxy.phases import Proxy, no_such_agent
from gateway.server.addresses import Addresses
from gateway.server.cors import admit_origin
from gateway.server.routes import CALL, Kind, Route, Router


class Site:
    def __init__(self, config: Config, proxy: Proxy, addresses: Addresses) -> None:
        self.config = config
        self.limits = config.limits
        self.proxy = proxy
        self.addresses = addresses
        self.router = Router(proxy.agents, config.public_url)

    def serve(self, exchange: Exchange, route: Route, bad_version: GatewayError | None) -> Awaitable[None]:
        origin = exchange.request.headers.get("Origin")
        if origin is not None and admit_origin(exchange, origin, self.config.cors.origins):
            return downstream.respond(exchange, 204, b"", JSON)
        if route.allowed:
            exchange.headers["Allow"] = ", ".join(route.allowed)
            raise GatewayError(Problem.METHOD_NOT_ALLOWED, f"This URL takes {' or '.join(route.allowed)}.")
        if route.kind is CALL:
            return self.proxy.serve(exchange, route.agent, route.agent_id, bad_version)
        return self._serve_other(exchange, route, bad_version)

    async def _serve_other(self, exchange: Exchange, route: Route, bad_version: GatewayError | None) -> None:
        request, proxy = exchange.request, self.proxy
        match route.kind:
            case Kind.CARD:
                exchange.call.method = "GetAgentCard"
                if route.agent is None:
                    raise no_such_agent()
                if bad_version:  # the card is how a client learns the versions, and 0.3's lists them all
                    exchange.envelope.dialect = V0_3
                base = self.addresses.base(request, route.agent_id)
                return await cards.serve_card(
                    exchange, route.agent, route.agent_id, base, proxy.push, proxy.authenticate
                )
            case Kind.PUSH:
                exchange.call.method = "PushDelivery"
                return await relay.deliver(exchange, proxy.agents, proxy.push)
            case Kind.AGENTS:
                exchange.call.method = "ListAgents"
                await proxy.authenticate(exchange)
                exchange.headers["Cache-Control"] = "private"
                document = self._agents(exchange)
            case Kind.METADATA if not self.config.auth.anonymous:
                document = self._metadata(exchange, route.path)
            case _:
                raise GatewayError(Problem.NOT_FOUND, "There is nothing at this path. Agents are at /agents/{id}.")
        return await downstream.respond(exchange, 200, jsontext.write(document), JSON)

    def resource_metadata(self, exchange: Exchange, route: Route) -> str:
        return "" if self.config.auth.anonymous else self.addresses.metadata(exchange.request, route.path)

    def _agents(self, exchange: Exchange) -> Json:
        listed = []
        for name, agent in self.proxy.agents.by_name.items():
            if agent.policy.admits(exchange.principal):
                url = self.addresses.base(exchange.request, name).replace("%2A", "{id}" if name == WILDCARD else "")
                listed.append({"id": name, "url": url, "card": f"{url}/.well-known/agent-card.json"})
        return {"agents": listed}

    def _metadata(self, exchange: Exchange, path: str) -> Json:
        """RFC 9728."""
        document: Json = {
            "resource": self.addresses.root(exchange.request) + path,
            "authorization_servers": self.proxy.authenticator.authorization_servers,
            "bearer_methods_supported": ["header"],
        }
        if agent := self.router.route("POST", path).agent:
            by_method = (scope for scopes in agent.config.method_scopes.values() for scope in scopes)
            document["scopes_supported"] = list(dict.fromkeys([*agent.config.scopes, *by_method]))
        return document
