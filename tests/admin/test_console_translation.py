import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.admin.console.translation import Untranslatable, translate
from gateway.demo.spellings import V0_3, V1_0
from gateway.protocol.dialects import DIALECTS
from tests.support.upstream import frames, rpc

DIRECTIONS = pytest.mark.parametrize(("source", "target"), [(V0_3, V1_0), (V1_0, V0_3)], ids=["0.3", "1.0"])


def reply(result):
    return {"jsonrpc": "2.0", "id": 7, "result": result}


def stream(events):
    return "".join(f"data: {json.dumps(reply(event))}\r\n\r\n" for event in events).encode()


def pasted(value, source=None):
    return translate(value if isinstance(value, bytes) else json.dumps(value).encode(), DIALECTS.get(source))


def written(value):
    return json.loads(pasted(value)["text"])


@DIRECTIONS
def test_requests_replies_events_and_bare_messages_are_recognised(source, target):
    request = pasted(source.request("hi", "m1"))
    assert (request["what"], request["source"], request["lost"]) == ("request", source.version, [])
    assert json.loads(request["text"])["method"] == target.send
    assert json.loads(request["text"])["params"]["message"] == target.question("hi", "m1")
    assert written(source.question("hi", "m1")) == target.question("hi", "m1")
    assert written({"message": source.question("hi", "m1")})["message"] == target.question("hi", "m1")
    assert written(reply(source.reply(1, "hi"))) == reply(target.reply(1, "hi"))
    for event, wanted in zip(source.events(1, "hi"), target.events(1, "hi"), strict=True):
        assert written(reply(event)) == reply(wanted)
        assert written(event) == wanted.get("task", wanted)


@DIRECTIONS
def test_a_stream_follows_the_stream_rules(source, target):
    events = source.events(1, "hi")
    assert frames(pasted(stream(events))["text"]) == [*map(reply, target.events(1, "hi"))]
    assert "ended before the task did" in frames(pasted(stream(events[:2]))["text"])[-1]["error"]["message"]
    assert "not in the pasted text" in pasted(stream(events[:2]))["note"]


@DIRECTIONS
def test_events_that_the_caller_would_not_get_are_lost(source, target):
    first, _, last = map(reply, source.events(1, "hi"))
    error = {"jsonrpc": "2.0", "id": 7, "error": {"code": -32603, "message": "crash"}}
    for values, wanted in [
        ([first, error], {}),
        ([first, error, last, {}], {"after_error": ["event 3", "event 4"]}),
        ([first, last, last], {"after_end": ["event 3"]}),
        ([first, last, error, last], {"after_end": ["event 3", "event 4"]}),
        ([first, last, {"a": 1}], {"after_end": ["event 3"]}),
    ]:
        result = pasted("\n".join(map(json.dumps, values)).encode())
        assert ({it["name"]: it["fields"] for it in result["lost"]}, result["note"]) == (wanted, "")
        assert ("error" in frames(result["text"])[-1]) == (values[1] is error)


def test_errors_and_webhooks_are_translated():
    error = written({"jsonrpc": "2.0", "id": 7, "error": {"code": -32001, "message": "gone"}})["error"]
    assert (error["code"], error["data"][0]["reason"]) == (-32001, "TASK_NOT_FOUND")
    older = {"taskId": "t", "pushNotificationConfig": {"id": "p", "url": "https://hook.example"}}
    assert written(reply(older)) == reply({"taskId": "t", "id": "p", "url": "https://hook.example"})
    assert written(written(reply([older]))) == reply([older])


def test_numbers_keep_their_digits():
    text = b'{"role":"user","messageId":"m","parts":[{"data":{"n":12345678901234567890123,"x":1.10}}]}'
    assert '"n": 12345678901234567890123' in pasted(text)["text"] and '"x": 1.10' in pasted(text)["text"]


@pytest.mark.parametrize(
    ("value", "lost"),
    [
        (rpc("tasks/get", {"id": "t", "metadata": {"a": 1, "b": 2}}), {"params_metadata": ["params.metadata"]}),
        (
            rpc("ListTaskPushNotificationConfigs", {"taskId": "t", "tenant": "a", "page_size": 5, "pageToken": "n"})
            | {"trace": 1},
            {
                "envelope_field": ["trace"],
                "tenant": ["params.tenant"],
                "paging": ["params.page_size", "params.pageToken"],
            },
        ),
        (
            reply({"kind": "task", "id": "t", "x": {"y": 1}, "status": {"state": "paused", "timestamp": "noon"}}),
            {
                "unknown_field": ["result.x"],
                "unknown_state": ["result.status.state"],
                "timestamp": ["result.status.timestamp"],
            },
        ),
        (
            {"role": "ROLE_AGENT", "metadata": {"x": 1}, "parts": [{"text": "a"}, {"text": "b", "x": 1}], "taskId": []},
            {"unknown_field": ["parts[1].x"], "unreadable_field": ["taskId"]},
        ),
    ],
)
def test_each_loss_names_its_fields(value, lost):
    assert {it["name"]: it["fields"] for it in pasted(value)["lost"]} == lost


def test_every_one_of_many_losses_is_named():
    extras = {f"extra{n}": n for n in range(2000)}
    (loss,) = pasted(V0_3.question("hi", "m") | extras)["lost"]
    assert (loss["count"], loss["fields"]) == (2000, [*extras])


@pytest.mark.parametrize(
    "layout",
    [
        "data: {}\n",
        "    data: {}\n\n",
        "retry: 5\r\n: note\r\nid: 1\r\nevent: message\r\ndata:{}\r\n",
        "event: ping\ndata: 1\nevent: keepalive\n\n\tdata: {}\n",
        "{}\n",
    ],
)
@pytest.mark.parametrize("indent", [None, 2])
def test_a_stream_is_read_as_people_paste_it(layout, indent):
    events = V1_0.events(1, "hi")
    replies = [*map(reply, events[:-1]), reply(events[-1]) | {"trace": "x"}]
    result = pasted(("\ufeff" + "".join(layout.format(json.dumps(it, indent=indent)) for it in replies)).encode())
    assert frames(result["text"]) == [*map(reply, V0_3.events(1, "hi"))]
    assert [it["fields"] for it in result["lost"]] == [["[2].trace"]]


@pytest.mark.parametrize(
    ("text", "line", "column"),
    [
        ('{\n  "é😀": 1,,\n}', 2, 11),
        ('data: {}\n\n  data: {"a": tru}', 3, 15),
        ('{"a": "NaN",\n "b": NaN}', 2, 7),
        ('{"a": [1\n\n', 1, 9),
        ('{"a": "\\ud83d"}', 0, 0),
    ],
)
def test_broken_json_is_placed_by_line_and_column(text, line, column):
    with pytest.raises(Untranslatable, match="not valid JSON") as caught:
        pasted(text.encode())
    assert (caught.value.line, caught.value.column) == (line, column)


@pytest.mark.parametrize(
    ("value", "source", "problem"),
    [
        (b"", None, "The text is empty."),
        (b"\xff", None, "not valid"),
        (b"[" * 99 + b"]" * 99, None, "nests deeper"),
        (b"[" * 5000, None, "nests deeper"),
        (b"[1]", None, "Paste a JSON object"),
        (b": only a comment", None, "Paste a JSON object"),
        ({"a": 1}, None, "The text is not a task, a message or an update."),
        ({"role": "user", "messageId": "m", "parts": [{"text": 1}]}, None, "parts[0].text must be a string."),
        (rpc("message/send", {}), None, "params.message is required."),
        (rpc("message/send", {}), "1.0", "message/send is a method of A2A 0.3"),
        (rpc("ListTasks", {}), None, "0.3 has no ListTasks"),
    ],
)
def test_what_cannot_be_translated_says_why(value, source, problem):
    with pytest.raises(Untranslatable) as caught:
        pasted(value, source)
    assert problem in str(caught.value)


_NAMES = (
    "jsonrpc id method params result error code kind messageId role parts status state message task url artifact "
    "configs statusUpdate 2.0 user agent text completed tasks/get SendMessage"
)
_WORDS = st.sampled_from(_NAMES.split())
_VALUES = st.recursive(
    st.none() | st.integers() | st.floats(-9, 9) | _WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_WORDS, inner, max_size=4),
)
_SAMPLES = [it for each in (V0_3, V1_0) for it in (each.request("a", "m"), *map(reply, each.events(1, "a")))]


@st.composite
def _damaged(draw):
    value = node = json.loads(json.dumps(draw(st.sampled_from(_SAMPLES))))
    while (inner := [it for it in node.values() if type(it) is dict]) and draw(st.booleans()):
        node = draw(st.sampled_from(inner))
    node[draw(st.sampled_from([*node]) | _WORDS)] = draw(_VALUES)
    return value


@given(st.lists(_damaged() | _VALUES, min_size=1, max_size=3), st.sampled_from([None, "0.3", "1.0"]))
def test_any_text_gives_a_translation_or_a_reason(values, source):
    text = "".join(f"data: {json.dumps(value)}\n\n" for value in values).encode()
    with contextlib.suppress(Untranslatable):
        assert frames(pasted(text, source)["text"])
