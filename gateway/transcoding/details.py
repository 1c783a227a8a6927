"""The details of an error, between their JSON and the trailer that carries a `google.rpc.Status`."""

from base64 import b64encode
from typing import Any

from google.protobuf import any_pb2, duration_pb2, json_format, struct_pb2
from google.protobuf.message import DecodeError
from google.rpc import error_details_pb2, status_pb2  # type: ignore[import-untyped]

from gateway.protocol import jsontext
from gateway.protocol.bindings.details import VALUE
from gateway.protocol.dialects.shapes import Reading, Unreadable
from gateway.protocol.losses import Loss, lose
from gateway.protocol.model import Json
from gateway.transcoding.writing import from_json

TRAILER = "grpc-status-details-bin"
RETRY_INFO = "type.googleapis.com/google.rpc.RetryInfo"
# By default a client fails a call whose trailers are over 8 KiB, and loses its status.
_MOST_BYTES = 4000


def pack(code: int, message: str, details: list[Json], retry_after: int | None, lost: list[str]) -> bytes:
    status = status_pb2.Status(code=code, message=message)
    if retry_after is not None:
        status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay=duration_pb2.Duration(seconds=retry_after)))
    for detail in details:
        packed = _packed(detail, lost)
        if packed and status.ByteSize() + packed.ByteSize() <= _MOST_BYTES:
            status.details.append(packed)
        else:
            lose(lost, Loss.UNREADABLE_FIELD, detail, None)
    return bytes(status.SerializeToString())


def _packed(detail: Json, lost: list[str]) -> any_pb2.Any | None:
    """A detail of a type that is not one of Google's standard ones travels as a `Value`."""
    if str(detail["@type"]).startswith("type.googleapis.com/google.rpc."):
        try:
            return json_format.Parse(jsontext.write(detail), any_pb2.Any())
        except json_format.ParseError:
            pass
    value: Any = detail.get("value") if detail["@type"] == VALUE else detail
    reading = Reading(strict=False, keep=False, lost=lost)
    try:
        return any_pb2.Any(type_url=VALUE, value=from_json(struct_pb2.Value, jsontext.write(value), reading))
    except Unreadable:
        return None


def unpack(trailer: bytes) -> list[Json]:
    try:
        return [_unpacked(detail) for detail in status_pb2.Status.FromString(trailer).details]
    except DecodeError:
        return []


def _unpacked(detail: any_pb2.Any) -> Json:
    try:
        return json_format.MessageToDict(detail) or {"@type": ""}
    except (TypeError, ValueError, DecodeError, json_format.Error):
        return {"@type": detail.type_url, "value": b64encode(detail.value).decode()}
