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

# Activities.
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

# Signals.
DISCARD = "batonpass.discard"
SYNC = "batonpass.sync"
UPGRADE = "upgrade"
STORED_MESSAGE = "batonpass.stored_message"  # As `message`, with a reference to the message in SQL.
CHILD_CHANGED = "batonpass.child_changed"

# Keys of a workflow's memo.
DUE_MEMO = "batonpass.due"  # The time of the mail for which the workflow was started.
OPENING_MEMO = "batonpass.opening"  # The id of the chat message that its input holds.

# The first of two arguments to a workflow that carries on from a checkpoint.
RESUME = "batonpass.resume"
PIPELINE_FACT = "pipeline:"  # The prefix under which workers save each plan, for clients.

# How long an activity waits for its turn before it hands the waiting to a timer.
QUEUE_SECONDS = 60
MAX_PAYLOAD_BYTES = 1_900_000  # Temporal refuses 2 MB.
RESUME_BYTES = 600_000  # Escaping can treble a `Resume`, and Temporal refuses 2 MB.
# A larger message goes by reference, so that as many as may be unread fit in one history.
INLINE_MESSAGE_BYTES = 64_000


class RunRef(Record):
    """What an activity is told of the run that it works for."""

    key: str
    pipeline: str
    user: str
    began: float
    rehearsal: bool = False  # As in `Checkpoint`.
    recovered: bool = False  # As in `Checkpoint`.
    # How many of the run's events the store had, by its last receipt. 0 if that did not say.
    stored_events: int = 0
    format: int = 2  # Formats 1 and 2 do not say.
    rounds: Rounds | None = None
    conversation: str | None = None  # Only for a child. As in `Parent`.
    is_live: bool = False  # The run is a live chat, or works for one, so a person is waiting.


class CallEnding(Record):
    """The result or the failure of a call that an older worker left to the workflow."""

    result: Json = None
    failure: Failed | None = None


class Leeway(Record):
    """What an agent's activity needs, to call its inline tools and go on without the workflow."""

    id: str  # The activity saves its progress under this.
    budget: Spending = Spending()  # What the activity may spend.
    inputs: dict[str, dict[str, Output]] = {}  # By tool, for those that have any.


class ProgressQuery(Record):
    """Asks for the progress that an agent's activity has saved under its leeway's `id`."""

    run: RunRef
    id: str


class Assignment(Record):
    """One visit's work, with the inputs that its state declared and no others."""

    run: RunRef
    # The plan's digest, since instructions and schemas need not be in history again for each step.
    plan: str = ""
    visit: Visit
    inputs: dict[str, Output] = {}
    reads: list[str] = []  # For a tool: the keys that its agent may read.
    allowance: int  # The bytes that a value may take in history before it goes by reference.
    past: str | None = None  # The id of the run's latest `Entry`.
    budget: Spending = Spending()  # For a child run: what is left.
    reply: CallEnding | None = None  # For `CONCLUDE`: how the delegated call ended.
    timeline: dict[str, int] = {}  # For a call: the checkpoint's timeline.
    branch: int | None = None  # For a call: the branch of a Parallel that it is part of.
    now: float | None = None  # For an agent that is told the date.
    waiting: dict[str, Serial] = {}  # For an agent: the thread's waiting calls, by name.
    span: SpanId | None = None  # The parent of the activity's spans.
    leeway: Leeway | None = None
    # An enclosed commit, to be stored before the work begins. Its `plan` is only a digest.
    commit: Json = None
    pages: list[Json] = []  # References to the whole assignment, if it was too large to send.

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

    format: int  # The format of all that this execution records.
    search_attributes: bool = False  # The server has batonpass's search attributes.
    heartbeat: float  # An activity's heartbeat timeout, in seconds.
    history_events: int  # The length of history at which a run continues as new.
    cli_flags: list[str] = []  # What the Temporal CLI needs to reach this server.


class Moment(Record):
    """Where an execution has got to."""

    id: str  # The workflow id.
    task_queue: str
    at: float
    execution: str
    position: int  # Grows within an execution, also when a workflow task is tried again.


def position(history_length: int, commits_made: int) -> int:
    """A commit's place in its execution, as one number that only grows."""
    return (history_length << 20) + commits_made


def history_length(position: int) -> int:
    """How many events an execution had seen when it made a commit."""
    return position >> 20


class Begin(Record):
    """What an execution asks of its worker before anything else: to check how it starts."""

    pipeline: str
    began: float
    resuming: bool = False  # The execution starts from a checkpoint, so has no input to check.
    input: Json = None
    enter: str | None = None  # The state at which a rerun starts.
    outputs: list[str] = []  # The states whose outputs a rerun has.
    # The time of the schedule's slot, or of the mail, for which the run was started.
    due: float | None = None


class Begun(Record):
    """The worker's answer to `Begin`: the plan and the validated input, or else a `problem`."""

    host: Host
    plan: Plan | None = None
    plan_digest: str | None = None
    user: str = ""
    input: Json = None
    input_digest: str | None = None
    groups: dict[str, str] = {}  # As in `Checkpoint`.
    may_be_repeat: bool = False  # The run may repeat one that a restore has lost.
    problem: str | None = None
    # In format 2: the digest of the ids of the changes that are stored already.
    committed: str | None = None


class SentMessage(Record):
    """A message to be checked against the Waits that could take it."""

    run: RunRef
    plan: str = ""  # The plan's digest, once the store has the plan.
    waits: list[Step]
    message: Json = None
    is_stored: bool = False  # `message` has only its id, and a reference to the whole.


class CheckedMessage(Unread):
    """The answer to a `SentMessage`: the message for the inbox, or the `problem` with it."""

    problem: str | None = None


class Stashing(Record):
    """A value to put in SQL, or the reference to one to load from there."""

    run: RunRef
    value: Json = None


class DecisionQuery(Record):
    """Asks SQL for decisions on some reviews, in case Temporal has lost them."""

    execution: str
    reviews: list[str]


class RecordedDecision(Record):
    """A decision as SQL has it. `id` is its review's."""

    id: str
    decision: Verdict
    by: str
    note: str | None = None
    edit: Json = None


class Execution(Record):
    """One execution of a workflow, by Temporal's workflow id and run id."""

    id: str
    execution: str


class ArrivalTimes(Record):
    """When Temporal received an execution's signals, in their order, and any cancel."""

    signals: list[float] = []
    cancel: float | None = None


class Upgrading(Record):
    """Asks a worker whether a run's checkpoint fits today's plan."""

    run: RunRef
    plan: str  # The digest of the plan that the run has.
    checkpoint: Checkpoint
    at: float


class Fitting(Record):
    """The answer to `Upgrading`: the `plan` to move to, or the `problem` that prevents that.

    With neither, the run has today's plan already.
    """

    plan: Plan | None = None
    groups: dict[str, str] = {}
    problem: str | None = None


class Unheard(Record):
    """A signal that an earlier execution of the run was sent, and never acted on."""

    signal: str
    payloads: list[Json] = []
    at: float


class Resume(Record):
    """The input of a workflow that carries on from a checkpoint.

    That is after continue-as-new or an upgrade, from a dead letter, or as a rerun.
    """

    plan: Plan
    checkpoint: Checkpoint  # With an empty key, this is a new run.
    enter: str | None = None  # The state at which a rerun starts.
    entries: list[Entry] = []  # A rerun adds these to the past that it is given.
    revived: bool = False  # The run is a dead letter that is being retried.
    # What each agent's activity had done with inline tools when the run was lost.
    progress: list[list[Done]] = []
    upgraded_from: str | None = None  # The digest of the plan before the upgrade.
    unheard: list[Unheard] = []
    input: Json = None  # The input of a run that no worker saw, which starts afresh.
    pages: list[Json] = []  # References to the whole `Resume`, if it was too large to send.

    @model_validator(mode="after")
    def _with_payloads(self) -> Self:
        for visit in self.checkpoint.active.values():
            visit.ensure_payload(self.plan.steps[visit.state])
        return self

    def paged(self, pages: list[Json]) -> "Resume":
        """A small `Resume` that says only whose run it is, and where the rest is kept."""
        identity = self.checkpoint.model_dump(
            include={"key", "pipeline", "user", "began", "parent"}
        )
        return Resume(plan=NO_PLAN, checkpoint=Checkpoint(format=FORMAT, **identity), pages=pages)

    def payloads(self) -> list[Json]:
        return [RESUME, self.data()]
