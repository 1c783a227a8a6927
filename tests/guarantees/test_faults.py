"""The caller, the upstream and the issuer stall, close and reset at each phase of a call.

Each caller may have one open call, so a slot that leaked would refuse its next.
"""

import asyncio
import json
import uuid
from types import SimpleNamespace

import pytest

from tests.guarantees.faulty import FAULTS, FaultyHttp
from tests.guarantees.stage import MIB, Stage, facts, keyed, reset, shared, shared_loop, summary
from tests.support.issuer import AUDIENCE, Issuer, bearer
from tests.support.processes import free_port
from tests.support.upstream import Upstream, rpc, send, until

pytestmark = shared_loop

SECONDS = 1.5
CALLERS = [f"caller-{number}" for number in range(36)]
BREAKS = [f"{phase}.{fault}" for phase in FaultyHttp.PHASES for fault in FAULTS]


@shared
async def world(tmp_path_factory):
    async with FaultyHttp() as faulty, Upstream() as upstream, Issuer() as issuer:
        impatient = {"reply": SECONDS, "silence": SECONDS}
        agents = {
            "*": {"url": f"{faulty.origin}/{{id}}", "version": "1.0", "timeouts": impatient},
            "scripted": upstream.agent(),
            "absent": {"url": f"http://127.0.0.1:{free_port()}/", "version": "1.0"},
        }
        for name in BREAKS:
            url = f"{faulty.origin}/{name}"
            credentials = issuer.credentials("client_credentials", token_url=url)
            agents[f"token-{name}"] = upstream.agent(url=f"{upstream.url}/{name}", credentials=credentials)
            agents[f"token-{name}"]["timeouts"] = impatient
            agents[f"card-{name}"] = {"url": f"{upstream.url}/{name}/c", "card": {"url": url}, "timeouts": impatient}
        config = {
            "auth": keyed(*CALLERS),
            "agents": agents,
            "defaults": {"rate_limit": {"per_caller_concurrent": 1}},
            "limits": {"read_seconds": SECONDS, "write_seconds": SECONDS, "idle_seconds": SECONDS},
        }
        async with Stage(tmp_path_factory.mktemp("faults"), config) as stage:
            await stage.note_rest()
            yield SimpleNamespace(stage=stage, faulty=faulty, upstream=upstream, issuer=issuer)


@pytest.fixture
def stage(world):
    return world.stage


async def assert_recovered(world, agent="whole"):
    try:
        await world.stage.at_rest()
    finally:
        world.stage.drop_peers()
        await world.faulty.hang_up()
    for reply in await asyncio.gather(*(world.stage.call(caller, agent, send()) for caller in CALLERS)):
        assert reply.result


async def each(check, cases):
    """Cases wait for their timeouts side by side, each as a caller of its own."""
    await asyncio.gather(*(check(CALLERS[number], *case) for number, case in enumerate(cases)))


def declared(fault):
    return {"UPSTREAM_TIMEOUT": 504} if fault == "stall" else {"UPSTREAM_FAILED": 502, "INVALID_AGENT_RESPONSE": 502}


@pytest.mark.parametrize("fault", FAULTS)
async def test_an_upstream_that_fails_before_its_reply_is_whole(world, stage, fault):
    async def check(caller, phase, version, stream):
        request_id, body = uuid.uuid4().hex, send(version, stream=stream)
        reply = await stage.call(caller, f"{phase}.{fault}", body, headers={"X-Request-Id": request_id})
        status, reason, delivery = summary(reply)
        assert (status, delivery, reply.json["id"]) == (declared(fault)[reason], "unknown", body["id"]), phase
        assert "Retry-After" not in reply.headers
        assert world.faulty.requests[request_id] == 1
        line = await stage.logged(request_id)
        assert (line["outcome"], line["delivery"]) == ("upstream_failed", "unknown")

    await each(check, [(it, v, stream) for it in FaultyHttp.PHASES for v in ("1.0", "0.3") for stream in (False, True)])
    await assert_recovered(world)


@pytest.mark.parametrize("fault", FAULTS)
async def test_an_upstream_that_fails_inside_a_stream(world, stage, fault):
    async def check(caller, phase, version):
        request_id = uuid.uuid4().hex
        body = send(version, stream=True)
        reply = await stage.call(caller, f"{phase}.{fault}", body, headers={"X-Request-Id": request_id})
        assert facts(reply)["reason"] in declared(fault)
        assert (facts(reply)["delivery"], world.faulty.requests[request_id]) == ("unknown", 1)
        assert "completed" not in reply.text.lower()
        if phase != "first-event":
            assert len(reply.events) == 2
            assert facts(reply)["taskId"] == world.faulty.task_ids[request_id]
        assert (await stage.logged(request_id))["outcome"] == "upstream_failed"

    await each(check, [(phase, version) for phase in FaultyHttp.STREAM_PHASES for version in ("1.0", "0.3")])
    await assert_recovered(world)


@pytest.mark.parametrize("fault", FAULTS)
async def test_an_upstream_that_fails_while_it_is_sent_a_large_body(world, stage, fault):
    request_id, body = uuid.uuid4().hex, send(parts=[{"kind": "text", "text": "x" * 16 * MIB}])
    reply = await stage.call(CALLERS[0], f"request.{fault}", body, headers={"X-Request-Id": request_id})
    status, reason, delivery = summary(reply)
    assert (status, delivery, world.faulty.requests[request_id]) == (declared(fault)[reason], "unknown", 1)
    await assert_recovered(world)


async def test_an_upstream_that_cannot_be_reached_was_not_sent_to(world, stage):
    for body in (send(), send("1.0", stream=True)):
        reply = await stage.call(CALLERS[0], "absent", body)
        assert summary(reply) == (502, "UPSTREAM_FAILED", "not_sent")
        assert "127.0.0.1" not in reply.text
    await assert_recovered(world)


async def test_a_card_key_or_token_endpoint_that_fails_sends_nothing(world, stage):
    issuers = {
        name: {
            "issuer": f"{world.issuer.url}/{name}",
            "audience": AUDIENCE,
            "jwks_url": f"{world.faulty.origin}/{name}",
        }
        for name in BREAKS
    }

    async def check(caller, part, name):
        if part == "keys":
            token = world.issuer.token(caller, AUDIENCE, [], iss=issuers[name]["issuer"])
            reply = await stage.call(None, "scripted", send(), headers=bearer(token))
            assert (reply.status, facts(reply)["reason"], "Retry-After" in reply.headers) == (503, "UNAVAILABLE", True)
        else:
            reply = await stage.call(caller, f"{part}-{name}", send())
            assert reply.status in (502, 503, 504), (part, name)
            assert (reply.error["code"], facts(reply)["delivery"]) == (-32603, "not_sent")
        await stage.logged(reply.headers["X-Request-Id"])

    config, heard = stage.config, len(world.upstream.calls)
    await stage.reload({**config, "auth": {**config["auth"], "issuers": list(issuers.values())}})
    try:
        await each(check, [(part, name) for part in ("card", "keys", "token") for name in BREAKS])
    finally:
        await stage.reload(config)
    assert len(world.upstream.calls) == heard
    await assert_recovered(world)


def leave(peer, fault):
    if fault == "reset":
        reset(peer.writer)
    elif fault == "close":
        peer.writer.close()


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_caller_that_fails_before_its_request_is_whole(world, stage, fault):
    body = json.dumps(send(parts=[{"kind": "text", "text": "x" * MIB}])).encode()
    heard = len(world.upstream.calls)
    silent, in_headers, before_body, in_body = [await stage.connect(it, "scripted", body) for it in CALLERS[:4]]
    chunked = await stage.connect(CALLERS[4], "scripted", b"", {"Content-Length": None, "Transfer-Encoding": "chunked"})
    in_headers.send(in_headers.head[:-10])
    before_body.send(before_body.head)
    in_body.send(in_body.head + body[:-1])
    chunked.send(chunked.head + b"%x\r\n%b\r\n" % (len(body), body))
    await until(lambda: stage.metric("buffered_bytes"))
    for peer in (silent, in_headers, before_body, in_body, chunked):
        leave(peer, fault)
    for peer in (before_body, in_body, chunked):
        line = await stage.logged(peer.request_id)
        assert (line["outcome"], line["status"]) == (("refused", 408) if fault == "stall" else ("disconnected", 499))
        if fault == "stall":
            assert (await peer.reply()).error["code"] == -31408
    assert len(world.upstream.calls) == heard
    await assert_recovered(world)


@pytest.mark.parametrize("fault", ["close", "reset"])
async def test_a_caller_that_leaves_ends_the_upstreams_call_once_the_task_is_named(world, stage, fault):
    upstream, phases = world.upstream, ["reply", "first event", "later event"]
    may_name = asyncio.Event()

    async def answer(call):
        phase = call.json["params"]["message"]["metadata"]["phase"]
        working = {"task": upstream.task(str(uuid.uuid4()), str(uuid.uuid4()), "working")}
        if phase != "reply":
            await call.open_stream(*[working] * (phase == "later event"))
        if phase != "later event":
            await may_name.wait()
        if phase == "reply":
            return call.result(working)
        if phase == "first event":
            await call.emit(working)
        return await asyncio.Event().wait()

    upstream.answer, heard = answer, len(upstream.calls)
    try:
        bodies = {
            caller: send(stream=it != "reply", metadata={"phase": it})
            for caller, it in zip(CALLERS, phases, strict=False)
        }
        peers = [(await stage.connect(caller, "scripted", body)).send() for caller, body in bodies.items()]
        await peers[-1].reader.readuntil(b"working")
        await until(lambda: upstream.open == len(peers))
        for peer in peers:
            leave(peer, fault)
        await until(lambda: upstream.open == 2)
        may_name.set()
        lines = [await stage.logged(peer.request_id) for peer in peers]
        assert [(it["outcome"], "outlived" in it) for it in lines] == [
            ("disconnected", it) for it in (True, True, False)
        ]
        await until(lambda: upstream.open == 0)
    finally:
        upstream.answer = upstream.complete
    assert len(upstream.calls) - heard == len(peers)
    await assert_recovered(world, "scripted")


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_caller_that_stops_reading_is_cut_off(world, stage, fault):
    upstream = world.upstream

    async def answer(call):
        task = upstream.task(str(uuid.uuid4()), str(uuid.uuid4()), "working")
        if call.json["method"] == "SendMessage":
            filled = {"status": {"state": "TASK_STATE_COMPLETED"}, "metadata": {"filler": "x" * 16 * MIB}}
            return call.result({"task": task | filled})
        await call.open_stream({"task": task})
        while True:
            await call.emit({"artifactUpdate": {"artifact": {"artifactId": "a", "parts": [{"text": "x" * 50_000}]}}})

    upstream.answer = answer
    try:
        peers = [(await stage.connect(CALLERS[it], "scripted", send(stream=bool(it)))).send() for it in (0, 1)]
        for peer in peers:
            await peer.reader.readuntil(b"200 OK")
            leave(peer, fault)
        for peer in peers:
            line = await stage.logged(peer.request_id)
            assert line.get("reason", line["outcome"]) == ("REQUEST_TIMEOUT" if fault == "stall" else "disconnected")
        await until(lambda: upstream.open == 0)
    finally:
        upstream.answer = upstream.complete
    await assert_recovered(world, "scripted")


async def test_bytes_that_are_not_text_get_a_declared_error(world, stage):
    names = ("A2A-Version", "X-API-Key", "Authorization", "Origin", "X-Request-Id", "tracestate", "A2A-Extensions")
    for name in (*names, "Host", "Content-Type", "Content-Encoding", "Expect", "Accept-Language", "X-Forwarded-For"):
        peer = await stage.connect(CALLERS[0], "whole", send(), {name: "\xff\xed\xa0\x80"})
        assert (await peer.send().reply()).status < 500, name
    for path in ("\xff", "%ff", "whole/tasks/\xff:cancel", "whole/tasks/%ed%a0%80:cancel", "whole?A2A-Version=\xff"):
        assert (await (await stage.connect(CALLERS[0], path, b"{}")).send().reply()).status < 500, path
    assert (await stage.call(CALLERS[0], "whole", rpc("GetTask", {"id": "\ud800"}))).error["code"] == -32700
    await assert_recovered(world)
