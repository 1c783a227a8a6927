"""From ProtoJSON, as the dialects write it, to protobuf, by a writer made once for each field."""

import functools
import math
from base64 import b64decode
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import msgspec
from google.protobuf.descriptor import Descriptor, FieldDescriptor
from google.protobuf.message import Message

from gateway.protocol.dialects import files
from gateway.protocol.dialects.shapes import Reading, Unreadable
from gateway.protocol.jsontext import Buffer
from gateway.protocol.losses import Loss, lose
from gateway.protocol.model import Json
from gateway.transcoding.files import FIELD_0_3, write_0_3
from gateway.transcoding.numbers import WHOLE_BELOW, as_text

# Writes a value into a message: into one of its fields, or as the whole of it.
Writer = Callable[[Any, Any, Reading], None]

# Protobuf's parsers stop at 100 nested messages. A2A's own take up to 8, a JSON object 3 and an array 2.
_FREE_DEPTH = 92
_EXACT_UP_TO = 2**53


class _Inexact(str):
    """The digits of a number that a double would change by more than rounding its fraction."""


def _fraction(digits: str) -> float | _Inexact:
    number = float(digits)
    if not number:  # it may have been too small for a double
        exact = not digits.lower().partition("e")[0].strip("-0.")
    elif _EXACT_UP_TO <= abs(number) < WHOLE_BELOW:
        exact = Decimal(digits) in (Decimal(number), Decimal(repr(number)))
    else:
        exact = math.isfinite(number)
    return number if exact else _Inexact(digits)


_parse = msgspec.json.Decoder(float_hook=_fraction).decode


def from_json(kind: type[Message], text: Buffer, reading: Reading) -> bytes:
    """Raises `Unreadable` for what protobuf cannot hold."""
    message = kind()
    _WELL_KNOWN.get(kind.DESCRIPTOR.full_name, _message)(message, _parse(text), reading)
    return message.SerializeToString()


def _message(message: Any, value: Json, reading: Reading) -> None:
    writers = _writers(message.DESCRIPTOR)
    message.SetInParent()
    for key, item in value.items():
        if write := writers.get(key):
            try:
                write(message, item, reading)
            except Unreadable as error:
                error.path.insert(0, key)
                raise
        else:
            lose(reading.lost, Loss.UNKNOWN_FIELD, value, key)


def _struct(struct: Any, value: Json, reading: Reading, room: int = _FREE_DEPTH) -> None:
    struct.SetInParent()
    fields = struct.fields
    for key, item in value.items():
        _value(fields[key], item, reading, room - 2)


def _value(target: Any, value: Any, reading: Reading, room: int = _FREE_DEPTH) -> None:
    kind = type(value)
    if room < 1:
        raise Unreadable("nests deeper than protobuf allows, which is about 30 levels")
    if kind is str:
        target.string_value = value
    elif kind is float or (kind is int and abs(value) < WHOLE_BELOW and float(value) == value):
        target.number_value = value
    elif kind is dict:
        _struct(target.struct_value, value, reading, room - 1)
    elif kind is list:
        target.list_value.SetInParent()
        add = target.list_value.values.add
        for item in value:
            _value(add(), item, reading, room - 2)
    elif kind is bool:
        target.bool_value = value
    elif value is None:
        target.null_value = 0
    else:
        target.string_value = as_text(str(value), reading)


def _timestamp(stamp: Any, value: str, reading: Reading) -> None:
    stamp.FromJsonString(value)


def _bytes(value: str, reading: Reading) -> bytes:
    """Checked here, because a call that stays within one dialect has not had its base64 checked."""
    return b64decode(files.base64(value, reading))


_WELL_KNOWN: dict[str, Writer] = {
    "google.protobuf.Struct": _struct,
    "google.protobuf.Value": _value,
    "google.protobuf.Timestamp": _timestamp,
}


@functools.cache
def _writers(kind: Descriptor) -> dict[str, Writer]:
    return {field.json_name: _writer(field) for field in kind.fields}


def _writer(field: FieldDescriptor) -> Writer:
    name, kind = field.name, field.message_type
    if kind is None:
        if field.is_repeated:
            return lambda message, items, _: getattr(message, name).extend(items)
        if field.type == field.TYPE_BYTES:
            content = write_0_3 if field.full_name == FIELD_0_3 else _bytes
            return lambda message, value, reading: setattr(message, name, content(value, reading))
        return lambda message, value, _: setattr(message, name, value)
    fill = _WELL_KNOWN.get(kind.full_name, _message)

    def each(message: Any, items: list[Any], reading: Reading) -> None:
        add = getattr(message, name).add
        for item in items:
            fill(add(), item, reading)

    def by_key(message: Any, items: Json, reading: Reading) -> None:
        """The maps that the gateway writes, on its cards, hold only messages."""
        for key, item in items.items():
            _message(getattr(message, name)[key], item, reading)

    if kind.GetOptions().map_entry:
        return by_key
    return each if field.is_repeated else lambda message, value, reading: fill(getattr(message, name), value, reading)
