"""A caller's webhook on loopback."""

import asyncio
import hmac
import json
from typing import NamedTuple

from aiohttp import web

from tests.interop import views
from tests.interop.parsers import complaints
from tests.support.processes import free_port

TOKEN = "the-callers-own-secret"


class Delivery(NamedTuple):
    headers: dict
    body: bytes


class Webhook:
    """Reads deliveries as `version` spells them. It answers with `statuses` in turn, and then with 200."""

    def __init__(self, version, statuses=()):
        self.version, self._statuses = version, list(statuses)
        self._port = free_port()
        self.config = {
            "id": "hook",
            "url": f"http://127.0.0.1:{self._port}/hook",
            "token": TOKEN,
            "authentication": {"scheme": "Bearer", "credentials": "the-callers-own-proof"},
        }
        self.refused, self.accepted = [], []
        self._arrived = asyncio.Condition()

    async def __aenter__(self):
        app = web.Application()
        app.router.add_post("/hook", self._receive)
        self._runner = web.AppRunner(app)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()
        return self

    async def __aexit__(self, *_):
        await self._runner.cleanup()

    async def _receive(self, request):
        delivery = Delivery(request.headers.copy(), await request.read())
        status = self._statuses.pop(0) if self._statuses else 200
        async with self._arrived:
            (self.accepted if status == 200 else self.refused).append(delivery)
            self._arrived.notify_all()
        return web.Response(status=status)

    def _events(self):
        read = views.read_v0_3 if self.version == "0.3" else views.read_v1_0
        return [read(json.loads(delivery.body)) for delivery in self.accepted]

    async def events_until(self, state):
        """Every event accepted by the time that one reports `state`. The version's SDK must accept them all too."""
        async with asyncio.timeout(30), self._arrived:
            await self._arrived.wait_for(lambda: state in [event.state for event in self._events()])
        name = "Task" if self.version == "0.3" else "StreamResponse"
        cases = [(name, json.loads(delivery.body)) for delivery in self.accepted]
        assert await asyncio.to_thread(complaints, self.version, cases) == []
        return self._events()

    def assert_signed(self):
        """As qRaptor tells its webhooks to check."""
        for headers, body in self.accepted:
            assert headers["X-A2A-Signature"] == hmac.new(TOKEN.encode(), body, "sha256").hexdigest()

    def assert_relayed_with_the_callers_secrets(self):
        self.assert_signed()
        for headers, _ in self.accepted:
            assert headers["X-A2A-Notification-Token"] == TOKEN
            assert headers["Authorization"] == "Bearer the-callers-own-proof"
