"""What an activity can learn about the step that is running it."""

from contextvars import ContextVar
from dataclasses import dataclass

from batonpass.errors import BatonpassError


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
    """Why the run came here, if a rejection, a failure or a timeout sent it."""
    began: float
    reads: tuple[str, ...] = ()
    """In a tool, what its agent may read of the user."""


CURRENT: ContextVar[StepInfo | None] = ContextVar("batonpass_step", default=None)


def current_step() -> StepInfo:
    """The step that is running this Task or tool."""
    if (step := CURRENT.get()) is None:
        raise BatonpassError("current_step() works only in an activity that a pipeline is running.")
    return step
