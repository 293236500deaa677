"""The checkpoint: everything that a run needs, beside its plan, to carry on."""

from typing import Literal, TypeAlias

from pydantic import Field, SerializerFunctionWrapHandler, field_serializer

from batonpass.protocol.formats import format_of
from batonpass.protocol.outcomes import Usage
from batonpass.protocol.past import Lineage
from batonpass.protocol.plan import Spending, is_path
from batonpass.protocol.spans import OpenSpans, SpanId
from batonpass.protocol.threads import MessageRecord, ThreadState
from batonpass.protocol.values import Json, Record
from batonpass.protocol.visits import Output, Visit, flattened

Status: TypeAlias = Literal[
    "running", "review", "waiting", "parked", "done", "rejected", "cancelled", "failed"
]
OPEN: tuple[Status, ...] = ("running", "review", "waiting", "parked")
CANCELLED = "Cancelled."


class Rounds(Record):
    """What the runs of one child call share.

    A check or a rejection starts another run, or round, which must repeat no effect.
    """

    key: str  # The ledger knows their effects by this, in place of each run's own key.
    round: str = ""  # Differs in each round, and is empty in the first.
    notes: list[str] = []  # Why the round before was turned down. Every state is told.


class Parent(Record):
    """What a child run knows of the run that started it."""

    id: str  # The parent's workflow id.
    key: str
    visit: str  # The parent's visit that waits for this child.
    budget: Spending = Spending()  # What the parent had left.
    rounds: Rounds | None = None
    lineage: Lineage | None = None  # None if the parent's plan does not trace.
    conversation: str | None = None  # The key of the run at the top of the family.
    is_live: bool = False  # As in `RunRef`.
    span: SpanId | None = None  # Kept only until the child's first span has opened under it.


class Unread(Record):
    """A message that no Wait has taken yet."""

    value: Json = None
    id: str | None = None
    fits: list[str] = []  # The Waits that could take the message.
    variants: dict[str, Json] = {}  # The value, for each Wait whose own type makes it differ.
    validated: bool = False
    said: MessageRecord | None = None  # The message's record, if it is in the thread already.


class Refusal(Record):
    """A signal that the run refused, and why."""

    signal: str
    reason: str


class Ending(Record):
    """How a run has ended."""

    status: Status
    reason: str = ""
    withheld: bool = False  # The run is a rehearsal, and stopped before an effect.


class Checkpoint(Record):
    """A run's active visits, each state's latest output, and its counters."""

    format: int
    key: str
    pipeline: str
    user: str
    began: float
    input: Json = None
    input_digest: str | None = None
    # Reviewers named by the input, which may itself be stored by reference.
    groups: dict[str, str] = {}
    parent: Parent | None = None
    rehearsal: bool = False  # The run causes no effect and teaches memory nothing.
    # The run was rebuilt from mail, or started again after a restore. Any effect may have happened
    # already.
    recovered: bool = False

    wants_upgrade: bool = False

    # When the run last entered a state. A rehearsal keeps the time of the run that it repeats.
    entered_at: float | None = None

    active: dict[str, Visit] = {}  # By id.
    # Each state's latest output. Earlier ones stay in the event log.
    outputs: dict[str, Output] = {}
    last: str | None = None  # The state that last committed an output.
    past: str | None = None  # The id of the run's latest `Entry`.
    visits: dict[str, int] = {}  # How often each state has been entered.
    # For each epoch that led here, the number of the last visit in it.
    timeline: dict[str, int] = {}
    loops: dict[str, int] = {}  # How often each `Loop` has been reached, by `state>target`.
    degraded: dict[str, str] = {}  # The states whose output fell short, each with how.
    sources: list[str] = []  # The texts from memory that the run's agents were shown.
    # For each agent's source, the visit whose output it last learned from.
    learned: dict[str, str] = {}
    ending: Ending | None = None

    usage: dict[str, Usage] = {}  # By state.
    worked: float = 0  # Seconds of work before `working_since`.
    working_since: float | None = None  # When the present stretch of work began, if there is one.
    spans: OpenSpans | None = None
    # What had been spent when a person last renewed the budget.
    spent_at_renewal: Spending = Field(Spending(), alias="forgiven")

    reviews_opened: int = 0
    # The latest reviews to close: each one's id, and how it closed.
    decided: list[tuple[str, str]] = []
    # The states whose output was rejected, each with digests of those items.
    to_recheck: dict[str, list[str]] = {}
    thread: ThreadState = ThreadState()
    inbox: list[Unread] = []
    # How many of the execution's last signals had yet to take effect. Before format 3, only
    # messages count.
    unchecked: int = 0
    message_ids: list[str] = []  # Digests of the latest messages' ids, by which a repeat is known.
    refused: list[Refusal] = []  # The latest refusals.
    refusals: int = 0  # How many there have been in all.

    @field_serializer("active", mode="wrap")
    def _in_its_format(
        self, active: dict[str, Visit], serialize: SerializerFunctionWrapHandler
    ) -> Json:
        visits = serialize(active)
        if format_of(self.format).nests_visits:
            return visits
        return {id: flattened(visit) for id, visit in visits.items()}

    def group(self, to: str | None) -> str | None:
        """The group that a review's `to` means in this run."""
        return self.groups.get(to) if to and is_path(to) else to

    @property
    def total_usage(self) -> Usage:
        return sum((self.usage[state] for state in sorted(self.usage)), Usage())
