"""A file in 0.3's `file_with_bytes`.

The proto wants the file's bytes there. The 0.3 SDKs for Go, Java and Python put its base64 text there instead, and
expect that in return.
"""

from base64 import b64decode, b64encode

from gateway.protocol.dialects.files import base64
from gateway.protocol.dialects.shapes import Reading
from gateway.protocol.leaves import is_base64

FIELD_0_3 = "a2a.v1.FilePart.file_with_bytes"


def read_0_3(content: bytes, reading: Reading) -> str:
    """Content that is not base64 can only be the file itself, whatever the peer was expected to send."""
    if reading.base64_files and is_base64(memoryview(content)):
        return content.decode()
    return b64encode(content).decode()


def write_0_3(value: str, reading: Reading) -> bytes:
    text: str = base64(value, reading)
    return text.encode() if reading.base64_files else b64decode(text)
