"""From protobuf to ProtoJSON, by a reader made once for each field. protobuf's own `json_format` is much slower."""

import functools
import math
from base64 import b64encode
from typing import Any

from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import DecodeError, Message

from gateway.protocol import jsontext
from gateway.protocol.dialects.shapes import Reader, Reading, Unreadable, anything
from gateway.protocol.losses import Loss, lose
from gateway.protocol.model import Json
from gateway.transcoding import files
from gateway.transcoding.numbers import WHOLE_BELOW, as_text

_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


def to_json(kind: type[Message], data: bytes, reading: Reading) -> tuple[bytes, str]:
    """A message as JSON text, and apart from that its `tenant`. Raises `Unreadable`."""
    try:
        message = kind.FromString(data)
    except DecodeError:
        raise Unreadable(f"is not a protobuf {kind.DESCRIPTOR.name} of at most 100 levels") from None
    size = message.ByteSize()
    message.DiscardUnknownFields()
    if message.ByteSize() != size:
        lose(reading.lost, Loss.UNKNOWN_FIELD, message, None)
    value = _message(message, reading)
    tenant = value.pop("tenant", "")
    return jsontext.write(value), tenant


def _message(message: Message, reading: Reading) -> Json:
    fields = {}
    for field, value in message.ListFields():
        name, read = _field(field)
        fields[name] = read(value, reading) if read else value
    return fields


def _struct(struct: Any, reading: Reading) -> Json:
    """A protobuf map has no order, and iterates differently in each process."""
    fields = struct.fields
    return {key: _value(fields[key], reading) for key in sorted(fields)}


def _value(value: Any, reading: Reading) -> Any:
    match kind := value.WhichOneof("kind"):
        case "string_value" | "bool_value":
            return getattr(value, kind)
        case "number_value":
            number = value.number_value
            if number.is_integer() and abs(number) < WHOLE_BELOW:
                return int(number)
            return number if math.isfinite(number) else as_text(_NOT_FINITE[repr(number)], reading)
        case "struct_value":
            return _struct(value.struct_value, reading)
        case "list_value":
            return [_value(item, reading) for item in value.list_value.values]
    return None


def _timestamp(stamp: Any, reading: Reading) -> str | None:
    try:
        return str(stamp.ToJsonString())
    except ValueError:
        if reading.strict:
            raise Unreadable("holds a timestamp outside the years 1 to 9999") from None
        lose(reading.lost, Loss.TIMESTAMP, stamp, None)
        return None


_WELL_KNOWN: dict[str, Reader] = {
    "google.protobuf.Struct": _struct,
    "google.protobuf.Value": _value,
    "google.protobuf.Timestamp": _timestamp,
}


@functools.cache
def _field(field: FieldDescriptor) -> tuple[str, Reader | None]:
    """The field's name in JSON, and its reader unless the value can stay as it is."""
    entry: Descriptor | None = field.message_type
    if entry and entry.GetOptions().map_entry:
        item = _single(entry.fields_by_name["value"]) or anything
        return field.json_name, lambda items, reading: {key: item(items[key], reading) for key in sorted(items)}
    read = _single(field)
    if not field.is_repeated:
        return field.json_name, read
    each = read or anything
    return field.json_name, lambda items, reading: [each(it, reading) for it in items]


def _single(field: FieldDescriptor) -> Reader | None:
    if field.message_type:
        return _WELL_KNOWN.get(field.message_type.full_name, _message)
    if field.enum_type:
        names = {it.number: it.name for it in field.enum_type.values}
        return lambda number, _: names.get(number, number)
    if field.full_name == files.FIELD_0_3:
        return files.read_0_3
    if field.type == field.TYPE_BYTES:
        return lambda raw, _: b64encode(raw).decode()
    return None
