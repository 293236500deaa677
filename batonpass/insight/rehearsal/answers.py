"""Calls whose outcome is known beforehand, from a run's record or from a case."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from batonpass.insight.rehearsal.arguments import are_same
from batonpass.protocol.plan import Step
from batonpass.protocol.values import Json, Record, hide


class KnownCall(Record):
    state: str  # The name of its step: a Task's state, or `agent.tool`.
    tool: str
    arguments: Json = None  # None if they were not recorded. It then matches any.
    result: Json = None
    error: str | None = None
    vouches: bool = False
    has_ended: bool = True
    round: int = 0  # Shared by calls that were started together.
    has_effect: bool = False  # By the plan that its run had at the time.
    precondition: str | None = None  # Its name, by that same plan.
    edited: Json = None  # The arguments with which it was made, if a person changed them.
    was_held: bool = False  # It waited for a person's approval.
    was_refused: bool = False  # Its precondition refused it.
    was_called_off: bool = False  # A person rejected it, or it was withdrawn.

    @property
    def went_ahead(self) -> bool:
        """Whether the call was made, or still may be."""
        return not (self.was_refused or self.was_called_off)

    def is_same(self, step: Step, arguments: dict[str, Json]) -> bool:
        assert step.calling is not None
        if self.tool != step.tool_name:
            return False
        if self.arguments is None:
            return True
        # An evaluation case has its secrets hidden, so compare that form too.
        return any(
            are_same(self.arguments, each, step.calling.takes)
            for each in (arguments, hide(arguments))
        )


@dataclass
class Answers:
    # Each answers one call, and is then taken out.
    expected: list[KnownCall] = field(default_factory=list)
    readings: Sequence[KnownCall] = ()  # These answer calls with no effect, any number of times.
    stubs: Sequence[KnownCall] = ()  # These answer any call, any number of times.

    def take(self, step: Step, arguments: dict[str, Json], *, has_effect: bool) -> KnownCall | None:
        for at, known in enumerate(self.expected):
            if known.is_same(step, arguments):
                return self.expected.pop(at)
        reusable = list(self.stubs)
        if not has_effect:
            reusable += self.readings
        return next((known for known in reusable if known.is_same(step, arguments)), None)
