"""How a call can turn out, whoever makes it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

from batonpass.protocol.outcomes import (
    NO_USAGE,
    Asks,
    ChildRunning,
    Failed,
    UnderWay,
    Usage,
    Withheld,
)
from batonpass.protocol.results import Kept


@dataclass(frozen=True)
class Returned:
    kept: Kept
    repeated: bool = False  # The ledger had it already.
    usage: Usage = NO_USAGE  # A child run's usage.
    degraded: str | None = None  # How a child run fell short.


@dataclass(frozen=True)
class Raised:
    """The callee failed. The failure says whether it may have acted first."""

    failure: Failed
    original: Exception | None = None  # What a user's function raised.
    # Waits for the result of a function that ran out of time, but whose thread cannot be stopped.
    late: Callable[[], Awaitable[Kept]] | None = None
    is_an_answer: bool = False  # The callee reported the failure, so nothing is still on its way.

    @property
    def doubt(self) -> str:
        return f"It failed after it may have gone through. {self.failure.message}"


@dataclass(frozen=True)
class HandedOver:
    """A carrier or a child run has taken the call over."""

    # Waits for a carrier to end, and returns its failure if it has one.
    ending: Callable[[], Awaitable[Failed | None]] | None = None


@dataclass(frozen=True)
class InDoubt:
    """Only a person can say whether the call should be made."""

    reason: str
    for_admins: bool = False


@dataclass(frozen=True)
class Unfinished:
    """The call has not been made, or has not ended. The outcome tells the engine why."""

    outcome: Asks | Withheld | Failed | ChildRunning | UnderWay


Result: TypeAlias = Returned | Raised | HandedOver | InDoubt | Unfinished
