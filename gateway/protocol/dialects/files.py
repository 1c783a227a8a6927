"""The base64 of a file, checked and put in the one form that every dialect takes."""

import re
from typing import Any

from msgspec import Raw

from gateway.protocol.dialects.shapes import Reading, Unreadable, text
from gateway.protocol.leaves import is_base64, is_text

_STANDARD = {"-": "+", "_": "/", "\n": "", "\r": "", " ": ""}
_DATA_URL = re.compile(r"data:[^,]{0,256};base64,")


def base64(value: Any, reading: Reading) -> Any:
    """Convert to standard, padded base64, which 0.3 needs. Within one dialect the text passes unchecked."""
    if type(value) is Raw and is_text(value):  # a file is a leaf only if it has that form already
        return value
    raw = text(value, reading)
    if reading.keep or is_base64(raw):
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
    if not is_base64(raw):
        raise Unreadable("must be base64")
    return raw
