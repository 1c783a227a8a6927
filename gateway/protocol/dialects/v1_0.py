"""A2A 1.0: the ProtoJSON of `a2a.proto`, in both bindings. The model is shaped like it, so little changes."""

from typing import Any, ClassVar

from gateway.protocol.cards import API_KEY_HEADER, Security
from gateway.protocol.dialects import objects
from gateway.protocol.dialects.dialect import Dialect, params_shape, with_utc, without
from gateway.protocol.dialects.parts import decode_part
from gateway.protocol.dialects.shapes import Reading, count, identifier
from gateway.protocol.losses import Loss, lose
from gateway.protocol.model import Event, Json
from gateway.protocol.operations import PUSH, SENDS, Operation

_one_config = params_shape({"taskId": identifier, "id": identifier}, "taskId", "id")
PUSH_PARAMS = {
    Operation.GET_PUSH: _one_config,
    Operation.DELETE_PUSH: _one_config,
    Operation.LIST_PUSH: params_shape({"taskId": identifier, "pageSize": count, "pageToken": identifier}, "taskId"),
}


def wrapped_schemes(security: Security) -> Json:
    """As the protos of both versions spell them."""
    schemes = {
        security.bearer: {"httpAuthSecurityScheme": {"scheme": "bearer"}},
        security.api_key: {"apiKeySecurityScheme": {"location": "header", "name": API_KEY_HEADER}},
    }
    return without(schemes, "")


def requirements(security: Security) -> list[Json]:
    return [{"schemes": {name: {"list": security.scopes}}} for name in security.names]


class Dialect10(Dialect):
    version = spelling = "1.0"
    major = 1
    extensions_header = "A2A-Extensions"
    methods: ClassVar = {operation: operation.value for operation in Operation}

    def __init__(self) -> None:
        super().__init__(decode_part, PUSH_PARAMS)

    def decode_push_config(self, value: Any, reading: Reading) -> Json:
        return objects.push_config(value, reading)

    def encode_push_config(self, config: Json, lost: list[str]) -> Json:
        if "authentication" not in config:
            return config
        scheme, *others = config["authentication"]["schemes"] or [""]
        if others:
            lose(lost, Loss.PUSH_SCHEMES, config["authentication"], "schemes")
        return {**config, "authentication": {"scheme": scheme, **without(config["authentication"], "schemes")}}

    def encode_params(self, operation: Operation, params: Json, tenant: str, lost: list[str]) -> Json:
        drops_metadata = operation not in SENDS and operation is not Operation.CANCEL
        if drops_metadata and params.get("metadata"):
            lose(lost, Loss.PARAMS_METADATA, params, "metadata")
        params = {**params, "tenant": tenant} if tenant else params.copy()
        if operation in SENDS:
            configuration = params.get("configuration", {})
            if config := configuration.get("taskPushNotificationConfig"):
                webhook = self.encode_push_config(config, lost)
                params["configuration"] = {**configuration, "taskPushNotificationConfig": webhook}
            return params
        if drops_metadata:
            params.pop("metadata", None)
        if "taskId" in params and operation not in PUSH:
            params["id"] = params.pop("taskId")
        return self.encode_push_config(params, lost) if operation is Operation.CREATE_PUSH else params

    def encode_task(self, task: Json, lost: list[str]) -> Json:
        """Also writes a status update, which has the same status."""
        task = {**task, "status": with_utc(task["status"], lost)}
        if task.get("contextId") == "":
            del task["contextId"]
        return task

    def encode_event(self, event: Event, lost: list[str]) -> Json:
        kind, body = event
        if kind in ("task", "statusUpdate"):
            body = self.encode_task(body, lost)
        if kind == "statusUpdate":
            body.pop("final", None)
        return {kind: body}

    def encode_card(self, card: Json, security: Security) -> Json:
        card = {**card, "capabilities": without(card["capabilities"], "stateTransitionHistory")}
        if security.names:
            card["securitySchemes"] = wrapped_schemes(security)
            card["securityRequirements"] = requirements(security)
        return card
