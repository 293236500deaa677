"""The errors that batonpass raises, and the three that a user's activity may raise to it."""

from collections.abc import Iterable
from datetime import timedelta
from difflib import get_close_matches


class BatonpassError(Exception):
    """The base of every error that batonpass raises on purpose.

    `fields` has what is wrong with each, by path.
    """

    def __init__(self, *args: object, fields: dict[str, str] | None = None) -> None:
        super().__init__(*args)
        self.fields = fields or {}


class MachineError(BatonpassError):
    """A pipeline's definition is wrong."""


class SetupError(BatonpassError):
    """A setting, a service or this computer is not as it needs to be."""


class InputError(BatonpassError, ValueError):
    """A value was refused, and nothing changed."""


class NotFoundError(BatonpassError, LookupError):
    """No run, review or pipeline has that name."""


class RunIdTakenError(BatonpassError):
    """The id belongs to a run of another pipeline, or with other input."""


class RefusedError(BatonpassError):
    """A run turned a decision or a request down, or memory an agent without the grant."""


class NotSentError(Exception):
    """Raise from an activity that is certain that it changed nothing, so that it may be tried
    again.
    """


class RateLimitedError(NotSentError):
    """Raise from an activity whose service asked it to come back later.

    Waiting spends no attempt.
    """

    def __init__(self, retry_after: timedelta) -> None:
        super().__init__(f"rate limited for {retry_after.total_seconds():g} s")
        self.retry_after = retry_after


def suggest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """The end of a sentence about an unknown name: the likely one, or else all of them."""
    names = sorted(known)
    if close := get_close_matches(word[:100], names, n=1, cutoff=cutoff):
        return f"Did you mean {close[0]!r}?"
    return f"Known: {', '.join(names) or 'none'}."
