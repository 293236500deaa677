"""What the agents inside a Task have been told and have done, in one attempt and before it was
held.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from pydantic_core import to_jsonable_python

from batonpass.origins.content import Content
from batonpass.origins.sources import INSTRUCTIONS
from batonpass.origins.targets import targets_in
from batonpass.origins.tracing import CallResult, Composed, Source
from batonpass.protocol.values import Json, digest
from batonpass.runtime.activities.calls import origins
from batonpass.runtime.activities.context import StepContext
from batonpass.step import OwnCall


class Made(NamedTuple):
    """An effect with targets."""

    tool: str
    targets: list[str]
    arguments: Json


@dataclass
class OwnAgents:
    context: StepContext
    arguments: dict[str, Json] = field(default_factory=dict)  # The Task's.
    briefing: str = ""
    recalled: list[Json] = field(default_factory=list)  # What the Task's code has read from memory.
    _results: list[CallResult] = field(default_factory=list)
    _before: list[Made] | None = None
    # By the digest of the call that repeats each.
    _repeats: dict[str, Made] = field(default_factory=dict)
    _made: dict[str, Made] = field(default_factory=dict)

    def add(self, call: OwnCall, result: object) -> None:
        given = Content([_as_json(call.arguments), *self.recalled])
        self._results.append(
            CallResult(
                call.tool, Content(_as_json(result)), given, not call.outside, call.has_effect
            )
        )
        if call.has_effect:
            self.note_begun(call)

    def note_begun(self, call: OwnCall) -> None:
        if targets := _targets_of(call):
            self._made[digest(call.tool, call.arguments)] = Made(call.tool, targets, call.arguments)

    async def trace(self, call: OwnCall) -> origins.Trace:
        """Its instructions may quote what the Task was given, memory, or a result."""
        quotable = [
            self.arguments,
            self.briefing,
            *self.recalled,
            *(result.content.value for result in self._results),
        ]
        nearby: list[Source] = [
            *self._results,
            Composed(INSTRUCTIONS, Content(call.instructions), Content(quotable)),
        ]
        named = call.targets and [
            path for path in call.targets if path.partition(".")[0] in call.arguments
        ]
        subject = origins.Subject(call.arguments, named, call.parameters)
        return await origins.trace(self.context, subject, self.arguments, nearby)

    async def made_before(self) -> list[Made]:
        """By an earlier start of the Task, which ended when a later call was held."""
        if self._before is None:
            stored = await self.context.blobs.load(self.context.job.visit.call.made, secrets=True)
            self._before = [Made(*each) for each in stored or ()]
        return self._before

    def made(self) -> list[Json]:
        earlier = {digest(made.tool, made.arguments): made for made in self._before or ()}
        return [list(made) for made in (earlier | self._made).values()]

    def as_first_made(self, call: OwnCall) -> OwnCall:
        """A model that starts again rewords its calls.

        One to the same tool and targets is the earlier call.
        """
        key = digest(call.tool, call.arguments)
        if self._before and key not in self._repeats:
            same = call.tool, _targets_of(call)
            left = [
                made
                for made in self._before
                if made[:2] == same and made not in self._repeats.values()
            ]
            left.sort(key=lambda made: made.arguments != call.arguments)
            if left:
                self._repeats[key] = left[0]
        return (
            replace(call, arguments=self._repeats[key].arguments) if key in self._repeats else call
        )


def _targets_of(call: OwnCall) -> list[str]:
    targets = targets_in(call.arguments, call.targets, call.parameters)
    return sorted(str(target.spellings[0]) for target in targets)


def _as_json(value: object) -> Json:
    """A framework's tool may return anything. What cannot be read without harm is no origin."""
    if isinstance(value, Iterator):
        return None
    try:
        return to_jsonable_python(value, fallback=str, bytes_mode="base64")
    except ValueError:
        return None
