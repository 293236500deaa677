"""The shape in which a model is asked to answer, and reading what it says."""

import json
import re

from batonpass.errors import InputError
from batonpass.models import schemas
from batonpass.models.base import Reply
from batonpass.protocol.json_schema import alternatives
from batonpass.protocol.values import MAX_VALUE_BYTES, Json, exact_number, why_unstorable

CONFIDENCE = "confidence"
# The name that we ask under if the output has a `confidence` that may mean something else.
_OTHER_CONFIDENCE = "confidence_in_answer"
_OBJECTS_TRIED = 20
# The end of a model's reasoning, or the start of a JSON object.
_OPENING = re.compile(r'</think>|\{(?=\s*["}])')


def _root(schema: dict[str, Json]) -> dict[str, Json]:
    """A schema with its fields at the top. That of a recursive model has only a `$ref` there."""
    if "$ref" not in schema:
        return schema
    return alternatives(schema, schema)[0] | {"$defs": schema["$defs"]}


def with_confidence(schema: dict[str, Json]) -> dict[str, Json]:
    """Adds a field for the confidence. It comes last, when the model has seen its own answer."""
    schema = _root(schema)
    own = schema.get("properties", {}).get(CONFIDENCE)
    field = {"type": "number", "minimum": 0, "maximum": 1}
    if own and field.items() <= own.items():
        return schema
    name = _OTHER_CONFIDENCE if own else CONFIDENCE
    about = {"description": "0 to 1: how sure you are of this answer"}
    return schema | {
        "properties": schema.get("properties", {}) | {name: field | about},
        "required": [*schema.get("required", []), name],
    }


def read_json(text: str, *, exact: bool = False) -> Json:
    """The JSON in a model's answer, which may follow its reasoning or stand among prose.

    If `exact`, no number loses digits.
    """
    if len(text) > MAX_VALUE_BYTES:
        raise InputError(f"the answer is longer than the limit of {MAX_VALUE_BYTES:,} bytes")
    decoder = json.JSONDecoder(strict=False, parse_float=exact_number if exact else None)
    try:
        return decoder.decode(text)
    except (ValueError, RecursionError) as error:
        problem = error
    found = _object_among_prose(text, decoder)
    if found is None:
        raise InputError(f"it is not JSON ({problem})")
    return found


def _object_among_prose(text: str, decoder: json.JSONDecoder) -> Json:
    """The one JSON object that follows any reasoning, or None if there is none."""
    position = 0
    found = None
    for _ in range(_OBJECTS_TRIED):
        opening = _OPENING.search(text, position)
        if opening is None:
            break
        if opening[0] == "</think>":  # All that came before was reasoning.
            position = opening.end()
            found = None
            continue
        if found is not None and text.find("</think>", position) < 0:
            raise InputError("it is not JSON: it has two objects")
        try:
            found, position = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            # Skip to the end of the reasoning. Looking inside a broken object could let a part of
            # it pass for the whole answer.
            position = text.find("</think>", opening.start())
            if position < 0:
                break
    return found


def require_whole(reply: Reply) -> None:
    if reply.truncated:
        raise InputError("it was cut off at the token limit, so it must be shorter") from None


def read_text(reply: Reply) -> str:
    require_whole(reply)
    if not reply.text.strip():
        raise InputError("it is empty")
    return reply.text


def read_object(reply: Reply, *, exact: bool = False) -> dict[str, Json]:
    try:
        answer = read_json(reply.text, exact=exact)
    except InputError:
        require_whole(reply)
        raise
    if not isinstance(answer, dict):
        raise InputError("it is not a JSON object")
    return answer


def read_answer(
    reply: Reply, schema: dict[str, Json], *, exact: bool
) -> tuple[dict[str, Json], float | None]:
    """The output, and its confidence if that makes sense. `schema` is the output's own."""
    answer = read_object(reply, exact=exact)
    own = _root(schema).get("properties", {}).get(CONFIDENCE)
    if own is None:
        stated = answer.pop(CONFIDENCE, None)
    else:
        # The output's own `confidence` will do if it could be a number from 0 to 1.
        is_fraction = any(
            option.get("type") == "number" and option.get("maximum", 1) <= 1
            for option in alternatives(own, schema)
        )
        fallback = answer.get(CONFIDENCE) if is_fraction else None
        stated = answer.pop(_OTHER_CONFIDENCE, fallback)
    if problem := why_unstorable(answer):
        raise InputError(problem)
    is_number = isinstance(stated, int | float) and not isinstance(stated, bool)
    confidence = float(stated) if is_number and 0 <= stated <= 1 else None
    return schemas.with_defaults(answer, schema), confidence
