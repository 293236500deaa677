"""Whether a name in `targets` is that of a parameter, or of a field of one."""

from batonpass.errors import suggest
from batonpass.protocol.json_schema import alternatives
from batonpass.protocol.values import Json


def why_no_target(path: str, parameters: dict[str, Json]) -> str | None:
    """An object whose schema lists no fields may have any."""
    schemas = [parameters]
    for depth, name in enumerate(path.split(".")):
        options = [option for schema in schemas for option in _items(schema, parameters)]
        if name and any(
            "properties" not in option and option.get("type", "object") == "object"
            for option in options
        ):
            return None
        fields = [option.get("properties", {}) for option in options]
        schemas = [listed[name] for listed in fields if name in listed]
        if not schemas:
            what = f"in which {name!r} is no field" if depth else "which is no parameter"
            return f"`targets` names {path!r}, {what}. {suggest(name, [known for each in fields for known in each])}"
    return None


def _items(schema: Json, root: dict[str, Json]) -> list[dict[str, Json]]:
    """A path goes through a list to its items."""
    found = []
    for option in alternatives(schema, root):
        found += (
            alternatives(option.get("items"), root) if option.get("type") == "array" else [option]
        )
    return found
