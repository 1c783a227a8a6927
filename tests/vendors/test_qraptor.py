"""`examples/qraptor.yaml` before the qRaptor stand-in."""

import asyncio
import json

import pytest

from tests.interop import views
from tests.interop.callers import JS_V10, PYTHON_V03, PYTHON_V10, PYTHON_V10_REST
from tests.interop.parsers import complaints
from tests.interop.webhooks import TOKEN, Webhook
from tests.interop.wire import Wire, api_key, send_v0_3, send_v1_0
from tests.vendors.qraptor import AGENT_ID, KEY, QRaptor, answer_to
from tests.vendors.shipped import on_loopback

SLOW = "July, slowly"


@pytest.fixture
async def qraptor():
    async with QRaptor() as qraptor:
        yield qraptor


@pytest.fixture
def overrides():
    """Agent keys that differ from the example's."""
    return {}


@pytest.fixture
async def gateway(qraptor, overrides, start_gateway):
    config, options = on_loopback("qraptor.yaml", {"https://your-deployment.qraptor.app": qraptor.url})
    config["agents"]["revenue"] |= overrides
    return await start_gateway(config | {"push": {"allow_hosts": ["127.0.0.1"]}}, **options)


@pytest.fixture
def wire(gateway, http):
    def wire(version=None, name="helpdesk", path="/agents/revenue/a2a"):
        return Wire(http, gateway.url + path, api_key(name)[0], version)

    return wire


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.01)


async def start_slow_task(wire):
    params = send_v1_0(SLOW) | {"configuration": {"returnImmediately": True}}
    return (await wire.call("SendMessage", params)).result["task"]["id"]


async def test_work_iqs_client_flow_streams_from_qraptor(wire, qraptor, gateway):
    """Read the card's `url` with no version header, then post 1.0 to it, as Microsoft's raw sample does."""
    card = (await wire(path="/a2a/revenue").card()).body
    assert card["capabilities"]["streaming"] and qraptor.url not in json.dumps(card)
    client = wire("1.0", path=card["url"].removeprefix(gateway.url))
    location = {"Location": {"timeZoneOffset": -480, "timeZone": "America/Los_Angeles"}}

    stream = client.stream("SendStreamingMessage", send_v1_0(SLOW, metadata=location))
    results = [await anext(stream) for _ in range(3)]
    assert "artifactUpdate" in results[-1], "the first delta arrives while the agent still works"
    qraptor.proceed.set()
    results += [result async for result in stream]

    events = [*map(views.read_v1_0, results)]
    (run,) = qraptor.runs.values()
    assert (events[0].kind, events[-1].state, views.assemble(events)) == ("task", "completed", answer_to(SLOW))
    assert {(event.task_id, event.context_id) for event in events} == {(run.id, run.context_id)}
    assert await asyncio.to_thread(complaints, "1.0", [("StreamResponse", result) for result in results]) == []
    (call,) = qraptor.calls
    assert (call.path, call.params["message"]["metadata"]) == (f"/agents/{AGENT_ID}/a2a/v0.3", location)
    assert call.headers["Authorization"] == f"Bearer {KEY}"


async def test_released_sdks_stream_and_answer_an_approval(gateway, clients):
    def converse(kind):
        url, key = f"{gateway.url}/agents/revenue", api_key("helpdesk")[0]
        caller = clients.connect(kind, url, token=key, scheme="apiKey")
        events = list(caller.stream("July"))
        assert views.assemble(events) == answer_to("July")
        if kind == PYTHON_V03:
            assert caller.read(events[-1].json["assembled"]).text == answer_to("July")
        asked = caller.send("a refund", contextId=events[0].context_id)
        assert (asked.state, asked.status_text) == ("input-required", "Approve?")
        done = caller.send("Approved", taskId=asked.task_id, contextId=asked.context_id)
        assert (done.task_id, done.state, done.text) == (asked.task_id, "completed", answer_to("Approved"))

    for kind in (PYTHON_V03, PYTHON_V10, PYTHON_V10_REST, JS_V10):
        await asyncio.to_thread(converse, kind)


async def test_qraptors_own_clients_keep_their_paths_and_spellings(wire):
    old_part = {"type": "text", "content": "June"}
    for path in ("/agents/revenue/a2a", "/agents/revenue/a2a/v0.3", "/agents/revenue/a2a/v0.2"):
        reply = await wire(path=path).call("message/send", send_v0_3("", parts=[old_part]))
        assert views.read_v0_3(reply.result).text == answer_to("June")


async def test_detached_task_is_polled_for_a_1_0_caller(wire, qraptor):
    qraptor.blocking_budget = 0.01
    sending = asyncio.create_task(wire("1.0").call("SendMessage", send_v1_0(SLOW)))
    await until(lambda: qraptor.called("tasks/get") or sending.done())
    qraptor.proceed.set()
    task = views.read_v1_0((await sending).result)
    assert (task.state, task.text, len(qraptor.called("message/send"))) == ("completed", answer_to(SLOW), 1)


async def test_detached_task_is_handed_to_a_0_3_caller_to_poll(wire, qraptor):
    qraptor.blocking_budget = 0.01
    reply = await wire().call("message/send", send_v0_3(SLOW))
    assert reply.result["status"]["state"] == "working"
    assert await asyncio.to_thread(complaints, "0.3", [("Task", reply.result)]) == []
    qraptor.proceed.set()
    polled = await wire().call("tasks/get", {"id": reply.result["id"], "historyLength": 0})
    assert views.read_v0_3(polled.result).text == answer_to(SLOW)
    continued = await wire().call("message/send", send_v0_3("June", contextId=polled.result["contextId"]))
    assert continued.result["status"]["state"] == "completed"


@pytest.mark.parametrize("overrides", [{"timeouts": {"reply": 2}}])
async def test_detached_task_is_returned_as_it_is_at_the_reply_timeout(wire, qraptor):
    qraptor.blocking_budget = 0.01
    task = views.read_v1_0((await wire("1.0").call("SendMessage", send_v1_0(SLOW))).result)
    assert (task.task_id, task.state) == (*qraptor.runs, "working")


@pytest.mark.parametrize(
    ("version", "method", "read"),
    [("1.0", "SubscribeToTask", views.read_v1_0), (None, "tasks/resubscribe", views.read_v0_3)],
    ids=["1.0", "0.3"],
)
async def test_replayed_subscription_ends_with_the_right_text(version, method, read, wire, qraptor):
    task_id = await start_slow_task(wire("1.0"))
    assert qraptor.runs[task_id].text, "a delta exists already, which qRaptor will replay"
    stream = wire(version).stream(method, {"id": task_id})
    events = [read(await anext(stream))]
    qraptor.proceed.set()
    events += [read(result) async for result in stream]
    assert (views.assemble(events), events[-1].state) == (answer_to(SLOW), "completed")

    replies = await wire(version).replies(method, {"id": task_id})
    if version:
        assert events[0].kind == "task" and [reply.error["code"] for reply in replies] == [-32004]
    else:
        task, last = (reply.result for reply in replies)
        assert (read(task).text, last["status"]["state"], last["final"]) == (answer_to(SLOW), "completed", True)


async def assert_second_caller_learns_nothing(wire, qraptor, secret):
    """The finance caller repeats the helpdesk's `messageId`, in every way that a message can be sent."""
    (run,) = qraptor.runs.values()
    ways = [
        (None, "message/send", send_v0_3),
        (None, "message/stream", send_v0_3),
        ("1.0", "SendMessage", send_v1_0),
        ("1.0", "SendStreamingMessage", send_v1_0),
    ]
    for version, method, params in ways:
        replies = await wire(version, "finance").replies(method, params("mine", messageId="msg-0001"))
        seen = json.dumps([reply.body for reply in replies])
        assert not any(private in seen for private in (run.id, run.context_id, secret)), seen
        read = views.read_v1_0 if version else views.read_v0_3
        assert views.assemble([read(reply.result) for reply in replies]) == answer_to("mine")
    assert (await wire(None, "finance").call("tasks/get", {"id": run.id})).error["code"] == -32001

    retry = await wire().call("message/send", send_v0_3("again", messageId="msg-0001"))
    assert retry.result["id"] == run.id and secret in views.read_v0_3(retry.result).text


async def test_repeated_message_id_gives_a_second_caller_nothing(wire, qraptor):
    assert (await wire().call("message/send", send_v0_3("the merger", messageId="msg-0001"))).result
    await assert_second_caller_learns_nothing(wire, qraptor, "the merger")


@pytest.mark.parametrize("overrides", [{"timeouts": {"reply": 2}}])
async def test_repeated_message_id_gives_nothing_after_the_first_send_timed_out(wire, qraptor):
    late = await wire().call("message/send", send_v0_3("the merger, slowly", messageId="msg-0001"))
    assert late.status == 504 and "unknown" in json.dumps(late.error)
    qraptor.proceed.set()
    await assert_second_caller_learns_nothing(wire, qraptor, "the merger")


@pytest.mark.parametrize("overrides", [{"push": "relay"}])
async def test_qraptors_refusals_keep_their_meaning(wire, qraptor):
    archive = {"raw": "UEsFBg==", "mediaType": "application/zip"}
    assert (await wire("1.0").call("SendMessage", send_v1_0("", parts=[archive]))).error["code"] == -32005

    task_id = await start_slow_task(wire("1.0"))
    webhook = {"taskId": task_id, "url": f"{qraptor.url}/never-called", "token": "secret"}
    assert (await wire("1.0").call("CreateTaskPushNotificationConfig", webhook)).error["code"] == -32003

    qraptor.credits = 0
    error = (await wire().call("message/send", send_v0_3("July"))).error
    assert (error["code"], error["data"]["code"]) == (-32603, "INSUFFICIENT_CREDITS")
    for method in ("SendMessage", "SendStreamingMessage"):
        error = (await wire("1.0").call(method, send_v1_0("July"))).error
        assert error["code"] == -32603 and all("@type" in detail for detail in error["data"])
        assert "INSUFFICIENT_CREDITS" in json.dumps(error["data"])

    qraptor.rate_limited = True
    reply = await wire("1.0").call("SendMessage", send_v1_0("July"))
    assert (reply.status, reply.error["code"], reply.headers["Retry-After"]) == (429, -31429, "17")


@pytest.mark.parametrize("overrides", [{"credentials": {"type": "bearer", "token": "qr_revoked_key"}}])
async def test_revoked_qraptor_key_is_the_gateways_fault(wire):
    reply = await wire().call("message/send", send_v0_3("July"))
    assert reply.status == 502 and "qr_revoked_key" not in json.dumps(reply.body)


async def test_largest_file_that_qraptor_takes_goes_through(wire, qraptor):
    raw = "AAAA" * ((20 << 20) // 3)
    params = send_v1_0("", parts=[{"raw": raw, "mediaType": "application/pdf", "filename": "invoice.pdf"}])
    assert views.read_v1_0((await wire("1.0").call("SendMessage", params)).result).state == "completed"
    arrived = qraptor.calls[0].params["message"]["parts"][0]["file"]
    assert (arrived.pop("bytes") == raw, arrived) == (True, {"mimeType": "application/pdf", "name": "invoice.pdf"})


class TestWithPushEnabled:
    @pytest.fixture
    def qraptor(self, qraptor):
        qraptor.push_enabled = True
        return qraptor

    async def test_1_0_webhook_hears_across_a_restart_and_a_failed_delivery(self, wire, qraptor, gateway):
        task_id = await start_slow_task(wire("1.0"))
        async with Webhook("1.0", statuses=[503]) as webhook:
            created = await wire("1.0").call("CreateTaskPushNotificationConfig", webhook.config | {"taskId": task_id})
            assert created.result["url"] == webhook.config["url"]
            gateway.kill()
            await asyncio.to_thread(gateway.start)
            qraptor.proceed.set()
            events = await webhook.events_until("completed")

        webhook.assert_relayed_with_the_callers_secrets()
        assert (events[-1].task_id, views.assemble(events)) == (task_id, answer_to(SLOW))
        assert len(webhook.refused) == 1
        (registered,) = qraptor.runs[task_id].webhooks.values()
        assert registered["url"].startswith(f"{gateway.url}/push/") and TOKEN not in json.dumps(registered)

    async def test_0_3_webhook_written_for_qraptor_keeps_verifying(self, wire, qraptor):
        task_id = await start_slow_task(wire("1.0"))
        async with Webhook("0.3") as webhook:
            config = {"url": webhook.config["url"], "token": TOKEN}
            params = {"taskId": task_id, "pushNotificationConfig": config}
            assert (await wire().call("tasks/pushNotificationConfig/set", params)).result
            qraptor.proceed.set()
            events = await webhook.events_until("completed")
        webhook.assert_signed()
        assert events[-1].text == answer_to(SLOW)
