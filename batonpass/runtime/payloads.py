"""JSON as a Temporal payload, without the escapes that make the usual converter's up to three times as large."""

from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue

from batonpass.protocol.values import Json, encode


def raw(value: Json) -> RawValue:
    data = encode(value).encode(errors="backslashreplace")
    return RawValue(Payload(metadata={"encoding": b"json/plain"}, data=data))
