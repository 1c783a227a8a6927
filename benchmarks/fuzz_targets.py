"""What must hold for the gateway's parsers on any bytes: a result or a declared error, and never anything else.

A target's first two bytes choose its circumstances (dialect, operation, limit), and the rest is the text to parse.
`fuzz.py` runs the targets under atheris; `tests/guarantees/test_fuzz_findings.py` replays seeds and findings.
"""

import contextlib
import functools
import json
import random
import re
import tempfile
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qsl, unquote

from gateway.agents.directory import Agents
from gateway.config.loading import ConfigError, load_config
from gateway.config.schema import Config
from gateway.config.values import Source
from gateway.inbound.http.routes import Router
from gateway.protocol import cards, jsontext, leaves, model, scanning, sse
from gateway.protocol.bindings.jsonrpc import JsonRpcEnvelope, JsonRpcUpstream
from gateway.protocol.bindings.rest import ROUTES, RestEnvelope, RestUpstream, RestUpstream03, match_path
from gateway.protocol.dialects import V0_2, V0_3, V0_3_REST, V1_0, dialect_of
from gateway.protocol.dialects.shapes import Reading, Unreadable
from gateway.protocol.errors import GatewayError
from gateway.protocol.operations import SENDS, Operation
from gateway.protocol.streams import Closed, Phase, Snapshot, StreamRules

ROOT = Path(__file__).resolve().parents[1]
NESTING = 16
OPERATIONS = list(Operation)
CALLERS = [(V1_0, "jsonrpc"), (V1_0, "rest"), (V0_3, "jsonrpc"), (V0_3_REST, "rest"), (V0_2, "jsonrpc")]
UPSTREAMS = [(V1_0, JsonRpcUpstream()), (V1_0, RestUpstream()), (V0_3, JsonRpcUpstream()), (V0_2, JsonRpcUpstream())]
UPSTREAMS += [(V0_3_REST, RestUpstream03())]


def _split(data):
    first, second = data[:2].ljust(2, b"\0")
    return first, second, data[2:]


def _envelope(dialect, binding, operation):
    if binding == "jsonrpc":
        return JsonRpcEnvelope(dialect)
    method, path = next(route[1:] for route in ROUTES if route[0] is operation)
    return RestEnvelope(dialect, match_path(method, path.format(id="i", taskId="t")), {}, "application/json")


def _pairing(choice):
    return *CALLERS[choice % len(CALLERS)], *UPSTREAMS[choice // len(CALLERS) % len(UPSTREAMS)]


def _must_be_json(body):
    return json.loads(body.decode(), parse_int=str, parse_float=str)


def _events(chunks, limit):
    parser, found = sse.Parser(limit), []
    for chunk in chunks:
        for event in parser.feed(chunk):
            if isinstance(event, sse.EventTooLarge):
                return [*found, None]
            found.append(bytes(event))
        assert parser.held <= limit
    return found + parser.close()


def _depth(value):
    if not isinstance(value, list | dict):
        return 0
    return 1 + max(map(_depth, value.values() if isinstance(value, dict) else value), default=0)


def _parsed(body, **options):
    try:
        return _must_be_json(jsontext.write(jsontext.parse(body, NESTING, **options)))
    except jsontext.BadJson:
        return "refused"


def text(data):
    """Chunking never changes the SSE parser's result, and `jsontext` agrees with the standard library."""
    limit, seed, body = _split(data)
    cuts = sorted(random.Random(seed).choices(range(len(body) + 1), k=seed % 7))
    whole = _events([body], limit + 1)
    assert whole == _events([body[a:b] for a, b in zip([0, *cuts], [*cuts, None], strict=True)], limit + 1)
    assert whole == _events([body[at : at + 1] for at in range(min(len(body), 64))] + [body[64:]], limit + 1)

    found_id = jsontext.find_id(body)
    _must_be_json(jsontext.write(found_id))
    assert jsontext.weigh(body) >= 2 * len(body)
    # Inputs are far shorter than a real leaf or slice.
    with (
        mock.patch.object(jsontext, "LARGE", 2),
        mock.patch.object(leaves, "LARGE", 2),
        mock.patch.object(scanning, "_SLICE", seed % 16 + 1),
    ):
        assert _parsed(body, keep_leaves=True) == _parsed(body)
    with contextlib.suppress(jsontext.BadJson):
        jsontext.parse(bytearray(body), NESTING, mend=True)
    try:
        value = jsontext.parse(body, NESTING)
    except jsontext.BadJson:
        return
    written = jsontext.write(value)
    assert _depth(json.loads(written, parse_int=str)) <= NESTING
    assert json.loads(written) == json.loads(body.decode("utf-8-sig"))
    assert [json.loads(event) for event in _events([sse.frame(written)], 1 << 30)] == [json.loads(written)]
    if found_id is not None and body.count(b'"id"') == 1 and b"\\u" not in body:
        assert jsontext.write(found_id) == jsontext.write(value["id"])


def _named(operation, params):
    source = params["message"] if operation in SENDS else params
    return source.get("taskId"), source.get("contextId") if operation in SENDS else None


def _task_in(path):
    return unquote(re.match(r"/v1/tasks/([^/:?]+)", path)[1])


def _forward(envelope, body, upstream, upstream_binding):
    try:
        operation, params = envelope.open(body, NESTING, [])
        reading = Reading(True, envelope.dialect.spelling == upstream.spelling, [])
        params = envelope.dialect.decode_params(operation, params, reading)
        if operation is Operation.LIST_TASKS and upstream is not V1_0:
            return
        if operation is Operation.GET_PUSH and "id" not in params and upstream.needs_config_id:
            operation = Operation.LIST_PUSH  # as the core does
        checked = _named(operation, params)
        encoded = upstream.encode_params(operation, params, "", [])
        request = upstream_binding.request(upstream, operation, encoded, 1)
    except Unreadable as error:
        error.describe("params").encode()
    except GatewayError as error:
        _must_be_json(envelope.error(error, "request")[1])
    else:
        assert re.fullmatch(r"[!-~]*", request.path)
        assert not {".", ".."} & set(request.path.partition("?")[0].split("/"))
        _must_be_json(request.body or b"{}")
        if upstream is V0_3_REST and operation not in SENDS:  # it names the task in the path
            assert operation is Operation.EXTENDED_CARD or _task_in(request.path) == checked[0]
            return
        sent = upstream.decode_params(operation, json.loads(jsontext.write(encoded)), Reading(False, False, []))
        assert _named(operation, sent) == checked, "the upstream is told another task than the one that was checked"


def requests(data):
    """A caller's body in any dialect and binding reaches any upstream with the ids that were checked."""
    pairing, choice, body = _split(data)
    dialect, binding, upstream, upstream_binding = _pairing(pairing)
    _forward(_envelope(dialect, binding, OPERATIONS[choice % len(OPERATIONS)]), body, upstream, upstream_binding)


def results(data):
    """Any reply or card of any upstream can be written for any caller."""
    pairing, choice, body = _split(data)
    dialect, binding, upstream, upstream_binding = _pairing(pairing)
    operation = OPERATIONS[choice % len(OPERATIONS)]
    if operation is Operation.LIST_TASKS and dialect is not V1_0:
        return
    envelope = _envelope(dialect, binding, operation)
    try:
        result = upstream_binding.result(jsontext.parse(body, NESTING, mend=True), 200 if choice < 200 else 400, [])
        result = upstream.decode_result(operation, result, Reading(False, dialect.spelling == upstream.spelling, []))
    except (jsontext.BadJson, Unreadable):
        return
    except GatewayError as error:
        _must_be_json(envelope.error(error, "request")[1])
        return
    if operation is Operation.EXTENDED_CARD:
        card = cards.present(result, "https://gateway.example/a", push=True, hidden_origins=("http://agent",))
        _must_be_json(envelope.result(dialect.encode_card(card, cards.Security("bearer", "key", ("ask",)))))
        return
    if isinstance(result, tuple):
        model.fill_ids(result, "t", "c")
    elif operation in (Operation.GET_TASK, Operation.CANCEL):
        model.fill_ids(("task", result), "t", "c")
    elif operation is not Operation.LIST_TASKS:
        for config in result["configs"] if operation is Operation.LIST_PUSH else [result]:
            config["taskId"] = "t"
    _must_be_json(envelope.result(dialect.encode_result(operation, result, [])))


def streams(data):
    """Whatever events come, the caller's stream has its dialect's opening and end, or a declared error."""
    pairing, choice, body = _split(data)
    dialect, _, upstream, _ = _pairing(pairing)
    rules = StreamRules(dialect, upstream, subscription=bool(choice & 1), continued=choice & 3 > 0, lost=[])
    reading, out = Reading(False, dialect.spelling == upstream.spelling, []), []

    def emit(events):
        for kind, event in events:
            _must_be_json(jsontext.write(dialect.encode_event((kind, event), [])))
            out.append((kind, event.get("final") if kind == "statusUpdate" else None))

    def snapshot(state, *, live):
        return Snapshot({"id": "t", "contextId": "c", "status": {"state": state}}, [] if live else None)

    state = model.STATES[choice // 4 % len(model.STATES)]
    try:
        values = jsontext.parse(body, NESTING, mend=True)
        if choice & 1:
            emit(rules.take(snapshot(state, live=choice >= 128)))
        for value in values if isinstance(values, list) else ():
            event = upstream.decode_result(Operation.STREAM, value, reading)
            model.fill_ids(event, "t", "c")
            if rules.phase is Phase.BEHIND:
                emit(rules.take(snapshot(state, live=True)))
            emit(rules.take([event]))
        if rules.phase not in (Phase.BEHIND, Phase.DONE):
            emit(rules.take(Closed()))
        if rules.phase is not Phase.DONE:
            emit(rules.take(snapshot(model.COMPLETED, live=False)))
    except (jsontext.BadJson, Unreadable, GatewayError):
        return
    kinds = [kind for kind, _ in out]
    if dialect is V1_0:
        assert kinds[0] in ("task", "message")
    else:
        assert kinds.count("task") <= 1
        assert kinds[-1] == "message" or out[-1] == ("statusUpdate", True)
        assert ("statusUpdate", True) not in out[:-1]


@functools.cache
def _router():
    agents = {"named": "http://127.0.0.1/agents/hidden/rpc", "*": "http://127.0.0.1/agents/{id}/rpc"}
    config = Config.model_validate(
        {"auth": {"anonymous": True}, "agents": {name: {"url": url} for name, url in agents.items()}}
    )
    return Router(Agents(config, None), "https://gateway.example/base")


def routes(data):
    """Any path is routed, `"*"` never takes an id that has an entry, and a REST path and query can be forwarded."""
    pairing, choice, body = _split(data)
    path, _, query = body.decode(errors="ignore").partition("?")
    dialect_of(query)
    route = _router().route(["GET", "POST", "DELETE", "HEAD"][choice % 4], "/" + path)
    if route.agent and route.agent.name == "*":
        assert unquote(route.agent_id).lower().rstrip(".") not in ("named", "hidden", "")
        assert not set("/\\?#%; ") & set(route.agent_id)
    if route.rest and route.rest.operation:
        dialect = V0_3_REST if route.under_v1 else V1_0
        _forward(RestEnvelope(dialect, route.rest, dict(parse_qsl(query)), ""), b"", *_pairing(pairing)[2:])


class _Confined:
    """Stands in for a configuration's folder, so that no input can name a file outside it."""

    def __init__(self):
        self._folder = tempfile.TemporaryDirectory()
        (self / "secret").write_text("one line\n")
        (self / "binary").write_bytes(b"\xff\xfe\0")

    def __truediv__(self, name):
        return Path(self._folder.name, Path(name).name)


_folder = functools.cache(_Confined)


def configuration(data):
    """Any file loads or is refused with its problems, and one that loads can be routed to."""
    path = _folder() / "config.yaml"
    path.write_bytes(data)
    try:
        config = load_config(path, {"NAME": "value", "EMPTY": ""}, Source(_folder()))
    except ConfigError as error:
        assert str(error).startswith(str(path))
    else:
        Router(Agents(config, None), config.public_url)


TARGETS = {target.__name__: target for target in (text, requests, results, streams, routes, configuration)}

_PARTS = [
    {"text": "hi", "metadata": {"a": 1.5}},
    {"raw": "aGk=", "filename": "f", "mediaType": "a/b"},
    {"url": "https://example.com/f"},
    {"data": [1, None]},
    {"kind": "file", "file": {"bytes": "aGk=", "name": "f", "mimeType": "a/b"}},
    {"kind": "data", "data": {"value": 1}},
    {"file": {"fileWithUri": "https://example.com/f"}},
]
_IDS = {"taskId": "t", "contextId": "c"}
_MESSAGE = {"messageId": "m", "role": "user", "parts": _PARTS, "referenceTaskIds": ["r"], "extensions": ["e"], **_IDS}
_WEBHOOK = {"id": "p", "url": "https://example.com", "token": "k", "authentication": {"schemes": ["Bearer"]}}
_ARTIFACT = {"artifactId": "a", "name": "n", "parts": _PARTS[:2]}
_STATUS = {"state": "working", "timestamp": "2026-01-31T12:00:00.5+01:00"}
_TASK = {"id": "t", "contextId": "c", "status": _STATUS, "artifacts": [_ARTIFACT], "history": [_MESSAGE]}
_EVENTS = [
    {"task": _TASK},
    {"kind": "artifact-update", "artifact": _ARTIFACT, "append": True, "lastChunk": False, **_IDS},
    {"message": {**_MESSAGE, "parts": _PARTS[:1]}},
    {"statusUpdate": {"status": {"state": "TASK_STATE_INPUT_REQUIRED"}, **_IDS}},
    {"kind": "status-update", "status": {"state": "completed"}, "final": True},
]
_CARD = {
    "name": "n",
    "url": "http://agent/rpc",
    "protocolVersion": "0.3.0",
    "preferredTransport": "JSONRPC",
    "additionalInterfaces": [{"url": "http://agent/rest", "transport": "HTTP+JSON"}],
    "supportedInterfaces": [{"url": "http://agent", "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}],
    "provider": {"organization": "o", "url": "http://agent"},
    "iconUrl": "http://agent/icon",
    "capabilities": {"streaming": True, "extensions": [{"uri": "u", "required": True, "params": {}}]},
    "skills": [{"id": "s", "name": "s", "tags": ["t"], "examples": ["e"]}],
    "supportsAuthenticatedExtendedCard": True,
}
_NAMING = {"id": "t", "taskId": "t", "pushNotificationConfigId": "p", "historyLength": 1, "pageSize": 2}
_PARAMS = {
    **dict.fromkeys(OPERATIONS, _NAMING),
    **dict.fromkeys(SENDS, {"message": _MESSAGE, "configuration": {"blocking": False, "pushNotification": _WEBHOOK}}),  # noqa: RUF024
    Operation.CREATE_PUSH: {"taskId": "t", "pushNotificationConfig": _WEBHOOK, "config": _WEBHOOK, **_WEBHOOK},
    Operation.LIST_TASKS: {"status": "working", "statusTimestampAfter": _STATUS["timestamp"], "pageToken": "x"},
}
_RESULTS = {
    **dict.fromkeys(OPERATIONS, _TASK),
    **dict.fromkeys((Operation.CREATE_PUSH, Operation.GET_PUSH), _PARAMS[Operation.CREATE_PUSH]),
    Operation.STREAM: _EVENTS[1],
    Operation.SUBSCRIBE: _EVENTS[3],
    Operation.LIST_TASKS: {"tasks": [_TASK], "nextPageToken": "x", "totalSize": 1},
    Operation.LIST_PUSH: [_PARAMS[Operation.CREATE_PUSH]],
    Operation.EXTENDED_CARD: _CARD,
}
_ERROR = {"code": 404, "message": "m", "data": {"a": "b"}, "details": [{"@type": "t", "reason": "TASK_NOT_FOUND"}]}
_SETTINGS = b"""
auth: {api_keys: [{name: k, sha256: "%b"}], issuers: [{issuer: "https://id.example", audience: a}]}
defaults: &d {scopes: [], timeouts: {reply: 1.5}}
limits: {body_bytes: 1MiB}
redis: {url: "redis://127.0.0.1/0", sentinels: ["[::1]:1"]}
trusted_proxies: [10.0.0.0/8]
cors: {origins: ["https://app.example"]}
agents:
  a: {<<: *d, url: "http://a/${NAME:-b}", credentials: {type: bearer, token: {file: secret}}, replicas: ["http://b"]}
  "*": {url: "http://a/{id}", isolation: {adopt: true}, headers: {set: {X-A: b}}, proxy_url: "http://p:1"}
""" % (b"a" * 64)


def seeds(name):
    """Well-formed inputs for a target to start from."""
    found = []
    for pairing in range(len(CALLERS) * len(UPSTREAMS)):
        dialect, binding, _, upstream_binding = _pairing(pairing)
        for choice, operation in enumerate(OPERATIONS):
            call = {"jsonrpc": "2.0", "id": 1, "method": dialect.methods.get(operation), "params": _PARAMS[operation]}
            reply = _RESULTS[operation] if upstream_binding.name == "rest" else {"result": _RESULTS[operation]}
            values = {
                "requests": [call if binding == "jsonrpc" else _PARAMS[operation]],
                "results": [reply] if choice else [reply, {"error": _ERROR}],
                "streams": [_EVENTS[choice % 3 :]] if choice < 4 else [],
            }
            found += [bytes([pairing, choice]) + json.dumps(value).encode() for value in values.get(name, ())]
    paths = [
        b"agents/named/tasks/t%2F1?historyLength=1",
        b"base/a2a/Other./v1/tasks/t/pushNotificationConfigs/p",
        b"agents/x/a2a/v1.0/.well-known/agent-card.json",
        b"tasks?pageSize=1&status=working&statusTimestampAfter=2026-01-31T12:00:00Z&includeArtifacts=true",
        b".well-known/oauth-protected-resource/agents/hidden/tasks/t:cancel",
    ]
    others = {
        "text": [
            b"\x20\x05\xef\xbb\xbfdata: a\r\ndata:b\r\n\r\n: c\nevent: e\ndata\n\ndata: 1\r\r",
            b'\xff\x03{"a":[{"id":2},"\\"\\\\,\\ud83d\\ude00\xe2\x80\xa8",1.50e3,{}],"id":-7}',
            b"\xff\x00" + b"[" * NESTING + b"1" + b"]" * NESTING,
        ],
        "routes": [bytes([9, choice]) + path for path in paths for choice in range(3)],
        "configuration": [_SETTINGS, *map(Path.read_bytes, [ROOT / "config.yaml", *ROOT.glob("examples/*.yaml")])],
    }
    return found or others[name]
