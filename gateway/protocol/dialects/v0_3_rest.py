"""A2A 0.3 over REST: the ProtoJSON of the 0.3 proto, a third spelling. It also serves 0.3 over gRPC.

ProtoJSON leaves out `false` and `0`. So a configuration without `blocking` does not wait, and a `historyLength` of zero
sets no limit.
"""

from typing import Any, ClassVar

from gateway.protocol import model
from gateway.protocol.cards import Security
from gateway.protocol.dialects import objects, parts
from gateway.protocol.dialects.dialect import Dialect, with_utc, without
from gateway.protocol.dialects.shapes import Reading, assign, identifier, mapping, shape
from gateway.protocol.dialects.v0_3 import Dialect03, encode_configuration
from gateway.protocol.dialects.v1_0 import PUSH_PARAMS
from gateway.protocol.errors import Problem, plain_refusal
from gateway.protocol.losses import Loss, lose, lose_others
from gateway.protocol.model import Event, Json
from gateway.protocol.operations import SENDS, Operation

TASKS, CONFIGS = "tasks/", "/pushNotificationConfigs/"  # in the names of resources
_named_config = shape(
    {"taskId": identifier, "configId": identifier, "name": identifier, "pushNotificationConfig": objects.push_config},
    required={"pushNotificationConfig": lambda: {"url": ""}},
    dropped={"parent": None},
)


def _decode_part(value: Any, reading: Reading) -> Json:
    part = parts.decode_part(value, reading)
    parts.unwrap(part, "data")
    return part


def _part(part: Json, lost: list[str]) -> Json:
    if "raw" in part or "url" in part:
        return parts.nest_file(part, "fileWithBytes", "fileWithUri")
    part = parts.carry(part, lost)
    if "data" in part:
        part["data"] = {"data": part["data"]}
    return part


def _message(message: Json, lost: list[str]) -> Json:
    if message.get("referenceTaskIds"):
        lose(lost, Loss.REFERENCE_TASK_IDS, message, "referenceTaskIds")
    return {**without(message, "parts", "referenceTaskIds"), "content": [_part(it, lost) for it in message["parts"]]}


def _artifact(artifact: Json, lost: list[str]) -> Json:
    return {**artifact, "parts": [_part(it, lost) for it in artifact["parts"]]}


def _status(status: Json, lost: list[str]) -> Json:
    status = with_utc(status, lost)
    if status["state"] == model.CANCELED:
        status["state"] = "TASK_STATE_CANCELLED"
    if "message" in status:
        status["message"] = _message(status["message"], lost)
    return status


class Dialect03Rest(Dialect):
    version = "0.3"
    spelling = "0.3 REST"
    major = 0
    extensions_header = Dialect03.extensions_header
    methods: ClassVar = {}
    waits_by_default = False

    def __init__(self) -> None:
        super().__init__(parts.restoring(_decode_part), PUSH_PARAMS)
        self._jsonrpc = Dialect03()

    def decode_params(self, operation: Operation, value: Any, reading: Reading) -> Json:
        if operation is Operation.CANCEL:
            value.pop("name", None)  # it repeats the path
        params = super().decode_params(operation, value, reading)
        fields = params.get("configuration", {}) if operation in SENDS else params
        if fields.get("historyLength") == 0:
            del fields["historyLength"]
        return params

    def decode_push_config(self, value: Any, reading: Reading) -> Json:
        """Python sends `{parent, configId, config}` and JavaScript the inner `config` alone."""
        if type(mapping(value, reading).get("config")) is dict:
            value.update(value.pop("config") | value)
        outer = _named_config(value, reading)
        task_name, _, named = outer.get("name", "").partition(CONFIGS)
        lose_others(reading.lost, Loss.ENVELOPE_FIELD, outer, ("taskId", "configId", "name", "pushNotificationConfig"))
        config: Json = outer["pushNotificationConfig"]
        assign(config, "taskId", outer.get("taskId") or task_name.removeprefix(TASKS) or None, reading.lost)
        # The Python SDK writes a missing id into the name as "None".
        if config_id := config.get("id") or outer.get("configId") or (named not in ("None", "undefined") and named):
            config["id"] = config_id
        return config

    def encode_push_config(self, config: Json, lost: list[str]) -> Json:
        name = f"{TASKS}{config.get('taskId', '')}{CONFIGS}{config.get('id', '')}"
        return {"name": name, "pushNotificationConfig": without(config, "taskId")}

    def encode_params(self, operation: Operation, params: Json, tenant: str, lost: list[str]) -> Json:
        """The proto's request message, which names a task and a push configuration as resources."""
        if operation in SENDS:
            configuration = encode_configuration(params.get("configuration", {}), "pushNotification")
            return {**params, "message": _message(params["message"], lost), "configuration": configuration}
        if params.get("metadata"):
            lose(lost, Loss.PARAMS_METADATA, params, "metadata")
        others = without(params, "metadata", "taskId", "id")
        if operation is Operation.EXTENDED_CARD:
            return others
        if "/" in params["taskId"]:  # servers read a name only as far as the slash, which gives another task's id
            raise plain_refusal(Problem.INVALID_PARAMS, "This agent's binding cannot carry a task id with a slash.")
        task = TASKS + params["taskId"]
        match operation:
            case Operation.CREATE_PUSH:
                config = self.encode_push_config(params, lost)
                return {"parent": task, "configId": params.get("id", ""), "config": config}
            case Operation.LIST_PUSH:
                return {**others, "parent": task}
            case Operation.GET_PUSH | Operation.DELETE_PUSH:
                return {**others, "name": task + CONFIGS + params["id"]}
            case _:
                return {**others, "name": task}

    def encode_task(self, task: Json, lost: list[str]) -> Json:
        task = {**task, "status": _status(task["status"], lost)}
        if "artifacts" in task:
            task["artifacts"] = [_artifact(artifact, lost) for artifact in task["artifacts"]]
        if "history" in task:
            task["history"] = [_message(message, lost) for message in task["history"]]
        return task

    def encode_event(self, event: Event, lost: list[str]) -> Json:
        kind, body = event
        if kind == "artifactUpdate":
            return {kind: {**body, "artifact": _artifact(body["artifact"], lost)}}
        if kind == "statusUpdate":
            return {kind: {**body, "status": _status(body["status"], lost)}}
        return {kind: _message(body, lost) if kind == "message" else self.encode_task(body, lost)}

    def encode_card(self, card: Json, security: Security) -> Json:
        """Python reads this card as JSON-RPC spells it, and JavaScript finds the proto's schemes in that too."""
        return self._jsonrpc.encode_card(card, security)
