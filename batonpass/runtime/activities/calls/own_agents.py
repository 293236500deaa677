"""What somebody's own agent has been told within one attempt at its Task, as sources for its calls' targets."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from pydantic_core import to_jsonable_python

from batonpass.origins.content import Content
from batonpass.origins.sources import INSTRUCTIONS
from batonpass.origins.tracing import Computed, Result, Source
from batonpass.protocol.values import Json
from batonpass.step import OwnCall


@dataclass
class Heard:
    recalled: list[Json] = field(default_factory=list)  # What the Task's code has read from memory.
    results: list[Result] = field(default_factory=list)

    def add(self, call: OwnCall, result: object) -> None:
        given = Content([_as_json(call.arguments), *self.recalled])
        self.results.append(Result(call.tool, Content(_as_json(result)), given, not call.outside, call.has_effect))

    def sources(self, call: OwnCall, given: Json) -> list[Source]:
        """Its instructions may quote what the Task was `given`, memory, or a result."""
        quotable = [given, *self.recalled, *(result.content.value for result in self.results)]
        return [*self.results, Computed(INSTRUCTIONS, Content(call.instructions), Content(quotable))]


def _as_json(value: object) -> Json:
    """A framework's tool may return anything. What cannot be read without harm is no origin."""
    if isinstance(value, Iterator):
        return None
    try:
        return to_jsonable_python(value, fallback=str, bytes_mode="base64")
    except ValueError:
        return None
