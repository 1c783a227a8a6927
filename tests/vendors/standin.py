"""What both stand-ins share: a loopback server on the test's own loop, and JSON-RPC's envelopes."""

import asyncio
import json
from typing import ClassVar, NamedTuple

from aiohttp import web

from tests.support.processes import free_port


class Call(NamedTuple):
    path: str
    headers: dict
    method: str
    params: dict


class RpcError(Exception):
    def __init__(self, code, message, data=None, status=200, headers=None):
        self.body = {"code": code, "message": message} | ({"data": data} if data else {})
        self.status, self.headers = status, headers


class StandIn:
    """A subclass supplies `routes`. `calls` holds every JSON-RPC call that arrived, refused or not."""

    headers: ClassVar = {}  # On every response.

    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.calls = []
        self._background = set()

    async def __aenter__(self):
        app = web.Application(client_max_size=64 << 20)
        app.add_routes(self.routes())
        app.on_response_prepare.append(self._add_headers)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True, max_field_size=32768)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self.port).start()
        return self

    async def __aexit__(self, *_):
        for job in self._background:
            job.cancel()
        await asyncio.gather(*self._background, return_exceptions=True)
        await self._runner.cleanup()

    async def _add_headers(self, _, response):
        response.headers.update(self.headers)

    def detach(self, coroutine):
        self._background.add(asyncio.create_task(coroutine))

    def called(self, method):
        return [call for call in self.calls if call.method == method]

    async def answer(self, request, handle):
        """Reply with what `handle(call)` returns: a result, or an async iterator of results for a stream."""
        body = await request.json()
        call = Call(request.path, request.headers.copy(), body["method"], body.get("params", {}))
        self.calls.append(call)
        envelope = {"jsonrpc": "2.0", "id": body["id"]}
        try:
            result = await handle(call)
        except RpcError as error:
            return web.json_response(envelope | {"error": error.body}, status=error.status, headers=error.headers)
        if not hasattr(result, "__aiter__"):
            return web.json_response(envelope | {"result": result})
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        async for event in result:
            await response.write(f"data: {json.dumps(envelope | {'result': event})}\n\n".encode())
        return response
