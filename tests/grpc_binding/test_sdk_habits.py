"""What the 0.3 SDKs for Go, Java and Python send and demand over gRPC."""

from base64 import b64decode, b64encode

import pytest
from grpc import StatusCode as Code

from tests.grpc_binding.peers import Agent, Door, send, task

BINARY = b"\xfb\xff\x00\x01"
TEXT = b64encode(BINARY)
LOOKS_LIKE_BASE64 = b"test"


@pytest.fixture(scope="module")
def peers():
    with Agent("1.0") as current, Agent("0.3") as older:
        yield current, older


@pytest.fixture(scope="module")
def door(peers, tmp_path_factory):
    current, older = peers
    agents = {"current": current.pinned(), "older": older.pinned(), "exact": older.pinned(grpc_files="bytes")}
    with Door(tmp_path_factory.mktemp("door"), {"agents": agents}) as running:
        yield running


def file(content, version):
    """A part whose protobuf field holds `content`."""
    written = b64encode(content).decode()
    return {"raw": written} if version == "1.0" else {"file": {"fileWithBytes": written}}


def content_of(part):
    return b64decode(part["raw"] if "raw" in part else part["file"]["fileWithBytes"])


def exchange(door, agent, version, sent, answered, method="SendMessage", **metadata):
    """What the agent and the caller each find in the protobuf field."""
    artifact = {"artifactId": "a", "parts": [file(answered, agent.version)]}
    agent.answer = lambda call: {"task": task(artifacts=[artifact])}
    reply = door.events(method, send(file(sent, version), version=version), version, **metadata)[0]
    message = agent.calls[-1].json["message"]
    [received] = message.get("parts") or message["content"]
    return content_of(received), content_of(reply["task"]["artifacts"][0]["parts"][0])


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
def test_a_0_3_caller_sends_and_gets_base64_text(door, peers, method):
    assert exchange(door, peers[0], "0.3", TEXT, BINARY, method, a2a_agent="current") == (BINARY, TEXT)


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
def test_a_0_3_agent_gets_and_sends_base64_text(door, peers, method):
    assert exchange(door, peers[1], "1.0", BINARY, TEXT, method, a2a_agent="older") == (TEXT, BINARY)


def test_content_that_is_not_base64_is_read_as_the_file_itself(door, peers):
    assert exchange(door, peers[1], "0.3", BINARY, BINARY, a2a_agent="older") == (TEXT, TEXT)


@pytest.mark.parametrize("content", [BINARY, LOOKS_LIKE_BASE64])
def test_peers_that_follow_the_proto_can_say_so(door, peers, content):
    assert exchange(door, peers[0], "0.3", content, content, a2a_agent="current", a2a_files="bytes") == (content,) * 2
    assert exchange(door, peers[1], "1.0", content, content, a2a_agent="exact") == (content,) * 2


def test_the_listener_can_follow_the_proto_for_all_callers(peers, tmp_path):
    class ExactDoor(Door):
        def configure(self, config):
            super().configure(config | {"grpc": {"listen": self.address, "files": "bytes"}})

    with ExactDoor(tmp_path, {"agents": {"a": peers[0].pinned()}, "default_agent": "a"}) as door:
        assert exchange(door, peers[0], "0.3", LOOKS_LIKE_BASE64, BINARY) == (LOOKS_LIKE_BASE64, BINARY)
        assert exchange(door, peers[0], "0.3", TEXT, BINARY, a2a_files="base64") == (BINARY, TEXT)


def test_an_unknown_form_of_files_is_refused(door):
    refusal = door.refusal("SendMessage", send(version="0.3"), "0.3", a2a_agent="current", a2a_files="hex")
    assert refusal.code is Code.INVALID_ARGUMENT and "`base64` or `bytes`" in refusal.message


def test_gos_bare_failed_precondition_on_a_cancel_means_not_cancelable(door, peers):
    peers[1].answer = lambda call: call.context.abort(Code.FAILED_PRECONDITION, "task in non-cancelable state")
    assert door.refusal("CancelTask", {"id": "t"}, a2a_agent="older").reason == "TASK_NOT_CANCELABLE"


def test_a_0_3_caller_gets_unimplemented_for_an_unsupported_operation(door, peers):
    peers[1].answer = lambda call: call.context.abort(Code.UNIMPLEMENTED, "this operation is not supported")
    assert door.refusal("GetTask", {"name": "tasks/t"}, "0.3", a2a_agent="older").code is Code.UNIMPLEMENTED


@pytest.mark.parametrize("version", ["0.3", "1.0"])
def test_an_unreadable_reply_invites_no_retry(door, peers, version):
    peers[0].answer = lambda call: b"\xff"
    refusal = door.refusal("SendMessage", send(version=version), version, a2a_agent="current")
    assert (refusal.code, refusal.reason) == (Code.INTERNAL, "INVALID_AGENT_RESPONSE")
