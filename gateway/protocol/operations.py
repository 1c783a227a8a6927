"""The operations of A2A, named as in 1.0. Dialects and bindings map their own names and paths onto these."""

from enum import StrEnum
from typing import Any, NamedTuple


class Operation(StrEnum):
    SEND = "SendMessage"
    STREAM = "SendStreamingMessage"
    GET_TASK = "GetTask"
    LIST_TASKS = "ListTasks"
    CANCEL = "CancelTask"
    SUBSCRIBE = "SubscribeToTask"
    CREATE_PUSH = "CreateTaskPushNotificationConfig"
    GET_PUSH = "GetTaskPushNotificationConfig"
    LIST_PUSH = "ListTaskPushNotificationConfigs"
    DELETE_PUSH = "DeleteTaskPushNotificationConfig"
    EXTENDED_CARD = "GetExtendedAgentCard"


SENDS = frozenset({Operation.SEND, Operation.STREAM})
STREAMS = frozenset({Operation.STREAM, Operation.SUBSCRIBE})
EVENTS = SENDS | STREAMS  # answered with one or more events
PUSH = frozenset({Operation.CREATE_PUSH, Operation.GET_PUSH, Operation.LIST_PUSH, Operation.DELETE_PUSH})
# These change nothing upstream, so they may be tried again after a byte has left.
READS = frozenset(
    {Operation.GET_TASK, Operation.LIST_TASKS, Operation.GET_PUSH, Operation.LIST_PUSH, Operation.EXTENDED_CARD}
)


class ExtensionCall(NamedTuple):
    """A JSON-RPC call of a method that an extension adds. `params` are as the caller wrote them, or None."""

    method: str
    params: Any


# An extension's method is carried like a subscription: it may stream, spends no quota, and is never tried again.
EXTENSION_STAND_IN = Operation.SUBSCRIBE
