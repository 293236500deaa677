"""What the workflow and the engine's activities send each other.

Names and shapes here are part of history.
"""

from typing import Self

from pydantic import SerializerFunctionWrapHandler, field_serializer, model_validator

from batonpass.protocol.checkpoint import Checkpoint, Rounds, Unread
from batonpass.protocol.formats import FORMAT, format_of
from batonpass.protocol.outcomes import Done, Failed
from batonpass.protocol.past import Entry
from batonpass.protocol.plan import NO_PLAN, Plan, Spending, Step
from batonpass.protocol.spans import SpanId
from batonpass.protocol.values import Json, Record
from batonpass.protocol.visits import Output, Serial, Verdict, Visit, flattened

BEGIN = "batonpass.begin"
TURN = "batonpass.turn"
LEARN = "batonpass.learn"
JUDGE = "batonpass.judge"
CLASSIFY = "batonpass.classify"
CALL = "batonpass.call"
ACCEPT = "batonpass.accept"
LIST_TOOLS = "batonpass.list_tools"
CONCLUDE = "batonpass.conclude"
SPLIT = "batonpass.split"
EDIT = "batonpass.edit"
CHECK_MESSAGE = "batonpass.sort"
STASH = "batonpass.stash"
FETCH = "batonpass.fetch"
RECALL_DECISIONS = "batonpass.recall_decisions"
COMMIT = "batonpass.commit"
TIME_ARRIVALS = "batonpass.time_arrivals"
FIT = "batonpass.fit"
TAKE_PROGRESS = "batonpass.take_progress"

# The first of two arguments to a workflow that carries on from a checkpoint.
RESUME = "batonpass.resume"
DUE_MEMO = "batonpass.due"  # In a workflow's memo: the time of the mail for which it was started.
DISCARD = "batonpass.discard"
SYNC = "batonpass.sync"
UPGRADE = "upgrade"
STORED_MESSAGE = "batonpass.stored_message"  # As `message`, with a reference to the message in SQL.
CHILD_CHANGED = "batonpass.child_changed"
# How long an activity waits for its turn before it hands the waiting to a timer.
QUEUE_SECONDS = 60
MAX_PAYLOAD_BYTES = 1_900_000  # Temporal refuses 2 MB.
RESUME_BYTES = 600_000  # Escaping can treble it, and Temporal refuses 2 MB.
INLINE_MESSAGE_BYTES = 64_000  # As many as may be unread then fit in one history.
OPENING_MEMO = "batonpass.opening"  # In the same: the id of the chat message that its input holds.
PIPELINE_FACT = "pipeline:"  # Under which workers save each plan, for clients.


class RunRef(Record):
    key: str
    pipeline: str
    user: str
    began: float
    rehearsal: bool = False
    recovered: bool = False
    # How many of its events the store had, by its last receipt. 0 if that did not say.
    stored_events: int = 0
    format: int = 2  # Formats 1 and 2 do not say.
    rounds: Rounds | None = None
    conversation: str | None = None  # Only for a child. As in `Parent`.
    is_live: bool = False  # It is a live chat, or works for one, so a person is waiting.


class CallEnding(Record):
    """How a call has ended that an older worker left to the workflow."""

    result: Json = None
    failure: Failed | None = None


class Leeway(Record):
    """What an agent's activity needs, to call its inline tools and go on without the workflow."""

    id: str  # Under which it keeps its progress.
    budget: Spending = Spending()  # What it may spend.
    inputs: dict[str, dict[str, Output]] = {}  # For each of those tools that has any.


class ProgressQuery(Record):
    run: RunRef
    id: str


class Assignment(Record):
    """One visit's work, with the inputs that its state declared and no others."""

    run: RunRef
    # Its digest, since instructions and schemas need not be in history again for each step.
    plan: str = ""
    visit: Visit
    inputs: dict[str, Output] = {}
    reads: list[str] = []  # For a tool, its agent's.
    allowance: int
    past: str | None = None
    budget: Spending = Spending()  # For a child run: what is left.
    reply: CallEnding | None = None
    timeline: dict[str, int] = {}  # For a call: the checkpoint's,
    branch: int | None = None  # and the branch of a Parallel that it is part of.
    now: float | None = None  # For an agent that is told the date.
    waiting: dict[str, Serial] = {}  # For an agent: the thread's waiting calls, by name.
    span: SpanId | None = None  # Under which the activity's spans go.
    leeway: Leeway | None = None
    commit: Json = None  # To be stored before the work begins. Its `plan` is only a digest.
    pages: list[Json] = []  # If it was too large to send, where the whole of it is.

    @field_serializer("visit", mode="wrap")
    def _in_its_format(self, visit: Visit, serialize: SerializerFunctionWrapHandler) -> Json:
        if format_of(self.run.format).nests_visits:
            return serialize(visit)
        return flattened(serialize(visit))


class Job(Assignment):
    """An assignment with its steps looked up. Release 0.1.0 sent these."""

    step: Step
    tools: list[Step] = []

    @model_validator(mode="after")
    def _with_payload(self) -> Self:
        self.visit.ensure_payload(self.step)
        return self


class Host(Record):
    """What the workflow needs to know of its worker's settings and server."""

    format: int  # Of all that this execution records.
    search_attributes: bool = False
    heartbeat: float
    history_events: int
    cli_flags: list[str] = []


class Moment(Record):
    """Where an execution has got to."""

    id: str
    task_queue: str
    at: float
    execution: str
    position: int  # Grows within an execution, also when a workflow task is tried again.


def position(history_length: int, commits_made: int) -> int:
    return (history_length << 20) + commits_made


def history_length(position: int) -> int:
    """How many events an execution had seen when it made a commit."""
    return position >> 20


class Begin(Record):
    pipeline: str
    began: float
    resuming: bool = False
    input: Json = None
    enter: str | None = None  # Where a rerun starts,
    outputs: list[str] = []  # and the states whose outputs it has.
    # The time of the schedule's slot, or of the mail, for which it was started.
    due: float | None = None


class Begun(Record):
    host: Host
    plan: Plan | None = None
    plan_digest: str | None = None
    user: str = ""
    input: Json = None
    input_digest: str | None = None
    groups: dict[str, str] = {}
    may_be_repeat: bool = False  # Of a run that a restore has lost.
    problem: str | None = None
    # In format 2: the digest of the ids of the changes that are stored already.
    committed: str | None = None


class SentMessage(Record):
    run: RunRef
    plan: str = ""
    waits: list[Step]
    message: Json = None
    is_stored: bool = False  # `message` has only its id, and a reference to the whole.


class CheckedMessage(Unread):
    problem: str | None = None


class Stashing(Record):
    run: RunRef
    value: Json = None


class DecisionQuery(Record):
    execution: str
    reviews: list[str]


class RecordedDecision(Record):
    id: str
    decision: Verdict
    by: str
    note: str | None = None
    edit: Json = None


class Execution(Record):
    id: str
    execution: str


class ArrivalTimes(Record):
    """When Temporal received an execution's signals, in their order, and its cancel if it has one."""

    signals: list[float] = []
    cancel: float | None = None


class Upgrading(Record):
    run: RunRef
    plan: str
    checkpoint: Checkpoint
    at: float


class Fitting(Record):
    """With neither a `plan` nor a `problem`, the run has today's plan already."""

    plan: Plan | None = None
    groups: dict[str, str] = {}
    problem: str | None = None


class Unheard(Record):
    """A signal that an earlier execution of the run was sent, and never acted on."""

    signal: str
    payloads: list[Json] = []
    at: float


class Resume(Record):
    """How every run carries on: after continue-as-new or an upgrade, from a dead letter, or as a
    rerun.
    """

    plan: Plan
    checkpoint: Checkpoint  # With an empty key, this is a new run.
    enter: str | None = None
    entries: list[Entry] = []  # A rerun adds these to the past that it is given.
    revived: bool = False
    # What each agent's activity had done with inline tools when the run was lost.
    progress: list[list[Done]] = []
    upgraded_from: str | None = None  # A plan's digest.
    unheard: list[Unheard] = []
    input: Json = None  # Of a run that no worker saw, which starts afresh.
    pages: list[Json] = []  # If it was too large to send, where the whole of it is.

    @model_validator(mode="after")
    def _with_payloads(self) -> Self:
        for visit in self.checkpoint.active.values():
            visit.ensure_payload(self.plan.steps[visit.state])
        return self

    def paged(self, pages: list[Json]) -> "Resume":
        """Only whose run it is, and where the rest is kept."""
        identity = self.checkpoint.model_dump(
            include={"key", "pipeline", "user", "began", "parent"}
        )
        return Resume(plan=NO_PLAN, checkpoint=Checkpoint(format=FORMAT, **identity), pages=pages)

    def payloads(self) -> list[Json]:
        return [RESUME, self.data()]
