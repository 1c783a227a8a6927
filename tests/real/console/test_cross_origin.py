"""A page in Chromium calls the gateway from another origin."""

import hashlib

from aiohttp import web

from tests.inbound.test_network import held_stream
from tests.support.browser import open_page
from tests.support.upstream import Upstream, frames, send


async def test_a_page_on_another_origin_streams_and_can_read_a_401(start_gateway):
    script = """async ([url, call, key]) => {
        const post = (more) => fetch(url, {
            method: "POST", body: JSON.stringify(call),
            headers: {"Content-Type": "application/json", "A2A-Version": "1.0", ...more},
        });
        const refused = await post({});
        const admitted = await post({Authorization: `Bearer ${key}`});
        const reader = admitted.body.pipeThrough(new TextDecoderStream()).getReader();
        const first = (await reader.read()).value;
        await goOn();
        let rest = "";
        for (let part; !(part = await reader.read()).done;) rest += part.value;
        const {error} = await refused.json();
        return [refused.status, refused.headers.get("WWW-Authenticate"), error.code, first, rest];
    }"""
    async with (
        Upstream(card={"name": "a"}) as upstream,
        Upstream(answer=lambda _: web.Response(text="<p>app", content_type="text/html")) as site,
        open_page() as page,
    ):
        go_on = held_stream(upstream)
        auth = {"api_keys": [{"name": "page", "sha256": hashlib.sha256(b"page-key").hexdigest()}]}
        config = {"auth": auth, "cors": {"origins": [site.origin]}, "agents": {"a": upstream.agent(scopes=[])}}
        gateway = await start_gateway(config)
        await page.expose_function("goOn", lambda: go_on.set())
        await page.goto(site.url)
        status, challenge, code, first, rest = await page.evaluate(
            script, [gateway.url, send("1.0", stream=True), "page-key"]
        )
    assert (status, challenge.split()[0], code) == (401, "Bearer", -31401)
    states = [it["result"]["task"]["status"]["state"] for it in frames(first + rest)]
    assert states == ["TASK_STATE_WORKING", "TASK_STATE_COMPLETED"]
