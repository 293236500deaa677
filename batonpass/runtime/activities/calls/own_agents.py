"""What the agents inside a Task have been told and have done.

That covers this attempt, and the effects of earlier starts that ended in a held call.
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
    """A call that an agent has made, which had an effect and targets."""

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
    _before: list[Made] | None = None  # The effects of earlier starts, once they are loaded.
    # Those of `_before` that this start has asked for again, by the digest of its own call.
    _repeats: dict[str, Made] = field(default_factory=dict)
    _made: dict[str, Made] = field(default_factory=dict)  # The effects of this start, by digest.

    def add(self, call: OwnCall, result: object) -> None:
        given = Content([_as_json(call.arguments), *self.recalled])
        returned = Content(_as_json(result))
        vouches = not call.outside
        self._results.append(CallResult(call.tool, returned, given, vouches, call.has_effect))
        if call.has_effect:
            self.note_begun(call)

    def note_begun(self, call: OwnCall) -> None:
        if targets := _targets_of(call):
            self._made[digest(call.tool, call.arguments)] = Made(call.tool, targets, call.arguments)

    async def trace(self, call: OwnCall) -> origins.Trace:
        """A call's targets, with their origins."""
        # The agent's instructions may quote what the Task was given, memory, or a result.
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
        named = call.targets
        if named:
            named = [path for path in named if path.partition(".")[0] in call.arguments]
        subject = origins.Subject(call.arguments, named, call.parameters)
        return await origins.trace(self.context, subject, self.arguments, nearby)

    async def made_before(self) -> list[Made]:
        """The effects of earlier starts of the Task, which ended when a later call was held."""
        if self._before is None:
            stored = await self.context.blobs.load(self.context.job.visit.call.made, secrets=True)
            self._before = [Made(*each) for each in stored or ()]
        return self._before

    def made(self) -> list[Json]:
        earlier = {digest(made.tool, made.arguments): made for made in self._before or ()}
        return [list(made) for made in (earlier | self._made).values()]

    def as_first_made(self, call: OwnCall) -> OwnCall:
        """A call with the arguments that an earlier start gave it, if that made the same call.

        A model that starts again rewords its calls, so one to the same tool and targets is taken
        to be the earlier call.
        """
        key = digest(call.tool, call.arguments)
        if key not in self._repeats:
            earlier = self._unmatched_like(call)
            if earlier is None:
                return call
            self._repeats[key] = earlier
        return replace(call, arguments=self._repeats[key].arguments)

    def _unmatched_like(self, call: OwnCall) -> Made | None:
        """An earlier effect with a call's tool and targets, and if possible its very arguments."""
        if not self._before:
            return None
        targets = _targets_of(call)
        alike = [
            made for made in self._before if made.tool == call.tool and made.targets == targets
        ]
        unmatched = [made for made in alike if made not in self._repeats.values()]
        for made in unmatched:
            if made.arguments == call.arguments:
                return made
        return unmatched[0] if unmatched else None


def _targets_of(call: OwnCall) -> list[str]:
    targets = targets_in(call.arguments, call.targets, call.parameters)
    return sorted(str(target.spellings[0]) for target in targets)


def _as_json(value: object) -> Json:
    """Whatever a framework's tool returned, as JSON.

    What cannot be read without harm, such as an iterator, becomes None and so is no origin.
    """
    if isinstance(value, Iterator):
        return None
    try:
        return to_jsonable_python(value, fallback=str, bytes_mode="base64")
    except ValueError:
        return None
