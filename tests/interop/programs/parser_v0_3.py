"""a2a-sdk 0.3's parsers. Reads a JSON list of [type, value]; writes each one's complaint, or null.

A type is one of the SDK's models, or `proto.NAME` for REST. The models forgive unknown fields, nulls, snake_case and
a missing `kind`, so a value must also be what the SDK would write for it.
"""

import json
import sys

from a2a import types
from a2a.grpc import a2a_pb2
from google.protobuf.json_format import ParseDict, ParseError
from pydantic import ValidationError


def complaint(name, value):
    try:
        if name.startswith("proto."):
            ParseDict(value, getattr(a2a_pb2, name.removeprefix("proto."))())
            return None
        model = getattr(types, name).model_validate_json(json.dumps(value), strict=True)
    except (ParseError, ValidationError) as error:
        return str(error)
    written = model.model_dump(mode="json", exclude_none=True)
    return None if written == value else f"the SDK reads it as {written}"


if __name__ == "__main__":
    json.dump([complaint(*case) for case in json.load(sys.stdin)], sys.stdout)
