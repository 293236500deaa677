"""JSON schemas as models need them."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy

from pydantic_core import from_json

from batonpass.protocol.json_schema import alternatives
from batonpass.protocol.values import Json, pick

_NULL = {"type": "null"}
_ONE, _SEVERAL, _BY_NAME = (
    ("items", "additionalProperties"),
    ("anyOf", "oneOf", "prefixItems"),
    ("properties", "$defs"),
)


def subschemas(schema: Json) -> Iterator[dict[str, Json]]:
    """A schema and every one inside it."""
    if isinstance(schema, dict):
        yield schema
        inside = [schema.get(key) for key in _ONE] + [
            part for key in _SEVERAL for part in schema.get(key, [])
        ]
        for part in inside + [part for key in _BY_NAME for part in schema.get(key, {}).values()]:
            yield from subschemas(part)


def _untyped(schema: dict[str, Json]) -> bool:
    return not schema.keys() & {"type", "enum", "const", "$ref", *_SEVERAL}


def _takes_null(schema: Json, root: dict[str, Json]) -> bool:
    return any(
        "null" in option.get("type", ()) or None in option.get("enum", []) or _untyped(option)
        for option in alternatives(schema, root)
    )


def is_open(schema: dict[str, Json]) -> bool:
    """Whether it has a dictionary or an `Any`, which a strict mode would force to be empty."""
    return any(
        _untyped(part)
        or (
            part.get("type") == "object"
            and part.get("additionalProperties", "properties" not in part)
        )
        for part in subschemas(schema)
    )


def is_recursive(schema: dict[str, Json]) -> bool:
    left = {
        name: {inner["$ref"].rpartition("/")[2] for inner in subschemas(part) if "$ref" in inner}
        for name, part in schema.get("$defs", {}).items()
    }
    while leaves := [name for name, uses in left.items() if not uses & left.keys()]:
        left = {name: uses for name, uses in left.items() if name not in leaves}
    return bool(left)


def all_required(schema: dict[str, Json]) -> dict[str, Json]:
    """Models skip optional fields, and OpenAI gives up its strict mode for one.

    Null stands for the default instead.
    """
    root = deepcopy(schema)
    for part in [part for part in subschemas(root) if "properties" in part]:
        for name in part["properties"].keys() - set(part.get("required", [])):
            field = part["properties"][name]
            field.pop("default", None)
            if not _takes_null(field, root):
                about = {key: field.pop(key) for key in ("title", "description") if key in field}
                part["properties"][name] = {"anyOf": [*field.get("anyOf", [field]), _NULL], **about}
            part["required"] = list(part["properties"])
    return root


def with_defaults(value: Json, root: dict[str, Json], schemas: list[Json] | None = None) -> Json:
    """Leaves out each null that stands for a default, so that validation applies it."""
    options = [option for schema in schemas or [root] for option in alternatives(schema, root)]
    if isinstance(value, list):
        inner = [
            part
            for option in options
            for part in [option.get("items", {}), *option.get("prefixItems", [])]
        ]
        return [with_defaults(item, root, inner) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, item in value.items():
        owners = [option for option in options if name in option.get("properties", {})]
        fields = [owner["properties"][name] for owner in owners]
        optional = any(name not in owner.get("required", []) for owner in owners)
        if item is not None or not optional or any(_takes_null(field, root) for field in fields):
            kept[name] = with_defaults(
                item, root, fields or [option.get("additionalProperties") for option in options]
            )
    return kept


def text_so_far(answer: str, fields: list[str]) -> str:
    """As much of one text field as an unfinished JSON answer has."""
    with suppress(ValueError):
        found = pick(
            from_json(answer[answer.index("{") :], allow_partial="trailing-strings"), fields
        )
        return found if isinstance(found, str) else ""
    return ""
