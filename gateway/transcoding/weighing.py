"""Counting a protobuf message's memory before it is parsed: two bytes on the wire can become hundreds."""

import contextlib

from google.protobuf.descriptor import Descriptor
from google.protobuf.message import Message

from gateway.bounds.memory import Reservation
from gateway.protocol.dialects.shapes import Reading
from gateway.transcoding.reading import to_json

_WEIGHED_BYTES = 4096  # a smaller message cannot hold enough values to matter
_FIELD_BYTES = 200  # a field as protobuf holds it, and then as Python does
# The parsed copy, Python's string of up to four bytes a character, and the JSON text.
_COPIES = 4
_MAX_DEPTH = 101
_FIXED_SIZES = {1: 8, 5: 4}


async def to_json_within(
    memory: Reservation, kind: type[Message], data: bytes, reading: Reading, *, wait_for_room: bool
) -> tuple[bytes, str]:
    """Like `to_json`. `memory` must count `data` already, and afterwards counts the JSON text in its place."""
    weight = 0
    if len(data) > _WEIGHED_BYTES:
        most = memory.limits.buffered_bytes // _FIELD_BYTES
        weight = await memory.work(count_fields, kind.DESCRIPTOR, data, most) * _FIELD_BYTES + len(data) * (_COPIES - 1)
        await memory.grow(weight, wait_for_room=wait_for_room)
        text, tenant = await memory.work(to_json, kind, data, reading)
    else:
        text, tenant = to_json(kind, data, reading)
    if (more := len(text) - len(data) - weight) > 0:
        await memory.grow(more, wait_for_room=wait_for_room)
    else:
        memory.give_back(-more)
    return text, tenant


def count_fields(kind: Descriptor, data: bytes, most: int) -> int:
    """Count the fields at every level, stopping once there are more than `most`. The parser rejects malformed data."""
    count = position = 0
    levels = [(kind, len(data))]
    with contextlib.suppress(IndexError):
        while position < len(data) and count <= most and len(levels) <= _MAX_DEPTH:
            while position >= levels[-1][1]:
                levels.pop()
            count += 1
            tag, position = _varint(data, position)
            if tag & 7 == 0:
                _, position = _varint(data, position)
            elif tag & 7 == 2:
                length, position = _varint(data, position)
                field = levels[-1][0].fields_by_number.get(tag >> 3 & 0x1FFFFFFF)
                if field and field.message_type:
                    levels.append((field.message_type, position + length))
                else:
                    position += length
            else:
                position += _FIXED_SIZES.get(tag & 7, 0)
    return count


def _varint(data: bytes, position: int) -> tuple[int, int]:
    value = 0
    for shift in range(0, 70, 7):
        byte = data[position]
        value, position = value | (byte & 0x7F) << shift, position + 1
        if byte < 0x80:
            break
    return value, position
