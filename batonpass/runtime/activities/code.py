"""Today's code, found by the names in a run's plan. It runs only in activities."""

import asyncio
import inspect
import json
import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import cache, reduce
from importlib import import_module
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import PydanticSerializationError, to_jsonable_python

from batonpass.errors import InputError, MachineError, suggest
from batonpass.machine.compile.catalogue import Catalogue, register
from batonpass.machine.compile.names import activity_name, arguments_model, declared_name
from batonpass.machine.compile.typecheck import model_fields, signature
from batonpass.protocol import aliases
from batonpass.protocol.plan import SUBJECT, Function, Shape
from batonpass.protocol.values import Json, clip, encode, explain, misfit, printable, problems, unfit

T = TypeVar("T")

CODE_SECONDS = 30


class CodeError(Exception):
    """Something in the pipeline itself is wrong, such as a function that is gone. Trying again would not help."""

    def __init__(self, cause: str, message: str) -> None:
        super().__init__(message)
        self.cause = cause


@cache
def _adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation)


@cache
def _schema(model: type[BaseModel]) -> dict[str, Json]:
    return model.model_json_schema()


@cache
def _runs_code(model: type[BaseModel]) -> bool:
    return bool(
        re.search(
            r"function-|post_init|default_factory|computed|'custom_init': True", repr(model.__pydantic_core_schema__)
        )
    )


async def offload(work: Callable[[], T]) -> T:
    """Runs validators, routes and rules off the event loop, where a slow one would stop every heartbeat."""
    try:
        async with asyncio.timeout(CODE_SECONDS):
            return await asyncio.to_thread(work)
    except TimeoutError:
        raise CodeError("code_failed", f"A validator, route or rule took over {CODE_SECONDS} s.") from None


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
            methods = [getattr(thing, name) for name, _ in inspect.getmembers(type(thing), inspect.isfunction)]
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

    def find(self, name: str | None) -> Any:
        """Also looks in modules, for code that today's machines no longer mention."""
        if name is None:
            return None
        return self._named.get(name) or _in_module(name) or self.find(aliases.ALIASES.get(name))

    def activity(self, name: str) -> Callable[..., Any]:
        if name not in self._activities:
            raise CodeError("code_missing", f"This run needs the activity {name!r}, which the worker lacks.")
        return self._bound.get(name) or self._activities[name]

    def parameters(self, name: str) -> type[BaseModel]:
        self.activity(name)
        return arguments_model(self._activities[name])

    def bind_arguments(self, name: str, given: list[Any] | dict[str, Json]) -> tuple[dict[str, Any], dict[str, Json]]:
        """An activity's arguments, given in order or by name, by name: as objects, and as JSON."""
        parameters = self.parameters(name)
        names = list(model_fields(parameters))
        try:
            if len(given) > len(names):
                raise InputError(f"it takes {len(names)} argument(s), not {len(given)}")
            named = given if isinstance(given, dict) else dict(zip(names, given, strict=False))
            parsed = parse(parameters, to_jsonable_python(named, by_alias=True))
        except (InputError, PydanticSerializationError) as error:
            raise CodeError("code_changed", f"The arguments do not fit {name}: {error}") from None
        return dict(zip(names, dict(parsed).values(), strict=True)), parsed.model_dump(mode="json", by_alias=True)

    def schema(self, shape: Shape) -> dict[str, Json]:
        model = self.find(shape.name)
        return _schema(model) if model else shape.json_schema

    def has_validators(self, shape: Shape | None) -> bool:
        model = self.find(shape.name) if shape else None
        return model is None or _runs_code(model)

    def validate(self, shape: Shape, value: Json, *, exact: bool = False, spare: Iterable[str] = ()) -> Json:
        """The value as its type would write it, or `InputError`.

        People's values are held `exact`: a field that the type lacks is a misspelling, unless it is `spare`.
        """
        if problem := unfit(value):
            raise InputError(problem)
        schema = self.schema(shape)
        if isinstance(value, dict) and "properties" in schema:
            known = schema["properties"]
            value = {name: item for name, item in value.items() if name in known or name not in spare}
            if exact and not schema.get("additionalProperties") and (unknown := sorted(value.keys() - known.keys())):
                raise misfit({unknown[0]: f"there is no such field. {suggest(unknown[0], known)}"})
        if model := self.find(shape.name):
            return parse(model, value).model_dump(mode="json", by_alias=True)
        if schema:
            _check_schema(schema, value)
        return value

    def call(self, function: Function, scope: Mapping[str, Json], subject: Json = None) -> Any:
        """Calls a route, a rule or the like."""
        scope = {**scope, SUBJECT: subject}
        arguments = self.arguments(function, scope)
        try:
            return self.find(function.name)(**arguments)
        except Exception as error:
            raise CodeError("code_failed", f"{function.name} raised {describe(error)}") from None

    def arguments(self, function: Function, scope: Mapping[str, Json]) -> dict[str, Any]:
        """What `scope` has for today's function, each in the type that its parameter asks for."""
        if (found := self.find(function.name)) is None:
            raise CodeError("code_missing", f"This run needs the function {function.name}, which is gone.")
        arguments = {}
        for name, parameter in signature(found).parameters.items():
            origin = function.params.get(name)
            if origin is None and parameter.default is parameter.empty:
                raise CodeError("code_changed", f"{function.name} takes `{name}`, which this run does not give.")
            if origin is not None and origin in scope:
                try:
                    arguments[name] = parse(
                        self.find(function.classes.get(name)) or parameter.annotation, scope[origin]
                    )
                except InputError as error:
                    raise CodeError("code_changed", f"`{name}` no longer fits {function.name}: {error}") from None
        return arguments


def parse(kind: Any, value: Json) -> Any:
    try:
        return _adapter(kind).validate_json(encode(value))
    except ValidationError as error:
        raise misfit(problems(error)) from None
    except Exception as error:
        raise CodeError("code_failed", f"A validator of {kind} raised {describe(error)}") from None


def _check_schema(schema: dict[str, Json], value: Json) -> None:
    import jsonschema

    if error := jsonschema.exceptions.best_match(jsonschema.Draft202012Validator(schema).iter_errors(value)):
        # Only the message for a missing field leaves the value out.
        rule = f"must have {error.validator} {json.dumps(error.validator_value)}"
        path = ".".join(map(str, error.absolute_path)) or "the value"
        raise misfit({path: error.message if error.validator == "required" else rule})


def describe(error: BaseException) -> str:
    text = explain(error) if isinstance(error, ValidationError) else str(error)
    return printable(clip(f"{type(error).__name__}: {text}".removesuffix(": "), 1000))


def _in_module(name: str) -> Any:
    """Only our own modules are imported for this, since importing one runs it."""
    module, _, path = name.partition(":")
    if module.partition(".")[0] == "batonpass":
        with suppress(ModuleNotFoundError):
            import_module(module)
    return reduce(lambda holder, part: getattr(holder, part, None), path.split("."), sys.modules.get(module))
