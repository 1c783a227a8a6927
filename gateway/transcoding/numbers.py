"""Protobuf's `Struct` holds every number as a double, and JSON has no infinity. No number changes silently."""

from gateway.protocol.dialects.shapes import Reading, Unreadable
from gateway.protocol.losses import Loss, lose

# A whole double below this is written with all of its digits. No language has a plain integer type above it.
WHOLE_BELOW = 2**64


def as_text(digits: str, reading: Reading) -> str:
    """Handle a number that gRPC and JSON cannot both hold: refuse it in a request, and make it a string in a reply."""
    if reading.strict:
        raise Unreadable(f"holds the number {digits[:40]}, which gRPC and JSON cannot both hold; send it as a string")
    lose(reading.lost, Loss.NUMBER, digits, None)
    return digits
