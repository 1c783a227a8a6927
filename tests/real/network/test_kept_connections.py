"""Real servers' idle closes, behind a relay that makes the moment in which a request can cross one 200 ms wide."""

import asyncio
import contextlib
import json
import shutil

import aiohttp
import pytest
import trustme

from benchmarks.relay import Relay
from gateway.outbound.client import Client
from gateway.outbound.errors import ConnectionLost
from gateway.outbound.origins import Origin
from tests.interop.environments import environment
from tests.outbound.wire import read_all
from tests.support.processes import Server, free_port
from tests.support.upstream import ask, send

ROUND_TRIP = 0.2
IDLE = {"nginx": 3, "uvicorn": 4, "node": 3}
MESSAGE = {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "ok"}]}
REPLY = json.dumps({"jsonrpc": "2.0", "id": 1, "result": {"message": MESSAGE}})
ASGI = """
async def app(scope, receive, send):
    await receive()
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"ok"})
"""


def nginx(folder, port, idle, tls=""):
    folders = "".join(f"{it}_temp_path {it}; " for it in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid; events {{ worker_connections 2048; }}
        http {{
            access_log off; keepalive_timeout {idle}; default_type application/json; {folders}
            server {{ listen 127.0.0.1:{port} {tls}; return 200 '{REPLY}'; }}
        }}""")
    return [shutil.which("nginx") or "/usr/sbin/nginx", "-p", folder, "-e", "stderr", "-c", "nginx.conf"]


def uvicorn(folder, port, idle):
    (folder / "plain.py").write_text(ASGI)
    options = ["--port", port, "--timeout-keep-alive", idle, "--lifespan", "off", "--no-access-log"]
    return [environment("python-1.0") / "bin/python", "-m", "uvicorn", "plain:app", *options]


def node(folder, port, idle):
    server = f"require('http').createServer({{keepAliveTimeout: {idle * 1000}}}, (_, reply) => reply.end('ok'))"
    return ["node", "-e", f"{server}.listen({port}, '127.0.0.1')"]


@contextlib.asynccontextmanager
async def far_away(server_port, scheme="http"):
    relay, port = Relay(server_port, ROUND_TRIP), free_port()
    with contextlib.closing(await relay.listen(port)):
        yield relay, f"{scheme}://127.0.0.1:{port}/"


async def post(session, url):
    if isinstance(session, Client):
        reply = await session.request(Origin(url.rstrip("/")), "POST", "/", {}, b"{}")
        await read_all(reply)
    else:
        reply = await session.post(url, data=b"{}")
        await reply.read()
    return reply.status


async def post_after(pauses, session, url):
    """How many of the calls were lost."""
    lost = 0
    for pause in pauses:
        await asyncio.sleep(pause)
        try:
            assert await post(session, url) == 200
        except (aiohttp.ClientConnectionError, ConnectionLost):
            lost += 1
    return lost


async def sweep(open_one, url, first, up_to):
    """Sessions that pause for `first`, then twice for each time up to `up_to`. How many calls were lost."""

    async def one(pause):
        async with open_one() as session:
            return await post_after([0, *first, pause, pause], session, url)

    return sum(await asyncio.gather(*(one(step / 20) for step in range(10, int(up_to * 20)))))


@pytest.mark.parametrize("program", [nginx, uvicorn, node])
async def test_calls_share_connections_and_none_crosses_a_close(program, tmp_path):
    port, idle = free_port(), IDLE[program.__name__]
    past = idle + 1.3  # Node closes a second later than it says
    with Server(program(tmp_path, port, idle), port, tmp_path):
        async with far_away(port) as (_, url), far_away(port) as (counted, own_url), Client() as session:
            unguarded, *lost = await asyncio.gather(
                sweep(aiohttp.ClientSession, url, [], past),
                sweep(Client, url, [], past),
                sweep(Client, url, [past], past),
                post_after([0, past, *[1.3] * 5], session, own_url),
            )
    assert unguarded, "a client that takes no care lost nothing, so the sweep missed the close"
    assert lost == [0, 0, 0]
    assert counted.connections == 2


async def test_a_timeout_that_is_shortened_is_learnt_from_its_first_close(tmp_path):
    port = free_port()

    async def one(session, url, pause):
        return await post_after([0, 2.5, pause, pause], session, url)

    async with far_away(port) as (_, url), contextlib.AsyncExitStack() as stack:
        sessions = [await stack.enter_async_context(Client()) for _ in range(20)]
        with Server(nginx(tmp_path, port, "75 75"), port, tmp_path):
            await asyncio.gather(*(post_after([0, 4], it, url) for it in sessions))
            await asyncio.sleep(4)
        with Server(nginx(tmp_path, port, 2), port, tmp_path):
            await asyncio.sleep(1)  # for the closes to pass the relay
            lost = await asyncio.gather(*(one(it, url, 1.5 + n / 30) for n, it in enumerate(sessions)))
    assert not any(lost)


async def test_sends_a_minute_apart_share_a_tls_connection_to_a_server_that_announces_nothing(
    tmp_path, start_gateway, http
):
    port, authority = free_port(), trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "own.pem")
    tls = "ssl; ssl_certificate own.pem; ssl_certificate_key own.pem"
    with Server(nginx(tmp_path, port, 75, tls), port, tmp_path):
        async with far_away(port, "https") as (relay, url):
            agent = {"url": url, "version": "1.0", "tls": {"ca_file": str(tmp_path / "ca.pem")}}
            gateway, opened = await start_gateway({"agents": {"a": agent}}), []
            for pause in (0, 60, 60):
                await asyncio.sleep(pause)
                assert (await ask(http, gateway.url, send())).result["parts"][0]["text"] == "ok"
                opened.append(relay.connections)
    assert opened[2] == opened[1]
