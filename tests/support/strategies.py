"""Hypothesis strategies for values of the model (`gateway.protocol.model`), and for JSON of any kind."""

from base64 import b64encode

from hypothesis import strategies as st

from gateway.protocol import model

texts = st.text(max_size=12)
ids = st.text(min_size=1, max_size=8)
scalars = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | texts
# Names that mean something outside `data` and `metadata`, and must mean nothing inside.
keys = st.sampled_from(["kind", "role", "parts", "task_id", "value", "data", "final"]) | texts
json_values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=3), max_leaves=6
)
objects = st.dictionaries(keys, json_values, min_size=1, max_size=3)


def _record(required, **optional):
    return st.fixed_dictionaries(required, optional=optional)


def _some(items):
    return st.lists(items, min_size=1, max_size=3)


parts = st.one_of(
    _record({name: content}, metadata=objects, filename=ids, mediaType=ids)
    for name, content in {
        "text": texts,
        "raw": st.binary(max_size=9).map(lambda data: b64encode(data).decode()),
        "url": ids,
        "data": json_values,
    }.items()
)
messages = _record(
    {"messageId": ids, "role": st.sampled_from([model.USER, model.AGENT]), "parts": _some(parts)},
    contextId=ids,
    taskId=ids,
    metadata=objects,
    extensions=_some(texts),
    referenceTaskIds=_some(ids),
)
artifacts = _record(
    {"artifactId": ids, "parts": _some(parts)}, name=texts, description=texts, metadata=objects, extensions=_some(texts)
)
statuses = _record(
    {"state": st.sampled_from(model.STATES)},
    message=messages,
    timestamp=st.datetimes().map(lambda moment: f"{moment.isoformat()}Z"),
)
tasks = _record(
    {"id": ids, "contextId": ids, "status": statuses},
    artifacts=_some(artifacts),
    history=_some(messages),
    metadata=objects,
)
_updated = {"taskId": ids, "contextId": ids}
events = st.one_of(
    st.tuples(st.just(kind), body)
    for kind, body in {
        "task": tasks,
        "message": messages,
        "statusUpdate": _record({**_updated, "status": statuses}, metadata=objects),
        "artifactUpdate": _record(
            {**_updated, "artifact": artifacts}, append=st.booleans(), lastChunk=st.booleans(), metadata=objects
        ),
    }.items()
)
_webhook = {
    "id": ids,
    "token": ids,
    "authentication": _record({"schemes": st.lists(ids, min_size=1, max_size=1)}, credentials=texts),
}
push_configs = _record({"taskId": ids, "url": ids}, **_webhook)
send_params = _record(
    {"message": messages},
    metadata=objects,
    configuration=_record(
        {},
        acceptedOutputModes=_some(texts),
        historyLength=st.integers(0, 100),
        returnImmediately=st.just(True),
        taskPushNotificationConfig=_record({"url": ids}, **_webhook),
    ),
)
