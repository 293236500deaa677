"""Today's code, found by the names in a run's plan. It runs only in activities."""

import inspect
import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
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
    """A fault in the pipeline itself, such as a missing function, which no retry would mend."""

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
            for method in _routines_of(thing):
                function = getattr(method, "__func__", method)
                name = declared_name(function) or function.__qualname__
                # An object's other methods are not activities.
                if name in self._activities or declared_name(function) or method is thing:
                    self._activities.setdefault(activity_name(function), function)
                    self._bound[activity_name(function)] = method
        self._require_methods_bound()

    def _require_methods_bound(self) -> None:
        for name, function in self._activities.items():
            if name not in self._bound and "self" in inspect.signature(function).parameters:
                owner = function.__qualname__.rpartition(".")[0]
                raise MachineError(
                    f"{function.__qualname__} is a method, so it needs an object to run on. "
                    f"Add a {owner}(...) to the Application's `activities`."
                )

    def declared(self) -> dict[str, Callable[..., Any]]:
        """The application's activities that have `@activity.defn`, by name."""
        return {name: method for name, method in self._bound.items() if declared_name(method)}

    def find(self, name: str | None) -> Any:
        """The class or function that a plan names, or None if it is gone.

        Code that today's machines do not mention is looked for in its module, then by its alias.
        """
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
        """The model of a callee's parameters, or None if only their recorded schema is known."""
        if calling.callee and calling.callee.kind in ("remote", "mcp"):
            return None
        self.activity(calling.activity)  # Raises if the worker lacks it.
        return arguments_model(self._activities[calling.activity])

    def unchanged_parameters(self, tool: Calling) -> type[BaseModel] | None:
        """As `parameters`, but raises if today's function rejects what the run recorded.

        A model is shown the recorded parameters, so the function must still accept them.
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
        if function is None:
            return None
        return signature(function).return_annotation or NoneType

    def schema(self, shape: Shape) -> dict[str, Json]:
        model = self.find(shape.name)
        return json_schema(model) if model else shape.json_schema


def describe(error: BaseException) -> str:
    """An error's type and message, as one short text that can be stored."""
    text = explain(error) if isinstance(error, ValidationError) else str(error)
    return printable(clip(f"{type(error).__name__}: {text}".removesuffix(": "), 1000))


def _routines_of(thing: object) -> list[Any]:
    """A function by itself, or an object's bound methods."""
    if inspect.isroutine(thing):
        return [thing]
    return [getattr(thing, name) for name, _ in inspect.getmembers(type(thing), inspect.isfunction)]


def _in_module(name: str) -> Any:
    """Looks up `module:path`. Only our own modules are imported, since importing runs code."""
    module, _, path = name.partition(":")
    if module.partition(".")[0] == "batonpass":
        with suppress(ModuleNotFoundError):
            import_module(module)
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    return found
