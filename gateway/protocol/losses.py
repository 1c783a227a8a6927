"""Everything that translation can drop. Each name is a metric label and a row of the compatibility page."""

from enum import StrEnum


class Loss(StrEnum):
    UNKNOWN_FIELD = "unknown_field"
    UNREADABLE_FIELD = "unreadable_field"
    UNKNOWN_STATE = "unknown_state"
    TIMESTAMP = "timestamp"
    PARAMS_METADATA = "params_metadata"
    PUSH_SCHEMES = "push_schemes"
    REFERENCE_TASK_IDS = "reference_task_ids"
    LATER_HISTORY = "later_history"


# When each happens, and what is lost.
EXPLANATIONS = {
    Loss.UNKNOWN_FIELD: ("Across dialects", "A field that neither version defines. The same dialect keeps it"),
    Loss.UNREADABLE_FIELD: ("From an agent", "A field of the wrong type, or a part without content. The rest is kept"),
    Loss.UNKNOWN_STATE: ("From an agent", "A state that neither version defines; it becomes the unknown state"),
    Loss.TIMESTAMP: ("Toward 1.0 and 0.3 REST", "A timestamp that is not ISO 8601. Others become UTC"),
    Loss.PARAMS_METADATA: ("Toward 1.0", "`params.metadata`, except on a send or a cancel"),
    Loss.PUSH_SCHEMES: ("Toward 1.0", "A webhook's authentication schemes after the first"),
    Loss.REFERENCE_TASK_IDS: ("Toward 0.3 REST", "`referenceTaskIds` on an agent's message"),
    Loss.LATER_HISTORY: ("Toward 0.3", "The `history` of a second Task in a stream, which is sent as updates"),
}
