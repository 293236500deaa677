"""A visit: one stay of a run in a state, a branch or a tool."""

from typing import Annotated, Any, Literal, NamedTuple, TypeAlias

from pydantic import Field, model_validator

from batonpass.protocol.outcomes import (
    ChildRunning,
    Failed,
    Produced,
    ToolCallRecord,
    Tracing,
    Usage,
)
from batonpass.protocol.plan import Step
from batonpass.protocol.threads import MessageRecord
from batonpass.protocol.values import Json, Record

Phase: TypeAlias = Literal[
    "learn",
    "work",
    "judge",
    "split",
    "accept",
    "review",
    "wait",
    "join",
    "parked",
    "list",
    "child",
    "carried",
    "gather",  # A live Wait pauses before it takes a flood of messages.
    "queued",  # An approved call waits until the user has been answered.
]
# The phases that are each one call to a model or to a user's activity.
ASKING: tuple[Phase, ...] = ("learn", "work", "judge")
Verdict: TypeAlias = Literal["approve", "edit", "reject"]
Question: TypeAlias = Literal["output", "action", "effect", "failure", "thread"]


class Output(Record):
    """A committed output, with the id of the visit that made it."""

    visit: str
    value: Json = None
    stand_in: bool = False  # The value takes the place of one that the step failed to make.


class OpenReview(Record):
    """A question put to a person.

    It is about an output, an action to come, an effect in doubt, or a failure. A thread that staff
    hold is in their inbox as one too.
    """

    id: str
    kind: Question
    output: Json = None
    confidence: float | None = None
    reason: str
    to: str | None = None  # The group that is asked.
    opened: float
    reminded: bool = False
    escalated: bool = False


class Correction(Record):
    """An invalid answer and what was wrong with it, for when the step is asked again."""

    answer: Json = None
    reason: str


class Given(Record):
    """A value for a visit to take as its output, in place of working for one."""

    value: Json = None
    stand_in: bool = False  # As in `Output`.
    validated: bool = False
    message: str | None = None  # The id of the message that the value came in.
    said: MessageRecord | None = None  # That message's record, if it is one of the thread.


class Extraction(Record):
    """A text still to be learned from: one of the agent's `learns`, or a reviewer's `note`."""

    source: str  # For one of the `learns`, its path.
    note: str | None = None
    position: int = 0  # Where the next part of a long text starts.
    # For a live Wait's messages: the visit whose output was last learned from.
    after: str | None = None


class HeldDecision(Record):
    """A person's decision, held while its note is learned from."""

    review: OpenReview
    decision: Verdict
    by: str
    note: str | None = None
    edit: Produced | None = None
    proposal: Produced | None = None  # The output that was under review.


class Learning(Record):
    """What a visit learns about the user before it goes on."""

    extractions: list[Extraction] = []
    decision: HeldDecision | None = None


class Settlement(Record):
    """A person's decision on an effect inside a Task: run it, or take the `given` result."""

    review: str
    given: Given | None = None


class Attempt(Record):
    """One try at a visit's work, with its retries.

    A decision or a person's retry replaces it whole.
    """

    nonce: str = ""  # The ids of the attempt's events are made from this.
    retries: int = 0
    reasks: int = 0
    waited: float = 0  # Seconds spent on rate limits and queues, which use up no retry.
    due: float | None = None  # When a pause ends, or a Wait times out.
    failing_since: float | None = None  # When the present outage began.
    correction: Correction | None = None
    proposal: Produced | None = None  # The output, while a judge or a person looks at it.
    failure: Failed | None = None  # What has parked the visit.
    parked_in: Phase = "work"  # The phase in which a parked visit will resume.


class AgentPayload(Record):
    """What a visit to an Agent keeps."""

    kind: Literal["agent"]
    turns: int = 0  # How many replies of the model's have called tools.
    calls: list[ToolCallRecord] = []  # The tool calls so far.
    # The state to hand off to, once the agent's other calls have ended.
    hands_to: str | None = None


class WaitingCall(Record):
    """A call of a live chat that has needed approval.

    It belongs to the thread, and no longer to its agent.
    """

    name: str  # Agents and staff withdraw the call by this name.
    request: ToolCallRecord
    after: str | None = None  # The id of the last message that the call's agent had read.
    # The id of the last unanswered message about which the reviewer was asked again.
    warned_of: str | None = None
    begun: bool = False


class CallPayload(Record):
    """What a visit to a Task or a tool keeps."""

    kind: Literal["call"]
    arguments: Json = None  # As the model gave them, or as a person was shown them.
    approved: bool = False
    in_doubt: bool = False  # An earlier try may have acted.
    override: str | None = None  # The review in which a person chose to run an effect in doubt.
    round: int = 0  # How often the Task has been asked again, each time under a new ledger key.
    inner: str | None = None  # The effect inside the Task that is under review.
    settled: dict[str, Settlement] = {}  # The effects inside the Task that have been reviewed.
    # The child run as it was last seen, with all that it had used.
    child: ChildRunning | None = None
    child_retried: bool = False  # A person's retry is to be passed on to the child run.
    carrier: str | None = None  # The workflow that is making the call.
    look_again: bool = False  # The child or carrier changed while an activity was looking at it.
    waiting: WaitingCall | None = None
    # The origins of the call, or of the effect inside it, about which a person was last asked.
    tracing: Tracing | None = None
    made: Json = None  # As in `Asks`.


class FanOutPayload(Record):
    """What a visit to a Parallel keeps."""

    kind: Literal["fan_out"]
    items: list[Json] = []
    results: list[Output | None] = []  # One for each branch that has started.
    working: list[int] = []  # The branches that count against the step's `limit`.


class HoldPayload(Record):
    """What a visit to a Staff state, or a takeover, keeps."""

    kind: Literal["hold"]
    by: str | None = None  # Who last took the thread over, or wrote in it.
    has_answered: bool = False


Payload: TypeAlias = Annotated[
    AgentPayload | CallPayload | FanOutPayload | HoldPayload, Field(discriminator="kind")
]


class Serial(NamedTuple):
    """A visit's place in its run's timeline. Each execution, and each reset, begins a new epoch."""

    epoch: str
    number: int


class Visit(Record):
    """One stay of a run in a step. Its id is the same across retries, restarts and resets."""

    id: str
    state: str
    # A visit that began in format 1 or 2 has none, and its effects keep their keys.
    serial: Serial | None = None
    parent: str | None = None
    slot: int = 0  # The visit's place among its parent's branches, items or calls.
    item: Json = None  # For a branch of a Parallel with `each`, its item.
    phase: Phase = "work"
    attempt: Attempt = Attempt()
    payload: Payload | None = None
    usage: Usage = Usage()
    usage_learning: Usage = Usage()  # The part of `usage` that went on learning about the user.
    notes: list[str] = []  # Notes for the step, such as a reviewer's reason for a rejection.
    given: Given | None = None
    learning: Learning | None = None
    review: OpenReview | None = None
    was_rejected: bool = False
    rejected: Json = None  # The output that the latest note is about.
    fallback: bool = False  # The visit asks the fallback model.
    # The visit is a waiting call or a takeover, which stays while the run moves between states.
    aside: bool = False

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, data: Any) -> Any:
        if isinstance(data, dict) and "nonce" in data:
            return nested(data)
        return data

    def ensure_payload(self, step: Step) -> None:
        """Gives the visit an empty payload of its step's kind, if it has none.

        A new visit has none yet, and a flat one shows its kind only if it has used one of that
        kind's fields.
        """
        if self.payload:
            return
        if step.kind == "agent":
            self.payload = AgentPayload(kind="agent")
        elif step.calling:
            self.payload = CallPayload(kind="call")
        elif step.kind == "parallel":
            self.payload = FanOutPayload(kind="fan_out")
        elif step.kind == "staff":
            self.payload = HoldPayload(kind="hold")

    @property
    def agent(self) -> AgentPayload:
        assert isinstance(self.payload, AgentPayload)
        return self.payload

    @property
    def call(self) -> CallPayload:
        assert isinstance(self.payload, CallPayload)
        return self.payload

    @property
    def fan_out(self) -> FanOutPayload:
        assert isinstance(self.payload, FanOutPayload)
        return self.payload

    @property
    def hold(self) -> HoldPayload:
        assert isinstance(self.payload, HoldPayload)
        return self.payload

    @property
    def waiting(self) -> WaitingCall | None:
        return self.payload.waiting if isinstance(self.payload, CallPayload) else None

    @property
    def tracing(self) -> Tracing | None:
        return self.payload.tracing if isinstance(self.payload, CallPayload) else None

    @property
    def child(self) -> ChildRunning | None:
        """The child run that the visit has started, if it has."""
        return self.payload.child if isinstance(self.payload, CallPayload) else None


# Formats 1 and 2 store a visit flat. For each of its parts, the flat name of each field, and
# today's name.
FLAT_NAMES = {
    "attempt": {
        "nonce": "nonce",
        "attempts": "retries",
        "reasks": "reasks",
        "waited": "waited",
        "due": "due",
        "failing_since": "failing_since",
        "correction": "correction",
        "proposal": "proposal",
        "failure": "failure",
        "parked_in": "parked_in",
    },
    "learning": {"lessons": "extractions", "ruling": "decision"},
    "agent": {"turns": "turns", "exchanges": "calls"},
    "call": {
        "arguments": "arguments",
        "approved": "approved",
        "in_doubt": "in_doubt",
        "override": "override",
        "round": "round",
        "effect": "inner",
        "settled": "settled",
        "child": "child",
        "child_retried": "child_retried",
        "child_changed": "look_again",
    },
    "fan_out": {"items": "items", "results": "results"},
}


def nested(flat: dict[str, Json]) -> dict[str, Json]:
    """A flat visit of format 1 or 2, in today's shape."""
    visit = dict(flat)
    for part, names in FLAT_NAMES.items():
        fields = {new: visit.pop(old) for old, new in names.items() if old in visit}
        if not fields:
            continue
        if part in Visit.model_fields:
            visit[part] = fields
        else:
            visit["payload"] = {"kind": part, **fields}
    return visit


def flattened(visit: dict[str, Json]) -> dict[str, Json]:
    """A visit in the flat shape of formats 1 and 2.

    An execution of those formats must send what it always did: it may replay, or meet an older
    worker.
    """
    flat = dict(visit)
    parts = {"attempt": flat.pop("attempt", None), "learning": flat.pop("learning", None)}
    if payload := flat.pop("payload", None):
        parts[payload["kind"]] = payload
    for part, fields in parts.items():
        for old, new in FLAT_NAMES[part].items():
            if fields and new in fields:
                flat[old] = fields[new]
    flat.setdefault("nonce", "")
    return flat
