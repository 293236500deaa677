"""An MCP tool's schema in the form that providers take, and that the rest of the engine reads.

That is draft 2020-12, with every reference leading into `$defs`, and a plain object at the top. It
may allow more than the server's own schema, to which arguments are held.
"""

import re
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple

from cachetools import LRUCache, cached

from batonpass.protocol.json_schema import JsonSchema, draft_of, followed, target_of, why_not_valid
from batonpass.protocol.values import Json, canonical

if TYPE_CHECKING:
    from referencing import Specification

# Keywords, by how they hold other schemas.
_HOLD_A_SCHEMA = {
    "items",
    "additionalItems",
    "additionalProperties",
    "unevaluatedItems",
    "unevaluatedProperties",
    "contains",
    "propertyNames",
    "contentSchema",
    "not",
    "if",
    "then",
    "else",
}
_HOLD_A_LIST = ("allOf", "anyOf", "oneOf", "prefixItems")
_HOLD_A_MAPPING = ("properties", "patternProperties", "dependentSchemas")
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
_DROPPED = {
    "$schema",
    "$id",
    "id",
    "$anchor",
    "$dynamicAnchor",
    "$recursiveAnchor",
    "$defs",
    "definitions",
}
_AT_THE_TOP = ("title", "description", "additionalProperties", "patternProperties")


@cached(LRUCache(1024), key=canonical, lock=Lock())
def portable(schema: JsonSchema) -> JsonSchema:
    """Rewrites a schema. Raises `ValueError` if no arguments could be checked against it."""
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import specification_with

    draft = draft_of(schema)
    specification = specification_with(draft.ID_OF(draft.META_SCHEMA))
    rewriter = _Rewriter(specification)
    resolver = Registry[Json]().resolver_with_root(specification.create_resource(schema))
    try:
        rewritten = rewriter.rewrite(schema, resolver)
        definitions = {"$defs": rewriter.definitions} if rewriter.definitions else {}
        for definition in rewriter.definitions.values():
            _refuse_cycles(definition, definitions, (), set())
        found = _as_object(rewritten, definitions) | definitions
    except Unresolvable as error:
        raise ValueError(f"its schema refers to {error.ref!r}, which is not in it") from None
    except RecursionError:
        raise ValueError("its schema's references are nested too deeply") from None
    except re.error as error:
        raise ValueError(
            f"its schema has the pattern {error.pattern!r} for names, which Python cannot read"
        ) from None
    except (TypeError, AttributeError):
        raise ValueError("its schema misuses a keyword of another draft") from None
    if problem := why_not_valid(found):
        raise ValueError(problem)
    return found


class _Rewriter:
    def __init__(self, specification: "Specification[Json]") -> None:
        self.definitions: JsonSchema = {}
        self._specification = specification
        self._names: dict[int, str] = {}  # By the identity of what a reference points to.

    def rewrite(self, part: Json, resolver: Any) -> JsonSchema:
        if not isinstance(part, dict):
            return {"not": {}} if part is False else {}
        resolver = resolver.in_subresource(self._specification.create_resource(part))
        rewritten: JsonSchema = {}
        for keyword, value in _in_todays_draft(part).items():
            if keyword in _REFERENCES:
                rewritten["$ref"] = f"#/$defs/{self._define(value, resolver)}"
            elif keyword in _HOLD_A_SCHEMA and isinstance(value, dict):
                rewritten[keyword] = self.rewrite(value, resolver)
            elif keyword in _HOLD_A_LIST and isinstance(value, list):
                rewritten[keyword] = [self.rewrite(inner, resolver) for inner in value]
            elif keyword in _HOLD_A_MAPPING and isinstance(value, dict):
                rewritten[keyword] = {
                    name: self.rewrite(inner, resolver) for name, inner in value.items()
                }
            elif keyword not in _DROPPED:
                rewritten[keyword] = value
        for pattern in rewritten.get("patternProperties", {}):
            re.compile(pattern)
        return rewritten

    def _define(self, reference: str, resolver: Any) -> str:
        """Copies a reference's target into `definitions`, once, and returns its name there."""
        target = resolver.lookup(reference)
        if not isinstance(target.contents, dict | bool):
            raise ValueError(f"its schema refers to {reference!r}, which is no schema")
        if id(target.contents) not in self._names:
            name = re.sub(r"\W", "", reference.rpartition("/")[2], flags=re.ASCII) or "Part"
            while name in self._names.values():
                name += "_"
            self._names[id(target.contents)] = name
            if isinstance(target.contents, dict):
                # A pointer may lead to a place that was not checked as a schema.
                draft_of(target.contents)
            self.definitions[name] = self.rewrite(target.contents, target.resolver)
        return self._names[id(target.contents)]


def _in_todays_draft(part: JsonSchema) -> JsonSchema:
    part = dict(part)
    if isinstance(part.get("items"), list):
        part["prefixItems"] = part.pop("items")
        part["items"] = part.pop("additionalItems", {})
    if isinstance(part.get("dependencies"), dict):
        needs = part.pop("dependencies")
        part["dependentRequired"] = {
            name: need for name, need in needs.items() if isinstance(need, list)
        }
        part["dependentSchemas"] = {
            name: need for name, need in needs.items() if not isinstance(need, list)
        }
    if "array" in part.get("type", ()):
        part.setdefault("items", {})  # OpenAI refuses an array without it.
    for exclusive, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(part.get(exclusive), bool):  # In draft 4 it is a flag on the bound.
            is_exclusive = part.pop(exclusive)
            if is_exclusive and bound in part:
                part[exclusive] = part.pop(bound)
    return part


def _refuse_cycles(
    part: JsonSchema, root: JsonSchema, trail: tuple[str, ...], checked: set[str]
) -> None:
    """Raises `ValueError` if a reference leads back to itself other than by a field or an item.

    No check of a value against such a schema would end.
    """
    reference = part.get("$ref")
    if reference in trail:
        raise ValueError("its schema's references go round in a circle")
    if reference and reference not in checked:
        _refuse_cycles(target_of(reference, root), root, (*trail, reference), checked)
        checked.add(reference)
    # These schemas apply to the same value as `part` does.
    beside = [part[keyword] for keyword in ("not", "if", "then", "else") if _has(part, keyword)]
    beside += part.get("allOf", [])
    beside += _options(part)
    beside += part.get("dependentSchemas", {}).values()
    for inner in beside:
        _refuse_cycles(inner, root, trail, checked)


def _as_object(schema: JsonSchema, root: JsonSchema) -> JsonSchema:
    """A schema as one plain object, with the fields of all its options listed together.

    Anthropic and OpenAI refuse a union at the top.
    """
    properties, required = _fields(schema, root, {})
    while "$ref" in schema:
        schema = followed(schema, root)
    plain = {"type": "object"} | {
        keyword: schema[keyword] for keyword in _AT_THE_TOP if keyword in schema
    }
    if properties or "properties" in schema:
        plain["properties"] = properties
    if required:
        plain["required"] = required
    choices = [_fields(option, root, {}).required for option in _options(schema)]
    if len(choices) > 1 and all(choices):
        either = " or ".join(f"({', '.join(names)})" for names in choices)
        plain["description"] = f"{plain.get('description', '')} Give {either}.".strip()
    return plain


def _options(schema: JsonSchema) -> list[JsonSchema]:
    return [*schema.get("anyOf", []), *schema.get("oneOf", [])]


class _ObjectFields(NamedTuple):
    properties: JsonSchema  # All that an object may have.
    required: list[str]


def _fields(schema: JsonSchema, root: JsonSchema, known: dict[str, _ObjectFields]) -> _ObjectFields:
    """The fields of a schema and of all that it combines. `known` caches each reference's."""
    always = [_fields(part, root, known) for part in schema.get("allOf", [])]
    if reference := schema.get("$ref"):
        if reference not in known:
            known[reference] = _fields(target_of(reference, root), root, known)
        always.append(known[reference])
    options = [_fields(option, root, known) for option in _options(schema)]
    conditional = [
        _fields(schema[keyword], root, known)
        for keyword in ("then", "else")
        if _has(schema, keyword)
    ]
    properties = dict(schema.get("properties", {}))
    required = list(schema.get("required", []))
    for part in always:
        properties = part.properties | properties
        required += part.required
    if options:
        for name in options[0].required:
            if all(name in option.required for option in options):
                required.append(name)
    possible = _merged([part.properties for part in (*options, *conditional)])
    return _ObjectFields(possible | properties, list(dict.fromkeys(required)))


def _has(schema: JsonSchema, keyword: str) -> bool:
    return isinstance(schema.get(keyword), dict)


def _merged(options: list[JsonSchema]) -> JsonSchema:
    """Each property of any option, with all the forms that it has in them."""
    forms: dict[str, list[JsonSchema]] = {}
    for properties in options:
        for name, form in properties.items():
            seen = forms.setdefault(name, [])
            if form not in seen:
                seen.append(form)
    return {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()}
