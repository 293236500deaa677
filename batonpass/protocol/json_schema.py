"""Reading a JSON schema of any draft. Nothing is ever fetched for one.

Every command imports this, and few need its libraries, so those are imported where they are used.
"""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from threading import Lock
from typing import Any

from cachetools import LRUCache, cached

from batonpass.protocol.values import Json, canonical

JsonSchema = dict[str, Json]


def followed(part: Json, root: JsonSchema) -> JsonSchema:
    """What a `$ref` points to, with the keywords that stand beside it. Any other part, as it is."""
    if not isinstance(part, dict):
        return {}
    if "$ref" not in part:
        return part
    target = target_of(part["$ref"], root)
    beside = {keyword: value for keyword, value in part.items() if keyword != "$ref"}
    return target | beside if beside else target


def target_of(reference: str, root: JsonSchema) -> JsonSchema:
    from referencing import Registry
    from referencing.jsonschema import DRAFT202012

    resolver = Registry[Json]().resolver_with_root(DRAFT202012.create_resource(root))
    found = resolver.lookup(reference).contents
    return found if isinstance(found, dict) else {}


def alternatives(part: Json, root: JsonSchema) -> list[JsonSchema]:
    """What a schema allows, with references followed and unions taken apart."""
    return list(_alternatives(part, root, set())) or [{}]


def _alternatives(part: Json, root: JsonSchema, seen: set[str]) -> Iterator[JsonSchema]:
    if not isinstance(part, dict):
        yield {}
    elif "$ref" in part:
        if part["$ref"] not in seen:
            seen.add(part["$ref"])
            yield from _alternatives(target_of(part["$ref"], root), root, seen)
    elif options := part.get("anyOf") or part.get("oneOf"):
        for option in options:
            yield from _alternatives(option, root, seen)
    else:
        yield part


@cached(LRUCache(1024), key=canonical, lock=Lock())
def draft_of(schema: JsonSchema) -> Any:
    """The validator class for a schema's draft. Raises `ValueError` if it is valid in none.

    Many schemas name no draft in `$schema`, or the wrong one, so others are tried too.
    """
    import jsonschema
    from jsonschema import Draft4Validator, Draft7Validator, Draft202012Validator

    named: Any = Draft202012Validator
    if isinstance(schema.get("$schema"), str):
        named = jsonschema.validators.validator_for(schema, default=named)
    drafts: list[Any] = [named, Draft202012Validator, Draft7Validator, Draft4Validator]
    for draft in drafts:
        if why_not_valid(schema, draft) is None:
            return jsonschema.validators.extend(draft, {"pattern": _pattern})  # type: ignore[no-untyped-call]
    raise ValueError(why_not_valid(schema, named))


def why_not_valid(schema: JsonSchema, draft: Any = None) -> str | None:
    """Why a schema is not valid in a draft, by default 2020-12, or None if it is."""
    from jsonschema import Draft202012Validator, SchemaError

    checker: Any = draft or Draft202012Validator
    try:
        checker.check_schema(schema, format_checker=None)
    except SchemaError as error:
        return f"its schema is not valid at {error.json_path}: {error.message}"
    return None


def _pattern(validator: Any, pattern: str, value: Json, schema: JsonSchema) -> Iterator[Exception]:
    """Checks the keyword `pattern`. One that only JavaScript can read is left to the server."""
    from jsonschema import Draft202012Validator

    with suppress(re.error):
        yield from Draft202012Validator.VALIDATORS["pattern"](validator, pattern, value, schema)


def problems_with(value: Json, schema: JsonSchema) -> dict[str, str]:
    """The path at which a value breaks a schema, and the rule. Neither quotes the value."""
    from jsonschema import Draft202012Validator
    from jsonschema.exceptions import best_match
    from referencing import Registry

    unnamed = {keyword: inner for keyword, inner in schema.items() if keyword != "$schema"}
    try:
        draft = draft_of(schema)
    except ValueError:  # The fault may be in a keyword that does not bear on any value.
        draft = Draft202012Validator
    error = best_match(draft(unnamed, registry=Registry()).iter_errors(value))
    if error is None:
        return {}
    path = ".".join(map(str, error.absolute_path)) or "the value"
    if error.validator == "required":
        return {path: error.message}
    if error.validator is None:
        return {path: "is not allowed"}
    wanted = json.dumps(error.validator_value, ensure_ascii=False)
    return {path: f"must have {error.validator} {wanted}"}


def type_names(alternatives: list[Json], untyped: str) -> list[str]:
    """The types that some schemas name, with `untyped` for each that names none."""
    names: list[str] = []
    for schema in alternatives:
        named = schema.get("type", untyped) if isinstance(schema, dict) else untyped
        names += named if isinstance(named, list) else [named]
    return names
