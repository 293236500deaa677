"""JSON as a Temporal payload, in one pass each way.

It has none of the escapes that can treble the size of the usual converter's payloads.
"""

import json

from pydantic_core import PydanticSerializationError, to_json
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from batonpass.protocol.values import Json, Record, encode


def raw(value: Record | Json) -> RawValue:
    try:
        if isinstance(value, Record):
            data = value.model_dump_json(exclude_defaults=True).encode()
        else:
            data = to_json(value)
    except PydanticSerializationError:
        # The value has half of a surrogate pair, which must reach the validator that refuses it.
        plain = value.data() if isinstance(value, Record) else value
        data = encode(plain).encode(errors="backslashreplace")
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


def parsed(value: RawValue) -> Json:
    return json.loads(value.payload.data)
