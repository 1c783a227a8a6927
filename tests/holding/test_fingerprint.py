"""Which sends are the same, as they come off the wire."""

import base64
import json

import pytest

from gateway.holding.fingerprint import fingerprint
from gateway.protocol import jsontext, leaves
from gateway.protocol.dialects import V0_3, V1_0
from gateway.protocol.dialects.shapes import Reading
from gateway.protocol.operations import Operation
from tests.support.upstream import send


def of(dialect, file, key="", owner=b"ann-----", agent="a", **more):
    content = base64.b64encode(file).decode()
    part = {"raw": content} if dialect is V1_0 else {"kind": "file", "file": {"bytes": content}}
    body = send(dialect.version, **{"messageId": "1", "parts": [part], **more})
    text = json.dumps(body["params"]).encode()
    params = dialect.decode_params(Operation.SEND, jsontext.parse(text, 99, keep_leaves=True), Reading(True, True, []))
    return fingerprint(owner, agent, key, params, len(text) > leaves.LARGE)


@pytest.mark.parametrize("size", [10, 1 << 20])
def test_a_file_matches_in_either_dialect_and_one_changed_byte_does_not(size):
    file, changed = bytes(2 * size + 1), bytes(size) + b"x" + bytes(size)
    assert of(V1_0, file) == of(V0_3, file) != of(V0_3, changed)
    keyed, other = of(V1_0, file, "key"), of(V1_0, changed, "key")
    assert (keyed.name == other.name, keyed.content == other.content, keyed.secret == other.secret) == (
        True,
        False,
        False,
    )


def test_the_configuration_and_the_order_of_keys_do_not_count():
    webhook = {"taskPushNotificationConfig": {"url": "https://example.com/", "token": "secret"}}
    assert of(V1_0, b"", metadata={"a": 1, "b": 2}) == of(V1_0, b"", metadata={"b": 2, "a": 1}, configuration=webhook)


def test_a_field_beyond_a2a_counts_and_an_empty_field_does_not():
    commands = [None, {"resume": "yes"}, {"resume": "no"}, False]
    assert len({of(V0_3, b"", "key", command=it).content for it in commands}) == len(commands)
    assert of(V0_3, b"") == of(V1_0, b"", command=None, taskId="", extensions=[], metadata={})


def test_the_caller_the_agent_and_every_id_count():
    changes = [{}, {"owner": b"bob-----"}, {"agent": "b"}, {"key": "1"}, {"key": "\udcff"}, {"metadata": {"a": 1}}]
    changes += [{name: "2"} for name in ("messageId", "taskId", "contextId")] + [{"referenceTaskIds": ["2"]}]
    assert len({of(V1_0, b"", **it).name for it in changes}) == len(changes)
