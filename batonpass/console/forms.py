"""A form made from an output's schema, and the output that a filled-in form means."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Literal

from batonpass.machine.edits import Path, leads_to_editable
from batonpass.protocol.json_schema import followed
from batonpass.protocol.values import Json, encode, exact_number, titles_first

_MAX_DEPTH, _MAX_ITEMS, _LINE = 6, 100, 70
_FILL_IN = "Fill this in."
_HINTS = {"date": "A date, as 2030-12-31", "date-time": "A time, as 2030-12-31T17:00:00Z"}
_NOT_A_NUMBER = "Write a number such as 120.50, with a point for decimals and no commas."
# Pydantic's messages, which are written for programmers.
_PLAINER = {
    r"Input should be a valid (decimal|number).*": _NOT_A_NUMBER,
    r"Input should be a valid integer.*": "Write a whole number.",
    r"Input should be a valid date\b.*": "Write a real date, as 2030-12-31.",
    r"Field required|String should have at least 1 character|Input should be a valid string": _FILL_IN,
    r"String should match pattern .*": "This is not in the form that is needed.",
    r"(?:Input|String|List|Value|Decimal input) should (.*?)(?: after validation)?(, not \d+)?": r"This must \1\2.",
}


@dataclass
class Field:
    path: Path
    kind: Literal["group", "list", "fixed", "text", "prose", "number", "choice", "lines", "json"]
    original: Json
    shown: str = ""  # The original as the form holds it.
    optional: bool = False
    may_be_blank: bool = False  # Its default is.
    is_left_out: bool = False  # The value lacks it, and its schema allows that.
    hint: str = ""
    options: dict[str, Json] = field(default_factory=dict)
    # A list's last is blank, for adding an item.
    fields: list["Field"] = field(default_factory=list)

    @property
    def name(self) -> str:
        """As validation names it."""
        return ".".join(["output", *map(str, self.path)])

    def leaves(self) -> list["Field"]:
        """Those that can be typed in."""
        if self.kind in ("group", "list", "fixed"):
            return [leaf for inner in self.fields for leaf in inner.leaves()]
        return [self]

    def is_changed(self, form: Mapping[str, str]) -> bool:
        removed = any(name.startswith(f"remove.{self.name}.") for name in form)
        return removed or any(
            form.get(leaf.name, leaf.shown) != leaf.shown for leaf in self.leaves()
        )


def build(schema: dict[str, Json], value: Json, editable: Sequence[str] | None = None) -> Field:
    resolved = partial(followed, root=schema)

    def make(part: Json, value: Json, path: Path) -> Field:
        if not leads_to_editable(editable, path):
            return Field(path, "fixed", value)
        part = resolved(part)
        kinds = [resolved(option) for option in part.get("anyOf", [part])]
        real = [kind for kind in kinds if kind.get("type") != "null"] or [{}]
        own = _describing(real, value)
        hint = _HINTS.get(own.get("format", ""), part.get("description", "") if path else "")
        made = Field(path, "json", value, optional=len(real) < len(kinds), hint=hint)
        made.may_be_blank = part.get("default") == "" and not {
            "body",
            "text",
            "reply",
        }.intersection(path[-1:])
        kind, items = own.get("type") or _type_of(value), resolved(own.get("items"))
        if "enum" in own or kind == "boolean":
            named = {v if isinstance(v, str) else encode(v): v for v in own.get("enum", [])}
            made.kind, made.options = "choice", named or {"yes": True, "no": False}
        elif kind in ("number", "integer") or (
            kind == "string" and real[0].get("type") == "number"
        ):
            # A Decimal.
            made.kind = "number"
        elif kind == "string":
            made.kind = "prose" if _is_prose(path, own, value or "") else "text"
        elif (
            kind == "array"
            and items.get("type") == "string"
            and not any("\n" in str(item) for item in value or [])
        ):
            made.kind = "lines"
        elif (
            len(path) < _MAX_DEPTH
            and kind == "array"
            and len(value or []) <= _MAX_ITEMS
            and "prefixItems" not in own
        ):
            made.kind, made.fields = (
                "list",
                [make(items, v, (*path, at)) for at, v in enumerate([*(value or []), None])],
            )
        elif len(path) < _MAX_DEPTH and kind == "object" and (inner := _parts(own, value)):
            made.kind, made.fields = (
                "group",
                [make(shape, item, (*path, name)) for name, shape, item in inner],
            )
            for each in made.fields:
                each.is_left_out = each.path[-1] not in (*(value or {}), *own.get("required", []))
        made.shown = _as_text(made, value)
        return made

    return make(schema, value, ())


def _describing(kinds: list[dict[str, Json]], value: Json) -> dict[str, Json]:
    """The member of a union that a value is of."""
    exact = [kind for kind in kinds if kind.get("type") == _type_of(value)]
    loose = [kind for kind in kinds if value is not None and not isinstance(kind.get("type"), str)]
    return [*exact, *loose, *kinds][0]


def _is_prose(path: Path, schema: dict[str, Json], text: str) -> bool:
    """A one-line box would lose line breaks, so only a title, a code or a string with a form gets
    one.
    """
    if "\n" in text or len(text) > _LINE:
        return True
    is_title = bool(path) and path[-1] in ("title", "subject")
    is_code = len(text.split()) == 1 and any(letter.isdigit() or letter in "@/_" for letter in text)
    return not (is_title or is_code or schema.keys() & {"format", "pattern"})


def _type_of(value: Json) -> str | None:
    names = {
        str: "string",
        bool: "boolean",
        int: "integer",
        float: "number",
        list: "array",
        dict: "object",
    }
    return names.get(type(value))


def _parts(own: dict[str, Json], value: Json) -> list[tuple[str, Json, Json]]:
    # The list of required fields has kept the order of definition, and the properties have not.
    known, given = dict.fromkeys(own.get("required", [])) | own.get("properties", {}), value or {}
    shapes = known | {name: own.get("additionalProperties") for name in given if name not in known}
    if any("." in name and name.partition(".")[0] in shapes for name in shapes):
        return []  # Two of its inputs could have one name, so it is edited as JSON.
    return [
        (name, shape, given.get(name, shape.get("default") if isinstance(shape, dict) else None))
        for name, shape in titles_first(shapes)
    ]


def _as_text(made: Field, value: Json) -> str:
    if value is None or made.fields:
        return ""
    if made.kind == "choice":
        return next((text for text, option in made.options.items() if option == value), "")
    if made.kind == "json":
        return json.dumps(value, indent=2, ensure_ascii=False)
    return (
        "\n".join(map(str, value)) if made.kind == "lines" else re.sub(r"\r\n?", "\n", str(value))
    )


def read(made: Field, form: Mapping[str, str], errors: dict[str, str]) -> Json:
    if made.kind == "fixed" or (
        not made.is_changed(form) and (made.original is not None or made.optional)
    ):
        return made.original
    if made.kind == "group":
        given = [inner for inner in made.fields if inner.is_changed(form) or not inner.is_left_out]
        return {inner.path[-1]: read(inner, form, errors) for inner in given}
    if made.kind == "list":
        items = made.fields if made.fields[-1].is_changed(form) else made.fields[:-1]
        return [read(item, form, errors) for item in items if f"remove.{item.name}" not in form]
    typed = form.get(made.name, made.shown)
    if made.kind == "lines":
        return [line.strip() for line in typed.split("\n") if line.strip()]
    if not typed.strip() and (made.optional or made.kind == "json"):
        return None
    if not typed.strip() and not made.may_be_blank:
        errors[made.name] = _FILL_IN
        return None
    if made.kind in ("text", "prose", "choice"):
        return made.options.get(typed, typed)
    try:
        value = json.loads(typed, parse_float=exact_number)
    except (ValueError, RecursionError):
        errors[made.name] = _NOT_A_NUMBER if made.kind == "number" else "This is not JSON."
        return None
    return typed.strip() if made.kind == "number" and isinstance(made.original, str) else value


def place_errors(made: Field, problems: dict[str, str]) -> dict[str, str]:
    """Puts each of validation's problems at its field, in plain words.

    What has none goes under "output".
    """
    names, placed = [leaf.name for leaf in made.leaves()], dict[str, str]()
    for path, message in problems.items():
        plain = next(
            (m.expand(to) for was, to in _PLAINER.items() if (m := re.fullmatch(was, message))),
            message,
        )
        name = next((name for name in names if f"output.{path}.".startswith(f"{name}.")), None)
        placed.setdefault(name or "output", plain if name or not path else f"{path}: {plain}")
    return placed
