"""0.3 for FastA2A 2's client, which calls in 0.3 and then looks only for 1.0's wrappers and parts.

A caller written by hand can look the same, so a result holds both forms.
"""

import re
from typing import Any

from gateway.protocol.dialects.v0_3 import Dialect03
from gateway.protocol.model import Event, Json
from gateway.protocol.operations import SENDS, Operation

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# For each kind of object, its fields that lead to parts, and their kinds.
_HOLDS_PARTS: dict[str, dict[str, str]] = {
    "task": {"status": "status", "artifacts": "artifact", "history": "message"},
    "statusUpdate": {"status": "status"},
    "artifactUpdate": {"artifact": "artifact"},
    "status": {"message": "message"},
    "message": {"parts": "part"},
    "artifact": {"parts": "part"},
}


def is_mixed(operation: Operation, call: Json) -> bool:
    """Recognise FastA2A 2's client: its sends have a UUID as their id and no `kind`, and its reads have a null id."""
    if operation not in SENDS:
        return operation is Operation.GET_TASK and call.get("id", "") is None
    params = call.get("params")
    message = params.get("message") if type(params) is dict else None
    return type(message) is dict and "kind" not in message and bool(_UUID.fullmatch(str(call.get("id"))))


class Dialect03Mixed(Dialect03):
    copies = 2

    def encode_result(self, operation: Operation, result: Any, lost: list[str]) -> Any:
        written = super().encode_result(operation, result, lost)
        return written if operation in SENDS else _with_parts(written, result, "task", keep=True)

    def encode_event(self, event: Event, lost: list[str]) -> Json:
        written = super().encode_event(event, lost)
        return {**written, event[0]: _with_parts(written, event[1], event[0], keep=False)}


def _with_parts(written: Json, original: Json, kind: str, keep: bool) -> Json:
    """A copy of an object in 0.3 whose parts are the model's. With `keep`, they have their 0.3 fields too."""
    if kind == "part":
        return original | written if keep else original
    mixed = written.copy()
    for key, inner in _HOLDS_PARTS[kind].items():
        if key in original and type(original[key]) is list:
            mixed[key] = [_with_parts(*pair, inner, keep) for pair in zip(written[key], original[key], strict=True)]
        elif key in original:
            mixed[key] = _with_parts(written[key], original[key], inner, keep)
    return mixed
