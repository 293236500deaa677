"""Reasoning about users' annotations, for the checks made when a machine is defined.

Values cross between states as JSON, so models are compared by their fields, not by their class.
"""

import inspect
from collections.abc import Callable, Mapping, Sequence
from enum import Enum
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, TypeGuard, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from batonpass.errors import MachineError, suggest
from batonpass.protocol.values import Json, encode


@cache
def signature(function: Callable[..., Any]) -> inspect.Signature:
    """A function's signature without `self`. Annotations are resolved, or else `Any`."""
    try:
        hints = get_type_hints(function, include_extras=True)
    except NameError as error:
        raise MachineError(
            f"An annotation of {function.__qualname__} cannot be resolved: {error}"
        ) from None
    parameters = [
        parameter.replace(annotation=hints.get(name, Any))
        for name, parameter in inspect.signature(function).parameters.items()
        if name != "self"
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    return inspect.Signature(parameters, return_annotation=hints.get("return", Any))


def is_model(annotation: Any) -> TypeGuard[type[BaseModel]]:
    return (
        get_origin(annotation) is None
        and isinstance(annotation, type)
        and issubclass(annotation, BaseModel)
    )


def is_users_model(annotation: Any) -> bool:
    """Whether a type is a model that can be found again by its name.

    The models that batonpass generates, for a Parallel's or a Classify's output, cannot.
    """
    if not is_model(annotation):
        return False
    is_ours = annotation.__module__.startswith("batonpass.")
    return not (is_ours and annotation.__name__ in ("Branches", "Label"))


def label(annotation: Any) -> str:
    """A type's name, for an error message."""
    plain = get_origin(annotation) is None and isinstance(annotation, type)
    return annotation.__name__ if plain else str(annotation).replace("typing.", "")


def members(annotation: Any) -> list[Any]:
    """The alternatives of a union, or the one type, without `Annotated`."""
    if get_origin(annotation) is Annotated:
        return members(get_args(annotation)[0])
    if get_origin(annotation) in (Union, UnionType):
        return [member for part in get_args(annotation) for member in members(part)]
    return [NoneType if annotation is None else annotation]


def route_key(value: Json) -> str:
    """How a value is spelt among a route's targets: strings as they are, the rest as JSON."""
    value = value.value if isinstance(value, Enum) else value
    return value if isinstance(value, str) else encode(value)


def choices(annotation: Any) -> list[str] | None:
    """Every value that a type can take, or None if they cannot be listed."""
    values: list[Json] = []
    for member in members(annotation):
        if get_origin(member) is Literal:
            values += get_args(member)
        elif member is bool:
            values += [True, False]
        elif member is NoneType:
            values.append(None)
        elif get_origin(member) is None and isinstance(member, type) and issubclass(member, Enum):
            values += list(member)
        else:
            return None
    return [route_key(value) for value in values]


def model_fields(model: type[BaseModel]) -> dict[str, Any]:
    """The type of each of a model's fields, by its alias or else its name."""
    return {field.alias or name: field.annotation for name, field in model.model_fields.items()}


def stored_path(annotation: Any, fields: Sequence[str]) -> list[str]:
    """A path of fields as it is spelt in stored JSON.

    That differs from the user's spelling where a field has a `serialization_alias`.
    """
    path = []
    for name in fields:
        owners = [member for member in members(annotation) if is_model(member)]
        named = {
            field.alias or key: field
            for owner in owners
            for key, field in owner.model_fields.items()
        }
        alias = named[name].serialization_alias if name in named else None
        path.append(alias or name)
        annotation = field_type(annotation, [name])
    return path


def field_type(annotation: Any, fields: Sequence[str]) -> Any:
    """The type at a path of fields. Raises `MachineError` if there is no such field."""
    for name in fields:
        present = [member for member in members(annotation) if member is not NoneType]
        if len(present) != 1 or not is_model(present[0]):
            if all(member is Any or (get_origin(member) or member) is dict for member in present):
                return Any
            raise MachineError(f"{label(annotation)} has no field {name!r}.")
        model = present[0]
        known: dict[str, Any] = {
            field.serialization_alias: field.annotation
            for field in model.model_fields.values()
            if field.serialization_alias
        }
        known |= model_fields(model)
        if name not in known:
            raise MachineError(f"{label(model)} has no field {name!r}. {suggest(name, known)}")
        is_optional = NoneType in members(annotation)
        annotation = (known[name] | None) if is_optional else known[name]
    return annotation


def item_type(annotation: Any) -> Any:
    if annotation is Any or annotation is list:
        return Any
    if get_origin(annotation) in (list, Sequence):
        return get_args(annotation)[0]
    raise MachineError(f"`each` needs a list, not {label(annotation)}.")


def fits(given: Any, wanted: Any, depth: int = 0) -> bool:
    """Whether every value of the type `given` is accepted as the type `wanted`.

    In doubt the answer is yes, since the run validates each value too.
    """
    if depth > 8:
        return True
    return all(
        any(_fits(one, other, depth + 1) for other in members(wanted)) for one in members(given)
    )


def _fits(given: Any, wanted: Any, depth: int) -> bool:
    if given is Any or wanted in (Any, object) or given == wanted:
        return True
    if (allowed := choices(wanted)) is not None:
        offered = choices(given)
        return offered is not None and set(offered) <= set(allowed)
    if get_origin(given) is Literal:
        return all(fits(type(value), wanted, depth) for value in get_args(given))
    if is_model(given) and is_model(wanted):
        return _model_fits(given, wanted, depth)
    given_kind = _json_kind(given)
    wanted_kind = _json_kind(wanted)
    if given_kind is None or wanted_kind is None:
        return given is not NoneType
    if given_kind is list and wanted_kind is list and get_args(given) and get_args(wanted):
        return fits(get_args(given)[0], get_args(wanted)[0], depth)
    return given_kind is wanted_kind or (given_kind is int and wanted_kind is float)


def _model_fits(given: type[BaseModel], wanted: type[BaseModel], depth: int) -> bool:
    offered = model_fields(given)
    for name, field in wanted.model_fields.items():
        key = field.alias or name
        if key in offered:
            if not fits(offered[key], field.annotation, depth):
                return False
        elif field.is_required():
            return False
    return True


def _json_kind(annotation: Any) -> type | None:
    base = get_origin(annotation) or annotation
    if not isinstance(base, type):
        return None
    if issubclass(base, BaseModel | Mapping):
        return dict
    for kind in (NoneType, bool, int, float, str):
        if issubclass(base, kind):
            return kind
    return list if base in (list, set, Sequence) else None
