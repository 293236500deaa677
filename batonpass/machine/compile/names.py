"""The names under which a plan refers to users' code."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from batonpass.errors import MachineError
from batonpass.machine.compile.typecheck import signature


def code_name(thing: Any) -> str:
    qualified: str | None = getattr(thing, "__qualname__", None)
    if qualified is None or "<lambda>" in qualified:
        raise MachineError(f"{thing!r} has no name by which a waiting run could find it. Write it with `def`.")
    if thing.__module__.startswith("batonpass.") and getattr(sys.modules["batonpass"], qualified, None) is thing:
        return f"batonpass:{qualified}"  # Its public name, which outlives any move.
    # A file is `__main__` when it is run and `worker` when a command loads it; the name must not differ.
    return f"{'worker' if thing.__module__ == '__main__' else thing.__module__}:{qualified}"


def declared_name(function: Callable[..., Any]) -> str | None:
    """The name that `@activity.defn` gave a function, if it has the decorator."""
    return getattr(getattr(function, "__temporal_activity_definition", None), "name", None)


def activity_name(function: Callable[..., Any]) -> str:
    return declared_name(function) or code_name(function).rpartition(":")[2]


@cache
def arguments_model(function: Callable[..., Any]) -> type[BaseModel]:
    """A model of an activity's arguments, by name. Aliases keep names like `json` clear of pydantic's."""
    own: type[BaseModel] | None = getattr(function, "arguments_model", None)
    if own:
        return own
    fields: dict[str, Any] = {
        f"argument_{position}": (
            parameter.annotation,
            Field(... if parameter.default is parameter.empty else parameter.default, alias=name),
        )
        for position, (name, parameter) in enumerate(signature(function).parameters.items())
    }
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields)
