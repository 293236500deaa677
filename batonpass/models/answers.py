"""The shape in which a model is asked to answer, and reading what it says."""

import json
import re

from batonpass.errors import InputError
from batonpass.models import schemas
from batonpass.models.base import Reply
from batonpass.protocol.json_schema import alternatives
from batonpass.protocol.values import MAX_VALUE_BYTES, Json, exact_number, why_unstorable

CONFIDENCE = "confidence"
# For an output whose `confidence` may mean something else.
_BESIDE_ITS_OWN = "confidence_in_answer"
_OBJECTS_TRIED = 20
_OPENING = re.compile(r'</think>|\{(?=\s*["}])')


def _root(schema: dict[str, Json]) -> dict[str, Json]:
    """A model that refers to itself is only a reference."""
    return (
        alternatives(schema, schema)[0] | {"$defs": schema["$defs"]} if "$ref" in schema else schema
    )


def with_confidence(schema: dict[str, Json]) -> dict[str, Json]:
    """Asks for the confidence last, when the model has seen its own answer."""
    schema = _root(schema)
    own = schema.get("properties", {}).get(CONFIDENCE)
    field = {"type": "number", "minimum": 0, "maximum": 1}
    if own and field.items() <= own.items():
        return schema
    name, about = (
        _BESIDE_ITS_OWN if own else CONFIDENCE,
        {"description": "0 to 1: how sure you are of this answer"},
    )
    return schema | {
        "properties": schema.get("properties", {}) | {name: field | about},
        "required": [*schema.get("required", []), name],
    }


def read_json(text: str, *, exact: bool = False) -> Json:
    """Also after a model's reasoning, or in a code fence among prose.

    If `exact`, no number loses digits.
    """
    if len(text) > MAX_VALUE_BYTES:
        raise InputError(f"the answer is longer than the limit of {MAX_VALUE_BYTES:,} bytes")
    decoder = json.JSONDecoder(strict=False, parse_float=exact_number if exact else None)
    try:
        return decoder.decode(text)
    except (ValueError, RecursionError) as error:
        problem = error
    at, found = 0, None
    for _ in range(_OBJECTS_TRIED):
        if not (opening := _OPENING.search(text, at)):
            break
        if opening[0] == "</think>":  # All that came before was reasoning.
            at, found = opening.end(), None
            continue
        if found is not None and text.find("</think>", at) < 0:
            raise InputError("it is not JSON: it has two objects")
        try:
            found, at = decoder.raw_decode(text, opening.start())
        except (ValueError, RecursionError):
            # Going on inside it would let a part of a broken answer pass for the whole.
            if (at := text.find("</think>", opening.start())) < 0:
                break
    if found is None:
        raise InputError(f"it is not JSON ({problem})")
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
    answer, own = (
        read_object(reply, exact=exact),
        _root(schema).get("properties", {}).get(CONFIDENCE),
    )
    if own is None:
        stated = answer.pop(CONFIDENCE, None)
    else:
        a_share = any(
            o.get("type") == "number" and o.get("maximum", 1) <= 1
            for o in alternatives(own, schema)
        )
        stated = answer.pop(_BESIDE_ITS_OWN, answer.get(CONFIDENCE) if a_share else None)
    if problem := why_unstorable(answer):
        raise InputError(problem)
    sensible = isinstance(stated, int | float) and not isinstance(stated, bool) and 0 <= stated <= 1
    return schemas.with_defaults(answer, schema), float(stated) if sensible else None
