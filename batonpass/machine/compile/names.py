"""The names under which a plan refers to users' code."""

import sys
from collections.abc import Callable
from functools import cache
from inspect import Parameter
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.fields import FieldInfo

from batonpass.errors import MachineError
from batonpass.machine.compile.typecheck import signature


def code_name(thing: Any) -> str:
    qualified: str | None = getattr(thing, "__qualname__", None)
    if qualified is None or "<lambda>" in qualified:
        raise MachineError(
            f"{thing!r} has no name by which a waiting run could find it. Write it with `def`."
        )
    is_ours = thing.__module__.startswith("batonpass.")
    if is_ours and getattr(sys.modules["batonpass"], qualified, None) is thing:
        return f"batonpass:{qualified}"  # The public name stays the same if the code moves.
    # `worker.py` is `__main__` when it is run, and `worker` when a command loads it. Its code must
    # have the same name either way.
    module = "worker" if thing.__module__ == "__main__" else thing.__module__
    return f"{module}:{qualified}"


def declared_name(function: Callable[..., Any]) -> str | None:
    """The name that `@activity.defn` gave a function, if it has the decorator."""
    return getattr(getattr(function, "__temporal_activity_definition", None), "name", None)


def activity_name(function: Callable[..., Any]) -> str:
    return declared_name(function) or code_name(function).rpartition(":")[2]


@cache
def arguments_model(function: Callable[..., Any]) -> type[BaseModel]:
    """A model of an activity's arguments, by name.

    The names are aliases, since one like `json` would clash with an attribute of `BaseModel`.
    """
    own: type[BaseModel] | None = getattr(function, "arguments_model", None)
    if own:
        return own
    fields: dict[str, Any] = {
        f"argument_{position}": _field(parameter)
        for position, parameter in enumerate(signature(function).parameters.values())
    }
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)


def _field(parameter: Parameter) -> Any:
    """A parameter's type, annotated with its descriptions, limits and default."""
    kind = parameter.annotation
    metadata = []
    if get_origin(kind) is Annotated:
        kind, *metadata = get_args(kind)
    metadata = [_as_description(item) for item in metadata]
    if isinstance(parameter.default, FieldInfo):
        metadata.append(parameter.default)
    elif parameter.default is not parameter.empty:
        metadata.append(Field(default=parameter.default))
    return Annotated[kind, *metadata, Field(alias=parameter.name)]


def _as_description(item: Any) -> Any:
    """Turns a bare string or a `Doc` in `Annotated` into a description.

    Other agent frameworks take both for one, but Pydantic ignores them.
    """
    text = item if isinstance(item, str) else getattr(item, "documentation", None)
    return item if text is None else Field(description=text)
