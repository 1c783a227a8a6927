"""The base64 of a file, checked and put in the one form that every dialect takes."""

import re
from typing import Any

import pybase64

from gateway.protocol.dialects.shapes import Reading, Unreadable, text

_STANDARD = {"-": "+", "_": "/", "\n": "", "\r": "", " ": ""}
_DATA_URL = re.compile(r"data:[^,]{0,256};base64,")
_SLICE = 1 << 18


def base64(value: Any, reading: Reading) -> str:
    """Standard and padded, as 0.3 needs it. Within one dialect it is the receiver's to judge."""
    raw = text(value, reading)
    if reading.keep or _is_standard(raw):
        return raw
    if prefix := _DATA_URL.match(raw):
        if reading.strict:
            raise Unreadable("must be base64 alone, without the `data:…;base64,` of a data URL")
        raw = raw[prefix.end() :]
    for odd, standard in _STANDARD.items():
        raw = raw.replace(odd, standard)
    if not raw.endswith("==="):
        raw = raw.rstrip("=")
        raw += "=" * (-len(raw) % 4)
    if not _is_standard(raw):
        raise Unreadable("must be base64")
    return raw


def _is_standard(raw: str) -> bool:
    """It is decoded a slice at a time, to hold no copy of the file. `binascii` takes twenty times as long."""
    try:
        size = sum(len(pybase64.b64decode(raw[at : at + _SLICE], validate=True)) for at in range(0, len(raw), _SLICE))
    except ValueError:
        return False
    return 3 * len(raw) == 4 * (size + raw[-2:].count("="))  # or there is padding before the end
