"""Whether a value fits its key."""

import json
from collections.abc import Mapping
from contextlib import suppress

from batonpass.errors import InputError
from batonpass.memory.beliefs.masking import numbers
from batonpass.memory.words import fold
from batonpass.protocol.keys import KEY, KeySpec
from batonpass.protocol.values import Json, bad_name, clip, encode, printable, why_unstorable

MAX_VALUE = 2000
MAX_CONTEXT = 20


def check_key(key: str) -> None:
    if not isinstance(key, str) or not KEY.fullmatch(key):
        raise InputError(
            f"{printable(clip(str(key), 80))!r} is not a key. A key looks like 'style.tone'."
        )


def typed(key: str, spec: KeySpec, value: Json, *, text: bool = False) -> Json:
    """Returns a value in the form that fits its key, or raises `InputError`.

    With `text`, a string may spell a value of another type, as on a command line.
    """
    check_key(key)
    if problem := why_unstorable(value):
        raise InputError(f"For {key}, {problem}.")
    if value is None or (isinstance(value, str) and not value.strip()):
        raise InputError(f"For {key}, the value is empty.")
    if len(encode(value)) > MAX_VALUE:
        raise InputError(
            f"For {key}, the value is longer than the limit of {MAX_VALUE:,} characters."
        )
    readings = _readings(spec, value, text=text)
    problems = [_problem(spec, reading) for reading in readings]
    if None in problems:
        return readings[problems.index(None)]
    raise InputError(f"The value does not fit {key}: {problems[0]}.")


def _readings(spec: KeySpec, value: Json, *, text: bool) -> list[Json]:
    """What a value could stand for, in the order in which to try them."""
    if not isinstance(value, str):
        return [value]
    readings: list[Json] = [value.strip()]
    wanted = spec.json_schema.get("type")
    if not text or wanted == "string":
        return readings
    with suppress(ValueError, RecursionError):
        parsed = json.loads(value)
        if parsed is not None and not why_unstorable(parsed):
            readings = [parsed, value]
    # `numbers` reads no sign, so it would get a negative number or a range wrong.
    if wanted in ("integer", "number") and "-" not in value:
        found = numbers(value)
        if len(found) == 1:
            number = found.pop()
            readings.append(int(number) if number == int(number) else float(number))
    return readings


def _problem(spec: KeySpec, value: Json) -> str | None:
    if not spec.json_schema or (spec.json_schema == {"type": "string"} and isinstance(value, str)):
        return None
    import jsonschema

    errors = jsonschema.Draft202012Validator(spec.json_schema).iter_errors(value)
    error = jsonschema.exceptions.best_match(errors)
    if error is None:
        return None
    return clip(f"it must have {error.validator} {json.dumps(error.validator_value)}", 300)


def context_value(value: Json) -> str:
    """A value of `where`, in the form in which it is stored and compared."""
    return fold(value if isinstance(value, str) else encode(value))


def checked_context(where: Mapping[str, Json] | None) -> dict[str, str] | None:
    if where is None:
        return None
    if not isinstance(where, Mapping) or len(where) > MAX_CONTEXT or why_unstorable(dict(where)):
        raise InputError(
            f'`where` is a mapping of up to {MAX_CONTEXT} fields, such as {{"channel": "email"}}.'
        )
    context = {name: context_value(value) for name, value in where.items() if value is not None}
    for text in (*context, *context.values()):
        if problem := bad_name(text):
            raise InputError(f"In `where`, each name and value {problem}.")
    return context
