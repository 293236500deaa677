"""The errors that batonpass raises, and those that your activities may raise to it."""

from collections.abc import Iterable
from datetime import timedelta
from difflib import get_close_matches


class BatonpassError(Exception):
    """The base of every error that batonpass raises on purpose.

    If a value failed validation, `fields` maps the path of each wrong field to what is wrong with
    it. Otherwise it is empty.
    """

    def __init__(self, *args: object, fields: dict[str, str] | None = None) -> None:
        super().__init__(*args)
        self.fields = fields or {}


class MachineError(BatonpassError):
    """A pipeline's definition is wrong. The message says what to change."""


class SetupError(BatonpassError):
    """A setting is wrong, or a service or program that batonpass needs is not available."""


class InputError(BatonpassError, ValueError):
    """A value or a file that you gave was refused. Nothing was changed."""


class NotFoundError(BatonpassError, LookupError):
    """No run, review or pipeline has that name."""


class RunIdTakenError(BatonpassError):
    """The run id is already in use by a run of another pipeline, or with other input."""


class RefusedError(BatonpassError):
    """A run turned down a decision or a request, or an agent lacks the grant to use memory."""


class NotSentError(Exception):
    """Raise this from a Task or a tool that failed and is certain that it changed nothing.

    The call is then safe to try again.
    """


class RateLimitedError(NotSentError):
    """Raise this from a Task or a tool whose service asked it to come back later.

    The call is tried again after `retry_after`. The wait does not count as an attempt.
    """

    def __init__(self, retry_after: timedelta) -> None:
        super().__init__(f"rate limited for {retry_after.total_seconds():g} s")
        self.retry_after = retry_after


def suggest(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """A sentence to follow an error about an unknown name: the closest known name, or them all."""
    names = sorted(known)
    if close := get_close_matches(word[:100], names, n=1, cutoff=cutoff):
        return f"Did you mean {close[0]!r}?"
    return f"Known: {', '.join(names) or 'none'}."
