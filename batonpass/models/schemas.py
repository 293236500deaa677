"""JSON schemas as models need them."""

from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy

from pydantic_core import from_json

from batonpass.protocol.json_schema import alternatives
from batonpass.protocol.values import Json, pick

_NULL = {"type": "null"}
# The keywords that hold one schema, a list of schemas, and schemas by name.
_HOLD_ONE = ("items", "additionalProperties")
_HOLD_LIST = ("anyOf", "oneOf", "prefixItems")
_HOLD_MAPPING = ("properties", "$defs")


def subschemas(schema: Json) -> Iterator[dict[str, Json]]:
    """A schema and every one inside it."""
    if not isinstance(schema, dict):
        return
    yield schema
    inside = [schema.get(keyword) for keyword in _HOLD_ONE]
    for keyword in _HOLD_LIST:
        inside.extend(schema.get(keyword, []))
    for keyword in _HOLD_MAPPING:
        inside.extend(schema.get(keyword, {}).values())
    for part in inside:
        yield from subschemas(part)


def _untyped(schema: dict[str, Json]) -> bool:
    return not schema.keys() & {"type", "enum", "const", "$ref", *_HOLD_LIST}


def _takes_null(schema: Json, root: dict[str, Json]) -> bool:
    return any(
        "null" in option.get("type", ()) or None in option.get("enum", []) or _untyped(option)
        for option in alternatives(schema, root)
    )


def is_open(schema: dict[str, Json]) -> bool:
    """Whether a schema has a dictionary or an `Any`, which strict mode would force to be empty."""
    return any(_untyped(part) or _is_dictionary(part) for part in subschemas(schema))


def _is_dictionary(schema: dict[str, Json]) -> bool:
    if schema.get("type") != "object":
        return False
    if "additionalProperties" in schema:
        return bool(schema["additionalProperties"])
    return "properties" not in schema


def is_recursive(schema: dict[str, Json]) -> bool:
    """Whether any of a schema's definitions refer to each other in a cycle."""
    left = {name: _references(part) for name, part in schema.get("$defs", {}).items()}
    # Take away the definitions that refer to none of the rest. Only a cycle survives that.
    while leaves := [name for name, uses in left.items() if uses.isdisjoint(left)]:
        for name in leaves:
            del left[name]
    return bool(left)


def _references(schema: Json) -> set[str]:
    return {part["$ref"].rpartition("/")[2] for part in subschemas(schema) if "$ref" in part}


def all_required(schema: dict[str, Json]) -> dict[str, Json]:
    """A copy of a schema in which every field is required, and null stands for a default.

    Models skip optional fields, and OpenAI gives up its strict mode for one.
    """
    root = deepcopy(schema)
    objects = [part for part in subschemas(root) if "properties" in part]
    for part in objects:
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
        inner = []
        for option in options:
            inner += [option.get("items", {}), *option.get("prefixItems", [])]
        return [with_defaults(item, root, inner) for item in value]
    if not isinstance(value, dict):
        return value
    kept = {}
    for name, item in value.items():
        owners = [option for option in options if name in option.get("properties", {})]
        fields = [owner["properties"][name] for owner in owners]
        optional = any(name not in owner.get("required", []) for owner in owners)
        if item is None and optional and not any(_takes_null(field, root) for field in fields):
            continue
        if not fields:
            fields = [option.get("additionalProperties") for option in options]
        kept[name] = with_defaults(item, root, fields)
    return kept


def text_so_far(answer: str, fields: list[str]) -> str:
    """As much of one text field as an unfinished JSON answer has."""
    with suppress(ValueError):
        start = answer.index("{")
        found = pick(from_json(answer[start:], allow_partial="trailing-strings"), fields)
        return found if isinstance(found, str) else ""
    return ""
