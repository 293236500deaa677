"""Today's code, found by the names in a run's plan. It runs only in activities."""

import inspect
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, reduce
from importlib import import_module
from types import NoneType
from typing import Any

from pydantic import BaseModel, ValidationError

from batonpass.errors import MachineError
from batonpass.machine.compile.catalogue import Catalogue, register
from batonpass.machine.compile.evolution import why_not_accepted
from batonpass.machine.compile.names import activity_name, arguments_model, declared_name
from batonpass.machine.compile.typecheck import signature
from batonpass.protocol import aliases
from batonpass.protocol.plan import Calling, Shape, Step
from batonpass.protocol.values import Json, clip, explain, printable


class CodeError(Exception):
    """Something in the pipeline itself is wrong, such as a function that is gone.

    Trying again would not help.
    """

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


@cache
def json_schema(model: type[BaseModel]) -> dict[str, Json]:
    return model.model_json_schema()


class Code:
    def __init__(self, catalogues: Iterable[Catalogue]) -> None:
        self._named: dict[str, Any] = {}
        self._activities: dict[str, Callable[..., Any]] = {}
        self._bound: dict[str, Callable[..., Any]] = {}
        for catalogue in catalogues:
            for name, thing in catalogue.code.items():
                register(self._named, name, thing)
            for name, function in catalogue.activities.items():
                register(self._activities, name, function)

    def bind(self, provided: Iterable[object]) -> None:
        """Takes the application's activities: functions, or objects that have them as methods."""
        for thing in provided:
            methods = [
                getattr(thing, name)
                for name, _ in inspect.getmembers(type(thing), inspect.isfunction)
            ]
            for method in [thing] if inspect.isroutine(thing) else methods:
                function = getattr(method, "__func__", method)
                name = declared_name(function) or function.__qualname__
                if name in self._activities or declared_name(function) or method is thing:
                    self._activities.setdefault(activity_name(function), function)
                    self._bound[activity_name(function)] = method
        for name, function in self._activities.items():
            if name not in self._bound and "self" in inspect.signature(function).parameters:
                owner = function.__qualname__.rpartition(".")[0]
                raise MachineError(
                    f"{function.__qualname__} is a method, so it needs an object to run on. "
                    f"Add a {owner}(...) to the Application's `activities`."
                )

    def declared(self) -> dict[str, Callable[..., Any]]:
        """Those of the application's activities that have `@activity.defn`."""
        return {name: method for name, method in self._bound.items() if declared_name(method)}

    def find(self, name: str | None) -> Any:
        """Also looks in modules, for code that today's machines no longer mention."""
        if name is None:
            return None
        return self._named.get(name) or _in_module(name) or self.find(aliases.ALIASES.get(name))

    def activity(self, name: str) -> Callable[..., Any]:
        if name not in self._activities:
            raise CodeError(
                "code_missing", f"This run needs the activity {name!r}, which the worker lacks."
            )
        return self._bound.get(name) or self._activities[name]

    def parameters(self, calling: Calling) -> type[BaseModel] | None:
        """None where only their recorded schema is known."""
        if calling.callee and calling.callee.kind in ("remote", "mcp"):
            return None
        self.activity(calling.activity)
        return arguments_model(self._activities[calling.activity])

    def unchanged_parameters(self, tool: Calling) -> type[BaseModel] | None:
        """A model is shown the parameters that its run recorded, so today's function must still
        take those.
        """
        parameters = self.parameters(tool)
        if parameters is None:
            return None
        if problem := why_not_accepted(tool.parameters, json_schema(parameters)):
            raise CodeError(
                "code_changed",
                f"The tool {tool.activity} has changed since this run began: {problem}.",
            )
        return parameters

    def output_type(self, step: Step) -> Any:
        """Today's type of a step's output, or None if only the recorded schema is left."""
        if step.output and step.output.name:
            return self.find(step.output.name)
        if step.prompting and step.prompting.plain:
            return str
        function = self._activities.get(step.calling.activity) if step.calling else None
        return function and (signature(function).return_annotation or NoneType)

    def schema(self, shape: Shape) -> dict[str, Json]:
        model = self.find(shape.name)
        return json_schema(model) if model else shape.json_schema


def describe(error: BaseException) -> str:
    text = explain(error) if isinstance(error, ValidationError) else str(error)
    return printable(clip(f"{type(error).__name__}: {text}".removesuffix(": "), 1000))


def _in_module(name: str) -> Any:
    """Only our own modules are imported for this, since importing one runs it."""
    module, _, path = name.partition(":")
    if module.partition(".")[0] == "batonpass":
        with suppress(ModuleNotFoundError):
            import_module(module)
    return reduce(
        lambda holder, part: getattr(holder, part, None), path.split("."), sys.modules.get(module)
    )
