"""One person's turn in a transcript, and the roles that stand in for names."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from batonpass.errors import InputError
from batonpass.protocol.values import Json

USER_ROLES = frozenset(["user", "human", "customer", "client", "me", "you", "visitor"])
OTHER_ROLES = frozenset(
    [
        *("assistant", "ai", "agent", "bot", "chatbot", "model"),
        *("system", "developer", "tool", "function"),
        *("support", "document", "retrieved", "chatgpt", "gpt", "claude", "gemini", "copilot"),
    ]
)
ROLES = USER_ROLES | OTHER_ROLES


class TranscriptError(InputError):
    """The user's words cannot be told from the rest."""


@dataclass(frozen=True)
class Utterance:
    speaker: str | None  # None if it has no label.
    text: str
    at: float | None = None
    aliases: tuple[str, ...] = ()  # The speaker's other names, such as a handle.


def moment(given: Json) -> float | None:
    """A timestamp, from ISO 8601 or from seconds or milliseconds since 1970, or else None.

    A time with no zone is taken as UTC.
    """
    with suppress(ValueError, TypeError, OverflowError, OSError):
        if isinstance(given, str) and not given.replace(".", "", 1).isdecimal():
            at = datetime.fromisoformat(given)
            return at.replace(tzinfo=at.tzinfo or UTC).timestamp()
        seconds = float(given)
        if seconds > 1e11:
            seconds /= 1000
        return datetime.fromtimestamp(seconds, UTC).timestamp()
    return None
