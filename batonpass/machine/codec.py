"""Users' typed values as JSON, and back again unchanged.

A value is validated once, where it enters. Reading it back must convert its types without running
those validators again, so each type gets a second Pydantic validator, made from its own core schema
without them.
"""

import dataclasses
from base64 import b64decode, b64encode
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias, TypeVar

from pydantic import BaseModel, PydanticUserError, Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import SchemaSerializer, SchemaValidator, core_schema, to_jsonable_python

from batonpass.errors import InputError
from batonpass.protocol.values import SECRET, VALIDATED, Json, encode, reveal

T = TypeVar("T")
Validators: TypeAlias = frozenset[str]  # The names of users' validators.
Node: TypeAlias = Any  # One node of a Pydantic core schema.

ALL: Validators = frozenset("*")  # Stands for every validator.
_BYTES = "$bytes"
_SECRETS = (Secret, SecretStr, SecretBytes)
# The keys under which a node holds other nodes.
_CHILD_KEYS = (
    "schema",
    "lax_schema",
    "strict_schema",
    "json_schema",
    "python_schema",
    "items_schema",
    "keys_schema",
    "values_schema",
    "extras_schema",
    "definitions",
    "steps",
    "choices",
    "fields",
)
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
_INIT_HOOKS = ("post_init", "custom_init")
_CODE_HOOKS = ("function", "serialization", "computed_fields", "default_factory", *_INIT_HOOKS)
# Beside code, the features of a schema by which a value may read back differently.
_LOSSY_FEATURES = (
    "model",
    "dataclass",
    "union",
    "serialization_exclude",
    "serialization_exclude_if",
    "bytes",
)


@cache
def adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _map_children(node: Node, change: Callable[[Node, str], Node]) -> Node:
    """A copy of a node, with `change(child, name)` in place of each child.

    The name is that of the child's field, if it is a field, and otherwise the key that holds it.
    """

    def each(part: Any, key: str) -> Any:
        if isinstance(part, list | tuple):
            return type(part)(each(item, key) for item in part)
        if not isinstance(part, dict):
            return part
        if isinstance(part.get("type"), str):
            return change(part, part.get("name", key))
        return {name: each(item, name) for name, item in part.items()}

    return {key: each(part, key) if key in _CHILD_KEYS else part for key, part in node.items()}


def _nodes(node: Node, name: str = "") -> Iterator[tuple[Node, str]]:
    """A node and all those below it, each with the name of the field that it belongs to."""
    yield node, name
    children: list[tuple[Node, str]] = []
    _map_children(node, lambda child, key: children.append((child, key)))
    for child, key in children:
        yield from _nodes(child, name if key in _CHILD_KEYS else key)


def _user_code_name(function: Any) -> str | None:
    """The name of a validator or serializer, or None unless a user wrote it.

    Pydantic's own functions, and a type's constructor, only convert.
    """
    if isinstance(function, dict):
        function = function.get("function")
    if function is None or isinstance(function, type):
        return None
    owner = getattr(function, "__self__", None)
    if isinstance(owner, type) and not _has_fields(owner):
        return None
    inner = getattr(function, "func", function)  # It may be a `partial`.
    module = getattr(inner, "__module__", None) or ""
    name = getattr(inner, "__qualname__", type(inner).__name__)
    line = inner.__code__.co_firstlineno if name.endswith("<lambda>") else ""
    return None if module.startswith("pydantic") else f"{module}:{name}{line}"


def _has_fields(kind: type) -> bool:
    return issubclass(kind, BaseModel) or dataclasses.is_dataclass(kind)


def _validator_name(node: Node) -> str | None:
    """The name of the user's validator that a node runs, if it runs one.

    A validator of a class with private attributes has no name, and so is never skipped: the class
    needs it to fill them.
    """
    model = node
    while model["type"].startswith("function-") and "schema" in model:
        model = model["schema"]
    if model["type"] == "model" and model["cls"].__private_attributes__:
        return None
    if node["type"] == "model" and (node.get("post_init") or node.get("custom_init")):
        return f"{node['cls'].__module__}:{node['cls'].__qualname__}"
    if node["type"] in ("function-before", "function-after", "function-wrap"):
        return _user_code_name(node["function"])
    return None


@cache
def validators(kind: Any) -> Validators:
    """The names of all the user's validators in a type."""
    names = (_validator_name(node) for node, _ in _nodes(adapter(kind).core_schema))
    return frozenset(filter(None, names))


def validators_run(value: Any) -> Validators:
    """The validators that ran when the instances in a value were made."""
    if isinstance(value, list | tuple | Mapping):
        items = value.values() if isinstance(value, Mapping) else value
        return frozenset().union(*map(validators_run, items))
    kind: Any = type(value)
    return validators(kind) if hasattr(value, "__pydantic_validator__") else frozenset()


def _reading_schema(
    node: Node,
    name: str,
    done: Validators,
    *,
    has_serializer: bool = False,
    drop_bounds: bool = False,
) -> Node:
    """A copy of a schema that reads what `dump` wrote, and skips the validators that are `done`.

    Where the user `has_serializer`, validators stay, since they may be there to undo it. Below a
    skipped validator the bounds go, since they held for the value before that changed it.
    """
    has_serializer |= bool(_user_code_name(node.get("serialization")))
    validator = None if has_serializer else _validator_name(node)
    skipped = validator is not None and (done == ALL or validator in done)
    if node["type"] == "json" or (skipped and node["type"] != "model"):
        inner = _reading_schema(node.get("schema", {"type": "any"}), name, done, drop_bounds=True)
        return _in_place_of(node, inner)

    def read_child(child: Node, key: str) -> Node:
        inherits = has_serializer and key == "schema"
        return _reading_schema(child, key, done, has_serializer=inherits, drop_bounds=drop_bounds)

    node = _map_children(node, read_child)
    if drop_bounds:
        node = _without(node, _BOUNDS)
    if skipped:
        node = _without(node, _INIT_HOOKS)
    if node["type"].endswith("-field"):
        written_as = node.get("serialization_alias") or name
        accepted = _alias_paths(node.get("validation_alias") or name)
        node["validation_alias"] = [[written_as], *accepted]
    computed = {
        field.get("alias") or field["property_name"] for field in node.get("computed_fields", [])
    }
    if computed:
        return _with_before_validator(node, lambda value: _without(value, computed))
    if node["type"] == "bytes":
        return _with_before_validator(node, _read_bytes)
    return node


def _in_place_of(outer: Node, inner: Node) -> Node:
    """The inner node, with the `ref` by which other nodes may point to the outer one."""
    if "ref" not in outer:
        return inner
    if "ref" in inner:
        return {"type": "chain", "steps": [inner], "ref": outer["ref"]}
    return inner | {"ref": outer["ref"]}


def _without(mapping: dict[str, Any], keys: Container[str]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}


def _alias_paths(alias: Any) -> Any:
    """An alias as a list of paths. Pydantic also allows one name, or one path."""
    if isinstance(alias, str):
        return [[alias]]
    if isinstance(alias[0], list):
        return alias
    return [alias]


def _read_bytes(value: dict[str, Json]) -> Any:
    return b64decode(value[_BYTES]) if _BYTES in value else value


def _with_before_validator(node: Node, change: Callable[[dict[str, Json]], Any]) -> Node:
    """Wraps a node, so that `change` is applied first to any value that is a JSON object."""
    ref = node.pop("ref", None)
    return core_schema.no_info_before_validator_function(
        lambda v: change(v) if isinstance(v, dict) else v, node, ref=ref
    )


def _writing_schema(node: Node, _name: str = "") -> Node:
    """A copy of a schema that writes secrets and all bytes in full."""
    node = _map_children(node, _writing_schema)
    serializer = node.get("serialization", {}).get("function")
    if getattr(serializer, "__name__", "").startswith("_serialize_secret"):
        node["serialization"] = core_schema.plain_serializer_function_ser_schema(dump)
    elif node["type"] == "bytes" and "serialization" not in node:
        node["serialization"] = core_schema.wrap_serializer_function_ser_schema(_write_bytes)
    elif "config" in node:
        # By default NaN is written as null, and could not be refused later.
        node["config"] = node["config"] | {"ser_json_inf_nan": "constants"}
    return node


def _write_bytes(value: bytes, usual: Callable[[bytes], Json] = bytes.decode) -> Json:
    """Bytes as text if they are text that can be stored, and otherwise as base64."""
    with suppress(ValueError):
        text = usual(value)
        if "\0" not in text:
            return text
    return {_BYTES: b64encode(value).decode()} if isinstance(value, bytes) else usual(value)


def is_binary(value: Json) -> bool:
    """Whether this is how `dump` writes bytes that are not text."""
    return isinstance(value, dict) and value.keys() == {_BYTES}


def _build(maker: Callable[..., T], schema: Node, config: Any) -> T:
    """Makes a `SchemaValidator` or a `SchemaSerializer` from exactly this schema.

    Left to itself, Pydantic would reuse each class's own validator or serializer, and ignore our
    changes.
    """
    with suppress(TypeError):
        return maker(schema, config, False)
    # Pydantic before 2.13 lacks that argument, but reuses nothing from an incomplete class.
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
    return _build(SchemaValidator, _reading_schema(adapter(kind).core_schema, "", done), None)


@cache
def _writer(kind: Any) -> SchemaSerializer:
    return _build(
        SchemaSerializer,
        _writing_schema(adapter(kind).core_schema),
        {"ser_json_inf_nan": "constants"},
    )


def dump(value: Any) -> Json:
    """A value as JSON, as its type would write it, but with secrets and all bytes kept.

    Raises `ValueError` if the value cannot be written as JSON.
    """
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, _SECRETS):
        return {SECRET: dump(value.get_secret_value())}
    if isinstance(value, bytes):
        return _write_bytes(value)
    if isinstance(value, Mapping):
        keys = to_jsonable_python(dict.fromkeys(value))
        return dict(zip(keys, map(dump, value.values()), strict=True))
    if isinstance(value, list | tuple):
        return list(map(dump, value))
    kind: Any = type(value)
    if _has_fields(kind):
        # Raised for a dataclass with a field that Pydantic has no schema for.
        with suppress(PydanticUserError):
            return _writer(kind).to_python(value, mode="json", by_alias=True, warnings=False)
    return to_jsonable_python(value, by_alias=True, inf_nan_mode="constants")


def load(kind: Any, value: Json, done: Validators | None = None) -> Any:
    """Converts JSON to a type.

    Without `done`, the value is validated in full. With it, the value must be one that `dump`
    wrote, and the validators in `done` are not run again.
    """
    if done is None:
        return adapter(kind).validate_json(encode(value))
    if done != ALL:
        done = done & validators(kind)
    return _reader(kind, done).validate_json(encode(reveal(value)), strict=False)


@cache
def _features(kind: Any) -> set[str]:
    """The types of all the nodes in a type's schema, and the keys that are set on any of them."""
    found = set()
    for node, _ in _nodes(adapter(kind).core_schema):
        found.add(node["type"])
        found.update(key for key, value in node.items() if value)
    return found


@cache
def runs_code(kind: Any) -> bool:
    """Whether reading or writing a type may call a user's code."""
    return bool(validators(kind)) or not _features(kind).isdisjoint(_CODE_HOOKS)


def may_change(kind: Any) -> bool:
    """Whether a value of this type may read back as another than was written."""
    return runs_code(kind) or not _features(kind).isdisjoint(_LOSSY_FEATURES)


def has_decimals(kind: Any) -> bool:
    return "decimal" in _features(kind)


def changed(kind: Any, value: Any, written: Json) -> list[str]:
    """The fields of a value that would read back differently from what was written.

    An empty name stands for the whole value.
    """
    if not may_change(kind):
        return []
    try:
        back = load(kind, written, ALL)
        untyped = "any" in _features(kind)
    except Exception:
        return [""]
    if isinstance(back, BaseModel) and isinstance(value, type(back)):
        return [
            field.serialization_alias or name
            for name, field in type(back).model_fields.items()
            if not _same(getattr(value, name), getattr(back, name), untyped)
        ]
    return [] if _same(value, back, untyped) else [""]


def _same(one: Any, back: Any, untyped: bool) -> bool:
    """Whether a value equals what was read back.

    If `untyped`, its JSON counts as equal too, since that is all that can come back under `Any`.
    """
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
    """The fields of a type whose values may not read back, each with the reason."""
    found = {}
    for node, name in _nodes(adapter(kind).core_schema):
        has_validator = any(_user_code_name(inner.get("function")) for inner, _ in _nodes(node))
        if node.get("serialization_exclude"):
            found[name] = "it is excluded when written"
        elif _user_code_name(node.get("serialization")) and not has_validator:
            found[name or "the value"] = "it has a serializer, and no validator to undo that"
    return found


def outgoing(value: Any) -> Any:
    """A value that a client sends, as JSON.

    If validating an instance again would change it, the JSON also names, under `VALIDATED`, the
    validators that have run.
    """
    if isinstance(value, Mapping) and not isinstance(value.get(VALIDATED, ALL), frozenset):
        raise InputError(f"{VALIDATED} is a reserved name")
    written = reveal(dump(value))
    if isinstance(value, BaseModel) and isinstance(written, dict):
        with suppress(Exception):
            if _same(value, load(type(value), written), untyped=True):
                return written
        return written | {VALIDATED: validators(type(value))}
    if isinstance(value, Mapping) and VALIDATED in value:
        return written | {VALIDATED: value[VALIDATED]}
    return written
