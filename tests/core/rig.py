"""The core with no socket: a real configuration and store, and a function in place of the upstream's server."""

import contextlib
import json
from time import monotonic

from multidict import CIMultiDict, CIMultiDictProxy

from gateway.agents.directory import Agents
from gateway.agents.limits import Slots
from gateway.auth.authenticator import Authenticator
from gateway.bounds.leases import Leases
from gateway.config.schema import Config
from gateway.core.handling import Core
from gateway.core.requests import Request, Result
from gateway.holding.heartbeat import Heartbeat
from gateway.protocol.bindings.negotiation import negotiate_jsonrpc
from gateway.protocol.errors import GatewayError
from gateway.push.configs import PushConfigs
from gateway.store.embedded import EmbeddedStore
from gateway.telemetry.call import CallReport
from gateway.telemetry.metrics import Metrics
from tests.guarantees.stage import keyed


class Body:
    def __init__(self, value):
        self.text = bytearray(json.dumps(value).encode())

    async def read_body(self):
        return self.text

    def base_url(self, agent_id):
        return f"https://gateway.test/agents/{agent_id}"


class Answer:
    """An upstream's reply: one result, or a list of them for a stream."""

    status, unfinished = 200, 0

    def __init__(self, results):
        self.labelled = streamed = isinstance(results, list)
        self.headers = CIMultiDict({"Content-Type": "text/event-stream" if streamed else "application/json"})
        self._texts = [
            json.dumps({"jsonrpc": "2.0", "result": it}).encode() for it in (results if streamed else [results])
        ]

    async def body(self):
        return self._texts[0]

    async def events(self, read_timeout):
        return [self._texts.pop(0)] if self._texts else None

    def close(self, *, finished):
        pass

    def discard_connection(self):
        pass


class Rig:
    """Its agents speak 0.3, which needs no card. `answer(params)` gives the upstream's result."""

    def __init__(self, agents, answer):
        entries = {name: {"version": "0.3", "scopes": [], **entry} for name, entry in agents.items()}
        self.config = Config.model_validate({"auth": keyed("alice", "bob"), "agents": entries})
        self.answer, self.heard, self.leases, self.store = answer, [], Leases(), None

    async def __aenter__(self):
        await self.lose_records()
        return self

    async def __aexit__(self, *_):
        await self.store.close()

    async def lose_records(self):
        if self.store:
            await self.store.close()
        config, self.store = self.config, EmbeddedStore(None)
        await self.store.open()
        agents = Agents(config, None)
        for agent in agents.by_name.values():
            agent.upstream.send = self._send
        push = PushConfigs(self.store, None, None, config.push, None, None)
        self.core = Core(
            config,
            agents,
            Authenticator(config.auth, None),
            self.store,
            Slots(),
            push,
            Metrics(),
            Heartbeat(self.store),
        )

    async def _send(self, replica, target, request, *_, on_sent, **__):
        on_sent()
        self.heard.append(json.loads(request.body)["params"])
        return Answer(self.answer(self.heard[-1]))

    @contextlib.contextmanager
    def request(self, caller, agent, body):
        envelope, _ = negotiate_jsonrpc("1.0" if body["method"][0].isupper() else "", None)
        headers = CIMultiDictProxy(CIMultiDict({"X-API-Key": f"key-{caller}"}))
        report = CallReport("request", monotonic())
        with contextlib.closing(self.leases.begin(self.config.limits, report)) as lease:
            yield Request(Body(body), envelope, agent, headers, lease, report, {})

    async def call(self, caller, agent, body):
        """The result, the list of a stream's results, or the error."""
        with self.request(caller, agent, body) as request:
            reply = await self.core.handle(request)
            if isinstance(reply, GatewayError):
                return reply
            if isinstance(reply, Result):
                return json.loads(reply.body)["result"]
            return [json.loads(event)["result"] async for batch in reply for event in batch]
