import asyncio

import pytest
from aiohttp import web

from tests.support.processes import free_port
from tests.support.upstream import Upstream, ask, rpc, send, until

KEY = {"type": "bearer", "token": "upstream-key"}


def card(*interfaces, **capabilities):
    listed = [dict(zip(("url", "protocolVersion", "protocolBinding", "tenant"), it, strict=False)) for it in interfaces]
    return {"name": "a", "supportedInterfaces": listed, "capabilities": capabilities}


@pytest.mark.parametrize(
    ("declared", "path"),
    [
        ("{origin}/declared?x=%2F", "/declared?x=/"),
        ("http://0.0.0.0:1/inner", "/inner"),
        ("http://localhost:1/inner", "/inner"),
        ("https://elsewhere.invalid/inner", "/rpc"),
    ],
)
async def test_auto_takes_the_best_interface_and_never_leaves_the_origin(declared, path, start_gateway, http):
    async with Upstream() as upstream:
        url = declared.format(origin=upstream.origin)
        upstream.card = card((f"{upstream.origin}/old", "0.3"), ("x:1", "1.0", "GRPC"), (url, "1.0", "JSONRPC", "acme"))
        gateway = await start_gateway({"agents": {"a": {"url": upstream.url}}})
        call = send()
        call["params"]["tenant"] = "mine"
        assert (await ask(http, gateway.url, call)).result["kind"] == "task"
        await ask(http, gateway.url, send())
        first = upstream.calls[0]
        assert (first.request.raw_path.replace("%2F", "/"), first.json["params"]["tenant"]) == (path, "acme")
        assert len(upstream.card_fetches) == 1


async def test_a_pinned_url_is_called_byte_for_byte(start_gateway, http):
    async with Upstream() as upstream:
        upstream.card = card((f"{upstream.origin}/declared", "1.0"))
        gateway = await start_gateway({"agents": {"a": upstream.agent(url=f"{upstream.origin}/a%2Fb/./c/?k=%7e")}})
        await ask(http, gateway.url, send())
        assert upstream.calls[0].request.raw_path == "/a%2Fb/./c/?k=%7e"


@pytest.mark.parametrize("shared", [False, True])
async def test_the_card_is_sought_under_the_url_its_parent_and_an_origin_of_its_own(shared, start_gateway, http):
    async with Upstream() as upstream:
        agents = {"a": {"url": f"{upstream.origin}/agents/x/a2a"}} | ({"b": upstream.agent()} if shared else {})
        reply = await ask(http, f"{(await start_gateway({'agents': agents})).url}/agents/a", send())
        assert (reply.status, reply.error["data"]["delivery"]) == (502, "not_sent")
        folders = ["/agents/x/a2a", "/agents/x"] + ([] if shared else [""])
        expected = [f"{it}/.well-known/{name}" for it in folders for name in ("agent-card.json", "agent.json")]
        assert [fetch.request.path for fetch in upstream.card_fetches if "/rpc" not in fetch.request.path][
            : len(expected)
        ] == expected
        assert {it.request.path for it in upstream.card_fetches if "/rpc" not in it.request.path} == set(expected)


async def test_an_agent_that_is_down_at_the_start_is_served_once_it_is_up(start_gateway, http):
    port = free_port()
    gateway = await start_gateway({"agents": {"a": {"url": f"http://127.0.0.1:{port}/rpc"}}})
    reply = await ask(http, gateway.url, send())
    assert (reply.status, str(port) in reply.text) == (502, False)
    assert (await ask(http, gateway.url, send(parts=[]))).error["code"] == -32602
    async with Upstream(
        "0.3", port=port, card={"name": "a", "url": "http://localhost/rpc", "protocolVersion": "0.3.0"}
    ):
        assert "task" in (await ask(http, gateway.url, send("1.0"))).result


async def test_an_upstream_that_refuses_our_version_has_its_card_read_again(start_gateway, http):
    async with Upstream("0.3") as upstream:
        upstream.card = card((upstream.url, "1.0"))
        upstream.answer = lambda call: call.error(-32009)
        gateway = await start_gateway({"agents": {"a": {"url": upstream.url}}})
        assert (await ask(http, gateway.url, send())).status == 502
        await asyncio.sleep(1.1)  # a card that was read within the last second is not read again
        assert (await ask(http, gateway.url, send())).status == 502
        upstream.card, upstream.answer = card((upstream.url, "0.3")), upstream.complete

        async def spoken_to_in_0_3():
            assert (await ask(http, gateway.url, send())).status == 200
            return upstream.calls[-1].headers["A2A-Version"] == "0.3"

        await until(spoken_to_in_0_3)


async def test_what_the_card_does_not_offer_is_refused_here(start_gateway, http):
    async with Upstream("0.3") as upstream:
        upstream.card = card((upstream.url, "0.3"), streaming=False)
        url = (await start_gateway({"agents": {"a": {"url": upstream.url, "push": "relay"}}})).url
        assert (await ask(http, url, rpc("GetExtendedAgentCard", {}))).error["code"] == -32004
        assert (await ask(http, url, rpc("tasks/pushNotificationConfig/list", {"id": "t"}))).error["code"] == -32003
        assert (await ask(http, url, rpc("ListTasks", {}))).error["code"] == -32004
        assert upstream.calls == []


async def test_credentials_go_only_to_the_configured_origin_and_no_redirect_is_followed(start_gateway, http):
    async with Upstream() as upstream, Upstream(card=card()) as other:
        upstream.answer = lambda _: web.Response(status=307, headers={"Location": other.url})
        agent = upstream.agent(credentials=KEY, card={"url": f"{other.origin}/card.json", "public": False})
        url = (await start_gateway({"agents": {"a": agent}})).url
        assert (await ask(http, f"{url}/.well-known/agent.json")).headers["Cache-Control"].startswith("private")
        assert "Authorization" not in other.card_fetches[0].headers
        reply = await ask(http, url, send())
        assert (reply.status, "redirect" in reply.error["message"], other.calls) == (502, True, [])


async def test_cookies_never_pass_between_callers(start_gateway, http):
    async with Upstream("0.3") as upstream:
        upstream.answer = lambda call: web.json_response(upstream.complete(call), headers={"Set-Cookie": "session=one"})
        gateway = await start_gateway({"agents": {"a": upstream.agent(url=f"http://localhost:{upstream.port}/")}})
        replies = [await ask(http, gateway.url, send()) for _ in range(2)]
        assert ("Set-Cookie" in replies[0].headers, "Cookie" in upstream.calls[1].headers) == (False, False)


async def test_auto_keeps_the_configured_query_for_the_card_too_but_a_key_makes_no_card_public(start_gateway, http):
    async with Upstream() as upstream:
        upstream.card = lambda it: (
            card((upstream.url, "1.0")) if "code" in it.request.query else web.Response(status=401)
        )
        agent = {"url": f"{upstream.origin}/a%3Ab?qualifier=prod&code=s3cret"}
        gateway = await start_gateway({"agents": {"a": agent}})
        await ask(http, gateway.url, send())
        fetched = [it.request.raw_path for it in upstream.card_fetches]
        assert fetched[0] == "/a%3Ab/.well-known/agent-card.json?qualifier=prod"
        assert fetched[-1] == f"{fetched[0]}&code=s3cret"
        assert upstream.calls[0].request.raw_path == "/rpc?qualifier=prod&code=s3cret"
        reply = await ask(http, f"{gateway.url}/.well-known/agent-card.json")
        assert reply.headers["Cache-Control"].startswith("private")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("said", "spoken"), [("0.3", "1.0"), ("1.0", "0.3")])
async def test_a_card_that_names_the_wrong_dialect_costs_one_request(said, spoken, stream, start_gateway, http):
    def answer(call):
        known = call.headers["A2A-Version"] == spoken and "message" in call.json["params"]
        return upstream.complete(call) if known else call.error(-32601)

    async with Upstream(spoken, answer) as upstream:
        upstream.card = card((upstream.url, said), streaming=True)
        url = (await start_gateway({"agents": {"a": {"url": upstream.url}}})).url
        assert (await ask(http, url, send(stream=stream))).result
        assert (await ask(http, url, rpc("tasks/cancel", {"id": "t"}))).error["code"] == -32601
        assert (await ask(http, url, send(stream=stream))).result
        sends = [it.headers["A2A-Version"] for it in upstream.calls if "message" in it.json["params"]]
        assert (sends, len(upstream.card_fetches)) == ([said, spoken, spoken], 1)


async def test_a_card_is_fetched_before_the_first_call(start_gateway):
    async with Upstream(card=card()) as upstream:
        await start_gateway({"agents": {"a": {"url": upstream.url}}})
        await until(lambda: upstream.card_fetches)
