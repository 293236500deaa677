"""The shape in which a model is asked to answer, and reading what it says."""

import json
import re

from batonpass.errors import InputError
from batonpass.models.base import Reply
from batonpass.protocol.values import MAX_VALUE_BYTES, Json

CONFIDENCE = "confidence"
_FENCED = re.compile(r"```(?:json)?\s*(.*)```", re.DOTALL)


def with_confidence(schema: dict[str, Json]) -> dict[str, Json]:
    """Asks for the confidence last, when the model has seen its own answer."""
    if "$ref" in schema:  # A model that refers to itself.
        schema = schema["$defs"][schema["$ref"].rpartition("/")[2]] | {"$defs": schema["$defs"]}
    if CONFIDENCE in schema.get("properties", {}):
        return schema
    field = {
        "type": "number",
        "minimum": 0,
        "maximum": 1,
        "description": "0 to 1: how sure you are of this answer",
    }
    return schema | {
        "properties": schema.get("properties", {}) | {CONFIDENCE: field},
        "required": [*schema.get("required", []), CONFIDENCE],
    }


def read_json(text: str) -> Json:
    if len(text) > MAX_VALUE_BYTES:
        raise InputError(f"the answer is longer than the limit of {MAX_VALUE_BYTES:,} bytes")
    fenced = _FENCED.fullmatch(text.strip())
    try:
        return json.loads(fenced[1] if fenced else text, strict=False)
    except (ValueError, RecursionError) as error:
        raise InputError(f"it is not JSON ({error})") from None


def read_object(reply: Reply) -> dict[str, Json]:
    try:
        answer = read_json(reply.text)
    except InputError:
        if reply.truncated:
            raise InputError("it was cut off at the token limit, so it must be shorter") from None
        raise
    if not isinstance(answer, dict):
        raise InputError("it is not a JSON object")
    return answer


def read_answer(reply: Reply, schema: dict[str, Json]) -> tuple[dict[str, Json], float | None]:
    """The output, and its confidence if that makes sense. `schema` is the output's own."""
    answer = read_object(reply)
    stated = answer.get(CONFIDENCE) if CONFIDENCE in schema.get("properties", {}) else answer.pop(CONFIDENCE, None)
    sensible = isinstance(stated, int | float) and not isinstance(stated, bool) and 0 <= stated <= 1
    return answer, float(stated) if sensible and stated is not None else None
