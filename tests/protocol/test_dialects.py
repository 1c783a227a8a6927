import contextlib
import copy
import re

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gateway.protocol import cards, leaves, model
from gateway.protocol.dialects import V0_2, V0_3, V0_3_REST, V1_0, dialect_of, dialect_toward, files
from gateway.protocol.dialects.card_reading import decode_card
from gateway.protocol.dialects.shapes import Reading, Unreadable
from gateway.protocol.dialects.timestamps import in_utc
from gateway.protocol.jsontext import parse, write
from gateway.protocol.losses import EXPLANATIONS, Loss
from gateway.protocol.operations import Operation
from tests.support import strategies

ALL = [V1_0, V0_3, V0_2, V0_3_REST]
MESSAGE = {"messageId": "m", "role": "user", "parts": [{"text": "hi"}]}
HOOK = {"url": "https://hook.example", "authentication": {"schemes": ["Bearer", "Basic"], "credentials": "c"}}


def wire(value):
    return parse(write(value), 200)


def from_caller(dialect, operation, params, keep=False):
    return dialect.decode_params(operation, wire(params), Reading(True, keep, []))


def from_agent(dialect, operation, result, keep=False, lost=None):
    return dialect.decode_result(operation, wire(result), Reading(False, keep, [] if lost is None else lost))


def sent(source, target, params, operation=Operation.SEND, lost=None):
    decoded = from_caller(source, operation, params, source.spelling == target.spelling)
    return target.encode_params(operation, decoded, "", [] if lost is None else lost)


def part_through(source, target, part):
    return sent(source, target, {"message": {**MESSAGE, "parts": [part]}})["message"]["parts"][0]


def drop(value, key):
    """Remove a field of the protocol, wherever it stands outside `data` and `metadata`."""
    if isinstance(value, dict):
        return {k: v if k in ("data", "metadata") else drop(v, key) for k, v in value.items() if k != key}
    return [drop(item, key) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("dialect", ALL, ids=lambda it: it.spelling + it.version)
@given(strategies.events)
def test_a_round_trip_of_an_event_loses_only_what_is_listed(dialect, event):
    before, lost = copy.deepcopy(event), []
    kind, body = from_agent(dialect, Operation.STREAM, dialect.encode_result(Operation.STREAM, event, lost), lost=lost)
    assert event == before
    assert body.pop("final", False) is False
    expected = drop(event[1], "referenceTaskIds") if dialect is V0_3_REST else event[1]
    assert (kind, body) == (event[0], expected)
    assert set(lost) == (set() if expected == event[1] else {Loss.REFERENCE_TASK_IDS})


@pytest.mark.parametrize("dialect", [V1_0, V0_3])
@given(strategies.send_params)
def test_a_round_trip_of_a_send_loses_nothing(dialect, params):
    back = from_caller(dialect, Operation.SEND, dialect.encode_params(Operation.SEND, params, "", []))
    for each in (back, params):
        each["configuration"] = {"acceptedOutputModes": [], "returnImmediately": False, **each.get("configuration", {})}
    assert back == params


@pytest.mark.parametrize("dialect", [V1_0, V0_3, V0_3_REST])
@given(strategies.push_configs.filter(lambda config: "/" not in config["taskId"] and config.get("id") != "None"))
def test_a_round_trip_of_a_push_configuration_loses_nothing(dialect, config):
    encoded = dialect.encode_params(Operation.CREATE_PUSH, config, "", [])
    assert from_caller(dialect, Operation.CREATE_PUSH, encoded) == config
    page = dialect.encode_result(Operation.LIST_PUSH, {"configs": [config], "nextPageToken": ""}, [])
    assert from_agent(dialect, Operation.LIST_PUSH, page)["configs"] == [config]
    assert from_agent(dialect, Operation.GET_PUSH, dialect.encode_result(Operation.GET_PUSH, config, [])) == config


def damaged(value, data):
    """`value` with one of its nodes replaced by any JSON."""
    if isinstance(value, dict | list) and value and data.draw(st.integers(0, 4)):
        key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
        value = copy.copy(value)
        value[key] = damaged(value[key], data)
        return value
    return data.draw(strategies.json_values)


@pytest.mark.parametrize("source", ALL, ids=lambda it: it.spelling + it.version)
@given(strategies.events, strategies.send_params, st.data())
def test_any_input_gives_a_result_or_a_declared_error(source, event, params, data):
    for target in ALL:
        keep = source.spelling == target.spelling
        with contextlib.suppress(Unreadable):
            decoded = from_agent(source, Operation.STREAM, damaged(source.encode_event(event, []), data), keep)
            model.fill_ids(decoded, "t", "c")
            assert from_agent(target, Operation.STREAM, target.encode_event(decoded, []))[0] == decoded[0]
    with contextlib.suppress(Unreadable):
        assert sent(source, V0_3, damaged(params, data))["message"]["parts"]


@pytest.mark.parametrize(
    ("v1", "v03"),
    [
        ({"text": ""}, {"kind": "text", "text": ""}),
        ({"raw": ""}, {"kind": "file", "file": {"bytes": ""}}),
        (
            {"url": "https://f.example/a", "filename": "a", "mediaType": "image/png"},
            {"kind": "file", "file": {"uri": "https://f.example/a", "name": "a", "mimeType": "image/png"}},
        ),
        ({"data": None}, {"kind": "data", "data": {"value": None}, "metadata": {"data_part_compat": True}}),
        (
            {"text": "#", "filename": "a.md", "metadata": {"a2a-gateway": {"text": "mine"}}},
            {"kind": "text", "text": "#", "metadata": {"a2a-gateway": {"text": "mine", "filename": "a.md"}}},
        ),
    ],
)
def test_parts_are_spelled_as_each_specification_says(v1, v03):
    assert part_through(V1_0, V0_3, v1) == v03
    assert part_through(V0_3, V1_0, v03) == v1


def test_base64_reaches_0_3_standard_and_padded():
    assert part_through(V1_0, V0_3, {"raw": "-_-_\r\n-w"})["file"] == {"bytes": "+/+/+w=="}


@pytest.mark.parametrize("raw", ["data:text/plain;base64,QQ==", "plain words.", "QUJDé", "QUJDQ", "QQ==QQ==", "QQ==="])
def test_what_is_not_base64_is_refused_across_dialects_and_untouched_within_one(raw):
    with pytest.raises(Unreadable, match="must be base64"):
        part_through(V1_0, V0_3, {"raw": raw})
    part = {"kind": "file", "file": {"bytes": raw}}
    assert part_through(V0_3, V0_3, part) == part


@given(st.text("QRz09+/-_=\n .é", max_size=12), st.sampled_from([0, leaves._BASE64_STEP - 8, leaves._BASE64_STEP - 4]))
@example("QQ==QUJD", leaves._BASE64_STEP - 4)
@example("QUJD==", 0)
@example("QQ=", 0)
def test_base64_is_taken_exactly_when_it_has_one_meaning(end, start):
    raw = "A" * start + end
    written = re.fullmatch(r"([A-Za-z0-9+/]*)={0,2}", re.sub("[\n ]", "", raw).translate(str.maketrans("-_", "+/")))
    if written and len(digits := written[1]) % 4 != 1:
        assert files.base64(raw, Reading(True, False, [])) == digits + "=" * (-len(digits) % 4)
    else:
        with pytest.raises(Unreadable, match="must be base64"):
            files.base64(raw, Reading(True, False, []))


def test_an_agents_data_url_gives_its_file():
    message = {"role": "agent", "parts": [{"file": {"bytes": "data:text/plain;base64,QQ"}}]}
    assert from_agent(V0_3, Operation.SEND, message)[1]["parts"] == [{"raw": "QQ=="}]


@pytest.mark.parametrize("part", [{"type": "text", "content": "a"}, {"type": "text", "text": "a", "data": None}])
def test_old_and_null_padded_parts_are_text(part):
    assert part_through(V0_3, V1_0, part) == {"text": "a"}


def test_unknown_fields_stay_in_the_same_dialect_only():
    part = {"kind": "file", "file": {"uri": "u", "size": 3}, "x": 1}
    assert part_through(V0_3, V0_2, part) == part
    lost = []
    task = from_agent(
        V0_3, Operation.GET_TASK, {"id": "t", "status": {"state": 2, "x": 1}, "y": 2, "z": None}, lost=lost
    )
    assert (task, lost) == ({"id": "t", "status": {"state": model.WORKING}}, [Loss.UNKNOWN_FIELD] * 2)


def test_the_count_of_losses_is_bounded():
    lost = []
    from_agent(V0_3, Operation.GET_TASK, {"id": "t", "status": {}, **{f"x{n}": 1 for n in range(5000)}}, lost=lost)
    assert len(lost) == 1000


@pytest.mark.parametrize("respelled", ["task_id", "TaskId", "TASK-ID", "tas\u212aId"])
def test_a_respelled_key_is_read_or_dropped_and_never_passed_on(respelled):
    for message in ({respelled: "b", "taskId": "a"}, {"taskId": "a", respelled: "b"}, {respelled: "a"}):
        params = sent(V1_0, V1_0, {"message": MESSAGE | message, respelled: "c", "tenant": "theirs"})
        assert params == {"message": {**MESSAGE, "role": "ROLE_USER", "taskId": "a"}}


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"messageId": ""}, "params.message.messageId is required"),
        ({"messageId": 7}, "params.message.messageId must be a string"),
        ({"role": "robot"}, "params.message.role must be"),
        ({"parts": []}, "params.message.parts must hold at least one part"),
        ({"parts": "hi"}, "params.message.parts must be an array"),
        ({"parts": [{"text": "a"}, "b"]}, "params.message.parts[1] must be an object"),
        ({"parts": [{"text": "a", "url": "b"}]}, "params.message.parts[0] must hold exactly one"),
        ({"parts": [{"kind": "file", "text": "a"}]}, 'params.message.parts[0].kind must be "text"'),
        ({"parts": [{"url": "a", "file": {"uri": "b"}}]}, "params.message.parts[0] has `url` both"),
        ({"contextId": "c" * 4097}, "params.message.contextId may have at most 4096"),
        ({"metadata": []}, "params.message.metadata must be an object"),
        ({"referenceTaskIds": ["t"] * 101}, "params.message.referenceTaskIds may hold at most 100"),
    ],
)
def test_a_callers_mistake_is_named(change, complaint):
    with pytest.raises(Unreadable) as raised:
        from_caller(V1_0, Operation.SEND, {"message": MESSAGE | change})
    assert raised.value.describe("params").startswith(complaint)


@pytest.mark.parametrize(
    ("operation", "params", "field"),
    [
        (Operation.GET_TASK, None, "id"),
        (Operation.GET_TASK, {"id": "t", "historyLength": -1}, "historyLength"),
        (Operation.GET_TASK, {"id": "t", "historyLength": 1.5}, "historyLength"),
        (Operation.LIST_TASKS, {"pageSize": 101}, "pageSize"),
        (Operation.LIST_TASKS, {"status": "busy"}, "status"),
        (Operation.LIST_TASKS, {"includeArtifacts": 1}, "includeArtifacts"),
        (Operation.LIST_TASKS, {"statusTimestampAfter": "today"}, "statusTimestampAfter"),
        (Operation.CREATE_PUSH, {"url": "u"}, "taskId"),
    ],
)
def test_bad_params_name_their_field(operation, params, field):
    with pytest.raises(Unreadable) as raised:
        from_caller(V1_0, operation, params)
    assert raised.value.path == [field]


def test_params_are_read_as_a_query_string_has_them():
    query = {"pageSize": "5", "historyLength": 2.0, "includeArtifacts": "true", "statusTimestampAfter": "2026-01-02"}
    expected = {"pageSize": 5, "historyLength": 2, "includeArtifacts": True}
    after = {"statusTimestampAfter": "2026-01-02T00:00:00Z"}
    assert sent(V1_0, V1_0, query | {"status": "TASK_STATE_UNSPECIFIED"}, Operation.LIST_TASKS) == expected | after


def test_an_agents_mistakes_cost_only_the_field():
    parts = [5, {"kind": "video"}, {"text": "", "url": "u"}, {"text": "kept"}]
    reply, lost = {"id": 7, "status": {"state": "thinking", "message": {"parts": parts}}, "metadata": []}, []
    assert V0_3.encode_result(Operation.GET_TASK, from_agent(V1_0, Operation.GET_TASK, reply, lost=lost), lost) == {
        "kind": "task",
        "id": "7",
        "contextId": "",
        "status": {
            "state": "unknown",
            "message": {
                "kind": "message",
                "messageId": "",
                "role": "agent",
                "parts": [
                    {"kind": "text", "text": ""},
                    {"kind": "file", "file": {"uri": "u"}},
                    {"kind": "text", "text": "kept"},
                ],
            },
        },
    }
    assert sorted(lost) == [Loss.UNKNOWN_STATE, *[Loss.UNREADABLE_FIELD] * 3]


@pytest.mark.parametrize("state", ["TASK_STATE_CANCELLED", "TASK_STATE_CANCELED", "canceled", "Cancelled", 5])
def test_every_spelling_of_a_state_is_read(state):
    task = from_agent(V1_0, Operation.CANCEL, {"task": {"id": "t", "contextId": "", "status": {"state": state}}})
    written = [it.encode_task(task | {"contextId": ""}, [])["status"]["state"] for it in (V1_0, V0_3, V0_3_REST)]
    assert written == ["TASK_STATE_CANCELED", "canceled", "TASK_STATE_CANCELLED"]


@pytest.mark.parametrize(
    ("bare", "kind"),
    [
        ({"taskId": "t", "status": {}}, "statusUpdate"),
        ({"taskId": "t", "artifact": {}}, "artifactUpdate"),
        ({"role": "agent"}, "message"),
        ({"task": None, "status_update": {}}, "statusUpdate"),
    ],
)
def test_an_event_without_kind_or_wrapper_is_known_by_its_fields(bare, kind):
    assert from_agent(V0_3, Operation.STREAM, bare)[0] == kind


@pytest.mark.parametrize("result", [None, {}, {"message": MESSAGE}])
def test_what_is_not_a_task_is_unreadable(result):
    with pytest.raises(Unreadable):
        from_agent(V1_0, Operation.GET_TASK, result)


@pytest.mark.parametrize(
    ("source", "configuration", "blocking"),
    [
        (V0_3, None, True),
        (V0_3, {}, True),
        (V0_3, {"blocking": False}, False),
        (V1_0, {"returnImmediately": True}, False),
        (V0_3_REST, None, True),
        (V0_3_REST, {"historyLength": 0}, False),
        (V0_3_REST, {"blocking": True}, True),
    ],
)
def test_each_dialect_has_its_own_default_for_waiting(source, configuration, blocking):
    for target in (V0_2, V0_3, V0_3_REST):
        params = sent(source, target, {"message": MESSAGE, "configuration": configuration})
        assert params["configuration"] == {"blocking": blocking, "acceptedOutputModes": []}


def test_id_means_the_task_in_0_3_and_the_configuration_in_1_0():
    v03, v1, lost = {"id": "t", "pushNotificationConfigId": "p"}, {"taskId": "t", "id": "p"}, []
    assert sent(V0_3, V1_0, v03 | {"metadata": {"a": 1}}, Operation.DELETE_PUSH, lost) == v1
    assert lost == [Loss.PARAMS_METADATA]
    assert sent(V1_0, V0_3, v1, Operation.GET_PUSH) == v03
    assert sent(V0_3, V1_0, {"id": "t"}, Operation.LIST_PUSH) == {"taskId": "t"}
    assert sent(V0_3_REST, V1_0, {"id": "t", "name": "tasks/other"}, Operation.CANCEL) == {"id": "t"}
    assert from_agent(V0_3, Operation.LIST_PUSH, None)["configs"] == []
    deleted = from_agent(V0_3, Operation.DELETE_PUSH, None)
    assert [it.encode_result(Operation.DELETE_PUSH, deleted, []) for it in (V0_3, V1_0)] == [None, {}]


def test_a_webhook_in_a_send_keeps_one_scheme_and_names_no_task():
    lost = []
    params = sent(
        V0_3, V1_0, {"message": MESSAGE, "configuration": {"pushNotificationConfig": HOOK | {"taskId": "x"}}}, lost=lost
    )
    expected = {"url": HOOK["url"], "authentication": {"scheme": "Bearer", "credentials": "c"}}
    assert (params["configuration"], lost) == ({"taskPushNotificationConfig": expected}, [Loss.PUSH_SCHEMES])


@pytest.mark.parametrize(
    ("body", "config_id"),
    [
        ({"parent": "tasks/x", "configId": "p", "config": {"pushNotificationConfig": HOOK}}, {"id": "p"}),
        ({"name": "tasks/x/pushNotificationConfigs/p", "pushNotificationConfig": HOOK}, {"id": "p"}),
        ({"name": "tasks/x/pushNotificationConfigs/None", "pushNotificationConfig": HOOK}, {}),
    ],
)
def test_0_3_rest_takes_both_sdks_push_bodies(body, config_id):
    config = from_caller(V0_3_REST, Operation.CREATE_PUSH, body | {"taskId": "t"})
    assert config == {**HOOK, "taskId": "t", **config_id}
    name = f"tasks/t/pushNotificationConfigs/{config_id.get('id', '')}"
    assert V0_3_REST.encode_push_config(config, []) == {"name": name, "pushNotificationConfig": HOOK | config_id}


def test_an_unknown_field_may_have_the_name_that_another_object_gives_a_known_one():
    assert sent(V0_3_REST, V0_3_REST, {"id": "t", "configuration": 1}, Operation.GET_TASK)["configuration"] == 1
    update = {"statusUpdate": {"status": {"state": model.WORKING}, "history": "kept"}}
    assert V0_3_REST.encode_event(from_agent(V0_3_REST, Operation.STREAM, update, keep=True), []) == update
    task = {"task": {"status": {"state": model.WORKING}, "final": 1}}
    assert V1_0.encode_event(from_agent(V1_0, Operation.STREAM, task, keep=True), []) == task


def test_0_3_rest_is_the_protojson_of_its_proto():
    parts = [{"data": {"a": 1}}, {"raw": "QQ==", "mediaType": "text/plain"}]
    assert V0_3_REST.encode_event(("message", {"messageId": "m", "role": model.AGENT, "parts": parts}), []) == {
        "message": {
            "messageId": "m",
            "role": "ROLE_AGENT",
            "content": [{"data": {"data": {"a": 1}}}, {"file": {"fileWithBytes": "QQ==", "mimeType": "text/plain"}}],
        }
    }


def test_a_page_of_tasks_gets_its_required_fields_and_a_tenant_is_the_upstreams():
    page = from_agent(V1_0, Operation.LIST_TASKS, {"tasks": [{"id": "t", "status": {"timestamp": "soon"}}]})
    lost = []
    assert V1_0.encode_result(Operation.LIST_TASKS, page, lost) == {
        "tasks": [{"id": "t", "status": {"state": model.UNSPECIFIED}}],
        "nextPageToken": "",
        "pageSize": 0,
        "totalSize": 0,
    }
    assert lost == [Loss.TIMESTAMP]
    assert V1_0.encode_params(Operation.GET_TASK, {"taskId": "t"}, "ours", []) == {"id": "t", "tenant": "ours"}


@pytest.mark.parametrize(
    ("written", "expected"),
    [
        ("2026-05-01T10:00:00.1234567+00:00", "2026-05-01T10:00:00.123456700Z"),
        ("2026-05-01 00:30:00,5+0100", "2026-04-30T23:30:00.500Z"),
        ("20260501t100000z", "2026-05-01T10:00:00Z"),
        ("0001-01-01T00:00:00+01:00", None),
    ],
)
def test_timestamps_become_utc(written, expected):
    assert in_utc(written) == expected


@pytest.mark.parametrize(("length", "kept"), [(None, [1, 2, 3]), (0, None), (2, [2, 3]), (9, [1, 2, 3])])
def test_history_keeps_its_latest_messages(length, kept):
    task = {"history": [1, 2, 3]}
    model.trim_history(task, length)
    assert task.get("history") == kept


def test_an_empty_id_in_a_list_is_left_out():
    params = from_caller(V1_0, Operation.SEND, {"message": MESSAGE | {"referenceTaskIds": ["", "t"]}})
    assert params["message"]["referenceTaskIds"] == ["t"]


def test_a_patch_number_is_ignored():
    assert [dialect_of(it) for it in ("1.0.1", " 0.3.0", "0.2", "1.1", "1", "")] == [V1_0, V0_3, V0_2, None, None, None]


def test_any_later_1_x_is_spoken_to_as_1_0():
    assert {dialect_toward(it) for it in ("1.1", "1.12.3", "v1", "1", "1.0-rc")} == {V1_0}
    assert [dialect_toward(it) for it in ("0.3.0", "10.0", "2.0", "")] == [V0_3, None, None, None]


def test_every_loss_is_explained():
    assert EXPLANATIONS.keys() == set(Loss)


def test_a_card_names_only_the_gateway():
    inner = "http://10.1.2.3:9000"
    card = from_agent(
        V0_3,
        Operation.EXTENDED_CARD,
        {
            "name": "a",
            "url": f"{inner}/rpc",
            "protocolVersion": "0.3.0",
            "additionalInterfaces": [{"url": f"{inner}/rest", "transport": "HTTP+JSON"}],
            "iconUrl": f"{inner}/icon.png",
            "documentationUrl": "https://docs.example",
            "provider": {"organization": "o", "url": inner},
            "mirror": inner,
            "supportsAuthenticatedExtendedCard": True,
            "capabilities": {"pushNotifications": True, "stateTransitionHistory": True},
            "skills": [{"id": "s", "security": [{"theirs": []}]}],
            "signatures": [{"protected": "p", "signature": "s"}],
        },
    )
    assert [it["protocolBinding"] for it in card["supportedInterfaces"]] == ["JSONRPC", "HTTP+JSON"]
    shown = cards.present(card, "https://gw.example/agents/a", push=False, hidden_origins=(inner,))
    security = cards.Security("bearer", "key", ("ask",))
    v1, v03, rest = (wire(it.encode_card(shown, security)) for it in (V1_0, V0_3, V0_3_REST))
    assert b"10.1.2.3" not in write([v1, v03])
    assert rest == v03
    assert v1["documentationUrl"] == "https://docs.example"
    assert v1["skills"] == [{"id": "s", "name": "s", "description": "", "tags": []}]
    assert v1["capabilities"] == {"streaming": True, "pushNotifications": False, "extendedAgentCard": True}
    assert v1["securitySchemes"]["key"] == {"apiKeySecurityScheme": {"location": "header", "name": "X-API-Key"}}
    assert v1["securityRequirements"][0] == {"schemes": {"bearer": {"list": ["ask"]}}}
    assert v03["securitySchemes"]["bearer"] == {"type": "http", "scheme": "bearer"} | v1["securitySchemes"]["bearer"]
    assert v03["security_requirements"] == v1["securityRequirements"]
    assert "securityRequirements" not in v03
    assert v03["security"] == [{"bearer": ["ask"]}, {"key": ["ask"]}]
    assert (v03["url"], v03["supportsAuthenticatedExtendedCard"]) == ("https://gw.example/agents/a", True)
    assert "signatures" not in v03


def test_an_open_gateways_card_has_no_security():
    shown = cards.present(decode_card({"name": "a"}), "http://gw", push=True, hidden_origins=())
    assert not [key for it in ALL for key in it.encode_card(shown, cards.Security()) if key.startswith("security")]
    with pytest.raises(Unreadable):
        decode_card({"error": "not found"})
