"""The checkpoint: everything that a run needs, beside its plan, to carry on."""

from collections.abc import Callable
from typing import Literal, TypeAlias

from batonpass.protocol.outcomes import Failed, Produced, Usage
from batonpass.protocol.plan import Spending
from batonpass.protocol.values import Json, Record

FORMAT = 1
WRONG_INPUT = "Wrong input"  # How the reason begins when a run fails before its first state.

Status: TypeAlias = Literal["running", "review", "waiting", "parked", "done", "rejected", "cancelled", "failed"]
OPEN: tuple[Status, ...] = ("running", "review", "waiting", "parked")
Phase: TypeAlias = Literal["learn", "work", "judge", "split", "accept", "review", "wait", "join", "parked"]
ASKING: tuple[Phase, ...] = ("learn", "work", "judge")  # Each is one call to a model or to a user's activity.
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


class Exchange(Record):
    """One call that an agent made to a tool, and how it ended."""

    number: int
    turn: int
    id: str
    tool: str
    arguments: Json = None
    digest: str = ""
    result: Json = None
    error: str | None = None
    judged: bool = False  # A person rejected or edited it, so the same call is not put to them again.


class Correction(Record):
    answer: Json = None
    reason: str


class Given(Record):
    """A value for a visit to take as its output, in place of working for one."""

    value: Json = None
    stand_in: bool = False


class Extraction(Record):
    """A text still to be learned from: one of the agent's `learns`, by its path, or a reviewer's note."""

    source: str
    note: str | None = None
    position: int = 0


class HeldDecision(Record):
    """A person's decision, held while its note is learned from."""

    review: OpenReview
    decision: Literal["approve", "edit", "reject"]
    by: str
    note: str | None = None
    edit: Produced | None = None
    proposal: Produced | None = None


class Visit(Record):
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

    attempts: int = 0
    reasks: int = 0
    waited: float = 0
    fallback: bool = False
    correction: Correction | None = None
    failure: Failed | None = None
    parked_in: Phase = "work"
    usage: Usage = Usage()

    proposal: Produced | None = None
    review: OpenReview | None = None
    was_rejected: bool = False
    rejected: Json = None  # The output that the latest note is about.
    given: Given | None = None
    lessons: list[Extraction] = []
    ruling: HeldDecision | None = None

    arguments: Json = None
    approved: bool = False
    in_doubt: bool = False
    override: str | None = None  # The review in which a person chose to run an effect in doubt.

    turns: int = 0
    exchanges: list[Exchange] = []

    items: list[Json] = []
    results: list[Output | None] = []  # One for each branch that has started.


class Unread(Record):
    """A message that no Wait has taken yet."""

    value: Json = None
    fits: list[str]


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
    rehearsal: bool = False  # Causes no effect and teaches memory nothing.
    recovered: bool = False  # From mail, which may have lagged, so any effect may have happened already.

    active: dict[str, Visit] = {}
    outputs: dict[str, Output] = {}  # Each state's latest visit. Earlier ones stay in the event log.
    last: str | None = None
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
    inbox: list[Unread] = []
    message_ids: list[str] = []
    refused: list[Refusal] = []
    refusals: int = 0


def content_holders(checkpoint: Checkpoint) -> list[Output | Unread | Given]:
    """What holds a user's or a model's value, beside the input, in a checkpoint taken at a handoff or at the end."""
    given = [visit.given for visit in checkpoint.active.values() if visit.given]
    return [*checkpoint.outputs.values(), *checkpoint.inbox, *given]


def map_content(checkpoint: Checkpoint, change: Callable[[Json], Json]) -> None:
    """Changes each such value, and the notes and reasons that may quote one."""
    checkpoint.input = change(checkpoint.input)
    for holder in content_holders(checkpoint):
        holder.value = change(holder.value)
    checkpoint.degraded, checkpoint.refused = {state: change(how) for state, how in checkpoint.degraded.items()}, []
    for visit in checkpoint.active.values():
        visit.notes = change(visit.notes)
    if checkpoint.ending:
        checkpoint.ending.reason = change(checkpoint.ending.reason)
