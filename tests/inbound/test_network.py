"""TLS on both sides, proxies in front and behind, and pages on other origins."""

import asyncio
import shutil
import signal
import ssl

import aiohttp
import pytest
import trustme
from aiohttp import web

from tests.support.processes import Server, free_port
from tests.support.upstream import Upstream, ask, frames, send, until

CARD = "/agents/a/.well-known/agent-card.json"
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr; events {{}}
http {{
  access_log off; client_body_temp_path t; proxy_temp_path t; fastcgi_temp_path t; uwsgi_temp_path t; scgi_temp_path t;
  server {{
    listen 127.0.0.1:{port} ssl; ssl_certificate {cert}; ssl_certificate_key {cert};
    location /ai/ {{
      proxy_pass {target}; proxy_http_version 1.1;
      proxy_set_header X-Forwarded-Proto $scheme; proxy_set_header X-Forwarded-Host $http_host;
      proxy_set_header X-Forwarded-Prefix /ai; proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
    }}
  }}
}}
"""


class Authority:
    def __init__(self, folder):
        self.ca, self.file = trustme.CA(), str(folder / f"ca-{id(self)}.pem")
        self.ca.cert_pem.write_to_path(self.file)
        self.trust = ssl.create_default_context(cafile=self.file)

    def issue(self, path):
        self.ca.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(path)
        return str(path)


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


@pytest.fixture
async def upstream():
    async with Upstream(card={"name": "a"}) as agent:
        yield agent


def held_stream(upstream):
    """Makes the upstream send one event, and the last only when the returned event is set."""
    go_on = asyncio.Event()

    async def answer(call):
        await call.open_stream({"task": upstream.task(state="working")})
        await go_on.wait()
        await call.emit({"task": upstream.task()})
        return call.stream

    upstream.answer = answer
    return go_on


@pytest.mark.parametrize("setup", ["trusted_proxies", "public_url, path taken off", "public_url, path left on"])
async def test_behind_nginx_cards_are_right_and_streams_unbuffered(
    setup, start_gateway, upstream, authority, http, tmp_path
):
    port = free_port()
    public = f"https://127.0.0.1:{port}/ai"
    setting = {"trusted_proxies": ["127.0.0.0/8"]} if setup == "trusted_proxies" else {"public_url": f"{public}/"}
    gateway = await start_gateway({"agents": {"a": upstream.agent()}, **setting})
    target = gateway.url if setup.endswith("left on") else f"{gateway.url}/"
    (tmp_path / "nginx.conf").write_text(
        NGINX.format(port=port, cert=authority.issue(tmp_path / "n.pem"), target=target)
    )
    program = shutil.which("nginx") or shutil.which("nginx", path="/usr/sbin")
    with Server([program, "-p", tmp_path, "-e", "stderr", "-c", "nginx.conf"], port, tmp_path):
        url = (await ask(http, public + CARD, ssl=authority.trust)).json["url"]
        assert url == f"{public}/agents/a"
        go_on = held_stream(upstream)
        async with http.post(url, json=send(stream=True), ssl=authority.trust) as reply, asyncio.timeout(20):
            assert frames((await reply.content.readuntil(b"\n\n")).decode())[0]["result"]["kind"] == "task"
            go_on.set()
            assert frames((await reply.content.read()).decode())[0]["result"]["final"]


@pytest.mark.parametrize("trusted", [False, True])
async def test_forwarding_headers_count_only_from_a_trusted_proxy(trusted, start_gateway, upstream, http):
    gateway = await start_gateway({"agents": {"a": upstream.agent()}, "trusted_proxies": ["127.0.0.1"] * trusted})
    forwarded = {"Forwarded": 'for=1.1.1.1;host=forged.test, for="[2001:db8::1]:4711";proto=https;host=front.test'}
    card = (await ask(http, gateway.url + CARD, headers=forwarded)).json
    assert card["url"] == ("https://front.test" if trusted else gateway.url) + "/agents/a"
    lines = await until(lambda: [line for line in gateway.log() if "address" in line])
    assert lines[0]["address"] == ("2001:db8::1" if trusted else "127.0.0.1")
    odd = (await ask(http, gateway.url + CARD, headers={"Host": 'x"/><script>', "X-Forwarded-Prefix": "/../x"})).json
    assert odd["url"] == f"{gateway.url}/agents/a"


async def test_our_own_certificate_is_renewed_without_a_restart(start_gateway, upstream, authority, http, tmp_path):
    path = authority.issue(tmp_path / "own.pem")
    gateway = await start_gateway({"agents": {"a": upstream.agent()}, "tls": {"cert_file": path, "key_file": path}})
    root = gateway.url.replace("http:", "https:")
    assert (await ask(http, root + CARD, ssl=authority.trust)).json["url"] == f"{root}/agents/a"
    renewed = Authority(tmp_path)
    renewed.issue(path)
    gateway.process.send_signal(signal.SIGHUP)
    await until(lambda: "reloaded" in gateway.output())
    assert (await ask(http, root + CARD, ssl=renewed.trust)).status == 200


async def test_an_upstream_with_a_private_ca_and_client_certificates(start_gateway, authority, http, tmp_path):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=authority.file)
    context.load_cert_chain(authority.issue(tmp_path / "server.pem"))
    context.verify_mode = ssl.CERT_REQUIRED
    async with Upstream("0.3", ssl=context) as upstream:
        trusting = {"ca_file": authority.file}
        agents = {
            "both": upstream.agent(tls=trusting | {"cert_file": authority.issue(tmp_path / "client.pem")}),
            "nameless": upstream.agent(tls=trusting),
            "distrustful": upstream.agent(),
        }
        root = (await start_gateway({"agents": agents})).url
        assert [(await ask(http, f"{root}/agents/{name}", send())).status for name in agents] == [200, 502, 502]
        assert len(upstream.calls) == 1


async def test_calls_go_through_the_agents_proxy(start_gateway, upstream, http):
    async def forward(call):
        reply = await ask(http, str(call.request.url), call.body, {"A2A-Version": "1.0"})
        return web.Response(text=reply.text)

    async with Upstream(answer=forward) as proxy:
        defaults = {"proxy_url": f"http://user:secret@127.0.0.1:{proxy.port}"}
        gateway = await start_gateway({"defaults": defaults, "agents": {"a": upstream.agent()}})
        assert (await ask(http, gateway.url, send())).result["kind"] == "task"
        assert proxy.calls[0].headers["Proxy-Authorization"] == aiohttp.encode_basic_auth("user", "secret")


async def test_a_page_on_an_unlisted_origin_cannot_use_an_open_gateway(start_gateway, upstream, http):
    gateway = await start_gateway({"agents": {"a": upstream.agent()}, "cors": {"origins": ["https://App.example/"]}})
    for origin in ("https://other.example", "null"):
        reply = await ask(http, gateway.url, send(), {"Origin": origin, "Content-Type": "text/plain"})
        assert (reply.status, "Access-Control-Allow-Origin" in reply.headers, upstream.calls) == (403, False, [])
    assert (await ask(http, gateway.url, send(), {"Origin": "https://app.example"})).status == 200
