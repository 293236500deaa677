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
    if (
        thing.__module__.startswith("batonpass.")
        and getattr(sys.modules["batonpass"], qualified, None) is thing
    ):
        return f"batonpass:{qualified}"  # Its public name, which outlives any move.
    # A file is `__main__` when it is run and `worker` when a command loads it; the name must not
    # differ.
    return f"{'worker' if thing.__module__ == '__main__' else thing.__module__}:{qualified}"


def declared_name(function: Callable[..., Any]) -> str | None:
    """The name that `@activity.defn` gave a function, if it has the decorator."""
    return getattr(getattr(function, "__temporal_activity_definition", None), "name", None)


def activity_name(function: Callable[..., Any]) -> str:
    return declared_name(function) or code_name(function).rpartition(":")[2]


@cache
def arguments_model(function: Callable[..., Any]) -> type[BaseModel]:
    """A model of an activity's arguments, by name.

    Aliases keep names like `json` clear of pydantic's.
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
    """The parameter's type, with all that describes or limits it, whether in `Annotated` or as its
    default.
    """
    kind, notes = parameter.annotation, []
    if get_origin(kind) is Annotated:
        kind, *notes = get_args(kind)
    notes = [_described(note) for note in notes]
    if isinstance(parameter.default, FieldInfo):
        notes.append(parameter.default)
    elif parameter.default is not parameter.empty:
        notes.append(Field(default=parameter.default))
    return Annotated[kind, *notes, Field(alias=parameter.name)]


def _described(note: Any) -> Any:
    """Pydantic ignores a bare string and a `Doc`, both of which other agent frameworks take for a
    description.
    """
    text = note if isinstance(note, str) else getattr(note, "documentation", None)
    return note if text is None else Field(description=text)
