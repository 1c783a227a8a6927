"""The demo's agents. Each knows one dialect and refuses the other, and remembers its last call for the tour."""

import asyncio
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from aiohttp import web
from aiohttp.typedefs import Handler

from gateway.demo.spellings import Spelling
from gateway.protocol.model import Json

PAUSE_SECONDS = 0.15


@dataclass
class Seen:
    """One call as the agent saw it: what it got, and each JSON-RPC response that it wrote."""

    headers: Mapping[str, str]
    request: Json
    responses: list[Json] = field(default_factory=list)

    def reply(self, **body: Json) -> web.Response:
        return web.json_response(text=self._record(body))

    async def stream(self, request: web.Request, events: list[Json]) -> web.StreamResponse:
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await stream.prepare(request)
        for index, event in enumerate(events):
            await asyncio.sleep(PAUSE_SECONDS if index else 0)
            await stream.write(f"data: {self._record({'result': event})}\n\n".encode())
        return stream

    def _record(self, body: Json) -> str:
        self.responses.append({"jsonrpc": "2.0", "id": self.request["id"], **body})
        return json.dumps(self.responses[-1])


class Agent:
    def __init__(self, id: str, description: str, spelling: Spelling, answer: Callable[[str], str]) -> None:
        self.id, self.description, self.spelling, self.answer = id, description, spelling, answer
        self.calls = 0
        self.last = Seen({}, {})
        self.stand_in: Handler | None = None  # if set, this handler answers instead of the agent

    def routes(self) -> list[web.RouteDef]:
        return [web.get("/.well-known/agent-card.json", self._card), web.post("/", self._call)]

    async def _card(self, request: web.Request) -> web.Response:
        return web.json_response(
            {
                "name": self.description,
                "description": f"{self.description}, in A2A {self.spelling.version} alone.",
                "version": "1",
                "capabilities": {"streaming": True},
                "defaultInputModes": ["text/plain"],
                "defaultOutputModes": ["text/plain"],
                "skills": [{"id": self.id, "name": self.id, "description": self.description, "tags": ["demo"]}],
                **self.spelling.card(f"{request.url.origin()}/"),
            }
        )

    async def _call(self, request: web.Request) -> web.StreamResponse:
        if self.stand_in:
            return await self.stand_in(request)
        call, spelling = await request.json(), self.spelling
        seen = self.last = Seen(request.headers, call)
        number = self.calls = self.calls + 1
        if call["method"] not in (spelling.send, spelling.stream):
            message = f"This agent knows only {spelling.send} and {spelling.stream}."
            return seen.reply(error={"code": -32601, "message": message})
        answer = self.answer(" ".join(part.get("text", "") for part in call["params"]["message"]["parts"]))
        if call["method"] == spelling.send:
            return seen.reply(result=spelling.reply(number, answer))
        return await seen.stream(request, spelling.events(number, answer))
