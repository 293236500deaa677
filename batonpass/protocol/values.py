"""The JSON values that a run carries: their limits, digests and references."""

import hashlib
import json
import math
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, TypeAlias

from pydantic import BaseModel, ConfigDict, ValidationError

from batonpass.errors import InputError

Json: TypeAlias = Any

MAX_DEPTH = 64
MAX_VALUE_BYTES = 16_000_000
MAX_NAME = 200  # Users and groups become search attributes, and one over 2 KB terminates the run.
REF = "$stored"  # The key by which a reference is known.
SECRET = "$secret"
HIDDEN = "**********"
# In a client's payload: the validators that it has been through, and a signature.
VALIDATED = "$validated"
_COMPACT = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))
_SORTED = json.JSONEncoder(sort_keys=True)
_FLOAT_DIGITS = 17
# The order in which fields are shown. All others come after these.
_FIELD_ORDER = {"title": 0, "subject": 0, "body": 1, "text": 1, "value": 1, "fields": 1}


class Record(BaseModel):
    """Data that is stored or recorded in history.

    Fields that hold their default are left out, so a default is part of the format: never change
    one. A field that has been renamed keeps its stored name as an alias.
    """

    model_config = ConfigDict(serialize_by_alias=True, validate_by_name=True)

    def data(self) -> dict[str, Json]:
        return self.model_dump(mode="json", exclude_defaults=True)


def encode(value: Json) -> str:
    return _COMPACT.encode(value)


def canonical(value: Json) -> str:
    """JSON text that is the same for equal values."""
    return _SORTED.encode(value)


def digest(*values: Json) -> str:
    return hashlib.sha256(canonical(values).encode()).hexdigest()[:32]


def is_ref(value: Json) -> bool:
    """Whether a value stands for one that was too large for history and is kept in SQL."""
    return isinstance(value, dict) and REF in value


def size(value: Json) -> int:
    return len(encode(value).encode(errors="backslashreplace"))


def input_digest(payload: Json) -> str:
    if isinstance(payload, dict):
        payload = {name: item for name, item in payload.items() if name != VALIDATED}
    return digest(payload)


def _map_secrets(value: Json, change: Callable[[Json], Json]) -> Json:
    if isinstance(value, dict):
        if value.keys() == {SECRET}:
            return change(value[SECRET])
        return {key: _map_secrets(inner, change) for key, inner in value.items()}
    if isinstance(value, list):
        return [_map_secrets(item, change) for item in value]
    return value


def reveal(value: Json) -> Json:
    """A value with each secret in the clear, as only users' code may have it."""
    return _map_secrets(value, lambda secret: secret)


def hide(value: Json) -> Json:
    return _map_secrets(value, lambda _: HIDDEN)


def as_shown(value: Json) -> Json:
    """A value that went by reference only for its secrets, without them. Any other, as it is."""
    return value.get("shown", value) if is_ref(value) else value


def exact_number(text: str) -> float | str:
    """Parses a JSON number. One with more digits than a float holds stays text, for a `Decimal`."""
    mantissa = text.lower().partition("e")[0]
    digits = sum(map(str.isdigit, mantissa.strip("-0.")))
    return text if digits > _FLOAT_DIGITS else float(text)


def clip(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def printable(text: str) -> str:
    """Text from anywhere, made safe to store in a message."""
    return text.encode(errors="replace").decode().replace("\0", "?")


def why_unstorable(value: Json) -> str | None:
    """Why a value could not pass through Temporal and both databases, or None if it can."""
    pending = [(value, "", 0)]
    while pending:
        item, path, depth = pending.pop()
        where = printable(clip(path, 80)) or "the value"
        if depth > MAX_DEPTH:
            return f"{where} is nested deeper than the limit of {MAX_DEPTH} levels"
        if isinstance(item, dict):
            for key, inner in item.items():
                inside = f"{path}.{key}" if path else str(key)
                pending += [(key, inside, depth), (inner, inside, depth + 1)]
        elif isinstance(item, list):
            pending += [(inner, path, depth + 1) for inner in item]
        elif isinstance(item, str):
            if printable(item) != item:
                return f"{where} holds a NUL character or half of a surrogate pair"
        elif isinstance(item, float):
            if not math.isfinite(item):
                return f"{where} is not a finite number"
        elif not (item is None or isinstance(item, int)):
            return f"{where} is {type(item).__name__}, not JSON"
    return None


def bad_name(name: Json) -> str | None:
    """Why this cannot name a user, a person or a group, or None if it can."""
    if name is None:
        return "is missing"
    if not isinstance(name, str) or not name.strip():
        return "must be a string that is not empty"
    if len(name) > MAX_NAME:
        return f"must be at most {MAX_NAME} characters"
    return why_unstorable(name)


def field_error(fields: dict[str, str]) -> InputError:
    """An error that names each wrong field. The value as a whole has the empty path."""
    fields = {
        printable(clip(path, 200)): printable(clip(problem, 500))
        for path, problem in fields.items()
    }
    said = "; ".join(f"{path}: {problem}" if path else problem for path, problem in fields.items())
    return InputError(clip(said, 1000), fields=fields)


def problems(error: ValidationError) -> dict[str, str]:
    """The first few problems, by path. Values are left out, since this reaches logs and history."""
    found = error.errors(include_url=False, include_input=False)[:8]
    return {
        ".".join(map(str, item["loc"])): item["msg"].removeprefix("Value error, ") for item in found
    }


def explain(error: ValidationError) -> str:
    return str(field_error(problems(error)))


def pick(value: Json, fields: list[str]) -> Json:
    for field in fields:
        value = value.get(field) if isinstance(value, dict) else None
    return value


def leaves(value: Json) -> Iterator[Json]:
    """The strings and numbers in a value."""
    if isinstance(value, dict | list):
        members = value.values() if isinstance(value, dict) else value
        for inner in members:
            yield from leaves(inner)
    elif value is not None and not isinstance(value, bool):
        yield value


def text_of(value: Json) -> str:
    return "\n\n".join(leaf for leaf in leaves(value) if isinstance(leaf, str))


def titles_first(fields: dict[str, Json]) -> list[tuple[str, Json]]:
    """Fields in reading order. Temporal sorts every object's keys, so a body precedes its title."""
    return sorted(fields.items(), key=lambda field: _FIELD_ORDER.get(field[0], 2))


def gist(value: Json, limit: int) -> str:
    """How a value begins, on one line.

    The text is cut between words, so that it shows no part of a masked value.
    """
    if isinstance(value, dict):
        value = [inner for _, inner in titles_first(value)]
    parts = [str(leaf)[: 2 * limit] for leaf in islice(leaves(value), limit) if leaf != ""]
    text = " ".join("; ".join(parts).split())
    if len(text) <= limit:
        return text
    whole_words = text[:limit].rpartition(" ")[0]
    return (whole_words or text[:limit]) + "…"
