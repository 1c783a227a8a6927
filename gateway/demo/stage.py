"""The demo's servers, on loopback ports that the kernel chooses, and a caller for them. No file is written."""

import contextlib
import json
import socket
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass

import aiohttp
from aiohttp import web

from gateway.app import Gateway
from gateway.config.schema import Config
from gateway.demo.agents import Agent
from gateway.demo.issuer import Issuer
from gateway.demo.spellings import V0_3, V1_0, Spelling
from gateway.protocol.model import Json

PER_CALLER = 30
_PER_AGENT = 200
_AUDIENCE = "a2a-gateway"
_SCOPES = ["demo.ask"]
_HOST = "127.0.0.1"
_CALL_SECONDS = 30


@dataclass
class Reply:
    """`responses` holds the body, or each event of a stream."""

    status: int
    headers: Mapping[str, str]
    responses: list[Json]


@dataclass
class Stage:
    url: str
    console_url: str
    issuer: Issuer
    v0_3: Agent
    v1_0: Agent
    http: aiohttp.ClientSession

    def token(self, caller: str, client: str) -> str:
        return self.issuer.token(caller, _AUDIENCE, _SCOPES, client)

    async def call(self, agent: Agent, spelling: Spelling, request: Json, token: str) -> Reply:
        headers = spelling.headers | ({"Authorization": f"Bearer {token}"} if token else {})
        async with self.http.post(f"{self.url}/agents/{agent.id}", json=request, headers=headers) as reply:
            bodies = [await reply.text()]
        if reply.content_type == "text/event-stream":
            bodies = [line.removeprefix("data:") for line in bodies[0].split("\n") if line.startswith("data:")]
        return Reply(reply.status, reply.headers, [*map(json.loads, bodies)])


@contextlib.asynccontextmanager
async def open_stage() -> AsyncIterator[Stage]:
    async with contextlib.AsyncExitStack() as stack:

        def listen() -> tuple[socket.socket, str]:
            listening = stack.enter_context(socket.create_server((_HOST, 0)))
            return listening, f"http://{_HOST}:{listening.getsockname()[1]}"

        async def serve(listening: socket.socket, routes: list[web.RouteDef]) -> None:
            application = web.Application()
            application.add_routes(routes)
            runner = web.AppRunner(application, access_log=None, shutdown_timeout=0.1, handler_cancellation=True)
            await runner.setup()
            stack.push_async_callback(runner.cleanup)
            await web.SockSite(runner, listening).start()

        async def give_token(request: web.Request) -> web.Response:
            return web.Response(text=issuer.token("you", _AUDIENCE, _SCOPES, "curl", lifetime=86400))

        listening, issuer_url = listen()
        issuer = Issuer(issuer_url)
        await serve(listening, [*issuer.routes(), web.get("/token", give_token)])

        agents = (
            Agent("count", "Counts words", V0_3, _count_words),
            Agent("shout", "Answers in capitals", V1_0, str.upper),
        )
        entries = {}
        for agent in agents:
            listening, url = listen()
            await serve(listening, agent.routes())
            limit = {"per_minute": _PER_AGENT, "per_caller_per_minute": PER_CALLER}
            entries[agent.id] = {"url": f"{url}/", "scopes": _SCOPES, "rate_limit": limit}

        config = {
            "listen": f"{_HOST}:0",
            "admin": {"listen": f"{_HOST}:0"},
            "auth": {"issuers": [{"issuer": issuer_url, "audience": _AUDIENCE}]},
            "agents": entries,
            "log": {"level": "error"},
        }
        gateway = await stack.enter_async_context(Gateway(Config.model_validate(config), stateless=True))
        http = await stack.enter_async_context(aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(_CALL_SECONDS)))
        yield Stage(f"http://{gateway.address}", f"http://{gateway.admin_address}/", issuer, *agents, http)


def _count_words(text: str) -> str:
    return f"{len(text.split())} words"
