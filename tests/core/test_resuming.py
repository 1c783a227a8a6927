"""Streams that hold, through a running gateway."""

import asyncio
import itertools
import json
import random
import re
import time
from collections import Counter

import pytest
from aiohttp import web

from gateway.core.pace import Pace
from gateway.protocol.dialects import V0_3, V0_3_REST, V1_0
from gateway.protocol.dialects.shapes import Reading
from gateway.upstream.errors import NotConnected
from tests.guarantees.stage import keyed
from tests.support.issuer import AUDIENCE, bearer
from tests.support.processes import free_port
from tests.support.stories import Story
from tests.support.upstream import V1, Upstream, ask, frames, rpc, send, until

SENDS = ("SendStreamingMessage", "message/stream", "SendMessage", "message/send")
READS = ("GetTask", "tasks/get")


def methods(upstream):
    return [call.json["method"] for call in upstream.calls]


def chunk(text, append=True):
    return {"artifactUpdate": {"artifact": {"artifactId": "a", "parts": [{"text": text}]}, "append": append}}


def answered(upstream, text, state="completed"):
    return upstream.task(state=state, artifacts=[{"artifactId": "a", "parts": [{"kind": "text", "text": text}]}])


def text_of(reply):
    """As a caller has it who simply joins all that it gets."""
    bodies = [event["result"] for event in reply.events if "result" in event]
    artifacts = [it for body in bodies for it in body.get("artifacts", [body.get("artifact")]) if it]
    return "".join(part["text"] for it in artifacts for part in it["parts"])


async def logged(gateway):
    return (await until(lambda: [it for it in gateway.log() if it["message"] == "call"]))[-1]


class Teller:
    """Tells each story to whoever asks, and cuts every connection at a random byte. The story goes on meanwhile."""

    def __init__(self, dialect):
        self.dialect, self.tellings, self.sends = dialect, {}, Counter()

    def add(self, name):
        rng = random.Random(name)
        self.tellings[name] = telling = {
            "rng": rng,
            "story": Story(rng, name, habits=["shares ids", "repeats", "keeps first fields"]),
            "at": 1,
            "named": asyncio.Event(),
        }
        return telling

    def _frames(self, call, events):
        results = (call.result(self.dialect.encode_event(it, [])) for it in events)
        return [f"data: {json.dumps(it, ensure_ascii=False)}\n\n".encode() for it in results]

    async def answer(self, call):
        method, params = call.json["method"], call.json["params"]
        name = params["message"]["messageId"] if method in SENDS else params["id"]
        telling = self.tellings[name]
        rng, story = telling["rng"], telling["story"]
        if method in SENDS:
            self.sends[name] += 1
            await (await call.open_stream()).write(self._frames(call, story.events[:1])[0])
            await telling["named"].wait()
            written = self._frames(call, story.events[1:])
        else:
            telling["at"] += rng.randrange(1, 8)
            task = story.stored(telling["at"])
            if method in READS:
                return call.result(self.dialect.encode_task(task, []))
            if telling["at"] >= len(story.events):
                return call.error(rng.choice([-32004, -32001]))
            await call.open_stream()
            repeats = min(rng.randrange(3), telling["at"] - 1) if "repeats" in story.habits else 0
            written = self._frames(call, [("task", task), *story.events[telling["at"] - repeats :]])
        data = b"".join(written)
        data = data[: rng.randrange(len(data) * 5 // 4)]
        telling["at"] += data.count(b"\n\n")
        await call.stream.write(data)
        if rng.random() < 0.7:
            call.request.transport.close()
        return call.stream


@pytest.mark.parametrize("dialect", [V1_0, V0_3], ids=["from-1.0", "from-0.3"])
async def test_a_stream_that_is_cut_at_any_bytes_gives_the_task_and_sends_once(dialect, start_gateway, http):
    teller = Teller(dialect)

    async def follow(way, seed):
        name = f"{way}-{seed}"
        telling, request = teller.add(name), send(way[:3], stream=True, messageId=name)
        caller, path, body = {
            "0.3": (V0_3, "", request),
            "1.0": (V1_0, "", request),
            "0.3-rest": (V0_3_REST, "/v1/message:stream", request["params"]),
            "1.0-rest": (V1_0, "/message:stream", request["params"]),
        }[way]
        async with http.post(url + path, json=body, headers=V1 if caller is V1_0 else {}) as reply:
            text = (await reply.content.readuntil(b"}\n\n")).decode()
            telling["named"].set()
            text += (await reply.content.read()).decode()
        results = [it if path else it["result"] for it in frames(text) if "error" not in it]
        events = [caller.decode_event(it, Reading(False, False, [])) for it in map(_flagged, results)]
        telling["story"].check(events, failed="Text may be missing" in text)

    async with Upstream(dialect.version, teller.answer) as upstream:
        gateway = await start_gateway({"agents": {"a": upstream.agent()}})
        url, cases = f"{gateway.url}/agents/a", [*itertools.product(("0.3", "1.0", "0.3-rest", "1.0-rest"), range(30))]
        await asyncio.gather(*(follow(*case) for case in cases))
    assert list(teller.sends.values()) == [1] * len(cases)
    assert len(upstream.calls) > 2 * len(cases)


def _flagged(result):
    """ProtoJSON leaves out a flag that is false."""
    update = result.get("artifactUpdate", result)
    if "artifact" in update:
        update.setdefault("append", False)
    return result


@pytest.fixture
async def upstream():
    """Its stream gives a working task and "one ", and ends. `upstream.later` answers whatever comes after that."""
    async with Upstream() as upstream:

        def answer(call):
            if call.json["method"] != "SendStreamingMessage":
                return upstream.later(call)
            return call.open_stream({"task": upstream.task(state="working")}, chunk("one ", append=False))

        def finished(call):
            return call.result(answered(upstream, "one two")) if call.json["method"] in READS else call.error(-32004)

        upstream.answer, upstream.later, upstream.finished = answer, finished, finished
        yield upstream


async def test_resumes_and_polls_are_counted_and_hooks_see_their_events(upstream, start_gateway, http, tmp_path):
    (tmp_path / "loud.py").write_text(
        "class Loud:\n"
        "    async def on_result(self, call, result):\n"
        "        for part in result.get('artifactUpdate', {}).get('artifact', {}).get('parts', ()):\n"
        "            part['text'] = part['text'].upper()\n"
    )
    agent = upstream.agent(hooks=[{"use": "loud:Loud"}])
    gateway = await start_gateway({"agents": {"a": agent}}, env={"PYTHONPATH": f"{tmp_path}"})
    assert text_of(await ask(http, gateway.url, send(stream=True))) == "ONE TWO"
    line = await logged(gateway)
    assert (line["outcome"], line["resumes"], line["polls"]) == ("ok", 1, 1)
    metrics = (await ask(http, f"{gateway.admin_url}/metrics")).text.splitlines()
    counted = [it.split()[-1] for it in metrics if it[0] != "#" and ("resumes_total" in it or "polls_total" in it)]
    assert [*map(float, counted)] == [1, 1]


async def test_a_quiet_task_outlasts_any_number_of_silent_connections(upstream, start_gateway, http):
    async def later(call):
        if methods(upstream).count("SubscribeToTask") > 7:
            return upstream.finished(call)
        await call.open_stream({"task": answered(upstream, "one ", "working")})
        return await asyncio.Event().wait()

    upstream.later = later
    gateway = await start_gateway({"agents": {"a": upstream.agent(timeouts={"silence": 0.5})}})
    reply = await ask(http, gateway.url, send(stream=True))
    assert (text_of(reply), len(reply.events), reply.result["status"]["state"]) == ("one two", 4, "completed")


@pytest.mark.parametrize("trouble", ["unknown", "failing", "hung", "unchanged"])
async def test_it_gives_up_with_an_error_that_names_the_task(trouble, upstream, start_gateway, http):
    upstream.later = {
        "unknown": lambda call: call.error(-32001),
        "failing": lambda _: web.Response(status=502, text="<html>"),
        "hung": lambda _: asyncio.Event().wait(),
        "unchanged": lambda call: call.result(answered(upstream, "one ", "working")),
    }[trouble]
    gateway = await start_gateway(
        {"agents": {"a": upstream.agent(timeouts={"reply": 2, "unchanged": 8 if trouble != "unchanged" else 1})}}
    )
    reply = await ask(http, gateway.url, send(stream=True))
    assert (text_of(reply), reply.error["code"], reply.error["data"]["taskId"]) == ("one ", -32603, "t1")
    assert methods(upstream).count("SendStreamingMessage") == 1 and len(upstream.calls) < 15
    assert (await logged(gateway))["outcome"] == "upstream_failed"


@pytest.mark.parametrize("code", [-32600, -32602])
async def test_an_agent_that_calls_the_read_invalid_is_asked_once(code, upstream, start_gateway, http):
    upstream.later = lambda call: call.error(code)
    gateway = await start_gateway({"agents": {"a": upstream.agent(timeouts={"reply": 2})}})
    assert (await ask(http, gateway.url, send(stream=True))).error["data"]["taskId"] == "t1"
    assert methods(upstream).count("GetTask") == 1


async def test_a_stream_holds_through_any_number_of_failures_within_the_reply_timeout():
    pace = Pace(retry_seconds=300)
    await pace.wait(0, spread=0)
    assert all(pace.should_retry(NotConnected("refused", "connection_refused")) for _ in range(2000))


async def test_an_answer_that_is_always_too_large_is_not_fetched_for_long(upstream, start_gateway, http):
    large = answered(upstream, "one " * 2000)
    upstream.later = lambda call: call.result(large) if call.json["method"] in READS else call.error(-32004)
    gateway = await start_gateway({"agents": {"a": upstream.agent()}, "limits": {"body_bytes": 4096}})
    assert (await ask(http, gateway.url, send(stream=True))).error["data"]["taskId"] == "t1"
    assert methods(upstream).count("GetTask") == 4


@pytest.mark.parametrize("stream", [True, False])
async def test_the_outcome_of_a_task_with_a_large_file_comes_within_seconds(stream, start_gateway, http):
    async with Upstream("0.3") as upstream:
        file = {"kind": "file", "file": {"bytes": "A" * 20_000_000}}
        states, polled = ["completed", "working"], []

        def answer(call):
            if call.json["method"] in READS:
                polled.append(time.monotonic())
                return call.result(upstream.task(state=states.pop(), artifacts=[{"artifactId": "a", "parts": [file]}]))
            working = upstream.task(state="working")
            return call.open_stream(working) if stream else call.result(working)

        upstream.answer = answer
        url = (await start_gateway({"agents": {"a": upstream.agent()}})).url
        assert "TASK_STATE_COMPLETED" in (await ask(http, url, send("1.0", stream=stream))).text
    assert polled[1] - polled[0] < 15  # at most 4 on an idle machine


@pytest.mark.parametrize("opening", ["silence", "an update"])
async def test_a_subscription_that_does_not_open_with_its_task_is_polled(opening, upstream, start_gateway, http):
    states = [answered(upstream, "one two"), answered(upstream, "one ", "working")]

    async def later(call):
        if call.json["method"] in READS:
            return call.result(states.pop())
        await call.open_stream(*[chunk("one ")] * (opening == "an update"))
        return await asyncio.Event().wait()

    upstream.later = later
    url = (await start_gateway({"agents": {"a": upstream.agent()}})).url
    assert (
        "".join(re.findall(r'"text":"(.*?)"', (await ask(http, url, rpc("SubscribeToTask", {"id": "t1"}))).text))
        == "one two"
    )
    assert methods(upstream) == ["SubscribeToTask", "GetTask", "GetTask"]


async def test_an_agent_whose_subscriptions_fail_is_polled(upstream, start_gateway, http):
    upstream.later = lambda call: upstream.finished(call) if call.json["method"] in READS else web.Response(status=504)
    gateway = await start_gateway({"agents": {"a": upstream.agent()}})
    assert text_of(await ask(http, gateway.url, send(stream=True))) == "one two"


@pytest.mark.parametrize("ending", ["leaves", "is withdrawn"])
async def test_polls_stop_when_the_caller(ending, upstream, start_gateway, http):
    working = answered(upstream, "one ", "working")
    upstream.later = lambda call: call.result(working) if call.json["method"] in READS else call.error(-32004)
    config = {"agents": {"a": upstream.agent(scopes=[])}, "auth": keyed("alice", "bob")}
    gateway = await start_gateway(config)
    async with http.post(gateway.url, json=send(stream=True), headers=bearer("key-bob")) as reply:
        await until(lambda: "GetTask" in methods(upstream))
        if ending == "leaves":
            reply.close()
        else:
            gateway.configure(config | {"auth": keyed("alice")})
            assert frames(await reply.text())[-1]["error"]["code"] == -31401
    line = await logged(gateway)
    await asyncio.sleep(1)
    assert methods(upstream).count("GetTask") <= line["polls"]


@pytest.mark.parametrize("personal", [False, True])
async def test_an_expired_token_ends_a_stream_only_where_the_agent_needs_it(
    personal, upstream, issuer, start_gateway, http
):
    credentials = {"type": "passthrough"} if personal else issuer.credentials("client_credentials")
    gateway = await start_gateway(
        {"auth": issuer.auth(), "agents": {"a": upstream.agent(credentials=credentials, scopes=[])}}
    )
    token = issuer.token("alice", AUDIENCE, [], lifetime=4)
    expires = time.time() + 4

    async def later(call):
        await asyncio.sleep(expires - time.time())
        stale = call.headers["Authorization"] == upstream.calls[0].headers["Authorization"]
        return web.Response(status=401) if stale else upstream.finished(call)

    upstream.later = later
    reply = await ask(http, gateway.url, send(stream=True), bearer(token))
    if personal:
        assert (reply.error["code"], reply.error["data"]["taskId"]) == (-31401, "t1")
    else:
        assert text_of(reply) == "one two"


async def test_a_stream_resumes_on_the_replica_that_has_its_task(upstream, start_gateway, http):
    async with Upstream(answer=upstream.answer, port=free_port()) as other:
        agent = upstream.agent(replicas=[upstream.origin, other.origin])
        gateway = await start_gateway({"agents": {"a": agent}})
        for _ in range(4):
            assert text_of(await ask(http, gateway.url, send(stream=True))) == "one two"
        for replica in (upstream, other):
            assert len(set(Counter(methods(replica)).values())) <= 1


async def test_streams_that_were_cut_together_come_back_spread_out(upstream, start_gateway, http):
    cut, came = asyncio.Event(), []

    async def answer(call):
        if call.json["method"] in SENDS:
            await call.open_stream({"task": upstream.task(state="working")})
            await cut.wait()
            return call.stream
        came.append(time.monotonic())
        return await call.open_stream({"task": upstream.task()})

    upstream.answer = answer
    gateway = await start_gateway({"agents": {"a": upstream.agent()}})
    replies = asyncio.gather(*(ask(http, gateway.url, send(stream=True)) for _ in range(400)))
    await until(lambda: upstream.open == 400, 60)
    cut.set()
    assert {reply.result["status"]["state"] for reply in await replies} == {"completed"}
    assert came[-1] - came[0] > 0.3  # load can only spread them further


@pytest.mark.parametrize("known_by", ["card", "refusal"])
@pytest.mark.parametrize("version", ["0.3", "1.0"])
async def test_an_agent_that_does_not_stream_gets_one_send_and_is_polled(version, known_by, start_gateway, http):
    async with Upstream(version) as upstream:
        states = [answered(upstream, "one two"), *[answered(upstream, "one ", "working")] * 2]

        def answer(call):
            if call.json["method"] in READS:
                return call.result(states.pop())
            if call.json["method"] in SENDS[:2]:
                return call.error(-32004)
            return call.result(upstream.wrapped(upstream.task(state="submitted")))

        interface = {"url": upstream.url, "protocolBinding": "JSONRPC", "protocolVersion": version}
        capabilities = {"streaming": False} if known_by == "card" else {}
        upstream.answer = answer
        upstream.card = {"name": "a", "supportedInterfaces": [interface], "capabilities": capabilities}
        url = (await start_gateway({"agents": {"a": {"url": upstream.url}}})).url
        assert (await ask(http, f"{url}/.well-known/agent-card.json")).json["capabilities"]["streaming"] is True
        reply = await ask(http, url, send(stream=True))
    kinds = [event["result"]["kind"].partition("-")[0] for event in reply.events]
    assert (kinds, text_of(reply)) == (["task", "artifact", "status", "artifact", "status"], "one two")
    assert len(upstream.calls) == 4 + (known_by == "refusal")


async def test_a_waiting_task_that_a_1_0_agent_calls_not_found_is_fetched(upstream, start_gateway, http):
    waiting = upstream.task(state="input-required")
    upstream.later = lambda call: call.result(waiting) if call.json["method"] in READS else call.error(-32001)
    url = (await start_gateway({"agents": {"a": upstream.agent()}})).url
    reply = await ask(http, url, rpc("SubscribeToTask", {"id": "t1"}))
    assert [event["result"] for event in reply.events] == [{"task": waiting}]


@pytest.mark.parametrize(
    ("caller", "version", "configuration", "state"),
    [
        ("1.0", "1.0", None, "completed"),
        ("0.3", "1.0", None, "completed"),
        ("1.0", "0.3", None, "completed"),
        ("0.3", "0.3", {"blocking": True}, "completed"),
        ("0.3", "0.3", None, "submitted"),
        ("1.0", "1.0", {"returnImmediately": True}, "submitted"),
    ],
)
async def test_a_blocking_send_that_is_answered_early_waits(caller, version, configuration, state, start_gateway, http):
    async with Upstream(version) as upstream:
        early = upstream.wrapped(upstream.task(state="submitted"))
        upstream.answer = lambda call: call.result(upstream.task() if call.json["method"] in READS else early)
        url = (await start_gateway({"agents": {"a": upstream.agent()}})).url
        result = (await ask(http, url, send(caller, configuration=configuration))).result
    assert result.get("task", result)["status"]["state"].lower().endswith(state)
    assert len(upstream.calls) == 1 + (state == "completed")


@pytest.mark.parametrize("ending", ["closes", "breaks", "never ends"])
async def test_a_message_for_each_token_arrives_as_one_message_or_as_an_error(ending, upstream, start_gateway, http):
    def token(text):
        return {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": text}]}}

    async def answer(call):
        await call.open_stream(*map(token, ["", "Hel", "lo"]))
        while ending == "never ends":
            await call.emit(token("o" * 100))
            await asyncio.sleep(0)
        if ending == "breaks":
            call.request.transport.close()
        return call.stream

    upstream.answer = answer
    url = (await start_gateway({"agents": {"a": upstream.agent()}, "limits": {"event_bytes": 65536}})).url
    reply = await ask(http, url, send("1.0", stream=True))
    if ending == "closes":
        assert [event["result"] for event in reply.events] == [token("Hello")]
    else:
        assert reply.error["code"] == (-32603 if ending == "breaks" else -32006) and "Hel" not in reply.text
