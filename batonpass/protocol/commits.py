"""The commit: all that one transaction writes of a run."""

from typing import Annotated, TypeAlias

from pydantic import PlainSerializer

from batonpass.protocol.checkpoint import Checkpoint, OpenReview, Status
from batonpass.protocol.events import RunEvent
from batonpass.protocol.jobs import Moment, RunRef
from batonpass.protocol.past import Entry
from batonpass.protocol.patches import Edit
from batonpass.protocol.plan import Plan
from batonpass.protocol.values import Json, Record


class Change(Record):
    """An event on its way to SQL. Its id makes a repeated commit harmless."""

    id: str
    at: float
    state: str | None = None
    event: Annotated[RunEvent, PlainSerializer(lambda event: event.details() | {"kind": event.kind})]


class WaitingReview(OpenReview):
    state: str
    due: float | None = None
    chance: float = 1  # With which its output was chosen for review.
    fingerprint: str | None = None


class RunResult(Record):
    """What the workflow returns."""

    status: Status
    output: Json = None
    degraded: list[str] = []
    usage: dict[str, Json] = {}
    reason: str = ""


# A commit's answer: False if the user has been erased, STALE if its patch fits nothing that is stored, a mark on
# which the next patch may build, or True if there is none.
Receipt: TypeAlias = bool | str
STALE = "stale"


def new_mark(events: int, nonce: str) -> str:
    return f"{events}:{nonce}"


def events_stored(receipt: Json) -> int:
    """How many of a run's events a receipt vouches for. Only marks say, and not those of release 0.2.0."""
    count, colon, _ = str(receipt).partition(":")
    return int(count) if colon else 0


class Commit(Moment):
    run: RunRef
    status: Status
    states: list[str] = []
    cause: str | None = None
    reason: str = ""
    result: RunResult | None = None
    changes: list[Change] = []
    entries: list[Entry] = []
    streaming: list[str] | None = None  # The visits whose text so far still stands, if the pipeline streams.
    abandoned: list[str] = []  # Visits whose child runs are to be cancelled.
    open_reviews: list[WaitingReview] = []
    checkpoint: Checkpoint | None = None  # Whole, or else as a patch on the commit whose mark is `base`.
    base: str | None = None
    patch: list[Edit] = []
    plan: Plan | None = None  # Sent with an execution's first commit.
