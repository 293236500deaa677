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
    """A call to one of its tools by an agent of another framework, running inside a Task."""

    tool: str
    arguments: Any
    instructions: list[str]
    has_effect: bool
    targets: list[str] | None  # As `Calling.targets` in a plan.
    outside: bool
    parameters: Any  # The schema of the arguments, if the framework has given it.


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
    """What a Task or a tool can know about the step that is running it.

    Get it from `current_step()`.
    """

    run_key: str
    """Identifies the run. It stays the same through retries, resets and continue-as-new."""
    pipeline: str
    """The name of the run's pipeline."""
    user: str
    """The user whom the run is for."""
    state: str
    """The name of the Task's state, or `agent.tool` for a tool."""
    idempotency_key: str
    """32 hexadecimal digits, the same in every attempt. With it, a service can drop a repeat."""
    notes: tuple[str, ...]
    """The rejection, failure or timeout that led here, and why the step is being asked again."""
    began: float
    """When the run began, in seconds since 1970."""
    reads: tuple[str, ...] = ()
    """In a tool, the keys of the user model that its agent may read."""
    beliefs: "Sequence[Belief]" = ()
    """The beliefs about the user that the Task's `reads` grants."""
    _attempt: RunningTask | None = field(default=None, repr=False, compare=False)

    def report(self, *, confidence: float | None = None, tokens: int = 0, cost: float = 0) -> None:
        """Reports how sure this step is of its output, and what it has spent.

        `confidence`, from 0 to 1, goes to the gate. `tokens` and `cost`, in dollars, are added to
        what the budget counts.
        """
        if not (0 <= tokens < math.inf and 0 <= cost < math.inf):
            raise InputError(
                f"Tokens and cost must be numbers from 0 up, not {tokens!r} and {cost!r}."
            )
        task = self._running
        requests = 1 if tokens or cost else 0
        task.report(confidence, Usage(requests=requests, input_tokens=tokens, cost=cost))

    async def effect(self, name: str, function: Callable[..., Any], *args: Any) -> Any:
        """Calls `function(*args)` at most once in this visit, and returns its result.

        A repeat with the same `name` and arguments, as after a retry or a reset, gets the stored
        result. If nobody knows whether the call happened, a person is asked.
        """
        return await self._running.effect(name, function, args)

    @property
    def _running(self) -> RunningTask:
        if self._attempt is None:
            raise BatonpassError("This step is not being run by a pipeline.")
        return self._attempt


CURRENT: ContextVar[StepInfo | None] = ContextVar("batonpass_step", default=None)


# While a past turn is rehearsed, the time at which it began. Memory answers as it did then.
AS_OF: ContextVar[float | None] = ContextVar("batonpass_as_of", default=None)


def current_step() -> StepInfo:
    """The step that is running this Task or tool. Anywhere else, raises `BatonpassError`."""
    if (step := CURRENT.get()) is None:
        raise BatonpassError("current_step() works only in an activity that a pipeline is running.")
    return step


def note_recalled(value: Any) -> None:
    """Records that the running Task or tool, if any, has read `value` from memory.

    An agent may have written what memory holds, so that Task or tool is not a known origin.
    """
    step = CURRENT.get()
    if step and step._attempt:
        step._attempt.note_recalled(value)


def is_rehearsing() -> bool:
    """Whether the running Task or tool belongs to a rehearsal.

    One that declares no effect may still write to memory, and a rehearsal must not keep that.
    """
    step = CURRENT.get()
    return bool(step and step._attempt and step._attempt.is_rehearsal)
