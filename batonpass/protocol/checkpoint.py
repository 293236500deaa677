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

    A check or a rejection starts another, which must repeat no effect.
    """

    key: str  # The ledger knows their effects by this, in place of each run's own key.
    round: str = ""  # It differs in each, and is empty in the first.
    notes: list[str] = []  # Why the one before was turned down. Every state is told.


class Parent(Record):
    id: str
    key: str
    visit: str
    budget: Spending = Spending()  # What it had left.
    rounds: Rounds | None = None
    lineage: Lineage | None = None  # None if its plan does not trace.
    conversation: str | None = None  # The key of the run at the top of the family.
    is_live: bool = False  # As in `RunRef`.
    span: SpanId | None = None  # Until the child's first span has opened under it.


class Unread(Record):
    """A message that no Wait has taken yet."""

    value: Json = None
    id: str | None = None
    fits: list[str] = []
    variants: dict[str, Json] = {}  # For Waits whose own type makes something else of it.
    validated: bool = False
    said: MessageRecord | None = None  # If it is in the thread already.


class Refusal(Record):
    signal: str
    reason: str


class Ending(Record):
    status: Status
    reason: str = ""
    withheld: bool = False  # It is a rehearsal, and stopped before an effect.


class Checkpoint(Record):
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
    rehearsal: bool = False  # Causes no effect and teaches memory nothing.
    # From mail, or started again after a restore. Any effect may have happened already.
    recovered: bool = False

    wants_upgrade: bool = False

    # When it last entered a state. A rehearsal keeps that of the run it repeats.
    entered_at: float | None = None

    active: dict[str, Visit] = {}
    # Each state's latest visit. Earlier ones stay in the event log.
    outputs: dict[str, Output] = {}
    last: str | None = None
    past: str | None = None  # The id of its latest `Entry`.
    visits: dict[str, int] = {}
    # For each epoch that led here, the number of the last visit in it.
    timeline: dict[str, int] = {}
    loops: dict[str, int] = {}
    degraded: dict[str, str] = {}
    sources: list[str] = []  # The texts from memory that its agents were shown.
    # For each agent's source, the visit whose output it last learned from.
    learned: dict[str, str] = {}
    ending: Ending | None = None

    usage: dict[str, Usage] = {}
    worked: float = 0
    working_since: float | None = None
    spans: OpenSpans | None = None
    # What had been spent when a person last renewed the budget.
    spent_at_renewal: Spending = Field(Spending(), alias="forgiven")

    reviews_opened: int = 0
    decided: list[tuple[str, str]] = []
    # The states whose output was rejected, each with digests of those items.
    to_recheck: dict[str, list[str]] = {}
    thread: ThreadState = ThreadState()
    inbox: list[Unread] = []
    # The last signals of its execution, which had yet to take effect. Before format 3, messages.
    unchecked: int = 0
    message_ids: list[str] = []
    refused: list[Refusal] = []
    refusals: int = 0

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
