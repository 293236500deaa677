"""Whether a name in `targets` is that of a parameter, or of a field of one."""

from batonpass.errors import suggest
from batonpass.protocol.json_schema import alternatives
from batonpass.protocol.values import Json


def why_no_target(path: str, parameters: dict[str, Json]) -> str | None:
    """Why a path names nothing in the parameters' schema, or None if it names something."""
    schemas = [parameters]
    for depth, name in enumerate(path.split(".")):
        options = [option for schema in schemas for option in _options(schema, parameters)]
        if name and any(map(_takes_any_field, options)):
            return None
        properties = [option.get("properties", {}) for option in options]
        schemas = [fields[name] for fields in properties if name in fields]
        if not schemas:
            what = f"in which {name!r} is no field" if depth else "which is no parameter"
            known = [field for fields in properties for field in fields]
            return f"`targets` names {path!r}, {what}. {suggest(name, known)}"
    return None


def _takes_any_field(schema: dict[str, Json]) -> bool:
    return "properties" not in schema and schema.get("type", "object") == "object"


def _options(schema: Json, root: dict[str, Json]) -> list[dict[str, Json]]:
    """A schema's alternatives. A list gives way to its items, since a path goes through it."""
    found = []
    for option in alternatives(schema, root):
        if option.get("type") == "array":
            found += alternatives(option.get("items"), root)
        else:
            found.append(option)
    return found
