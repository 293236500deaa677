"""The checkpoint: everything that a run needs, beside its plan, to carry on."""

from typing import Literal, TypeAlias

from batonpass.protocol.outcomes import Failed, Pending, Produced, ToolCallRecord, Usage
from batonpass.protocol.plan import Spending
from batonpass.protocol.values import Json, Record

FORMAT = 3

Status: TypeAlias = Literal["running", "review", "waiting", "parked", "done", "rejected", "cancelled", "failed"]
OPEN: tuple[Status, ...] = ("running", "review", "waiting", "parked")
Phase: TypeAlias = Literal[
    "learn", "work", "judge", "split", "accept", "review", "wait", "join", "parked", "list", "child"
]
ASKING: tuple[Phase, ...] = ("learn", "work", "judge")  # Each is one call to a model or to a user's activity.
Verdict: TypeAlias = Literal["approve", "edit", "reject"]
Question: TypeAlias = Literal["output", "action", "effect", "failure"]


class Output(Record):
    visit: str
    value: Json = None
    stand_in: bool = False


class OpenReview(Record):
    """A question put to a person: about an output, an action to come, an effect in doubt, or a failure."""

    id: str
    kind: Question
    output: Json = None
    confidence: float | None = None
    reason: str
    to: str | None = None
    opened: float
    reminded: bool = False
    escalated: bool = False


class Correction(Record):
    answer: Json = None
    reason: str


class Given(Record):
    """A value for a visit to take as its output, in place of working for one."""

    value: Json = None
    stand_in: bool = False
    validated: bool = False
    message: str | None = None  # The id of the message that it came in.


class Extraction(Record):
    """A text still to be learned from: one of the agent's `learns`, by its path, or a reviewer's note."""

    source: str
    note: str | None = None
    position: int = 0


class HeldDecision(Record):
    """A person's decision, held while its note is learned from."""

    review: OpenReview
    decision: Verdict
    by: str
    note: str | None = None
    edit: Produced | None = None
    proposal: Produced | None = None


class Settlement(Record):
    """A person's word on an effect inside a Task: run it, or take this result."""

    review: str
    given: Given | None = None


class Parent(Record):
    id: str
    key: str
    visit: str
    budget: Spending = Spending()  # What it had left.


class _Attempts(Record):
    """Of any visit that runs an activity."""

    attempts: int = 0
    waited: float = 0  # For rate limits and queues, which spend no attempt.
    failing_since: float | None = None
    failure: Failed | None = None
    parked_in: Phase = "work"
    usage: Usage = Usage()


class _Reviewing(Record):
    """Of any visit that can come before a person."""

    proposal: Produced | None = None
    review: OpenReview | None = None
    was_rejected: bool = False
    rejected: Json = None  # The output that the latest note is about.


class _Asking(Record):
    """Of an Agent."""

    reasks: int = 0
    correction: Correction | None = None
    fallback: bool = False
    turns: int = 0
    exchanges: list[ToolCallRecord] = []
    lessons: list[Extraction] = []
    ruling: HeldDecision | None = None


class _Calling(Record):
    """Of a Task or a tool."""

    arguments: Json = None
    approved: bool = False
    in_doubt: bool = False
    override: str | None = None  # The review in which a person chose to run an effect in doubt.
    round: int = 0  # How often it has been asked again, each time under a new key of the ledger's.
    effect: str | None = None  # The one inside it that is under review.
    settled: dict[str, Settlement] = {}
    child: Pending | None = None  # As it was last seen, with all that it had used.
    child_changed: bool = False
    child_retried: bool = False


class _Branching(Record):
    """Of a Parallel."""

    items: list[Json] = []
    results: list[Output | None] = []  # One for each branch that has started.


class Visit(_Attempts, _Reviewing, _Asking, _Calling, _Branching):
    """One stay in a state, a branch or a tool. Its id is the same across retries, restarts and resets."""

    id: str
    state: str
    nonce: str
    phase: Phase = "work"
    due: float | None = None  # When a pause ends, or a Wait times out.
    parent: str | None = None
    slot: int = 0  # Its place among its parent's branches, items or calls.
    item: Json = None
    notes: list[str] = []
    given: Given | None = None


class Unread(Record):
    """A message that no Wait has taken yet."""

    value: Json = None
    id: str | None = None
    fits: list[str] = []
    variants: dict[str, Json] = {}  # For Waits whose own type makes something else of it.
    validated: bool = False


class Refusal(Record):
    signal: str
    reason: str


class Ending(Record):
    status: Status
    reason: str = ""


class Checkpoint(Record):
    format: int
    key: str
    pipeline: str
    user: str
    began: float
    input: Json = None
    input_digest: str | None = None
    groups: dict[str, str] = {}  # Reviewers named by the input, which may itself be stored by reference.
    parent: Parent | None = None
    rehearsal: bool = False  # Causes no effect and teaches memory nothing.
    recovered: bool = False  # From mail, or started again after a restore. Any effect may have happened already.

    active: dict[str, Visit] = {}
    outputs: dict[str, Output] = {}  # Each state's latest visit. Earlier ones stay in the event log.
    last: str | None = None
    past: str | None = None  # The id of its latest `Entry`.
    visits: dict[str, int] = {}
    loops: dict[str, int] = {}
    degraded: dict[str, str] = {}
    sources: list[str] = []  # The texts from memory that its agents were shown.
    learned: dict[str, str] = {}  # For each agent's source, the visit whose output it last learned from.
    ending: Ending | None = None

    usage: dict[str, Usage] = {}
    worked: float = 0
    working_since: float | None = None
    forgiven: Spending = Spending()  # What had been spent when a person last renewed the budget.

    reviews_opened: int = 0
    decided: list[tuple[str, str]] = []
    to_recheck: dict[str, list[str]] = {}  # The states whose output was rejected, each with digests of those items.
    inbox: list[Unread] = []
    unchecked: int = 0  # Messages that its execution had received, and had yet to put in the inbox or refuse.
    message_ids: list[str] = []
    refused: list[Refusal] = []
    refusals: int = 0

    @property
    def total_usage(self) -> Usage:
        return sum((self.usage[state] for state in sorted(self.usage)), Usage())
