"""What an output may cite: anything that it was shown with an `id` and a `text`."""

from collections.abc import Sequence

from batonpass.protocol.values import Json, clip, encode


def ids_in(value: Json) -> list[str]:
    if isinstance(value, dict) and isinstance(value.get("id"), str) and "text" in value:
        return [value["id"]]
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [id for item in inner for id in ids_in(item)]


def constrain(schema: dict[str, Json], field: str, sources: Sequence[str]) -> dict[str, Json]:
    """Offers only real sources. With none, the field is not asked for."""
    properties, required = dict(schema["properties"]), [name for name in schema["required"] if name != field]
    if not sources:
        del properties[field]
        return schema | {"properties": properties, "required": required}
    items = {"type": "string", "enum": list(sources)}
    about = "the ids of the passages that you used"
    properties[field] = {"type": "array", "items": items, "maxItems": len(sources), "description": about}
    return schema | {"properties": properties, "required": [*required, field]}


def violations(cited: Json, sources: Sequence[str]) -> list[str]:
    unknown = [id for id in cited or [] if id not in sources]
    return [f"It cites {clip(encode(unknown), 300)}, which it was not given."] if unknown else []
