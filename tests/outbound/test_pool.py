"""The pool of connections, on a clock that the tests move. tests/real/network has real servers and real waits."""

import asyncio
import gc
import socket
import ssl
import time
import weakref

import pytest
from aiohttp import web
from yarl import URL

from gateway.outbound import pool
from gateway.outbound.client import Client
from gateway.outbound.connecting import Connector
from gateway.outbound.errors import ConnectionLost
from gateway.outbound.origins import Origin
from gateway.push.webhooks import Webhooks
from tests.outbound.wire import read_all
from tests.support.upstream import Upstream, until


class Clock:
    skipped = 0

    def __call__(self):
        return time.monotonic() + self.skipped


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(pool, "monotonic", clock := Clock())
    return clock


class Server(Upstream):
    """`used` holds the connection of each request."""

    def __init__(self, headers=None):
        super().__init__()
        self.used, self.reply = [], lambda _: web.Response(text="ok", headers=headers)
        self.answer = lambda call: self.used.append(call.request.transport) or self.reply(call)

    @property
    def still_open(self):
        return {it for it in self.used if not it.is_closing()}

    @property
    def pattern(self):
        return [[*dict.fromkeys(self.used)].index(it) for it in self.used]


def begin(client, server, **options):
    url = URL(server.url)
    return client.request(Origin(str(url.origin())), "POST", url.raw_path, {}, b"{}", **options)


async def post(client, server, clock=None, after=0, **options):
    if clock:
        clock.skipped += after
    assert await read_all(await begin(client, server, **options)) == b"ok"


@pytest.mark.parametrize(
    ("headers", "pause", "pattern"),
    [
        (None, 55, [0, 1, 1, 1, 2]),
        ({"Keep-Alive": "timeout=75"}, 55, [0, 0, 0, 1, 1]),
        ({"Keep-Alive": "timeout=5"}, 4.5, [0, 1, 2, 3, 4]),
        ({"Connection": "close"}, 0, [0, 1, 2, 3, 4]),
    ],
)
async def test_sparse_calls_share_a_connection_once_it_is_known_to_last(clock, headers, pause, pattern):
    async with Server(headers) as server, Client() as client:
        for _ in pattern:
            await post(client, server, clock, pause)
        assert server.pattern == pattern
        await until(lambda: len(server.still_open) <= 2)


@pytest.mark.parametrize("seen_by_the_loop", [True, False])
async def test_no_call_comes_near_the_age_at_which_the_server_closed(clock, seen_by_the_loop):
    async with Server({"Keep-Alive": "timeout=60"}) as server, Client() as client:
        await post(client, server)
        clock.skipped += 20
        server.used[0].get_extra_info("socket").shutdown(socket.SHUT_RDWR)
        if seen_by_the_loop:
            await until(lambda: not client.pool.idle_since)
        for pause in (0, 10, 19.5):
            await post(client, server, clock, pause)
        assert server.pattern == [0, 1, 1, 2]


@pytest.mark.parametrize(
    ("how", "later"), [("reset", [1, 2, 3, 4]), ("silence", [1, 2, 3, 4]), ("hang-up", [1, 1, 1, 1])]
)
async def test_a_connection_that_only_seemed_to_last_costs_one_call_and_a_hang_up_proves_nothing(clock, how, later):
    async with Server({"Keep-Alive": "timeout=60"}) as server, Client() as client:
        await post(client, server)
        answer = server.reply
        server.reply = lambda call: (call.request.transport.abort() or {}) if how == "reset" else asyncio.Event().wait()
        lost = asyncio.create_task(post(client, server, clock, 20, timed_out=lambda: how == "silence"))
        await until(lambda: len(server.used) == 2)
        if how != "reset":
            lost.cancel()
        with pytest.raises((ConnectionLost, asyncio.CancelledError)):
            await lost
        server.reply = answer
        for _ in range(4):
            await post(client, server, clock, 20)
        assert server.pattern == [0, 0, *later]


async def test_a_busy_connection_is_replaced_at_its_greatest_age(clock):
    async with Server({"Keep-Alive": "timeout=60"}) as server, Client() as client:
        for _ in range(10):
            await post(client, server, clock, 20)
        assert server.pattern == [0] * 5 + [1] * 5
        await until(lambda: not server.still_open)


async def test_the_gateways_own_closes_teach_nothing(clock):
    async def endless(call):
        await call.open_stream()
        await asyncio.Event().wait()

    async with Server({"Keep-Alive": "timeout=60"}) as server, Client() as client:
        await post(client, server)
        answer, server.reply = server.reply, endless
        (await begin(client, server)).close()
        await until(lambda: not server.still_open)
        server.reply = answer
        for _ in range(2):
            await post(client, server, clock, 20)
        assert server.pattern == [0, 0, 1, 1]


async def test_idle_connections_are_bounded_over_all_origins_and_the_oldest_go():
    async with Server() as one, Server() as two, Client(most_idle=5) as client:
        for server in (one, two):
            await asyncio.gather(*(post(client, server) for _ in range(20)))
        await until(lambda: (len(one.still_open), len(two.still_open), len(client.pool.idle_since)) == (0, 5, 5))
        await post(client, one)


@pytest.mark.filterwarnings("error")
async def test_a_witness_is_closed_in_the_end_and_with_its_client(clock):
    async with Server() as server:
        async with Client() as client:
            await post(client, server)
            await post(client, server, clock, pool.LONGEST_IDLE - 0.1)
            await until(lambda: server.used[0].is_closing())
            await post(client, server, clock, 30)
            await post(client, server, clock, pool.LONGEST_IDLE - 0.9)
            assert server.pattern == [0, 1, 1, 2]
        await until(lambda: not server.still_open)
    del client
    gc.collect()


async def test_tcp_probes_an_idle_connection():
    copies = []

    def make_socket(address):
        copies.append((made := socket.socket(*address[:3])).dup())
        return made

    async with Server() as server, Client(Connector(socket_factory=make_socket)) as client:
        await post(client, server)
        with copies[0] as kept:
            assert kept.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)


async def test_a_webhook_whose_body_follows_its_headers_keeps_its_connection(clock):
    may_end = asyncio.Semaphore(0)

    async def late_body(call):
        reply = web.StreamResponse(headers={"Keep-Alive": "timeout=60"})
        await reply.prepare(call.request)
        await may_end.acquire()
        await reply.write_eof(b"thanks")
        return reply

    webhooks = Webhooks()
    async with Server() as hook:
        hook.reply = late_body
        for _ in range(3):
            assert await webhooks.post(hook.url, {}, b"{}", {"127.0.0.1"}) == 200
            may_end.release()
            await until(lambda: not hook.open)
            await asyncio.sleep(0.05)
            clock.skipped += 30
        await webhooks.close()
    assert hook.pattern == [0, 0, 0]


async def test_a_tls_context_is_let_go_with_its_last_connection():
    """Each reload may make new ones, and one that holds the system's CAs takes most of a megabyte."""
    async with Server() as server, Client(most_idle=0) as client:
        origin = Origin(str(URL(server.url).origin()), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        await read_all(await client.request(origin, "POST", URL(server.url).raw_path, {}, b"{}"))
        context = weakref.ref(origin.tls)
        del origin
        await until(lambda: gc.collect() >= 0 and context() is None)
