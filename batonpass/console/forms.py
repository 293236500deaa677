"""A form made from an output's schema, and the output that a filled-in form means."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from batonpass.machine.edits import Path, leads_to_editable
from batonpass.protocol.json_schema import followed
from batonpass.protocol.values import Json, encode, exact_number, titles_first

# A value that is nested deeper, or a list that is longer, is edited as JSON.
_MAX_DEPTH = 6
_MAX_ITEMS = 100
_LINE_LENGTH = 70
_NEVER_BLANK = {"body", "text", "reply"}  # Even where the default is blank.
_FILL_IN = "Fill this in."
_HINTS = {"date": "A date, as 2030-12-31", "date-time": "A time, as 2030-12-31T17:00:00Z"}
_NOT_A_NUMBER = "Write a number such as 120.50, with a point for decimals and no commas."
# Plainer words for Pydantic's messages, which are written for programmers.
_PLAINER = {
    r"Input should be a valid (decimal|number).*": _NOT_A_NUMBER,
    r"Input should be a valid integer.*": "Write a whole number.",
    r"Input should be a valid date\b.*": "Write a real date, as 2030-12-31.",
    (
        r"Field required"
        r"|String should have at least 1 character"
        r"|Input should be a valid string"
    ): _FILL_IN,
    r"String should match pattern .*": "This is not in the form that is needed.",
    r"(?:Input|String|List|Value|Decimal input) should (.*?)(?: after validation)?(, not \d+)?": (
        r"This must \1\2."
    ),
}


@dataclass
class Field:
    path: Path
    kind: Literal["group", "list", "fixed", "text", "prose", "number", "choice", "lines", "json"]
    original: Json
    shown: str = ""  # The original as the form holds it.
    optional: bool = False
    may_be_blank: bool = False  # The schema's default is blank.
    is_left_out: bool = False  # The original lacks this field, and the schema allows that.
    hint: str = ""
    options: dict[str, Json] = field(default_factory=dict)
    # The parts of a group or a list. A list's last is blank, for adding an item.
    fields: list["Field"] = field(default_factory=list)

    @property
    def name(self) -> str:
        """The name of the field's input, which is its dotted path under `output`."""
        return ".".join(["output", *map(str, self.path)])

    def leaves(self) -> list["Field"]:
        """Returns the fields, at any depth, that can be typed in."""
        if self.kind in ("group", "list", "fixed"):
            return [leaf for inner in self.fields for leaf in inner.leaves()]
        return [self]

    def is_changed(self, form: Mapping[str, str]) -> bool:
        removed = any(name.startswith(f"remove.{self.name}.") for name in form)
        return removed or any(
            form.get(leaf.name, leaf.shown) != leaf.shown for leaf in self.leaves()
        )


class _Property(NamedTuple):
    name: str
    schema: Json
    value: Json


def build(schema: dict[str, Json], value: Json, editable: Sequence[str] | None = None) -> Field:
    """Returns the form for a value. If `editable` lists paths, all others are fixed."""

    def make(part: Json, value: Json, path: Path) -> Field:
        if not leads_to_editable(editable, path):
            return Field(path, "fixed", value)
        part = followed(part, schema)
        union = [followed(option, schema) for option in part.get("anyOf", [part])]
        not_null = [member for member in union if member.get("type") != "null"] or [{}]
        own = _member_for(not_null, value)
        description = part.get("description", "") if path else ""
        made = Field(
            path,
            "json",
            value,
            optional=len(not_null) < len(union),
            may_be_blank=part.get("default") == "" and _NEVER_BLANK.isdisjoint(path[-1:]),
            hint=_HINTS.get(own.get("format", ""), description),
        )
        json_type = own.get("type") or _type_of(value)
        item_schema = followed(own.get("items"), schema)
        is_decimal = json_type == "string" and not_null[0].get("type") == "number"
        may_nest = len(path) < _MAX_DEPTH

        if "enum" in own or json_type == "boolean":
            made.kind = "choice"
            made.options = _options(own)
        elif json_type in ("number", "integer") or is_decimal:
            made.kind = "number"
        elif json_type == "string":
            made.kind = "prose" if _is_prose(path, own, value or "") else "text"
        elif json_type == "array":
            items = value or []
            if item_schema.get("type") == "string" and all("\n" not in str(one) for one in items):
                made.kind = "lines"
            elif may_nest and len(items) <= _MAX_ITEMS and "prefixItems" not in own:
                made.kind = "list"
                for at, item in enumerate([*items, None]):
                    made.fields.append(make(item_schema, item, (*path, at)))
        elif json_type == "object" and may_nest:
            for one in _properties(own, value):
                inner = make(one.schema, one.value, (*path, one.name))
                inner.is_left_out = one.name not in (*(value or {}), *own.get("required", []))
                made.fields.append(inner)
            if made.fields:
                made.kind = "group"
        made.shown = _as_text(made, value)
        return made

    return make(schema, value, ())


def _member_for(union: list[dict[str, Json]], value: Json) -> dict[str, Json]:
    """Picks the member of a union that has the value's type, or no single type, or comes first."""
    for member in union:
        if member.get("type") == _type_of(value):
            return member
    for member in union:
        if value is not None and not isinstance(member.get("type"), str):
            return member
    return union[0]


def _options(schema: dict[str, Json]) -> dict[str, Json]:
    """Returns the values of an enum or a boolean, by the text that stands for each."""
    options = {}
    for value in schema.get("enum", []):
        text = value if isinstance(value, str) else encode(value)
        options[text] = value
    return options or {"yes": True, "no": False}


def _is_prose(path: Path, schema: dict[str, Json], text: str) -> bool:
    """Whether a string gets a box of several lines.

    A one-line box would lose line breaks, so only a title, a code, or a string with a format or a
    pattern gets one.
    """
    if "\n" in text or len(text) > _LINE_LENGTH:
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


def _properties(schema: dict[str, Json], value: Json) -> list[_Property]:
    """Returns an object's properties in the form's order, or none if it must be edited as JSON."""
    given = value or {}
    # The list of required fields has kept the order of definition, and the properties have not.
    schemas = dict.fromkeys(schema.get("required", [])) | schema.get("properties", {})
    for name in given:
        schemas.setdefault(name, schema.get("additionalProperties"))
    if any("." in name and name.partition(".")[0] in schemas for name in schemas):
        return []  # Two inputs could have the same name.
    found = []
    for name, inner in titles_first(schemas):
        default = inner.get("default") if isinstance(inner, dict) else None
        found.append(_Property(name, inner, given.get(name, default)))
    return found


def _as_text(made: Field, value: Json) -> str:
    if value is None or made.fields:
        return ""
    if made.kind == "choice":
        return next((text for text, option in made.options.items() if option == value), "")
    if made.kind == "json":
        return json.dumps(value, indent=2, ensure_ascii=False)
    if made.kind == "lines":
        return "\n".join(map(str, value))
    return re.sub(r"\r\n?", "\n", str(value))


def read(made: Field, form: Mapping[str, str], errors: dict[str, str]) -> Json:
    """Returns the value that a posted form means. What is wrong with it is added to `errors`."""
    if made.kind == "fixed":
        return made.original
    needs_filling_in = made.original is None and not made.optional
    if not (made.is_changed(form) or needs_filling_in):
        return made.original
    if made.kind == "group":
        given = [inner for inner in made.fields if inner.is_changed(form) or not inner.is_left_out]
        return {inner.path[-1]: read(inner, form, errors) for inner in given}
    if made.kind == "list":
        items = made.fields if made.fields[-1].is_changed(form) else made.fields[:-1]
        return [read(item, form, errors) for item in items if f"remove.{item.name}" not in form]
    return _read_leaf(made, form.get(made.name, made.shown), errors)


def _read_leaf(made: Field, typed: str, errors: dict[str, str]) -> Json:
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
    if made.kind == "number" and isinstance(made.original, str):
        return typed.strip()  # A Decimal is text in JSON.
    return value


def place_errors(made: Field, problems: dict[str, str]) -> dict[str, str]:
    """Puts each of validation's problems at its field, in plain words.

    A problem that belongs to no field goes under "output".
    """
    names = [leaf.name for leaf in made.leaves()]
    errors: dict[str, str] = {}
    for path, message in problems.items():
        plain = _in_plain_words(message)
        name = next((name for name in names if f"output.{path}.".startswith(f"{name}.")), None)
        if name:
            errors.setdefault(name, plain)
        else:
            errors.setdefault("output", f"{path}: {plain}" if path else plain)
    return errors


def _in_plain_words(message: str) -> str:
    for pattern, replacement in _PLAINER.items():
        if match := re.fullmatch(pattern, message):
            return match.expand(replacement)
    return message
