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
    """An open review as a commit lists it, for reviewers' inboxes."""

    state: str
    due: float | None = None  # The review's deadline.
    chance: float = 1  # The probability with which the output was chosen for review.
    fingerprint: str | None = None  # As in `Produced`.
    is_held: bool = False  # A check has found something wrong, which an approval would override.


class RunResult(Record):
    """What the workflow returns."""

    status: Status
    output: Json = None
    degraded: list[str] = []  # The states whose output fell short.
    usage: dict[str, Json] = {}
    reason: str = ""


class Stored(Record):
    """The receipt for a commit that the store took."""

    kind: Literal["stored"]
    events: int = 0  # How many of the run's events the store has. 0 if the commit was a late one.
    revision: str | None = None  # The next patch may build on this.
    # The run, or its parent, has been cancelled, and this execution may not have heard.
    cancelled: bool = False


class Stale(Record):
    """The receipt for a commit whose patch fits nothing that is stored."""

    kind: Literal["stale"]


class Erased(Record):
    """The receipt for a run whose user has been erased. Nothing was stored."""

    kind: Literal["erased"]


class EndedBefore(Record):
    """The receipt for a run that has another ending. People may have seen that, so it stands."""

    kind: Literal["ended"]
    result: RunResult


Receipt: TypeAlias = Stored | Stale | Erased | EndedBefore
_RECEIPT: TypeAdapter[Receipt] = TypeAdapter(Annotated[Receipt, Field(discriminator="kind")])


def read_receipt(recorded: Json) -> Receipt:
    """Parses a receipt. In histories of releases 0.1.0 and 0.2.0 it is a boolean or a string."""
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
    """A run's new events and entries, with its status and its checkpoint after them."""

    run: RunRef
    status: Status
    states: list[str] = []
    cause: str | None = None  # The cause of the failure that has parked the run, if one has.
    reason: str = ""  # That failure's message, or the reason for the run's ending.
    result: RunResult | None = None
    changes: list[Change] = []
    entries: list[Entry] = []
    # The visits whose drafts still stand, if the pipeline streams.
    streaming: list[str] | None = None
    abandoned: list[str] = []  # Visits whose child runs and carriers are no longer wanted.
    # The ids of the saved progress that this commit takes in, if the plan has inline tools.
    spent_progress: list[str] | None = None
    spans: list[OpenSpan] = []  # The spans that have ended.
    after_reset: bool = False  # This is the first commit since the run was reset.
    # The store has the run's ending from an earlier try of this workflow task.
    only_refusals: bool = False
    open_reviews: list[WaitingReview] = []
    # The checkpoint comes whole, or else as a `patch` on the commit whose revision is `base`.
    checkpoint: Checkpoint | None = None
    base: str | None = None
    patch: list[Edit] = []
    # This commit's own revision, if it is enclosed in a job. A repeat is known by this.
    revision: str | None = None
    plan: Plan | None = None  # Sent with an execution's first commit.
