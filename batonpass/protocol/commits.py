"""The commit: all that one transaction writes of a run."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field, PlainSerializer, TypeAdapter

from batonpass.protocol.checkpoint import Checkpoint, Status
from batonpass.protocol.events import RunEvent
from batonpass.protocol.jobs import Moment, RunRef
from batonpass.protocol.past import Entry
from batonpass.protocol.patches import Edit
from batonpass.protocol.plan import Plan
from batonpass.protocol.spans import OpenSpan
from batonpass.protocol.values import Json, Record
from batonpass.protocol.visits import OpenReview


class Change(Record):
    """An event on its way to SQL. Its id makes a repeated commit harmless."""

    id: str
    at: float
    state: str | None = None
    event: Annotated[
        RunEvent, PlainSerializer(lambda event: event.details() | {"kind": event.kind})
    ]


class WaitingReview(OpenReview):
    state: str
    due: float | None = None
    chance: float = 1  # With which its output was chosen for review.
    fingerprint: str | None = None
    is_held: bool = False


class RunResult(Record):
    """What the workflow returns."""

    status: Status
    output: Json = None
    degraded: list[str] = []
    usage: dict[str, Json] = {}
    reason: str = ""


class Stored(Record):
    kind: Literal["stored"]
    events: int = 0  # How many of the run's events the store has. 0 if the commit was a late one.
    revision: str | None = None  # On which the next patch may build.
    # The run, or its parent, has been cancelled, and this execution may not have heard.
    cancelled: bool = False


class Stale(Record):
    """The commit's patch fits nothing that is stored."""

    kind: Literal["stale"]


class Erased(Record):
    """The run's user has been erased, so nothing was stored."""

    kind: Literal["erased"]


class EndedBefore(Record):
    """The store has another ending of the run. People may have seen it, so it stands."""

    kind: Literal["ended"]
    result: RunResult


Receipt: TypeAlias = Stored | Stale | Erased | EndedBefore
_RECEIPT: TypeAdapter[Receipt] = TypeAdapter(Annotated[Receipt, Field(discriminator="kind")])


def read_receipt(recorded: Json) -> Receipt:
    """The histories of releases 0.1.0 and 0.2.0 have a boolean or a string."""
    match recorded:
        case False:
            return Erased(kind="erased")
        case True:
            return Stored(kind="stored")
        case "stale":
            return Stale(kind="stale")
        case str(revision):
            return Stored(kind="stored", revision=revision)
    return _RECEIPT.validate_python(recorded)


class Commit(Moment):
    run: RunRef
    status: Status
    states: list[str] = []
    cause: str | None = None
    reason: str = ""
    result: RunResult | None = None
    changes: list[Change] = []
    entries: list[Entry] = []
    # The visits whose text so far still stands, if the pipeline streams.
    streaming: list[str] | None = None
    abandoned: list[str] = []  # Visits whose child runs and carriers are no longer wanted.
    # The ids of the progress that it takes in, if it has inline tools.
    spent_progress: list[str] | None = None
    spans: list[OpenSpan] = []  # Those that have ended.
    after_reset: bool = False  # It is the first since the run was reset.
    # The store has the run's ending from an earlier try of this workflow task.
    only_refusals: bool = False
    open_reviews: list[WaitingReview] = []
    # Whole, or else as a patch on the commit whose revision is `base`.
    checkpoint: Checkpoint | None = None
    base: str | None = None
    patch: list[Edit] = []
    revision: str | None = None  # Its own, if it is enclosed in a job. A repeat is known by this.
    plan: Plan | None = None  # Sent with an execution's first commit.
