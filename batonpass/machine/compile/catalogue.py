"""Users' classes and functions, under the names by which plans and schemas refer to them."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, PydanticUserError, TypeAdapter

from batonpass.errors import MachineError
from batonpass.machine import states
from batonpass.machine.callees import Mcp
from batonpass.machine.compile import typecheck
from batonpass.machine.compile.names import activity_name, code_name
from batonpass.machine.compile.typecheck import label
from batonpass.machine.messages import sent_schema
from batonpass.protocol.keys import KEY, OTHER, KeySpec, Schema
from batonpass.protocol.plan import Shape

# The JSON type that a key must have for each built-in check.
_ENFORCED_TYPES = {"absent": "string", "present": "string", "max_words": "integer"}


class Catalogue:
    """The users' code that one machine, or the user schema, names."""

    def __init__(self) -> None:
        self.code: dict[str, Any] = {}
        self.activities: dict[str, states.Function] = {}
        self.workflows: dict[str, Any] = {}
        self.servers: dict[str, Mcp] = {}

    def name(self, thing: Any) -> str:
        """Registers a class or a function, and returns its name."""
        return register(self.code, code_name(thing), thing)

    def activity(self, function: states.Function) -> str:
        """Registers an activity, and returns its name."""
        return register(self.activities, activity_name(function), function)

    def shape(self, annotation: Any) -> Shape:
        try:
            schema = TypeAdapter(annotation).json_schema()
        except PydanticUserError:
            raise MachineError(f"{label(annotation)} cannot be written as JSON.") from None
        return Shape(
            name=self.name(annotation) if typecheck.is_users_model(annotation) else None,
            json_schema=schema,
        )

    def sent_shape(self, model: type[BaseModel]) -> Shape:
        """The shape of something that people send: a run's input, or a message."""
        return Shape(name=self.shape(model).name, json_schema=sent_schema(model))

    def schema(self, keys: Mapping[str, states.Key]) -> Schema:
        return Schema(keys={name: self._key(name, key) for name, key in keys.items()})

    def _key(self, name: str, key: states.Key) -> KeySpec:
        if not isinstance(key, states.Key) or not KEY.fullmatch(name) or name == OTHER:
            raise MachineError(
                f"In the schema, {name!r} must be a name like 'style.tone', "
                f"not {OTHER!r}, for a Key."
            )
        shape = self.shape(key.type).json_schema
        wanted = _ENFORCED_TYPES.get(str(key.enforce))
        if wanted and shape.get("type") != wanted:
            raise MachineError(
                f"In the schema, {name!r} has enforce={key.enforce!r}, "
                f"so its type must be {wanted}."
            )
        if callable(key.enforce) and len(typecheck.signature(key.enforce).parameters) != 2:
            raise MachineError(
                f"In the schema, the check for {name!r} must take the value and the output's text."
            )
        return KeySpec(
            json_schema=shape,
            description=key.description,
            many=key.many,
            sensitive=key.sensitive,
            merge=key.merge,
            half_life=key.half_life.total_seconds(),
            check=self.name(key.enforce) if callable(key.enforce) else key.enforce,
        )


def register(known: dict[str, Any], name: str, thing: Any) -> str:
    """Adds a thing under a name that no other thing has, and returns the name."""
    if known.setdefault(name, thing) != thing:
        both = f"{_described(known[name])} and {_described(thing)}"
        raise MachineError(
            f"Two different things are named {name!r}: {both}. "
            "Rename one, since runs find them by name."
        )
    return name


def _described(thing: Any) -> str:
    if hasattr(thing, "__qualname__"):
        return f"{thing.__module__}.{thing.__qualname__}"
    return f"a {type(thing).__name__}"
