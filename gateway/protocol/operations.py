"""The operations of A2A, named as in 1.0. Dialects and bindings map their own names and paths onto these."""

from enum import StrEnum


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
