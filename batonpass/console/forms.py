"""A form made from an output's schema, and the output that a filled-in form means."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from batonpass.memory.beliefs.masking import MASK, Mask
from batonpass.protocol.values import Json, encode

_MAX_DEPTH, _MAX_ITEMS = 4, 30


@dataclass
class Field:
    path: tuple[str | int, ...]
    kind: Literal["group", "text", "prose", "number", "choice", "lines", "json"]
    original: Json
    shown: str = ""  # The original as the form holds it, masked.
    optional: bool = False
    hint: str = ""
    options: dict[str, Json] = field(default_factory=dict)
    fields: list["Field"] = field(default_factory=list)

    @property
    def name(self) -> str:
        """As validation names it."""
        return ".".join(["output", *map(str, self.path)])

    def leaves(self) -> list["Field"]:
        return [leaf for inner in self.fields for leaf in inner.leaves()] if self.kind == "group" else [self]


def build(schema: dict[str, Json], value: Json, mask: Mask) -> Field:
    definitions = schema.get("$defs", {})

    def resolved(part: Json) -> Json:
        part = part if isinstance(part, dict) else {}
        return definitions.get(part["$ref"].rpartition("/")[2], {}) | part if "$ref" in part else part

    def make(part: Json, value: Json, path: tuple[str | int, ...]) -> Field:
        part = resolved(part)
        kinds = [resolved(option) for option in part.get("anyOf", [part])]
        real = [kind for kind in kinds if kind.get("type") != "null"] or [{}]
        own = next((kind for kind in real if kind.get("type") == _type_of(value)), real[0])
        made = Field(
            path, "json", value, optional=len(real) < len(kinds), hint=part.get("description", "") if path else ""
        )
        kind, items = own.get("type") or _type_of(value), resolved(own.get("items"))
        if "enum" in own or kind == "boolean":
            options = (
                {v if isinstance(v, str) else encode(v): v for v in own["enum"]}
                if "enum" in own
                else {"yes": True, "no": False}
            )
            made.kind, made.options = "choice", options
        elif kind in ("string", "number", "integer"):
            long = kind == "string" and (not value or len(str(value)) > 70 or "\n" in str(value))
            made.kind = "prose" if long else "text" if kind == "string" else "number"
        elif kind == "array" and items.get("type") == "string" and not any("\n" in str(item) for item in value or []):
            made.kind = "lines"
        elif len(path) < _MAX_DEPTH and (inner := _parts(own, items, value, made.optional)):
            made.kind, made.fields = "group", [make(shape, item, (*path, name)) for name, shape, item in inner]
        made.shown = _as_text(made, mask.value(value))
        return made

    return make(schema, value, ())


def _type_of(value: Json) -> str | None:
    names = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
    return names.get(type(value))


def _parts(own: dict[str, Json], items: Json, value: Json, optional: bool) -> list[tuple[str | int, Json, Json]]:
    if isinstance(value, list):
        return [(at, items, item) for at, item in enumerate(value)] if len(value) <= _MAX_ITEMS else []
    if not isinstance(value, dict) and (optional or value is not None):
        return []
    # The list of required fields has kept the order of definition, and the properties have not.
    known, given = dict.fromkeys(own.get("required", [])) | own.get("properties", {}), value or {}
    shapes = known | {name: own.get("additionalProperties") for name in given if name not in known}
    return [
        (name, shape, given.get(name, shape.get("default") if isinstance(shape, dict) else None))
        for name, shape in shapes.items()
    ]


def _as_text(made: Field, value: Json) -> str:
    if value is None or made.kind == "group":
        return ""
    if made.kind == "choice":
        return next((text for text, option in made.options.items() if option == value), "")
    if made.kind == "json":
        return json.dumps(value, indent=2, ensure_ascii=False)
    return "\n".join(map(str, value)) if made.kind == "lines" else re.sub(r"\r\n?", "\n", str(value))


def read(made: Field, form: Mapping[str, str], errors: dict[str, str]) -> Json:
    """A field that was left alone keeps its original, so a masked value is not lost."""
    if made.kind == "group":
        values = {inner.path[-1]: read(inner, form, errors) for inner in made.fields}
        return list(values.values()) if isinstance(made.original, list) else values
    typed = form.get(made.name, made.shown)
    if typed == made.shown and (made.original is not None or made.optional):
        return made.original
    if MASK in made.shown and MASK in typed:
        errors[made.name] = f"Part of this is hidden from you. Leave it as it was, or take out {MASK}."
    if made.kind == "lines":
        return [line.strip() for line in typed.split("\n") if line.strip()]
    if not typed.strip() and (made.optional or made.kind not in ("text", "prose")):
        return None
    if made.kind in ("text", "prose", "choice"):
        return made.options.get(typed, typed)
    try:
        return json.loads(typed)
    except (ValueError, RecursionError):
        errors[made.name] = "Write a number, such as 12 or 12.5." if made.kind == "number" else "This is not JSON."
        return None


def place_errors(made: Field, problems: dict[str, str]) -> dict[str, str]:
    """Puts each of validation's problems at its field. What has none goes under "output"."""
    names, placed = [leaf.name for leaf in made.leaves()], dict[str, str]()
    for path, message in problems.items():
        name = next((name for name in names if f"output.{path}.".startswith(f"{name}.")), None)
        placed.setdefault(name or "output", message if name or not path else f"{path}: {message}")
    return placed
