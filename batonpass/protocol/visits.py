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
# Each is one call to a model or to a user's activity.
ASKING: tuple[Phase, ...] = ("learn", "work", "judge")
Verdict: TypeAlias = Literal["approve", "edit", "reject"]
Question: TypeAlias = Literal["output", "action", "effect", "failure", "thread"]


class Output(Record):
    visit: str
    value: Json = None
    stand_in: bool = False


class OpenReview(Record):
    """A question put to a person: about an output, an action to come, an effect in doubt, or a
    failure.

    A thread that staff hold is in their inbox as one too.
    """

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
    said: MessageRecord | None = None  # If that is a message of the thread.


class Extraction(Record):
    """A text still to be learned from: one of the agent's `learns`, by its path, or a reviewer's
    note.
    """

    source: str
    note: str | None = None
    position: int = 0
    # For a live Wait's messages: the visit whose output was last learned from.
    after: str | None = None


class HeldDecision(Record):
    """A person's decision, held while its note is learned from."""

    review: OpenReview
    decision: Verdict
    by: str
    note: str | None = None
    edit: Produced | None = None
    proposal: Produced | None = None


class Learning(Record):
    """What a visit learns about the user before it goes on."""

    extractions: list[Extraction] = []
    decision: HeldDecision | None = None


class Settlement(Record):
    """A person's word on an effect inside a Task: run it, or take this result."""

    review: str
    given: Given | None = None


class Attempt(Record):
    """One try at a visit's work, with its retries.

    A decision or a person's retry replaces it whole.
    """

    nonce: str = ""  # The ids of its events are made from this.
    retries: int = 0
    reasks: int = 0
    waited: float = 0  # For rate limits and queues, which spend no retry.
    due: float | None = None  # When a pause ends, or a Wait times out.
    failing_since: float | None = None
    correction: Correction | None = None
    proposal: Produced | None = None  # Its output, while a judge or a person looks at it.
    failure: Failed | None = None  # What has parked it,
    parked_in: Phase = "work"  # and the phase in which it will resume.


class AgentPayload(Record):
    kind: Literal["agent"]
    turns: int = 0
    exchanges: list[ToolCallRecord] = []
    hands_to: str | None = None  # Once its other calls have ended.


class WaitingCall(Record):
    """A call of a live chat that has needed approval.

    It belongs to the thread, and no longer to its agent.
    """

    name: str  # By which agents and staff withdraw it.
    request: ToolCallRecord
    after: str | None = None  # The id of the last message that its agent had read.
    # That of the last unanswered one about which its reviewer was asked again.
    warned_of: str | None = None
    begun: bool = False


class CallPayload(Record):
    """Of a Task or a tool."""

    kind: Literal["call"]
    arguments: Json = None  # As the model gave them, or as a person was shown them.
    approved: bool = False
    in_doubt: bool = False
    override: str | None = None  # The review in which a person chose to run an effect in doubt.
    round: int = 0  # How often it has been asked again, each time under a new key of the ledger's.
    inner: str | None = None  # The effect inside it that is under review,
    settled: dict[str, Settlement] = {}  # and those that have been.
    child: ChildRunning | None = None  # As it was last seen, with all that it had used.
    child_retried: bool = False
    carrier: str | None = None  # The workflow that is making the call.
    look_again: bool = False  # Its child or carrier changed while an activity was looking at it.
    waiting: WaitingCall | None = None
    # Of the call, or the effect inside it, about which a person was last asked.
    tracing: Tracing | None = None
    made: Json = None  # As in `Asks`.


class FanOutPayload(Record):
    """Of a Parallel."""

    kind: Literal["fan_out"]
    items: list[Json] = []
    results: list[Output | None] = []  # One for each branch that has started.
    working: list[int] = []  # The branches that count against its `limit`.


class HoldPayload(Record):
    """Of a Staff state, or of a takeover."""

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
    """Its id is the same across retries, restarts and resets."""

    id: str
    state: str
    # One that began in format 1 or 2 has none, and its effects keep their keys.
    serial: Serial | None = None
    parent: str | None = None
    slot: int = 0  # Its place among its parent's branches, items or calls.
    item: Json = None
    phase: Phase = "work"
    attempt: Attempt = Attempt()
    payload: Payload | None = None
    usage: Usage = Usage()
    usage_learning: Usage = Usage()  # The part of that which went on learning about the user.
    notes: list[str] = []
    given: Given | None = None
    learning: Learning | None = None
    review: OpenReview | None = None
    was_rejected: bool = False
    rejected: Json = None  # The output that the latest note is about.
    fallback: bool = False  # It asks the fallback model.
    # A waiting call or a takeover, which stays while the run moves between states.
    aside: bool = False

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, data: Any) -> Any:
        if isinstance(data, dict) and "nonce" in data:
            return nested(data)
        return data

    def ensure_payload(self, step: Step) -> None:
        """A new visit has none yet, and a flat one shows its kind only if it has used one of that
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
        """The child run that it has started, if it has."""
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
    "agent": {"turns": "turns", "exchanges": "exchanges"},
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
    """An execution of format 1 or 2 must send what it always did: it may replay, or meet an older
    worker.
    """
    flat = dict(visit)
    parts = {"attempt": flat.pop("attempt", None), "learning": flat.pop("learning", None)}
    if payload := flat.pop("payload", None):
        parts[payload["kind"]] = payload
    for part, fields in parts.items():
        flat |= {
            old: fields[new] for old, new in FLAT_NAMES[part].items() if fields and new in fields
        }
    flat.setdefault("nonce", "")
    return flat
