"""What an output may cite: anything that it was shown with an `id` and a `text`.

The model cites by short labels, and not by ids. An id may hold characters that providers refuse in
a schema. Ids would also change the schema in every run, which empties the prompt cache.
"""

import math
from collections.abc import Mapping

from batonpass.protocol.values import Json, clip, encode

_BLOCK = 20  # Labels are offered so many at a time, for a schema that seldom changes.


def _is_source(value: Json) -> bool:
    return isinstance(value, dict) and isinstance(value.get("id"), str) and "text" in value


def ids_in(value: Json) -> list[str]:
    """The ids of the sources anywhere in a value."""
    if _is_source(value):
        return [value["id"]]
    if isinstance(value, dict):
        return ids_in(list(value.values()))
    if isinstance(value, list):
        return [id for item in value for id in ids_in(item)]
    return []


def labelled(value: Json, labels: dict[str, str]) -> Json:
    """Gives each source in a value its label. `labels`, by id, gains the new ones."""
    if _is_source(value):
        label = labels.setdefault(value["id"], f"s{len(labels) + 1}")
        return {"cite": label} | value
    if isinstance(value, dict):
        return {name: labelled(item, labels) for name, item in value.items()}
    return [labelled(item, labels) for item in value] if isinstance(value, list) else value


def offered(labels: Mapping[str, str]) -> list[str]:
    """The labels for a schema: those in use, and spare ones up to a whole block."""
    return [f"s{number + 1}" for number in range(math.ceil(len(labels) / _BLOCK) * _BLOCK)]


def constrain(schema: dict[str, Json], field: str, labels: list[str]) -> dict[str, Json]:
    """An output's schema with `field` limited to some labels, or without it if there are none."""
    properties = dict(schema["properties"])
    required = [name for name in schema["required"] if name != field]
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
    if not isinstance(cited, list):
        return cited
    ids = {label: id for id, label in labels.items()}
    return [ids.get(item, item) if isinstance(item, str) else item for item in cited]


def violations(cited: Json, labels: Mapping[str, str]) -> list[str]:
    unknown = [id for id in cited or [] if id not in labels]
    return [f"It cites {clip(encode(unknown), 300)}, which it was not given."] if unknown else []
