"""One request, against a server whose replies are given as bytes."""

import asyncio
import base64
import contextlib
import gzip
import re
import ssl

import aiohttp
import pytest
import trustme
import uvloop

from gateway.outbound.client import BROKEN, Client
from gateway.outbound.pool import Origin
from tests.support.upstream import until

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"
HANG_UP = b""


class Wire:
    """Answers each request with the next of `replies`. `seen` has each one's connection, by number, and its head."""

    def __init__(self, *replies, reads_bodies=True):
        self.replies, self.reads_bodies = list(replies), reads_bodies
        self.seen, self.bodies, self.writers = [], [], []

    async def __aenter__(self):
        self.server = await asyncio.start_server(self.serve, "127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{self.server.sockets[0].getsockname()[1]}"
        self.origin = Origin(self.url)
        return self

    async def __aexit__(self, *_):
        self.server.close()
        for writer in self.writers:
            writer.transport.abort()

    @property
    def connections(self):
        return [number for number, _ in self.seen]

    async def serve(self, reader, writer):
        number = len(self.writers)
        self.writers.append(writer)
        with contextlib.suppress(asyncio.IncompleteReadError, OSError):
            while True:
                self.seen.append((number, head := (await reader.readuntil(b"\r\n\r\n")).decode()))
                if self.reads_bodies and (length := re.search(r"Content-Length: (\d+)", head)):
                    self.bodies.append(await reader.readexactly(int(length[1])))
                writer.write(reply := self.replies.pop(0))
                if not self.reads_bodies:
                    return
                if reply == HANG_UP or reply.startswith(b"HTTP/1.0"):
                    writer.close()


async def ask(client, origin, method="POST", body=b"{}", headers=None):
    response = await client.request(origin, method, "/a%2Fb?c=d", headers or {}, b"" if method == "GET" else body)
    with contextlib.closing(response):
        return response.status, await response.content.read()


PACKED = gzip.compress(b"ok", mtime=0)  # it is part of a test's name, on which parallel workers must agree


@pytest.mark.parametrize(
    ("reply", "kept"),
    [
        (OK, True),
        (b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK, True),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\no\r\n1\r\nk\r\n0\r\nTrailer: 1\r\n\r\n", True),
        (b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (len(PACKED), PACKED), True),
        (b"HTTP/1.1 200 OK\r\nSet-Cookie: a=b\r\nContent-Length: 2\r\n\r\nok", True),
        (b"HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 2\r\n\r\nok", False),
        (b"HTTP/1.0 200 OK\r\n\r\nok", False),
        (OK + OK.replace(b"\r\nok", b"\r\nno"), False),
    ],
)
async def test_each_form_of_reply_is_read_and_leaves_nothing_for_the_next_request(reply, kept):
    async with Wire(reply, OK) as wire, Client() as client:
        assert [await ask(client, wire.origin) for _ in range(2)] == [(200, b"ok")] * 2
    assert wire.connections == [0, 0 if kept else 1]
    assert wire.seen[0][1] == wire.seen[1][1]


@pytest.mark.parametrize(
    ("reply", "status", "kept"),
    [
        (b"HTTP/1.1 204 No Content\r\n\r\n", 204, True),
        (b"HTTP/1.1 307 Elsewhere\r\nLocation: /other\r\nContent-Length: 0\r\n\r\n", 307, True),
        (b"HTTP/1.1 101 Switching\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\r\n", 101, False),
    ],
)
async def test_a_reply_without_a_body_is_final(reply, status, kept):
    async with Wire(reply, OK) as wire, Client() as client:
        assert [await ask(client, wire.origin) for _ in range(2)] == [(status, b""), (200, b"ok")]
    assert wire.connections == [0, 0 if kept else 1]


async def test_what_a_server_writes_to_an_idle_connection_is_no_reply():
    async with Wire(OK, OK) as wire, Client() as client:
        await ask(client, wire.origin)
        wire.writers[0].write(b"HTTP/1.1 408 Timeout\r\nContent-Length: 0\r\n\r\n")
        await until(lambda: all(it.spoiled for it in client.pool.idle_since))
        assert await ask(client, wire.origin) == (200, b"ok")


@pytest.mark.parametrize("size", [0, 1, 1 << 18, (1 << 18) + 1, 9_000_001])
async def test_a_body_of_any_size_arrives_whole_and_keeps_its_connection(size):
    body = (bytes(range(251)) * (size // 251 + 1))[:size]
    async with Wire(OK, OK) as wire, Client() as client:
        for _ in range(2):
            await ask(client, wire.origin, body=body)
    assert (wire.bodies == [body, body], wire.connections) == (True, [0, 0])


async def test_a_refusal_is_heard_while_the_body_is_still_leaving():
    async with Wire(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n", OK, reads_bodies=False) as wire:
        async with Client() as client:
            assert await ask(client, wire.origin, body=bytes(50 << 20)) == (413, b"")
            assert await ask(client, wire.origin) == (200, b"ok")
        await until(lambda: "_write_rest" not in str(asyncio.all_tasks()))
    assert wire.connections == [0, 1]


@pytest.mark.parametrize(("method", "connections"), [("GET", [0, 0, 1]), ("POST", [0, 0]), ("DELETE", [0, 0])])
async def test_only_a_get_is_made_again_and_only_once(method, connections):
    async with Wire(OK, HANG_UP, HANG_UP, OK) as wire, Client() as client:
        await ask(client, wire.origin)
        with pytest.raises(aiohttp.ServerDisconnectedError):
            await ask(client, wire.origin, method)
    assert wire.connections == connections


@pytest.mark.parametrize("reply", [b"SSH-2.0-OpenSSH\r\n\r\n", b"HTTP/1.0 200 OK\r\nContent-Length: 9\r\n\r\nok"])
async def test_a_broken_reply_is_a_declared_error(reply):
    async with Wire(reply, OK) as wire, Client() as client:
        with pytest.raises(BROKEN):
            await ask(client, wire.origin)
        assert await ask(client, wire.origin) == (200, b"ok")


async def test_a_header_cannot_begin_another():
    async with Wire(OK) as wire, Client() as client:
        with pytest.raises(ValueError, match="injection"):
            await ask(client, wire.origin, headers={"X-Note": "a\r\nAuthorization: b"})
    assert not wire.seen


async def test_a_proxy_gets_the_whole_url_and_its_credentials_and_no_server_does():
    async with Wire(OK, OK) as proxy, Wire(OK) as server, Client() as client:
        through = Origin(server.url, proxy=proxy.url.replace("//", "//me:p%40ss@"))
        for origin in (through, server.origin, through):
            await ask(client, origin)
    assert proxy.connections == [0, 0]
    for _, head in proxy.seen:
        assert head.startswith(f"POST {server.url}/a%2Fb?c=d HTTP/1.1\r\nHost: {server.url[7:]}\r\n")
        assert f"Proxy-Authorization: Basic {base64.b64encode(b'me:p@ss').decode()}\r\n" in head
    [(_, head)] = server.seen
    assert head.startswith("POST /a%2Fb?c=d HTTP/1.1\r\n")
    assert "Authorization" not in head


async def test_a_header_replaces_an_earlier_one_in_any_letter_case():
    async with Wire(OK) as wire, Client() as client:
        await ask(client, wire.origin, headers={"authorization": "from headers.set", "Authorization": "signed"})
    assert re.findall("(?i)authorization: (.*)\r", wire.seen[0][1]) == ["signed"]


@pytest.mark.parametrize("status", [99, 101])
async def test_a_status_that_promises_no_other_is_not_waited_out(status):
    async with Wire(b"HTTP/1.1 %03d Odd\r\nContent-Length: 0\r\n\r\n" % status) as wire, Client() as client:
        assert await asyncio.wait_for(ask(client, wire.origin), 5) == (status, b"")


async def test_a_get_is_made_again_when_a_new_connection_is_lost():
    async with Wire(HANG_UP, OK) as wire, Client() as client:
        assert await ask(client, wire.origin, "GET") == (200, b"ok")


@pytest.mark.parametrize("cause", ["a bad chunk", "our close"])
async def test_a_reader_does_not_wait_on_a_connection_that_is_gone(cause):
    async with Wire(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n") as wire, Client() as client:
        with contextlib.closing(await client.request(wire.origin, "GET", "/", {})) as response:
            reading = asyncio.create_task(response.content.readany())
            await asyncio.sleep(0)
            if cause == "our close":
                response.close()
            else:
                wire.writers[0].write(b"not a size\r\n")
            await until(reading.done)
    assert isinstance(reading.exception(), BROKEN)


LARGE = bytes(1 << 20)
LARGE_PACKED = gzip.compress(LARGE, mtime=0)
LARGE_REPLIES = {
    "compressed": b"Content-Encoding: gzip\r\nContent-Length: %d\r\n\r\n%b" % (len(LARGE_PACKED), LARGE_PACKED),
    "chunked": b"Transfer-Encoding: chunked\r\n\r\n" + b"400\r\n%b\r\n" % LARGE[:1024] * 1024 + b"0\r\n\r\n",
    "to the close": b"\r\n" + LARGE,
}


@pytest.mark.parametrize("form", LARGE_REPLIES)
@pytest.mark.parametrize("reader", ["slow", "cut short", "gone"])
def test_a_tls_close_loses_nothing_that_came_before_it(form, reader):
    """On uvloop, as the gateway runs."""
    authority, own, trusting = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), ssl.create_default_context()
    authority.issue_cert("127.0.0.1").configure_cert(own)
    authority.configure_trust(trusting)
    reply = b"HTTP/1.1 200 OK\r\n" + LARGE_REPLIES[form]

    async def answer(incoming, writer):
        await incoming.readuntil(b"\r\n\r\n")
        writer.write(reply[:-20] if reader == "cut short" else reply)
        writer.close()

    async def read_slowly(response):
        size = 0
        while chunk := await response.content.readany():
            size += len(chunk)
            await asyncio.sleep(0.03)
        return size

    async def run():
        async with await asyncio.start_server(answer, "127.0.0.1", 0, ssl=own) as server, Client() as client:
            origin = Origin(f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}", trusting)
            with contextlib.closing(await client.request(origin, "GET", "/", {})) as response:
                protocol = response._connection.protocol
                if reader == "gone":
                    await asyncio.sleep(0.3)
                elif reader == "slow":
                    assert await read_slowly(response) == len(LARGE)
                elif form == "to the close":
                    assert await read_slowly(response) == len(LARGE) - 20
                else:
                    with pytest.raises(BROKEN):
                        await read_slowly(response)
            await until(protocol.closed.done)
            await until(lambda: not client.pool.idle_since)

    uvloop.run(run())
