"""Whether two calls have the same arguments, as their tool would take them."""

from decimal import Decimal, InvalidOperation

from batonpass.protocol.json_schema import alternatives
from batonpass.protocol.values import Json


def are_same(one: dict[str, Json], other: dict[str, Json], parameters: dict[str, Json]) -> bool:
    """Whether two sets of arguments mean the same, given the schema of the `parameters`.

    A parameter that one of them lacks counts as having its default: it may have been added later.
    """
    properties = parameters.get("properties", {})
    defaults = {name: about["default"] for name, about in properties.items() if _has_default(about)}
    return _is_same(defaults | one, defaults | other, parameters, parameters)


def includes(
    arguments: dict[str, Json], some: dict[str, Json], parameters: dict[str, Json]
) -> bool:
    return are_same(arguments, arguments | some, parameters)


def _has_default(schema: Json) -> bool:
    return isinstance(schema, dict) and "default" in schema


def _is_same(one: Json, other: Json, schema: Json, root: dict[str, Json]) -> bool:
    if one == other:
        return True
    return any(_is_same_as(one, other, option, root) for option in alternatives(schema, root))


def _is_same_as(one: Json, other: Json, schema: dict[str, Json], root: dict[str, Json]) -> bool:
    """Compares two values under one alternative of a schema."""
    if isinstance(one, dict) and isinstance(other, dict) and one.keys() == other.keys():
        properties = schema.get("properties", {})
        return all(_is_same(one[name], other[name], properties.get(name), root) for name in one)
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        return all(
            _is_same(a, b, schema.get("items"), root) for a, b in zip(one, other, strict=True)
        )
    # A `Decimal` is stored as text, in which one amount has many spellings.
    try:
        return schema.get("type") == "number" and Decimal(str(one)) == Decimal(str(other))
    except InvalidOperation:
        return False
