"""What goes beyond core A2A: payments, reply headers, and the methods that extensions add."""

import asyncio
import base64
import json
import uuid
from types import SimpleNamespace

import grpc
import pytest
from a2a.types import a2a_pb2, a2a_pb2_grpc
from aiohttp import web

from tests.guarantees.stage import Stage, facts, shared, shared_loop, summary
from tests.support.processes import free_port
from tests.support.upstream import SSE, V1, Upstream, frames, rpc, send, until

pytestmark = shared_loop
ORIGIN = "https://app.example"
KEY = "upstream-key-0123456789"


@shared
async def site(tmp_path_factory):
    async with Upstream() as upstream:
        methods = ["tasks/search"]
        credentials = {"type": "bearer", "token": KEY}
        agents = {
            "a": upstream.agent(extension_methods=methods, headers={"return": ["X-Cost"]}, credentials=credentials),
            "plain": upstream.agent(),
            "scoped": upstream.agent(extension_methods=methods, scopes=["admin"]),
            "limited": upstream.agent(extension_methods=methods, rate_limit={"per_minute": 1}),
            "rest": upstream.agent(extension_methods=methods, binding="rest"),
            "keyed-url": upstream.agent(url=f"{upstream.url}?code={KEY}"),
            "metered": upstream.agent(quota={"per_day": 1}),
        }
        address = f"127.0.0.1:{free_port()}"
        config = {"agents": agents, "cors": {"origins": [ORIGIN]}, "grpc": {"listen": address}}
        async with Stage(tmp_path_factory.mktemp("extensions"), config) as stage:
            yield SimpleNamespace(stage=stage, call=stage.call, upstream=upstream, grpc=address)


@pytest.fixture
def script(site, monkeypatch):
    site.upstream.calls.clear()
    return lambda answer: monkeypatch.setattr(site.upstream, "answer", answer)


def paywall(upstream):
    async def answer(call):
        if call.headers.get("PAYMENT-SIGNATURE") != "cGFpZA==":
            return web.json_response({}, status=402, headers={"PAYMENT-REQUIRED": "cHJpY2U="})
        body, receipt = (
            call.result({"task": upstream.task(call.json["id"], call.json["id"])}),
            {"PAYMENT-RESPONSE": "b2s="},
        )
        if call.json["method"] == "SendMessage":
            return web.json_response(body, headers=receipt)
        return web.Response(text=f"data: {json.dumps(body)}\n\n", headers=SSE | receipt)

    return answer


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("version", ["0.3", "1.0"])
async def test_a_caller_gets_the_price_pays_and_gets_the_receipt(site, script, version, stream):
    script(paywall(site.upstream))
    body = send(version, stream=stream)
    asked = await site.call("alice", "plain", body)
    assert summary(asked) == (402, "PAYMENT_REQUIRED", "not_sent")
    assert (asked.error["code"], asked.headers["PAYMENT-REQUIRED"]) == (-31402, "cHJpY2U=")
    line = await site.stage.logged(facts(asked)["requestId"])
    assert (line["outcome"], line["level"]) == ("refused", "info")
    paid = await site.call("alice", "plain", body, headers={"PAYMENT-SIGNATURE": "cGFpZA=="})
    assert (paid.status, paid.headers["PAYMENT-RESPONSE"], "PAYMENT-REQUIRED" in paid.headers) == (200, "b2s=", False)
    assert paid.result


PAID, PAID_V1 = {"PAYMENT-SIGNATURE": "cGFpZA=="}, {"X-PAYMENT": "cGFpZA=="}
PRICE, RECEIPT = {"PAYMENT-REQUIRED": "cHJpY2U="}, {"PAYMENT-RESPONSE": "bm8="}


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("sent", "answered", "delivery"),
    [
        ({}, PRICE, "not_sent"),
        ({}, {}, "not_sent"),
        (PAID, PRICE, "not_sent"),
        (PAID, RECEIPT, "unknown"),
        (PAID, PRICE | RECEIPT, "unknown"),
        (PAID, {}, "unknown"),
        (PAID_V1, {}, "unknown"),
        ({}, {"X-PAYMENT-RESPONSE": "bm8="}, "unknown"),
    ],
)
async def test_a_402_that_may_follow_the_work_lets_no_keyed_retry_run(site, script, sent, answered, delivery, stream):
    script(lambda _: web.json_response({}, status=402, headers=answered))
    body, key = send("1.0", stream=stream), {"Idempotency-Key": uuid.uuid4().hex}
    first = await site.call("alice", "plain", body, headers=sent | key)
    assert summary(first) == (402, "PAYMENT_REQUIRED", delivery)
    assert answered.items() <= first.headers.items()
    script(paywall(site.upstream))
    again = await site.call("alice", "plain", body, headers=PAID | key)
    assert (again.status, len(site.upstream.calls)) == ((200, 2) if delivery == "not_sent" else (409, 1))


@pytest.mark.parametrize("stream", [False, True])
async def test_after_a_failed_settlement_a_send_with_no_key_pays_again(site, script, stream):
    script(lambda _: web.json_response({}, status=402, headers=RECEIPT))
    body = send("1.0", stream=stream)
    await site.call("alice", "plain", body, headers=PAID)
    script(paywall(site.upstream))
    assert (await site.call("alice", "plain", body, headers=PAID)).headers["PAYMENT-RESPONSE"] == "b2s="
    assert [it.json["method"] for it in site.upstream.calls] == [body["method"]] * 2


@pytest.mark.parametrize("stream", [False, True])
async def test_a_replayed_send_gets_the_first_receipt_and_pays_nothing(site, script, stream):
    script(paywall(site.upstream))
    body, headers = send("1.0", stream=stream), PAID | {"Idempotency-Key": uuid.uuid4().hex}
    first, again = [await site.call("alice", "plain", body, headers=headers) for _ in range(2)]
    assert (again.result, again.headers["Idempotent-Replayed"]) == (first.result, "true")
    assert (again.headers["PAYMENT-RESPONSE"], len(site.upstream.calls)) == ("b2s=", 1)


async def test_the_gateways_own_reads_spend_no_payment_and_return_no_headers(site, script):
    task_id = uuid.uuid4().hex

    def answer(call):
        if call.json["method"] == "GetTask":
            return web.json_response(call.result(site.upstream.task(task_id, task_id)), headers={"X-Cost": "0"})
        running = site.upstream.task(task_id, task_id, "working")
        return web.json_response(call.result({"task": running}), headers={"X-Cost": "3"})

    script(answer)
    sent = await site.call("alice", "a", send("1.0"), headers=PAID)
    assert (sent.result["task"]["status"]["state"], sent.headers["X-Cost"]) == ("TASK_STATE_COMPLETED", "3")
    read = await site.call("alice", "a", rpc("GetTask", {"id": task_id}), headers=PAID)
    assert read.headers["X-Cost"] == "0"
    assert ["PAYMENT-SIGNATURE" in it.headers for it in site.upstream.calls] == [True, False, True]


async def test_a_price_does_not_quote_the_key_in_the_agents_url(site, script):
    def answer(call):
        price = json.dumps({"x402Version": 2, "resource": {"url": str(call.request.url)}})
        return web.json_response(
            {}, status=402, headers={"PAYMENT-REQUIRED": base64.b64encode(price.encode()).decode()}
        )

    script(answer)
    price = (await site.call("alice", "keyed-url", send())).headers["PAYMENT-REQUIRED"]
    url = f"{site.upstream.url}?code=[hidden]"
    assert json.loads(base64.b64decode(price, validate=True)) == {"x402Version": 2, "resource": {"url": url}}


async def test_the_headers_of_a_reply_with_another_callers_task_do_not_return(site, script):
    task = site.upstream.task(uuid.uuid4().hex, uuid.uuid4().hex)
    script(lambda call: web.json_response(call.result({"task": task}), headers={"X-Cost": "3"}))
    mine, other = [await site.call(caller, "a", send("1.0")) for caller in ("bob", "alice")]
    assert (mine.headers["X-Cost"], other.status, "X-Cost" in other.headers) == ("3", 502, False)


async def test_rest_and_grpc_callers_get_the_price(site, script):
    script(paywall(site.upstream))
    asked = await site.call("alice", "plain", send("1.0")["params"], "/message:send", V1)
    assert (asked.status, asked.error["status"]) == (402, "FAILED_PRECONDITION")
    assert asked.headers["PAYMENT-REQUIRED"] == "cHJpY2U="
    async with grpc.aio.insecure_channel(site.grpc) as channel:
        message = a2a_pb2.Message(message_id="m", role=a2a_pb2.ROLE_USER, parts=[a2a_pb2.Part(text="hi")])
        request = a2a_pb2.SendMessageRequest(tenant="plain", message=message)
        with pytest.raises(grpc.aio.AioRpcError) as refused:
            await a2a_pb2_grpc.A2AServiceStub(channel).SendMessage(request, metadata=[("x-api-key", "key-alice")])
    assert refused.value.code() == grpc.StatusCode.FAILED_PRECONDITION
    assert refused.value.trailing_metadata()["payment-required"] == "cHJpY2U="


async def test_being_asked_to_pay_spends_no_quota(site, script):
    script(paywall(site.upstream))
    assert (await site.call("alice", "metered", send())).status == 402

    async def paid():
        return (await site.call("alice", "metered", send(), headers={"PAYMENT-SIGNATURE": "cGFpZA=="})).status == 200

    await until(paid)


async def test_the_first_version_of_x402_keeps_its_body_and_headers(site, script):
    price = {"x402Version": 1, "error": f"{KEY} must pay", "accepts": [{"scheme": "exact", "maxAmountRequired": "1"}]}
    script(lambda _: web.json_response(price, status=402, headers={"X-PAYMENT-RESPONSE": "bm8="}))
    asked = await site.call("alice", "a", send(), headers={"X-PAYMENT": "cGFpZA=="})
    assert (asked.status, asked.json) == (402, {**price, "error": "[hidden] must pay"})
    assert (site.upstream.calls[0].headers["X-PAYMENT"], asked.headers["X-PAYMENT-RESPONSE"]) == ("cGFpZA==", "bm8=")


async def test_a_browser_may_send_a_payment_and_read_the_returned_headers(site, script):
    asking = {"Origin": ORIGIN, "Access-Control-Request-Headers": "payment-signature"}
    preflight = await site.call(None, "a", headers=asking, method="OPTIONS")
    assert preflight.headers["Access-Control-Allow-Headers"] == "payment-signature"
    script(paywall(site.upstream))
    exposed = (await site.call("alice", "a", send(), headers={"Origin": ORIGIN})).headers[
        "Access-Control-Expose-Headers"
    ]
    assert {"PAYMENT-REQUIRED", "PAYMENT-RESPONSE", "X-PAYMENT-RESPONSE", "X-Cost"} <= set(exposed.split(", "))


async def test_only_listed_headers_return_and_never_with_a_credential(site, script):
    headers = {"x-cost": f"3 for {KEY}", "X-Internal": "1"}
    script(lambda call: web.json_response(site.upstream.complete(call), headers=headers))
    listed, unlisted = [(await site.call("alice", agent, send())).headers for agent in ("a", "plain")]
    assert (listed["X-Cost"], "X-Internal" in listed, "X-Cost" in unlisted) == ("3 for [hidden]", False, False)


async def test_the_headers_of_a_reply_to_another_request_do_not_return(site, script):
    await site.call("bob", "a", send())
    other = site.upstream.calls[0].result({"task": site.upstream.task()})
    script(lambda _: web.json_response(other, headers={"X-Cost": "3", "PAYMENT-RESPONSE": "b2s="}))
    reply = await site.call("alice", "a", send())
    assert (reply.status, "X-Cost" in reply.headers, "PAYMENT-RESPONSE" in reply.headers) == (502, False, False)


@pytest.mark.parametrize("headers", [{}, V1])
@pytest.mark.parametrize("value", [{"kind": "task", "task_id": [1.5, None]}, [1, "two"], None])
async def test_an_extensions_params_and_result_pass_untranslated(site, script, headers, value):
    script(lambda call: call.result(value))
    body = rpc("tasks/search", value)
    reply = await site.call("alice", "a", body, headers=headers)
    assert reply.json == {"jsonrpc": "2.0", "id": body["id"], "result": value}
    [got] = site.upstream.calls
    assert (got.json["method"], got.json.get("params"), "params" in got.json) == ("tasks/search", value, bool(value))
    assert got.headers["Authorization"] == f"Bearer {KEY}"
    assert (await site.stage.logged(reply.headers["X-Request-Id"]))["method"] == "tasks/search"


async def test_an_extensions_error_is_the_agents_own_without_the_credential(site, script):
    script(lambda call: call.error(-32050, f"no index for {KEY}", data={"a": 1}))
    reply = await site.call("alice", "a", rpc("tasks/search", {}))
    assert reply.error == {"code": -32050, "message": "no index for [hidden]", "data": {"a": 1}}


async def test_an_extension_passes_only_after_authentication_scopes_and_limits(site, script):
    script(lambda call: call.result({}))
    calls = [
        (None, "a"),
        ("alice", "scoped"),
        ("alice", "limited"),
        ("alice", "limited"),
        ("alice", "plain"),
        ("alice", "rest"),
    ]
    replies = [await site.call(caller, agent, rpc("tasks/search", {})) for caller, agent in calls]
    replies.append(await site.call("alice", "a", rpc("tasks/other", {})))
    codes = [it.json.get("error", {}).get("code") for it in replies]
    assert (codes, len(site.upstream.calls)) == ([-31401, -31403, None, -31429, -32601, -32004, -32601], 1)


async def test_a_second_method_key_cannot_smuggle_a_core_method(site, script):
    script(lambda call: call.result({}))
    await site.call(
        "alice", "a", b'{"jsonrpc":"2.0","id":1,"method":"GetTask","Method":"GetTask","method":"tasks/search"}'
    )
    assert b"GetTask" not in site.upstream.calls[0].body


async def test_an_extension_streams_each_event_as_it_comes_and_ends_with_its_caller(site, script):
    async def answer(call):
        await call.open_stream({"hit": 1})
        await asyncio.Event().wait()

    script(answer)
    body = rpc("tasks/search", {})
    async with site.stage.http.post(f"{site.stage.url}/agents/a", json=body, headers={"X-API-Key": "key-bob"}) as reply:
        first = await reply.content.readuntil(b"\n\n")
    assert frames(first.decode()) == [{"jsonrpc": "2.0", "id": body["id"], "result": {"hit": 1}}]
    await until(lambda: site.upstream.open == 0)


@pytest.mark.parametrize("cut", [False, True])
async def test_an_extensions_stream_is_never_resumed(site, script, cut):
    async def answer(call):
        stream = await call.open_stream(1, [2])
        if cut:
            call.request.transport.close()
        return stream

    script(answer)
    events = (await site.call("alice", "a", rpc("tasks/search", {}))).events
    assert [it.get("result") or it["error"]["data"]["delivery"] for it in events] == [1, [2], "unknown"][: 2 + cut]
    assert len(site.upstream.calls) == 1


async def test_a_stream_that_cannot_be_resumed_without_paying_ends_at_once(site, script):
    async def answer(call):
        if call.json["method"] != "SendStreamingMessage":
            return web.json_response({}, status=402)
        return await call.open_stream({"task": site.upstream.task("unpaid", "unpaid", "working")})

    script(answer)
    reply = await site.call("alice", "plain", send("1.0", stream=True))
    assert (reply.error["code"], facts(reply)["delivery"], facts(reply)["taskId"]) == (-31402, "unknown", "unpaid")
    assert len(site.upstream.calls) == 2
