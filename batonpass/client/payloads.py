"""What a client sends a run, as JSON that Temporal can carry."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from batonpass.errors import InputError
from batonpass.machine import codec
from batonpass.protocol.jobs import MAX_PAYLOAD_BYTES
from batonpass.protocol.values import Json, why_unstorable


def as_object(what: str, value: Mapping[str, Any] | BaseModel) -> dict[str, Json]:
    """Returns a value as a JSON object that can be stored. `what` names it in errors."""
    try:
        payload = codec.dump(codec.outgoing(value))
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"The {what} cannot be written as JSON: {why_unstorable(value) or error}"
        ) from None
    if not isinstance(payload, dict):
        raise InputError(f"The {what} must be a JSON object, not {type(payload).__name__}.")
    if problem := why_unstorable(payload):
        raise InputError(f"In the {what}, {problem}.")
    return payload


def sendable(what: str, payload: dict[str, Json]) -> dict[str, Json]:
    """Returns the payload, or raises `InputError` if it is too large for Temporal."""
    total = len(json.dumps(payload))
    if total > MAX_PAYLOAD_BYTES:
        raise InputError(
            f"The {what} takes {total:,} bytes as JSON, and the limit is {MAX_PAYLOAD_BYTES:,}."
        )
    return payload
