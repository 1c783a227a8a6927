"""a2a-sdk 1.x's parser, which refuses unknown fields. Reads a JSON list of [type, value]; writes each complaint."""

import json
import sys

from a2a.types import a2a_pb2
from google.protobuf.json_format import ParseDict, ParseError


def complaint(name, value):
    try:
        ParseDict(value, getattr(a2a_pb2, name)())
    except ParseError as error:
        return str(error)
    return None


if __name__ == "__main__":
    json.dump([complaint(*case) for case in json.load(sys.stdin)], sys.stdout)
