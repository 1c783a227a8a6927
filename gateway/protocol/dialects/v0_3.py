"""A2A 0.3 over JSON-RPC, as `a2a.json` spells it, and 0.2, which has the same messages."""

from typing import Any, ClassVar

from gateway.protocol.cards import API_KEY_HEADER, JSONRPC, Security
from gateway.protocol.dialects import objects, parts
from gateway.protocol.dialects.dialect import Dialect, params_shape, task_params, without
from gateway.protocol.dialects.objects import KINDS_0_3, ROLES_0_3, STATES_0_3
from gateway.protocol.dialects.shapes import ObjectReader, Reading, assign, identifier, shape
from gateway.protocol.dialects.v1_0 import requirements, wrapped_schemes
from gateway.protocol.losses import Loss, lose, lose_others
from gateway.protocol.model import Event, Json
from gateway.protocol.operations import SENDS, Operation

_CONFIG_ID = "pushNotificationConfigId"
_task_config = shape(
    {"taskId": identifier, "pushNotificationConfig": objects.push_config},
    required={"pushNotificationConfig": lambda: {"url": ""}},
    aliases={"id": "taskId"},
    dropped={"metadata": Loss.PARAMS_METADATA},
)


def _config_params(*required: str) -> ObjectReader:
    """In 0.3, `id` names the task and `pushNotificationConfigId` names the configuration."""
    read = params_shape({"id": identifier, _CONFIG_ID: identifier}, *required, taskId="id")

    def rename(value: Any, reading: Reading) -> Json:
        params = read(value, reading)
        params["taskId"] = params.pop("id")
        if _CONFIG_ID in params:
            params["id"] = params.pop(_CONFIG_ID)
        return params

    return rename


def _parts(originals: list[Json], lost: list[str]) -> list[Json]:
    written = []
    for part in originals:
        if "text" in part:
            part = parts.carry(part, lost) if len(part) > 1 else part.copy()
            part["kind"] = "text"
        elif "data" in part:
            part = parts.carry(part, lost)
            part["kind"] = "data"
        else:
            part = parts.nest_file(part, "bytes", "uri")
            part["kind"] = "file"
        written.append(part)
    return written


def _message(message: Json, lost: list[str]) -> Json:
    message = message.copy()
    message["kind"], message["role"] = "message", ROLES_0_3[message["role"]]
    message["parts"] = _parts(message["parts"], lost)
    return message


def _artifact(artifact: Json, lost: list[str]) -> Json:
    artifact = artifact.copy()
    artifact["parts"] = _parts(artifact["parts"], lost)
    return artifact


def _status(status: Json, lost: list[str]) -> Json:
    status = {**status, "state": STATES_0_3[status["state"]]}
    if "message" in status:
        status["message"] = _message(status["message"], lost)
    return status


def encode_configuration(configuration: Json, webhook_name: str) -> Json:
    # 0.2.5 and FastA2A 0.6 require the list. An empty one accepts any mode, and the Python SDK's client sends it.
    configuration = {"acceptedOutputModes": [], **configuration}
    configuration["blocking"] = not configuration.pop("returnImmediately", False)
    if webhook := configuration.pop("taskPushNotificationConfig", None):
        configuration[webhook_name] = webhook
    return configuration


class Dialect03(Dialect):
    version = spelling = "0.3"
    major = 0
    bare_push_results = True
    needs_config_id = False
    card_version: ClassVar = "0.3.0"
    extensions_header = "X-A2A-Extensions"
    methods: ClassVar = {
        Operation.SEND: "message/send",
        Operation.STREAM: "message/stream",
        Operation.GET_TASK: "tasks/get",
        Operation.CANCEL: "tasks/cancel",
        Operation.SUBSCRIBE: "tasks/resubscribe",
        Operation.CREATE_PUSH: "tasks/pushNotificationConfig/set",
        Operation.GET_PUSH: "tasks/pushNotificationConfig/get",
        Operation.LIST_PUSH: "tasks/pushNotificationConfig/list",
        Operation.DELETE_PUSH: "tasks/pushNotificationConfig/delete",
        Operation.EXTENDED_CARD: "agent/getAuthenticatedExtendedCard",
    }

    def __init__(self) -> None:
        push_params = {
            Operation.GET_PUSH: _config_params("id"),
            Operation.LIST_PUSH: task_params(),
            Operation.DELETE_PUSH: _config_params("id", _CONFIG_ID),
        }
        super().__init__(parts.restoring(parts.keeping(parts.decode_part)), push_params)

    def decode_push_config(self, value: Any, reading: Reading) -> Json:
        outer = _task_config(value, reading)
        lose_others(reading.lost, Loss.ENVELOPE_FIELD, outer, ("taskId", "pushNotificationConfig"))
        config: Json = outer["pushNotificationConfig"]
        assign(config, "taskId", outer.get("taskId"), reading.lost)
        return config

    def encode_push_config(self, config: Json, lost: list[str]) -> Json:
        return {"taskId": config.get("taskId", ""), "pushNotificationConfig": without(config, "taskId")}

    def encode_params(self, operation: Operation, params: Json, tenant: str, lost: list[str]) -> Json:
        if operation in SENDS:
            configuration = encode_configuration(params.get("configuration", {}), "pushNotificationConfig")
            return {**params, "message": _message(params["message"], lost), "configuration": configuration}
        if operation is Operation.CREATE_PUSH:
            return self.encode_push_config(params, lost)
        for name in ("pageSize", "pageToken"):
            if params.get(name):
                lose(lost, Loss.PAGING, params, name)
        names = {"taskId": "id", "id": _CONFIG_ID}
        return {names.get(key, key): value for key, value in without(params, "pageSize", "pageToken").items()}

    def encode_task(self, task: Json, lost: list[str]) -> Json:
        task = {"kind": "task", "id": "", "contextId": "", **task, "status": _status(task["status"], lost)}
        if "artifacts" in task:
            task["artifacts"] = [_artifact(artifact, lost) for artifact in task["artifacts"]]
        if "history" in task:
            task["history"] = [_message(message, lost) for message in task["history"]]
        return task

    def encode_event(self, event: Event, lost: list[str]) -> Json:
        kind, body = event
        if kind == "artifactUpdate":
            body = body.copy()
            body["kind"], body["artifact"] = KINDS_0_3[kind], _artifact(body["artifact"], lost)
            return body
        if kind == "statusUpdate":
            return {"final": False, **body, "kind": KINDS_0_3[kind], "status": _status(body["status"], lost)}
        return self.encode_task(body, lost) if kind == "task" else _message(body, lost)

    def encode_card(self, card: Json, security: Security) -> Json:
        """Most 1.0 clients ask for the card without a version, so it also has 1.0's interfaces and security.

        Each scheme has both spellings. Python's 0.3 SDK reads a scheme without `type` as mutual TLS, and the 1.x SDKs
        for Go and Java refuse one without its wrapper.
        """
        ours = [it for it in card["supportedInterfaces"] if it["protocolVersion"] == Dialect03.version]
        encoded = {
            **card,
            "protocolVersion": self.card_version,
            "url": ours[0]["url"],
            "preferredTransport": JSONRPC,
            "additionalInterfaces": [{"url": it["url"], "transport": it["protocolBinding"]} for it in ours],
            "capabilities": without(card["capabilities"], "extendedAgentCard"),
            "supportsAuthenticatedExtendedCard": card["capabilities"].get("extendedAgentCard", False),
        }
        schemes = {
            security.bearer: {"type": "http", "scheme": "bearer"},
            security.api_key: {"type": "apiKey", "in": "header", "name": API_KEY_HEADER},
        }
        if security.names:
            encoded["securitySchemes"] = {name: schemes[name] | it for name, it in wrapped_schemes(security).items()}
            encoded["security"] = [{name: security.scopes} for name in security.names]
            # Java sends no token without 1.0's requirements, and Go cannot parse a correct `securityRequirements`.
            # ProtoJSON also allows the field's name in the proto, which Java reads and Go ignores.
            encoded["security_requirements"] = requirements(security)
        return encoded


class Dialect02(Dialect03):
    version = "0.2"
    card_version: ClassVar = "0.2.6"
