"""What the workflow and the engine's activities send each other. Names and shapes here are part of history."""

from batonpass.protocol.checkpoint import Checkpoint, Output, Unread, Visit
from batonpass.protocol.plan import Plan, Step
from batonpass.protocol.values import Json, Record

BEGIN = "batonpass.begin"
TURN = "batonpass.turn"
LEARN = "batonpass.learn"
JUDGE = "batonpass.judge"
CLASSIFY = "batonpass.classify"
CALL = "batonpass.call"
ACCEPT = "batonpass.accept"
SPLIT = "batonpass.split"
EDIT = "batonpass.edit"
CHECK_MESSAGE = "batonpass.sort"
COMMIT = "batonpass.commit"

RESUME = "batonpass.resume"  # The first of two arguments to a workflow that carries on from a checkpoint.
DISCARD = "batonpass.discard"
SYNC = "batonpass.sync"

QUEUE_SECONDS = 60  # How long an activity waits for its turn before it hands the waiting to a timer.
PIPELINE_FACT = "pipeline:"  # Under which workers save each plan, for clients.


class RunRef(Record):
    key: str
    pipeline: str
    user: str
    began: float
    rehearsal: bool = False
    recovered: bool = False


class Job(Record):
    """One visit's work, with the inputs that its state declared and no others."""

    run: RunRef
    step: Step
    visit: Visit
    inputs: dict[str, Output] = {}
    tools: list[Step] = []
    reads: list[str] = []  # For a tool, its agent's.
    allowance: int


class Host(Record):
    """What the workflow needs to know of its worker's settings and server."""

    format: int  # Of all that this execution records.
    search_attributes: bool = False
    heartbeat: float
    history_events: int
    cli_flags: list[str] = []


class Begin(Record):
    pipeline: str
    began: float
    resuming: bool = False
    input: Json = None


class Begun(Record):
    host: Host
    plan: Plan | None = None
    user: str = ""
    input: Json = None
    input_digest: str | None = None
    groups: dict[str, str] = {}
    problem: str | None = None


class SentMessage(Record):
    run: RunRef
    waits: list[Step]
    message: Json = None


class CheckedMessage(Unread):
    problem: str | None = None


class Resume(Record):
    """How every run carries on: after continue-as-new, from a dead letter, or as a rerun."""

    plan: Plan
    checkpoint: Checkpoint  # With an empty key, this is a new run.
    enter: str | None = None
    revived: bool = False

    def payloads(self) -> list[Json]:
        return [RESUME, self.data()]
