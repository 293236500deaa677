"""What an output may cite: anything that it was shown with an `id` and a `text`.

The model cites by short labels. Ids may hold characters that providers refuse in a schema, and
would change it, and so empty the prompt cache, in every run.
"""

import math
from collections.abc import Mapping

from batonpass.protocol.values import Json, clip, encode

_BLOCK = 20  # Labels are offered so many at a time, for a schema that seldom changes.


def _is_source(value: Json) -> bool:
    return isinstance(value, dict) and isinstance(value.get("id"), str) and "text" in value


def ids_in(value: Json) -> list[str]:
    if _is_source(value):
        return [value["id"]]
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return [id for item in inner for id in ids_in(item)]


def labelled(value: Json, labels: dict[str, str]) -> Json:
    """Gives each source in a value its label. `labels`, by id, gains the new ones."""
    if _is_source(value):
        return {"cite": labels.setdefault(value["id"], f"s{len(labels) + 1}")} | value
    if isinstance(value, dict):
        return {name: labelled(item, labels) for name, item in value.items()}
    return [labelled(item, labels) for item in value] if isinstance(value, list) else value


def offered(labels: Mapping[str, str]) -> list[str]:
    return [f"s{number + 1}" for number in range(math.ceil(len(labels) / _BLOCK) * _BLOCK)]


def constrain(schema: dict[str, Json], field: str, labels: list[str]) -> dict[str, Json]:
    """With nothing to cite, the field is not asked for."""
    properties, required = (
        dict(schema["properties"]),
        [name for name in schema["required"] if name != field],
    )
    if not labels:
        del properties[field]
        return schema | {"properties": properties, "required": required}
    items = {"type": "string", "enum": labels}
    about = "the `cite` labels of the passages that you used"
    properties[field] = {
        "type": "array",
        "items": items,
        "maxItems": len(labels),
        "description": about,
    }
    return schema | {"properties": properties, "required": [*required, field]}


def resolved(cited: Json, labels: Mapping[str, str]) -> Json:
    """The ids behind some labels. Whatever is no label is left for `violations` to judge."""
    ids = {label: id for id, label in labels.items()}
    return (
        [ids.get(item, item) if isinstance(item, str) else item for item in cited]
        if isinstance(cited, list)
        else cited
    )


def violations(cited: Json, labels: Mapping[str, str]) -> list[str]:
    unknown = [id for id in cited or [] if id not in labels]
    return [f"It cites {clip(encode(unknown), 300)}, which it was not given."] if unknown else []
