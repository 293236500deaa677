"""What an activity can learn about the step that is running it."""

import math
from collections.abc import Awaitable, Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Protocol

from batonpass.errors import BatonpassError, InputError
from batonpass.protocol.outcomes import Usage

if TYPE_CHECKING:
    from batonpass.memory.beliefs.derivation import Belief


@dataclass(frozen=True)
class OwnCall:
    """A call that somebody's own agent makes to one of its tools."""

    tool: str
    arguments: Any
    instructions: list[str]
    has_effect: bool
    targets: list[str] | None  # As in a plan.
    outside: bool
    parameters: Any  # Their schema, if the framework has given it.


class RunningTask(Protocol):
    """The engine's side of a running Task."""

    @property
    def is_rehearsal(self) -> bool: ...

    def briefing(self) -> str: ...

    def trusts_user(self, key: str) -> bool: ...

    @property
    def where(self) -> dict[str, str]: ...

    def report(self, confidence: float | None, usage: Usage) -> None: ...

    def note_agent(self) -> None: ...

    def note_recalled(self, value: Any) -> None: ...

    async def effect(
        self, name: str, function: Callable[..., Any], args: tuple[Any, ...]
    ) -> Any: ...

    async def own_call(self, call: OwnCall, make: Callable[[], Awaitable[Any]]) -> Any: ...


@dataclass(frozen=True)
class StepInfo:
    run_key: str
    """It stays the same through retries, resets and continue-as-new."""
    pipeline: str
    user: str
    state: str
    idempotency_key: str
    """32 hexadecimal digits, the same in every attempt."""
    notes: tuple[str, ...]
    """Why the run came here, if a rejection, a failure or a timeout sent it, and why it is being
    asked again.
    """
    began: float
    reads: tuple[str, ...] = ()
    """In a tool, what its agent may read of the user."""
    beliefs: "Sequence[Belief]" = ()
    """What the Task's `reads` grants."""
    _attempt: RunningTask | None = field(default=None, repr=False, compare=False)

    def report(self, *, confidence: float | None = None, tokens: int = 0, cost: float = 0) -> None:
        """Gives the gate a confidence from 0 to 1, and adds to what the budget counts."""
        if not (0 <= tokens < math.inf and 0 <= cost < math.inf):
            raise InputError(
                f"Tokens and cost must be numbers from 0 up, not {tokens!r} and {cost!r}."
            )
        self._running.report(
            confidence, Usage(requests=bool(tokens or cost), input_tokens=tokens, cost=cost)
        )

    async def effect(self, name: str, function: Callable[..., Any], *args: Any) -> Any:
        """Calls a function with these arguments once in this visit.

        Any repeat gets the stored result.
        """
        return await self._running.effect(name, function, args)

    @property
    def _running(self) -> RunningTask:
        if self._attempt is None:
            raise BatonpassError("This step is not being run by a pipeline.")
        return self._attempt


CURRENT: ContextVar[StepInfo | None] = ContextVar("batonpass_step", default=None)


# While a past turn is asked again: when it began. Memory then answers as it did at that time.
AS_OF: ContextVar[float | None] = ContextVar("batonpass_as_of", default=None)


def current_step() -> StepInfo:
    """The step that is running this Task or tool."""
    if (step := CURRENT.get()) is None:
        raise BatonpassError("current_step() works only in an activity that a pipeline is running.")
    return step


def note_recalled(value: Any) -> None:
    """An agent may have written what memory holds, so a Task or a tool that reads it is no known
    origin.
    """
    if (step := CURRENT.get()) and step._attempt:
        step._attempt.note_recalled(value)


def is_rehearsing() -> bool:
    """A Task or a tool that says it has no effect may still write to memory, which a rehearsal must
    not keep.
    """
    step = CURRENT.get()
    return bool(step and step._attempt and step._attempt.is_rehearsal)
