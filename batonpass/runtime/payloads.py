"""JSON as a Temporal payload, in one pass each way, and without the escapes that treble the usual
converter's size.
"""

import json

from pydantic_core import PydanticSerializationError, to_json
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from batonpass.protocol.values import Json, Record, encode


def raw(value: Record | Json) -> RawValue:
    try:
        data = (
            value.model_dump_json(exclude_defaults=True).encode()
            if isinstance(value, Record)
            else to_json(value)
        )
    except PydanticSerializationError:
        # Half of a surrogate pair, which must reach the validator that refuses it.
        data = encode(value.data() if isinstance(value, Record) else value).encode(
            errors="backslashreplace"
        )
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))


def parsed(value: RawValue) -> Json:
    return json.loads(value.payload.data)
