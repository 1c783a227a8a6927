"""The upstream's side of a call. A request that may have left is never made again, unless it only reads."""

import asyncio
import hashlib
from typing import Any

import aiohttp
from multidict import CIMultiDict, istr

from gateway.auth.principal import Principal
from gateway.protocol import jsontext
from gateway.protocol.bindings.binding import EVENT_STREAM, JSON, Request
from gateway.protocol.dialects import EXTENSIONS_HEADERS
from gateway.protocol.dialects.shapes import Reading, Unreadable
from gateway.protocol.errors import AgentError, GatewayError, Problem
from gateway.protocol.model import Json
from gateway.protocol.operations import READS, SENDS, STREAMS, Operation
from gateway.proxy.agents import Agent
from gateway.proxy.exchange import LARGE_BYTES, Exchange
from gateway.upstream import refusals
from gateway.upstream.discovery import Viewer
from gateway.upstream.endpoints import Endpoint
from gateway.upstream.replicas import Replica
from gateway.upstream.upstream import BROKEN, NOT_CONNECTED, too_slow, transport_error, unreachable

TOO_SLOW = too_slow("timeouts.reply")
_ACCEPT_EVENTS = f"{EVENT_STREAM}, {JSON}"
_PASSED_BACK = (*map(istr, EXTENSIONS_HEADERS), istr("request-id"))
_LINGER_SECONDS = 1


def viewer_of(agent: Agent, principal: Principal) -> Viewer:
    credential, token = agent.credential, principal.token
    key = (
        (principal.owner, hashlib.sha256(token.encode(errors="replace")).digest()) if credential.personal else "gateway"
    )
    return Viewer(key, credential.personal, lambda: credential.headers(token), lambda: credential.forget(token))


class Link:
    """One exchange's way to one agent. `endpoint` is set by `prepare`."""

    __slots__ = (
        "_credentials",
        "_headers",
        "_nesting",
        "_reading",
        "agent",
        "agent_id",
        "endpoint",
        "exchange",
        "held",
        "holder",
        "replica",
        "secrets",
    )
    endpoint: Endpoint

    def __init__(self, exchange: Exchange, agent: Agent, agent_id: str) -> None:
        self.exchange = exchange
        self.agent = agent
        self.agent_id = agent_id
        self._nesting = exchange.limits.nesting
        self.held = 0  # what the last reply added to the exchange's memory
        self.secrets: tuple[str, ...] = ()  # sent besides the credentials, and as little the caller's to see
        self.holder = b""  # the tag of the replica that holds the conversation, if one does
        self.replica: Replica | None = None  # the one in use, which counts this call as load
        self._headers: CIMultiDict[str] = CIMultiDict()

    async def locate(self) -> Endpoint:
        """From here the reply's deadline runs."""
        agent = self.agent
        self.exchange.expect(agent.config.timeouts.reply, TOO_SLOW)
        return agent.discovery.known_endpoint(self.agent_id) or await agent.discovery.endpoint(
            self.agent_id, viewer_of(agent, self.exchange.principal)
        )

    async def prepare(self) -> None:
        """Find the endpoint and the credentials."""
        exchange, agent = self.exchange, self.agent
        endpoint = self.endpoint = await self.locate()
        call, dialect = exchange.call, endpoint.dialect
        call.upstream_dialect = dialect.version
        self._reading = Reading(False, dialect.spelling == exchange.envelope.dialect.spelling, exchange.lost)
        headers = self._headers
        given = exchange.request.headers
        for source in agent.forwarded.intersection(map(str.lower, given)):
            name = dialect.extensions_header if source in EXTENSIONS_HEADERS else source
            values = [*headers.getall(name, ()), *given.getall(source)]
            if plain := [value for value in dict.fromkeys(values) if value.isascii() and value.isprintable()]:
                headers[name] = ", ".join(plain)
        headers["X-Request-Id"] = call.request_id
        if call.traceparent:
            headers["traceparent"] = call.traceparent
        headers.update(agent.upstream.headers)
        headers.update(exchange.principal.headers)
        self._credentials = await agent.credential.headers(exchange.principal.token)
        headers.update(self._credentials)
        headers["A2A-Version"] = dialect.version

    def fork(self, holder: bytes) -> "Link":
        """A prepared link to another replica, for the same exchange."""
        link = Link(self.exchange, self.agent, self.agent_id)
        link.endpoint, link._headers, link._reading, link.holder = self.endpoint, self._headers, self._reading, holder
        link._credentials = self._credentials
        return link

    def close(self) -> None:
        if self.replica:
            self.replica.busy -= 1
            self.replica = None

    async def call(self, operation: Operation, params: Json) -> Any:
        """The model's result of a call that does not stream."""
        return await self.read(operation, await self.open(operation, params))

    async def get_task(self, task_id: str, history_length: int | None = None) -> Json:
        params: Json = {"taskId": task_id} | ({} if history_length is None else {"historyLength": history_length})
        task: Json = await self.call(Operation.GET_TASK, params)
        if task.setdefault("id", task_id) != task_id:
            raise GatewayError(Problem.INVALID_AGENT_RESPONSE, "The agent answered with another task.")
        return task

    async def open(self, operation: Operation, params: Json) -> aiohttp.ClientResponse:
        """Send the request. The reply must be given to `read` or `hang_up`."""
        exchange, upstream = self.exchange, self.agent.upstream
        request = await exchange.work(self._encode, operation, params)
        headers = self._headers.copy()
        headers["Accept"] = _ACCEPT_EVENTS if operation in STREAMS else JSON
        if request.body:
            headers["Content-Type"] = JSON
        target = self.endpoint.target_for(request.path)
        sent_before, retries = exchange.sent, int(operation in READS)
        tried: list[Replica] = []
        replica = self.replica or upstream.replicas.only or await self._choose(tried)
        while replica:
            if replica is not self.replica:
                self.close()
                self.replica = replica
                replica.busy += 1
            exchange.sent = True
            try:
                reply = await upstream.request(replica, request.method, target, headers, request.body)
            except NOT_CONNECTED as error:
                exchange.sent = sent_before
                replica.fail()
                tried.append(replica)
                if not replica.tag or (replica := await self._choose(tried)) is None:
                    raise self._unreachable(transport_error(error).cause) from None
            except BROKEN as error:
                if (retries := retries - 1) < 0:
                    replica.fail()
                    raise transport_error(error) from None
            else:
                self.holder = replica.tag
                if reply.status in (502, 503, 504):
                    replica.fail()
                else:
                    replica.rests_until = 0
                if reply.status in refusals.STATUSES:
                    exchange.sent = sent_before  # the agent turned it away
                self._pass_headers(reply)
                return reply
        raise self._unreachable("no such replica")

    async def _choose(self, tried: list[Replica]) -> Replica | None:
        """Only a new conversation fails over."""
        replicas = self.agent.upstream.replicas
        if self.holder:
            return None if tried else await replicas.find(self.holder)
        return await replicas.pick(tried)

    def _unreachable(self, cause: str) -> GatewayError:
        if self.holder and not self.agent.upstream.replicas.only:
            message = "The agent's replica that holds this conversation is gone. If it stays so, start a new one."
            return GatewayError(Problem.UPSTREAM_FAILED, message, cause=cause, facts={"replica": "gone"})
        return unreachable(cause)

    def _encode(self, operation: Operation, params: Json) -> Request:
        endpoint, exchange = self.endpoint, self.exchange
        encoded = endpoint.dialect.encode_params(operation, params, endpoint.tenant, exchange.lost)
        call_id = exchange.envelope.id if type(exchange.envelope.id) in (str, int) else exchange.call.request_id
        return endpoint.binding.request(endpoint.dialect, operation, encoded, call_id)

    def _pass_headers(self, reply: aiohttp.ClientResponse) -> None:
        headers, exchange = reply.headers, self.exchange
        for name in _PASSED_BACK:
            if name in headers and (value := ", ".join(headers.getall(name))).isascii() and value.isprintable():
                exchange.headers[name if name == "request-id" else exchange.envelope.dialect.extensions_header] = value

    async def read(self, operation: Operation, reply: aiohttp.ClientResponse) -> Any:
        """The model's result in a reply that is not a stream. It is judged by its body, whatever its label."""
        exchange, limits = self.exchange, self.exchange.limits
        body, content = bytearray(), reply.content
        try:
            while not content.at_eof():
                body += (chunk := await content.readany())
                if len(body) > limits.body_bytes:
                    raise self._invalid(f"is over the limit of {limits.body_bytes} bytes (`limits.body_bytes`)", reply)
                if not exchange.hold(len(chunk)):
                    await exchange.make_room(len(chunk), limits.store_seconds)
        except BaseException as error:
            reply.close()  # a body that is read to its end frees the connection by itself
            if isinstance(error, BROKEN):
                raise transport_error(error) from None
            raise
        if reply.status in refusals.STATUSES:
            if reply.status == 401:
                self.agent.credential.forget(exchange.principal.token)
            refusal = refusals.read_refusal(reply, body, self._hidden, personal=self.agent.credential.personal)
            assert refusal
            raise refusal
        if not body and operation is Operation.DELETE_PUSH and reply.status < 300:
            return {}
        self.held = len(body)
        if self.held > LARGE_BYTES:
            self.held += await exchange.weigh(body, limits.store_seconds)
        return await exchange.work(self.decode, operation, body, reply)

    def decode(self, operation: Operation, body: jsontext.Buffer, reply: aiohttp.ClientResponse) -> Any:
        """The model's result in one body or event."""
        endpoint = self.endpoint
        try:
            result = endpoint.binding.result(jsontext.parse(body, self._nesting, True), reply.status)
            return endpoint.dialect.decode_result(operation, result, self._reading)
        except (jsontext.BadJson, Unreadable) as error:
            raise self._invalid(str(error), reply, body) from None
        except AgentError as error:
            if error.problem is not Problem.VERSION_NOT_SUPPORTED:
                raise self._without_secrets(error) from None
            self.agent.discovery.forget(self.agent_id)
            if operation in SENDS and not self.exchange.call.task_id:
                self.exchange.sent = False
            message = f"The agent refused A2A {endpoint.dialect.version}. Try again; if it persists, tell the operator."
            raise GatewayError(Problem.UPSTREAM_FAILED, message, cause="check the agent's `version`") from None

    @property
    def _hidden(self) -> tuple[str, ...]:
        return *self.secrets, *self._credentials.values()

    def _without_secrets(self, error: AgentError) -> AgentError:
        """Validators echo their input."""
        said = jsontext.write([error.message, error.data]).decode()
        hidden = refusals.hide(said, self._hidden)
        try:
            return error if hidden == said else AgentError(error.code, *jsontext.parse(hidden.encode(), len(hidden)))
        except jsontext.BadJson:  # a secret of digits stood in a number
            return AgentError(error.code, "")

    def _invalid(self, complaint: str, reply: aiohttp.ClientResponse, body: jsontext.Buffer = b"") -> GatewayError:
        message = f"The agent's reply (HTTP {reply.status}) {complaint}."
        if 300 <= reply.status < 400:
            message = f"The agent answered with a redirect (HTTP {reply.status}), which the gateway does not follow."
        elif 400 <= reply.status < 500 and self.agent.credential.personal:  # Work IQ says "wrong tenant" with a 400
            message = f"{message} {refusals.explanation(body, self._hidden)}".strip()
        cause = f"HTTP {reply.status} {reply.content_type[:50]}: {complaint}"
        return GatewayError(Problem.INVALID_AGENT_RESPONSE, message, cause=cause)


def hang_up(reply: aiohttp.ClientResponse, *, finished: bool) -> None:
    """A finished stream gets a moment to end by itself, so that its connection can be used again."""
    if finished and not reply.content.is_eof():
        asyncio.get_running_loop().call_later(_LINGER_SECONDS, reply.release)
    else:
        reply.release()
