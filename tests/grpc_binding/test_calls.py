"""Calls through one gateway, with gRPC on one side or on both."""

import json
import threading
import time
import uuid

import grpc
import pytest
from a2a.types import a2a_pb2
from google.protobuf.duration_pb2 import Duration
from google.rpc.error_details_pb2 import BadRequest, ErrorInfo, RetryInfo

from tests.grpc_binding.conftest import SECRET
from tests.grpc_binding.peers import chunk, send, task, until

Code = grpc.StatusCode


def test_the_card_of_an_agent_gives_its_port_and_tenant_but_not_its_host(door, agent):
    assert door.call("SendMessage", send())["task"]["status"] == {"state": "TASK_STATE_COMPLETED"}
    (call,) = agent.calls
    assert (call.json["tenant"], call.json["message"]["parts"]) == ("acme", [{"text": "hello"}])
    assert (call.metadata["authorization"], call.metadata["a2a-version"]) == (f"Bearer {SECRET}", "1.0")


def test_the_tenant_names_the_agent_and_then_the_metadata_does(door, agent, older):
    door.call("SendMessage", send(tenant="older"), a2a_agent="current")
    door.call("SendMessage", send(version="0.3"), version="0.3", a2a_agent="older")
    assert (len(older.calls), len(agent.calls)) == (2, 0)
    door.call("SendMessage", send(tenant="pinned"), x_request_id=(request_id := str(uuid.uuid4())))
    assert "lost" not in door.logged(request_id)
    assert "tenant" not in agent.calls[0].json
    refusal = door.refusal("SendMessage", send(tenant="nobody"))
    assert (refusal.code, refusal.reason, refusal.domain) == (Code.NOT_FOUND, "NOT_FOUND", "a2a-gateway")


def test_cards_offer_0_3_only_where_a_client_would_reach_the_right_agent(door):
    def offered(name):
        card = json.loads(door.http(f"/agents/{name}/.well-known/agent-card.json")[2])
        over_grpc = [it for it in card["supportedInterfaces"] if it["protocolBinding"] == "GRPC"]
        return [(it["url"], it["protocolVersion"], it.get("tenant")) for it in over_grpc]

    assert offered("current") == [(door.address, "1.0", "current"), (door.address, "0.3", None)]
    assert offered("older") == [(door.address, "1.0", "older")]


@pytest.mark.parametrize(("version", "method"), [("1.0", "GetExtendedAgentCard"), ("0.3", "GetAgentCard")])
def test_the_extended_card_names_the_gateway(door, agent, version, method):
    agent.answer = lambda call: {"name": "Extended", "supportedInterfaces": [{"url": "inner:1"}]}
    card = door.call(method, {}, version=version, x_request_id=(request_id := str(uuid.uuid4())))
    urls = {it["url"] for it in card["supportedInterfaces" if version == "1.0" else "additionalInterfaces"]}
    assert (card["name"], urls) == ("Extended", {f"{door.url}/agents/current", door.address})
    assert "lost" not in door.logged(request_id)


def test_0_3_names_its_resources(door, agent, older):
    agent.answer = lambda call: task(task_id=call.json["id"])
    assert door.call("GetTask", {"name": "tasks/t 1"}, version="0.3")["id"] == "t 1"
    older.answer = lambda call: task("CANCELLED", "t2")
    assert door.call("CancelTask", {"tenant": "older", "id": "t2"})["status"]["state"] == "TASK_STATE_CANCELED"
    assert older.calls[0].json == {"name": "tasks/t2"}
    for name in ("t1", "tasks/", "tasks/t1/pushNotificationConfigs/c", "tasks/a/b"):
        refusal = door.refusal("GetTask", {"name": name}, version="0.3")
        assert refusal.code is Code.INVALID_ARGUMENT and "tasks/{id}" in refusal.message


def test_the_version_must_agree_with_the_service(door, agent):
    door.call("SendMessage", send(), a2a_version="1.0.1")
    for version in ("0.3", "2.0"):
        refusal = door.refusal("SendMessage", send(), a2a_version=version)
        assert (refusal.code, refusal.reason) == (Code.FAILED_PRECONDITION, "VERSION_NOT_SUPPORTED")


def test_a_call_is_logged_with_its_binding_and_extensions_pass(door, agent):
    def answer(call):
        call.context.set_trailing_metadata([("a2a-extensions", call.metadata["a2a-extensions"])])
        return {"task": task()}

    agent.answer = answer
    call = door.open("SendMessage", send(version="0.3"), version="0.3", x_a2a_extensions="https://e.example/v1")
    assert len(list(call)) == 1
    headers = dict(call.trailing_metadata())
    assert headers["x-a2a-extensions"] == "https://e.example/v1"
    line = door.logged(headers["x-request-id"])
    assert (line["binding"], line["agent"], line["dialect"], line["outcome"]) == ("grpc", "current", "0.3", "ok")


@pytest.mark.parametrize(
    ("reason", "code", "rpc_code"),
    [
        ("TASK_NOT_FOUND", Code.NOT_FOUND, -32001),
        ("TASK_NOT_CANCELABLE", Code.FAILED_PRECONDITION, -32002),
        ("PUSH_NOTIFICATION_NOT_SUPPORTED", Code.FAILED_PRECONDITION, -32003),
        ("UNSUPPORTED_OPERATION", Code.FAILED_PRECONDITION, -32004),
        ("CONTENT_TYPE_NOT_SUPPORTED", Code.INVALID_ARGUMENT, -32005),
        ("INVALID_AGENT_RESPONSE", Code.INTERNAL, -32006),
        ("EXTENDED_AGENT_CARD_NOT_CONFIGURED", Code.FAILED_PRECONDITION, -32007),
        ("EXTENSION_SUPPORT_REQUIRED", Code.FAILED_PRECONDITION, -32008),
    ],
)
def test_errors_follow_the_specifications_table(door, agent, reason, code, rpc_code):
    agent.answer = lambda call: call.fail(code, "Nö.", ErrorInfo(reason=reason, domain="a2a-protocol.org"))
    refusal = door.refusal("CancelTask", {"id": "t"})
    assert (refusal.code, refusal.reason, refusal.domain, refusal.message) == (code, reason, "a2a-protocol.org", "Nö.")
    reply = json.loads(door.http("/", {"jsonrpc": "2.0", "id": 1, "method": "CancelTask", "params": {"id": "t"}})[2])
    assert reply["error"]["code"] == rpc_code


def test_errors_of_0_3_go_by_the_name_in_their_message(door, older):
    older.answer = lambda call: call.context.abort(Code.UNIMPLEMENTED, "TaskNotCancelableError: It is done")
    refusal = door.refusal("CancelTask", {"tenant": "older", "id": "t"})
    assert (refusal.code, refusal.reason, refusal.message) == (
        Code.FAILED_PRECONDITION,
        "TASK_NOT_CANCELABLE",
        "It is done",
    )
    refusal = door.refusal("CancelTask", {"name": "tasks/t"}, version="0.3", a2a_agent="older")
    assert refusal.message == "TaskNotCancelableError: It is done"


def test_an_errors_details_pass_without_the_gateways_secret(door, agent):
    violation = BadRequest(field_violations=[{"field": "message.parts", "description": f"not with {SECRET}"}])
    agent.answer = lambda call: call.fail(Code.INVALID_ARGUMENT, f"Bad {SECRET}", violation)
    refusal = door.refusal("SendMessage", send())
    assert (refusal.code, refusal.reason, refusal.message) == (Code.INVALID_ARGUMENT, "INVALID_PARAMS", "Bad [hidden]")
    assert refusal.details["BadRequest"]["fieldViolations"][0]["description"] == "not with [hidden]"
    agent.answer = lambda call: {"task": task(metadata={"echo": SECRET})}
    assert door.call("SendMessage", send())["task"]["metadata"] == {"echo": "[hidden]"}


def test_a_long_error_still_fits_a_clients_trailers(door, agent):
    agent.answer = lambda call: call.context.abort(Code.INTERNAL, "é" * 1200)
    refusal = door.refusal("SendMessage", send())
    assert (refusal.reason, refusal.message[:3]) == ("INTERNAL_ERROR", "ééé")


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
def test_an_agents_refusal_says_that_nothing_was_sent(door, agent, method):
    agent.answer = lambda call: call.fail(
        Code.RESOURCE_EXHAUSTED, "slow down", RetryInfo(retry_delay=Duration(seconds=7))
    )
    refusal = door.refusal(method, send())
    assert (refusal.code, refusal.details["RetryInfo"]["retryDelay"]) == (Code.RESOURCE_EXHAUSTED, "7s")
    assert refusal.facts["delivery"] == "not_sent"
    agent.answer = lambda call: call.fail(Code.UNAUTHENTICATED)
    assert door.refusal(method, send()).reason == "CREDENTIAL_FAILED"


def test_a_send_is_never_repeated_and_a_read_is(door, agent):
    agent.answer = lambda call: call.fail(Code.UNAVAILABLE)
    refusal = door.refusal("SendMessage", send())
    assert (refusal.code, refusal.facts["delivery"], len(agent.calls)) == (Code.UNAVAILABLE, "unknown", 1)
    door.refusal("GetTask", {"id": "t"})
    assert [it.method for it in agent.calls] == ["SendMessage", "GetTask", "GetTask"]


def test_a_callers_retry_policy_repeats_a_send_only_if_it_was_not_sent(door, agent):
    policy = {"maxAttempts": 3, "initialBackoff": "0.01s", "maxBackoff": "0.01s", "backoffMultiplier": 1}
    config = {
        "methodConfig": [
            {"name": [{}], "retryPolicy": policy | {"retryableStatusCodes": ["UNAVAILABLE", "RESOURCE_EXHAUSTED"]}}
        ]
    }
    options = [("grpc.enable_http_proxy", 0), ("grpc.service_config", json.dumps(config))]
    request = a2a_pb2.SendMessageRequest(message={"message_id": "m", "role": "ROLE_USER", "parts": [{"text": "hi"}]})
    for code, tries in ((Code.UNAVAILABLE, 1), (Code.RESOURCE_EXHAUSTED, 3)):
        agent.calls.clear()
        agent.answer = lambda call, code=code: call.fail(code)
        with grpc.insecure_channel(door.address, options) as channel, pytest.raises(grpc.RpcError):
            channel.unary_unary("/lf.a2a.v1.A2AService/SendMessage")(request.SerializeToString(), timeout=60)
        assert len(agent.calls) == tries


def test_an_agent_that_is_down_was_sent_nothing_and_is_served_once_it_is_up(door, agent):
    door.call("SendMessage", send())
    agent.stop()
    try:
        until(lambda: door.refusal("SendMessage", send()).facts["delivery"] == "not_sent")
    finally:
        agent.start()
    door.call("SendMessage", send())


def test_a_deadline_and_a_cancellation_reach_the_agent(door, agent):
    agent.answer = lambda call: call.ended.wait(60) and {"task": task()}
    call = door.open("SendMessage", send(), timeout=100, x_request_id=(request_id := str(uuid.uuid4())))
    (received,) = until(lambda: agent.calls)
    assert 50 < received.seconds_left < 105
    call.cancel()
    assert received.ended.wait(30)
    assert door.logged(request_id)["outcome"] == "disconnected"
    refusal = door.refusal("SendMessage", send(), timeout=2, x_request_id=(request_id := str(uuid.uuid4())))
    assert (refusal.code, door.logged(request_id)["outcome"]) == (Code.DEADLINE_EXCEEDED, "disconnected")


def test_a_stream_is_live_and_an_error_ends_it(door, agent):
    started, go_on = task("WORKING"), threading.Event()

    def answer(call):
        yield {"task": started}
        go_on.wait(60)
        yield chunk(started, "one")
        call.fail(Code.INTERNAL, "Out of paper")

    agent.answer = answer
    events = door.open("SendStreamingMessage", send())
    assert next(events).task.id == started["id"]
    go_on.set()
    assert next(events).artifact_update.artifact.parts[0].text == "one"
    with pytest.raises(grpc.RpcError) as raised:
        next(events)
    assert (raised.value.code(), raised.value.details()) == (Code.INTERNAL, "Out of paper")


def test_a_subscription_that_opens_in_silence_gets_its_task(door, agent):
    running, over = task("WORKING"), threading.Event()
    stored = [running | {"status": {"state": "TASK_STATE_COMPLETED"}}, running]

    def silence():
        over.wait(60)
        yield from ()

    agent.answer = lambda call: stored.pop() if call.method == "GetTask" else silence()
    events = door.open("SubscribeToTask", {"id": running["id"]})
    assert next(events).task.id == running["id"]
    assert [it.status_update.status.state for it in events] == [a2a_pb2.TASK_STATE_COMPLETED]
    over.set()


def test_a_subscription_keeps_an_error_that_comes_late(door, agent):
    def answer(call):
        time.sleep(0.4)  # longer than the gateway waits for the first message before it reads on
        return call.context.abort(Code.INTERNAL, "Out of paper")

    agent.answer = answer
    assert door.refusal("SubscribeToTask", {"id": "t"}).message == "Out of paper"
    assert [it.method for it in agent.calls].count("SubscribeToTask") == 1


def test_an_agent_that_ends_a_send_without_a_reply_may_have_acted(door, agent):
    agent.answer = lambda call: (it for it in ())
    refusal = door.refusal("SendMessage", send())
    assert (refusal.reason, refusal.facts["delivery"]) == ("INVALID_AGENT_RESPONSE", "unknown")
    agent.answer = lambda call: call.context.abort(Code.UNIMPLEMENTED, "I cannot draw")
    assert (door.refusal("SendMessage", send()).reason, len(agent.calls)) == ("UNSUPPORTED_OPERATION", 2)


def test_more_streams_than_one_connection_takes_are_all_served(door, agent):
    def answer(call):
        yield {"task": task("WORKING")}
        call.ended.wait(60)

    agent.answer = answer
    streams = [door.open("SendStreamingMessage", send()) for _ in range(120)]
    assert all(next(it).HasField("task") for it in streams)
    assert len({call.context.peer() for call in agent.calls}) == 2
    for stream in streams:
        stream.cancel()
    assert all(call.ended.wait(30) for call in agent.calls)


def test_a_caller_that_stops_reading_slows_the_agent_and_is_let_go(door, agent):
    running, written = task("WORKING"), []

    def answer(call):
        yield {"task": running}
        while len(written) < 2000:
            written.append(None)
            yield chunk(running, "x" * 100_000)

    agent.answer = answer
    events = door.open("SendStreamingMessage", send(), x_request_id=(request_id := str(uuid.uuid4())))
    next(events)
    assert door.logged(request_id)["reason"] == "REQUEST_TIMEOUT"
    assert agent.calls[0].ended.wait(30) and len(written) < 100
    events.cancel()


def test_callers_that_leave_in_the_middle_of_a_write_leave_no_error_in_the_log(door, agent):
    running, before = task("WORKING"), len(door.log())

    def answer(call):
        yield {"task": running}
        while not call.ended.is_set():
            yield chunk(running, "x")

    agent.answer = answer
    for _ in range(20):
        events = door.open("SendStreamingMessage", send(), x_request_id=(request_id := str(uuid.uuid4())))
        next(events)
        events.cancel()
        assert door.logged(request_id)["outcome"] == "disconnected"
    assert [line for line in door.log()[before:] if line["level"] != "info"] == []


def test_whole_numbers_reach_json_callers_as_integers(door, agent):
    agent.answer = lambda call: {"task": task(metadata=call.json["metadata"])}
    numbers = {"a": 3, "b": -(2**53), "c": 2**60, "d": 0.1, "e": 1e300}
    reply = door.http("/message:send", send(metadata=numbers))[2]
    assert '{"a":3,"b":-9007199254740992,"c":1152921504606846976,"d":0.1,"e":1e300}' in reply


def test_an_integer_that_a_double_cannot_hold_is_refused(door, agent):
    status, _, text = door.http("/message:send", send({"data": {"account": 2**53 + 1}}))
    assert (status, agent.calls) == (400, [])
    assert "params.message.parts.data holds the number 9007199254740993" in text and "not_sent" in text


def test_sizes_are_bounded_in_both_directions(door, agent):
    agent.answer = lambda call: {"message": call.json["message"] | {"role": "ROLE_AGENT"}}
    large = {"text": "é" * (1 << 20)}
    assert door.call("SendMessage", send(large))["message"]["parts"] == [large]
    assert door.refusal("SendMessage", send(large, large, large)).code is Code.RESOURCE_EXHAUSTED
    assert len(agent.calls) == 1
    agent.answer = lambda call: {"message": {"messageId": "m", "parts": [large] * 3}}
    refusal = door.refusal("SendMessage", send())
    assert "`limits.body_bytes`" in refusal.message and refusal.facts["delivery"] == "unknown"


def test_a_message_of_many_tiny_values_counts_as_the_memory_that_it_takes(door, agent):
    request = a2a_pb2.SendMessageRequest(message=a2a_pb2.Message.FromString(b"\x2a\x00" * 500_000))
    refusal = door.refusal("SendMessage", request.SerializeToString())
    assert refusal.reason == "TOO_LARGE" and "`limits.buffered_bytes`" in refusal.message


def test_what_is_not_a_message_is_named(door, agent):
    refusal = door.refusal("SendMessage", b"\xff\xff\xff")
    assert (refusal.code, agent.calls) == (Code.INVALID_ARGUMENT, []) and "SendMessageRequest" in refusal.message
    assert "params.message is required" in door.refusal("SendMessage", {}).message
    agent.answer = lambda call: b"\xff\xff\xff"
    assert door.refusal("SendMessage", send()).reason == "INVALID_AGENT_RESPONSE"
