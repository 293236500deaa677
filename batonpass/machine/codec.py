"""Users' typed values as JSON, and back again unchanged.

A value is validated once, where it enters. Reading it back must convert its types without running
those validators again, so each type gets a second Pydantic validator, made from its own core schema
without them.
"""

import dataclasses
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias, TypeVar

from pydantic import BaseModel, PydanticUserError, Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import SchemaSerializer, SchemaValidator, core_schema, to_jsonable_python

from batonpass.errors import InputError
from batonpass.protocol.values import SECRET, VALIDATED, Json, encode, reveal

T = TypeVar("T")
Validators: TypeAlias = frozenset[str]  # By name.
Node: TypeAlias = Any  # Of a core schema.

ALL: Validators = frozenset("*")
_BYTES = "$bytes"
_SECRETS = (Secret, SecretStr, SecretBytes)
_INSIDE = "schema lax_schema strict_schema json_schema python_schema items_schema keys_schema values_schema"
_PARTS = (*_INSIDE.split(), "extras_schema", "definitions", "steps", "choices", "fields")
_BOUNDS = (
    "ge",
    "gt",
    "le",
    "lt",
    "multiple_of",
    "min_length",
    "max_length",
    "pattern",
    "max_digits",
    "decimal_places",
)


@cache
def adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _mapped(node: Node, change: Callable[[Node, str], Node]) -> Node:
    """A copy of a node, with each of its parts changed.

    A part is named by its field, if it is one.
    """

    def each(part: Any, key: str) -> Any:
        if isinstance(part, list | tuple):
            return type(part)(each(item, key) for item in part)
        if not isinstance(part, dict):
            return part
        if isinstance(part.get("type"), str):
            return change(part, part.get("name", key))
        return {name: each(item, name) for name, item in part.items()}

    return {key: each(part, key) if key in _PARTS else part for key, part in node.items()}


def _nodes(node: Node, name: str = "") -> Iterator[tuple[Node, str]]:
    yield node, name
    parts: list[tuple[Node, str]] = []
    _mapped(node, lambda part, key: parts.append((part, name if key in _PARTS else key)))
    for part in parts:
        yield from _nodes(*part)


def _users(function: Any) -> str | None:
    """The name of a user's validator or serializer.

    Pydantic's own, and a type's constructor, only convert.
    """
    function = function.get("function") if isinstance(function, dict) else function
    owner = getattr(function, "__self__", None)
    if (
        function is None
        or isinstance(function, type)
        or (isinstance(owner, type) and not _has_fields(owner))
    ):
        return None
    inner = getattr(function, "func", function)
    module, name = (
        getattr(inner, "__module__", None) or "",
        getattr(inner, "__qualname__", type(inner).__name__),
    )
    line = inner.__code__.co_firstlineno if name.endswith("<lambda>") else ""
    return None if module.startswith("pydantic") else f"{module}:{name}{line}"


def _has_fields(kind: type) -> bool:
    return issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind)


def _validator(node: Node) -> str | None:
    """The user's validator that a node runs, unless its class needs it to fill private attributes."""
    model = node
    while model["type"].startswith("function-") and "schema" in model:
        model = model["schema"]
    if model["type"] == "model" and model["cls"].__private_attributes__:
        return None
    if node["type"] == "model" and (node.get("post_init") or node.get("custom_init")):
        return f"{node['cls'].__module__}:{node['cls'].__qualname__}"
    return (
        _users(node["function"])
        if node["type"] in ("function-before", "function-after", "function-wrap")
        else None
    )


@cache
def validators(kind: Any) -> Validators:
    return frozenset(
        filter(None, (_validator(node) for node, _ in _nodes(adapter(kind).core_schema)))
    )


def validators_run(value: Any) -> Validators:
    """Those that made the instances in a value."""
    if isinstance(value, list | tuple | Mapping):
        return frozenset().union(
            *map(validators_run, value.values() if isinstance(value, Mapping) else value)
        )
    kind: Any = type(value)
    return validators(kind) if hasattr(value, "__pydantic_validator__") else frozenset()


def _reading(
    node: Node, name: str, done: Validators, *, inverse: bool = False, unbound: bool = False
) -> Node:
    """Validators that may be the `inverse` of a serializer stay.

    Bounds held for a value before it was changed.
    """
    inverse |= bool(_users(node.get("serialization")))
    skipped = not inverse and (own := _validator(node)) is not None and (done == ALL or own in done)
    if node["type"] == "json" or (skipped and node["type"] != "model"):
        inner = _reading(node.get("schema", {"type": "any"}), name, done, unbound=True)
        if "ref" in node:
            return (
                {"type": "chain", "steps": [inner], "ref": node["ref"]}
                if "ref" in inner
                else inner | {"ref": node["ref"]}
            )
        return inner
    node = _mapped(
        node,
        lambda part, key: _reading(
            part, key, done, inverse=inverse and key == "schema", unbound=unbound
        ),
    )
    dropped = (*_BOUNDS * unbound, *("post_init", "custom_init") * skipped)
    node = {key: part for key, part in node.items() if key not in dropped}
    if node["type"].endswith("-field"):
        given = node.get("validation_alias") or name
        paths = (
            [[given]]
            if isinstance(given, str)
            else given
            if isinstance(given[0], list)
            else [given]
        )
        node["validation_alias"] = [[node.get("serialization_alias") or name], *paths]
    if computed := {
        field.get("alias") or field["property_name"] for field in node.get("computed_fields", [])
    }:
        return _before(
            node, lambda value: {key: item for key, item in value.items() if key not in computed}
        )
    return (
        _before(node, lambda value: b64decode(value[_BYTES]) if _BYTES in value else value)
        if node["type"] == "bytes"
        else node
    )


def _before(node: Node, change: Callable[[dict[str, Json]], Any]) -> Node:
    ref = node.pop("ref", None)
    return core_schema.no_info_before_validator_function(
        lambda v: change(v) if isinstance(v, dict) else v, node, ref=ref
    )


def _writing(node: Node, _name: str = "") -> Node:
    node = _mapped(node, _writing)
    if getattr(node.get("serialization", {}).get("function"), "__name__", "").startswith(
        "_serialize_secret"
    ):
        node["serialization"] = core_schema.plain_serializer_function_ser_schema(dump)
    elif node["type"] == "bytes" and "serialization" not in node:
        node["serialization"] = core_schema.wrap_serializer_function_ser_schema(_write_bytes)
    elif "config" in node:
        # So that NaN is seen, and refused.
        node["config"] = node["config"] | {"ser_json_inf_nan": "constants"}
    return node


def _write_bytes(value: bytes, usual: Callable[[bytes], Json] = bytes.decode) -> Json:
    with suppress(ValueError):
        if "\0" not in (text := usual(value)):
            return text
    return {_BYTES: b64encode(value).decode()} if isinstance(value, bytes) else usual(value)


def is_binary(value: Json) -> bool:
    """Whether this is how `dump` writes bytes that are not text."""
    return isinstance(value, dict) and value.keys() == {_BYTES}


def _built(maker: Callable[..., T], schema: Node, config: Any) -> T:
    """Left to itself, Pydantic would take each class's own validator or serializer, and ignore our
    changes.
    """
    with suppress(TypeError):
        return maker(schema, config, False)
    # Before 2.13 it has no argument for that, but passes over classes that are not complete.
    complete = {
        node["cls"]
        for node, _ in _nodes(schema)
        if getattr(node.get("cls"), "__pydantic_complete__", False)
    }
    try:
        for kind in complete:
            kind.__pydantic_complete__ = False
        return maker(schema, config)
    finally:
        for kind in complete:
            kind.__pydantic_complete__ = True


@cache
def _reader(kind: Any, done: Validators) -> SchemaValidator:
    return _built(SchemaValidator, _reading(adapter(kind).core_schema, "", done), None)


@cache
def _writer(kind: Any) -> SchemaSerializer:
    return _built(
        SchemaSerializer, _writing(adapter(kind).core_schema), {"ser_json_inf_nan": "constants"}
    )


def dump(value: Any) -> Json:
    """As the value's type would write it, but with secrets and all bytes kept.

    Raises `ValueError` if it is no JSON.
    """
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, _SECRETS):
        return {SECRET: dump(value.get_secret_value())}
    if isinstance(value, bytes):
        return _write_bytes(value)
    if isinstance(value, Mapping):
        return dict(
            zip(to_jsonable_python(dict.fromkeys(value)), map(dump, value.values()), strict=True)
        )
    if isinstance(value, list | tuple):
        return list(map(dump, value))
    kind: Any = type(value)
    if _has_fields(kind):
        # A dataclass with a field that Pydantic has no schema for.
        with suppress(PydanticUserError):
            return _writer(kind).to_python(value, mode="json", by_alias=True, warnings=False)
    return to_jsonable_python(value, by_alias=True, inf_nan_mode="constants")


def load(kind: Any, value: Json, done: Validators | None = None) -> Any:
    """With `done`, the value is one that `dump` wrote, and those validators have been run on it
    already.
    """
    if done is None:
        return adapter(kind).validate_json(encode(value))
    return _reader(kind, done if done == ALL else done & validators(kind)).validate_json(
        encode(reveal(value)), strict=False
    )


@cache
def _nature(kind: Any) -> set[str]:
    return {
        key
        for node, _ in _nodes(adapter(kind).core_schema)
        for key in (node["type"], *filter(node.get, node))
    }


@cache
def runs_code(kind: Any) -> bool:
    hooks = (
        "function",
        "serialization",
        "computed_fields",
        "default_factory",
        "post_init",
        "custom_init",
    )
    return bool(validators(kind)) or not _nature(kind).isdisjoint(hooks)


def may_change(kind: Any) -> bool:
    risky = (
        "model",
        "dataclass",
        "union",
        "serialization_exclude",
        "serialization_exclude_if",
        "bytes",
    )
    return runs_code(kind) or not _nature(kind).isdisjoint(risky)


def has_decimals(kind: Any) -> bool:
    return "decimal" in _nature(kind)


def changed(kind: Any, value: Any, written: Json) -> list[str]:
    """The fields of a value that would not come back from what was written.

    The whole value is the empty name.
    """
    if not may_change(kind):
        return []
    try:
        back, untyped = load(kind, written, ALL), "any" in _nature(kind)
    except Exception:
        return [""]
    if isinstance(back, BaseModel) and isinstance(value, type(back)):
        fields = type(back).model_fields.items()
        differ = [
            (name, field)
            for name, field in fields
            if not _same(getattr(value, name), getattr(back, name), untyped)
        ]
        return [field.serialization_alias or name for name, field in differ]
    return [] if _same(value, back, untyped) else [""]


def _same(one: Any, back: Any, untyped: bool) -> bool:
    """Under `Any`, a value can only come back as its JSON."""
    if _has_fields(type(back)) and isinstance(one, type(back)):
        names = (
            type(back).model_fields
            if isinstance(back, BaseModel)
            else [f.name for f in dataclasses.fields(back)]
        )
        return all(_same(getattr(one, name), getattr(back, name), untyped) for name in names)
    if isinstance(one, list | tuple) and isinstance(back, list | tuple):
        return len(one) == len(back) and all(
            _same(a, b, untyped) for a, b in zip(one, back, strict=True)
        )
    if isinstance(one, dict) and isinstance(back, dict) and one.keys() == back.keys():
        return all(_same(one[key], back[key], untyped) for key in one)
    return bool(one == back or (untyped and dump(one) == back))


def lossy_fields(kind: Any) -> dict[str, str]:
    """Why each field's value may not come back."""
    found = {}
    for node, name in _nodes(adapter(kind).core_schema):
        undone = any(_users(inner.get("function")) for inner, _ in _nodes(node))
        if node.get("serialization_exclude"):
            found[name] = "it is excluded when written"
        elif _users(node.get("serialization")) and not undone:
            found[name or "the value"] = "it has a serializer, and no validator to undo that"
    return found


def outgoing(value: Any) -> Any:
    """A client's value as JSON.

    An instance that validating again would change says which validators have run.
    """
    if isinstance(value, Mapping) and not isinstance(value.get(VALIDATED, ALL), frozenset):
        raise InputError(f"{VALIDATED} is a reserved name")
    written = reveal(dump(value))
    if isinstance(value, BaseModel) and isinstance(written, dict):
        with suppress(Exception):
            if _same(value, load(type(value), written), untyped=True):
                return written
        return written | {VALIDATED: validators(type(value))}
    return (
        written | {VALIDATED: value[VALIDATED]}
        if isinstance(value, Mapping) and VALIDATED in value
        else written
    )
