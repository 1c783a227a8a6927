"""Whatever a dialect writes, the receiving SDK's strict parser accepts."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gateway.protocol import cards
from gateway.protocol.dialects import V0_3, V0_3_REST, V1_0
from gateway.protocol.dialects.card_reading import decode_card
from gateway.protocol.operations import Operation as Op
from tests.interop.parsers import complaints
from tests.support import strategies
from tests.support.strategies import ids, objects, texts


def record(required, /, **optional):
    return st.fixed_dictionaries(required, optional=optional)


def few(items):
    return st.lists(items, max_size=2)


sizes = st.integers(1, 100)
_task = {"taskId": ids}
PARAMS = {
    Op.SEND: strategies.send_params,
    Op.GET_TASK: record(_task, historyLength=sizes, metadata=objects),
    Op.CANCEL: record(_task, metadata=objects),
    Op.SUBSCRIBE: record(_task, metadata=objects),
    Op.CREATE_PUSH: strategies.push_configs,
    Op.GET_PUSH: record(_task | {"id": ids}, metadata=objects),
    Op.LIST_PUSH: record(_task, pageSize=sizes, pageToken=ids, metadata=objects),
    Op.DELETE_PUSH: record(_task | {"id": ids}, metadata=objects),
}
RESULTS = {
    Op.SEND: strategies.events.filter(lambda event: event[0] in ("task", "message")),
    Op.STREAM: strategies.events,
    Op.GET_TASK: strategies.tasks,
    Op.GET_PUSH: strategies.push_configs,
    Op.LIST_PUSH: record({"configs": few(strategies.push_configs), "nextPageToken": texts}),
    Op.LIST_TASKS: record(
        {"tasks": few(strategies.tasks), "nextPageToken": texts, "pageSize": sizes, "totalSize": sizes}
    ),
}
# As agents write them: any field may be missing or null.
upstream_cards = record(
    {"name": ids, "url": st.just("https://agent.example")},
    description=st.none() | texts,
    version=st.none() | texts,
    iconUrl=st.none() | ids,
    provider=st.none() | record({}, organization=texts, url=ids),
    skills=st.none() | few(record({"id": ids}, name=texts, tags=st.none() | few(texts), examples=few(texts))),
    capabilities=record(
        {},
        streaming=st.none() | st.booleans(),
        stateTransitionHistory=st.booleans(),
        extendedAgentCard=st.none() | st.booleans(),
        extensions=few(record({"uri": ids}, required=st.booleans(), params=objects)),
    ),
)
securities = st.sampled_from(
    [cards.Security(), cards.Security("bearer", "", ("ask",)), cards.Security("bearer", "key", ())]
)

# What each SDK calls the params of an operation, and its result.
PARAMS_TYPES = {
    V0_3: {
        Op.SEND: "MessageSendParams",
        Op.GET_TASK: "TaskQueryParams",
        Op.CANCEL: "TaskIdParams",
        Op.SUBSCRIBE: "TaskIdParams",
        Op.CREATE_PUSH: "TaskPushNotificationConfig",
        Op.GET_PUSH: "GetTaskPushNotificationConfigParams",
        Op.LIST_PUSH: "ListTaskPushNotificationConfigParams",
        Op.DELETE_PUSH: "DeleteTaskPushNotificationConfigParams",
    },
    V1_0: {operation: f"{operation}Request" for operation in PARAMS} | {Op.CREATE_PUSH: "TaskPushNotificationConfig"},
}
RESULT_TYPES = {
    V0_3: {
        Op.SEND: "SendMessageSuccessResponse",
        Op.STREAM: "SendStreamingMessageSuccessResponse",
        Op.GET_TASK: "GetTaskSuccessResponse",
        Op.GET_PUSH: "GetTaskPushNotificationConfigSuccessResponse",
        Op.LIST_PUSH: "ListTaskPushNotificationConfigSuccessResponse",
    },
    V0_3_REST: {
        Op.SEND: "proto.SendMessageResponse",
        Op.STREAM: "proto.StreamResponse",
        Op.GET_TASK: "proto.Task",
        Op.GET_PUSH: "proto.TaskPushNotificationConfig",
        Op.LIST_PUSH: "proto.ListTaskPushNotificationConfigResponse",
    },
    V1_0: {
        Op.SEND: "SendMessageResponse",
        Op.STREAM: "StreamResponse",
        Op.GET_TASK: "Task",
        Op.GET_PUSH: "TaskPushNotificationConfig",
        Op.LIST_PUSH: "ListTaskPushNotificationConfigsResponse",
        Op.LIST_TASKS: "ListTasksResponse",
    },
}


def batch(strategy):
    """Seeded examples, gathered first so that an SDK's process starts once for them all."""
    examples = []

    @settings(max_examples=75)
    @given(strategy)
    def gather(example):
        examples.append(example)

    gather()
    return examples


@pytest.fixture(scope="module")
def examples():
    return {
        "params": [(operation, one) for operation, strategy in PARAMS.items() for one in batch(strategy)],
        "results": [(operation, one) for operation, strategy in RESULTS.items() for one in batch(strategy)],
        "cards": batch(st.tuples(upstream_cards, securities)),
    }


def written(dialect, examples):
    for operation, params in examples["params"]:
        if dialect in PARAMS_TYPES:
            yield PARAMS_TYPES[dialect][operation], dialect.encode_params(operation, params, "tenant", [])
    for operation, result in examples["results"]:
        if name := RESULT_TYPES[dialect].get(operation):
            value = dialect.encode_result(operation, result, [])
            yield name, {"jsonrpc": "2.0", "id": 1, "result": value} if dialect is V0_3 else value
    for card, security in examples["cards"]:
        shown = cards.present(
            decode_card(json.loads(json.dumps(card))), "https://gw.example", push=True, hidden_origins=()
        )
        value = dialect.encode_card(shown, security)
        if dialect is not V1_0:  # These are there on purpose, for 1.0 clients that ask without a version.
            del value["supportedInterfaces"]
            value.pop("security_requirements", None)
            for scheme in value.get("securitySchemes", {}).values():
                scheme.pop(f"{'httpAuth' if scheme['type'] == 'http' else 'apiKey'}SecurityScheme", None)
        yield "AgentCard", value


@pytest.mark.parametrize("dialect", [V0_3, V0_3_REST, V1_0], ids=lambda dialect: dialect.spelling)
def test_sdk_accepts_everything_written(dialect, examples):
    cases = list(written(dialect, examples))
    assert len(cases) > 400
    assert complaints(dialect.version, cases)[:3] == []


def test_parsers_refuse_what_is_not_exact():
    task = {"kind": "task", "id": "t", "contextId": "c", "status": {"state": "canceled"}}
    kindless = {key: value for key, value in task.items() if key != "kind"}
    wrong = [("Task", task | {"extra": 1}), ("Task", kindless), ("proto.Task", {"status": {"state": "canceled"}})]
    assert [case[:2] for case in complaints("0.3", [("Task", task), *wrong])] == wrong
    assert len(complaints("1.0", [("Task", {"id": "t"}), ("Task", {"id": "t", "kind": "task"})])) == 1
