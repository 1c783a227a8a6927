"""What every dialect does: decoding and encoding params and results. Encoding never changes the model's values."""

from abc import ABC, abstractmethod
from typing import Any, ClassVar

from gateway.protocol import model
from gateway.protocol.cards import Security
from gateway.protocol.dialects import objects, timestamps
from gateway.protocol.dialects.card_reading import decode_card
from gateway.protocol.dialects.shapes import (
    ObjectReader,
    Reader,
    Reading,
    Unreadable,
    assign,
    count,
    flag,
    identifier,
    many,
    mapping,
    shape,
    text,
)
from gateway.protocol.losses import Loss, lose, lose_others
from gateway.protocol.model import Event, Json
from gateway.protocol.operations import EVENTS, SENDS, Operation

MAX_PAGE_SIZE = 100
MAX_REFERENCES = 100
MAX_ID_LENGTH = 4096


def params_shape(fields: dict[str, Reader], *required: str, **aliases: str) -> ObjectReader:
    """Any params may have `metadata`. A caller's `tenant` is dropped: an agent gets the one that its card declares."""
    needed = dict.fromkeys(required, str)
    return shape({"metadata": mapping, **fields}, required=needed, aliases=aliases, dropped={"tenant": Loss.TENANT})


def task_params(**fields: Reader) -> ObjectReader:
    """Params whose `id` is the task's."""
    read = params_shape({"id": identifier, **fields}, "id", taskId="id")

    def rename(value: Any, reading: Reading) -> Json:
        params = read(value, reading)
        params["taskId"] = params.pop("id")
        return params

    return rename


def _bound_id(value: str, *path: str) -> None:
    """An id needs a bound, because it is stored, and held in memory for as long as its stream is open."""
    if len(value) > MAX_ID_LENGTH:
        raise Unreadable(f"may have at most {MAX_ID_LENGTH} characters", *path)


def _page_size(value: Any, reading: Reading) -> int:
    if not 1 <= (size := count(value, reading)) <= MAX_PAGE_SIZE:
        raise Unreadable(f"must be from 1 to {MAX_PAGE_SIZE}")
    return size


def _timestamp(value: Any, reading: Reading) -> str:
    if not (written := timestamps.in_utc(text(value, reading))):
        raise Unreadable("must be an ISO 8601 time, such as 2026-01-31T12:00:00Z")
    return written


def _state_filter(value: Any, reading: Reading) -> str | None:
    state = objects.decode_state(value, reading)
    return None if state == model.UNSPECIFIED else state


_configuration = shape(
    {
        "acceptedOutputModes": objects.texts,
        "historyLength": count,
        "returnImmediately": flag,
        "blocking": flag,
        "taskPushNotificationConfig": objects.push_config,
    },
    aliases=dict.fromkeys(("pushNotificationConfig", "pushNotification"), "taskPushNotificationConfig"),
)
_list_tasks = params_shape(
    {
        "contextId": identifier,
        "status": _state_filter,
        "pageSize": _page_size,
        "pageToken": identifier,
        "historyLength": count,
        "statusTimestampAfter": _timestamp,
        "includeArtifacts": flag,
    }
)


class Dialect(ABC):
    version: ClassVar[str]
    major: ClassVar[int]
    spelling: ClassVar[str]  # dialects that share one pass each other's unknown fields
    extensions_header: ClassVar[str]
    methods: ClassVar[dict[Operation, str]]
    copies: ClassVar[int] = 1  # how many times a result holds each part
    waits_by_default: ClassVar[bool] = True
    bare_push_results: ClassVar[bool] = False  # a list is an array, and a deletion null
    needs_config_id: ClassVar[bool] = True  # to get a push configuration

    def __init__(self, part: Reader, push_params: dict[Operation, ObjectReader]) -> None:
        self.operations = {name: operation for operation, name in self.methods.items()}
        self._objects = objects.Objects(part)
        self.decode_event = self._objects.event
        self._send = params_shape(
            {"message": self._objects.message, "configuration": _configuration}, "message", request="message"
        )
        self._push_page = shape(
            {"configs": many(self.decode_push_config), "nextPageToken": text},
            required={"configs": list, "nextPageToken": str},
        )
        self._params: dict[Operation, ObjectReader] = {
            Operation.SEND: self._decode_send,
            Operation.STREAM: self._decode_send,
            Operation.GET_TASK: task_params(historyLength=count),
            Operation.CANCEL: task_params(),
            Operation.SUBSCRIBE: task_params(),
            Operation.LIST_TASKS: _list_tasks,
            Operation.EXTENDED_CARD: params_shape({}),
            Operation.CREATE_PUSH: self._decode_create_push,
            **push_params,
        }

    def decode_params(self, operation: Operation, value: Any, reading: Reading) -> Json:
        """A caller's params. Raises `Unreadable`."""
        params = self._params[operation]({} if value is None else value, reading)
        if operation not in SENDS:
            _bound_id(params.get("taskId", ""), "id")
        return params

    def _decode_send(self, value: Any, reading: Reading) -> Json:
        params = self._send(value, reading)
        message = params["message"]
        if not message["parts"]:
            raise Unreadable("must hold at least one part", "message", "parts")
        for name in ("messageId", "taskId", "contextId"):
            if name in message:
                _bound_id(message[name], "message", name)
        if references := message.get("referenceTaskIds"):
            if len(references) > MAX_REFERENCES:
                raise Unreadable(f"may hold at most {MAX_REFERENCES} ids", "message", "referenceTaskIds")
            _bound_id(max(references, key=len), "message", "referenceTaskIds")
        configuration = params.get("configuration")
        if configuration is not None:
            if "blocking" in configuration and configuration["blocking"] == configuration.get("returnImmediately"):
                lose(reading.lost, Loss.OVERRULED_FIELD, configuration, "blocking")
            if "blocking" in configuration or not self.waits_by_default:
                configuration.setdefault("returnImmediately", not configuration.pop("blocking", False))
            if "taskPushNotificationConfig" in configuration:  # it is for this send's task alone
                assign(configuration["taskPushNotificationConfig"], "taskId", None, reading.lost)
        return params

    def _decode_create_push(self, value: Any, reading: Reading) -> Json:
        config = self.decode_push_config(value, reading)
        if "taskId" not in config:
            raise Unreadable("is required", "taskId")
        return config

    def decode_result(self, operation: Operation, value: Any, reading: Reading) -> Any:
        """An agent's result: an `Event` for sends and subscriptions, else an object. Raises `Unreadable`."""
        if operation in EVENTS:
            return self.decode_event(value, reading)
        match operation:
            case Operation.GET_TASK | Operation.CANCEL:
                kind, task = self.decode_event(value, reading)
                if kind != "task":
                    raise Unreadable("is not a task")
                return task
            case Operation.LIST_TASKS:
                return self._objects.task_page(value, reading)
            case Operation.CREATE_PUSH | Operation.GET_PUSH:
                return self.decode_push_config(value, reading)
            case Operation.LIST_PUSH:
                return self._push_page({"configs": value} if value is None or type(value) is list else value, reading)
            case Operation.DELETE_PUSH:
                lose_others(reading.lost, Loss.UNKNOWN_FIELD, value if type(value) is dict else {}, ())
                return {}
            case _:
                return decode_card(value)

    def encode_result(self, operation: Operation, result: Any, lost: list[str]) -> Any:
        """Any result but a card, which needs `encode_card`."""
        if operation in EVENTS:
            return self.encode_event(result, lost)
        match operation:
            case Operation.GET_TASK | Operation.CANCEL:
                return self.encode_task(result, lost)
            case Operation.LIST_TASKS:
                return {**result, "tasks": [self.encode_task(task, lost) for task in result["tasks"]]}
            case Operation.CREATE_PUSH | Operation.GET_PUSH:
                return self.encode_push_config(result, lost)
            case Operation.LIST_PUSH:
                configs = [self.encode_push_config(config, lost) for config in result["configs"]]
                if not self.bare_push_results:
                    return {**result, "configs": configs}
                if result.get("nextPageToken"):
                    lose(lost, Loss.PAGING, result, "nextPageToken")
                lose_others(lost, Loss.ENVELOPE_FIELD, result, ("configs", "nextPageToken"))
                return configs
            case _:
                return None if self.bare_push_results else {}

    @abstractmethod
    def encode_params(self, operation: Operation, params: Json, tenant: str, lost: list[str]) -> Json: ...

    @abstractmethod
    def decode_push_config(self, value: Any, reading: Reading) -> Json: ...

    @abstractmethod
    def encode_push_config(self, config: Json, lost: list[str]) -> Json: ...

    @abstractmethod
    def encode_task(self, task: Json, lost: list[str]) -> Json: ...

    @abstractmethod
    def encode_event(self, event: Event, lost: list[str]) -> Json: ...

    @abstractmethod
    def encode_card(self, card: Json, security: Security) -> Json: ...


def without(value: Json, *keys: str) -> Json:
    return {key: item for key, item in value.items() if key not in keys}


def with_utc(status: Json, lost: list[str]) -> Json:
    """A copy of a status whose timestamp ProtoJSON can read."""
    copy = status.copy()
    if "timestamp" in copy:
        if written := timestamps.in_utc(copy.pop("timestamp")):
            copy["timestamp"] = written
        else:
            lose(lost, Loss.TIMESTAMP, status, "timestamp")
    return copy
