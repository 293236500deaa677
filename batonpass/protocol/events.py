"""What can happen to a run.

SQL keeps an event as its `kind`, and as `details`: the other fields that were set.
"""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field, PlainSerializer, TypeAdapter

from batonpass.protocol.checkpoint import Status
from batonpass.protocol.outcomes import Briefing, Usage
from batonpass.protocol.threads import Role
from batonpass.protocol.values import Json, Record
from batonpass.protocol.visits import Question, Serial, Verdict

StopCause: TypeAlias = Literal["message", "stop", "staff", "cancel"]


class _Event(Record):
    """What every event has: the id of the visit that it is about, if it is about one."""

    visit: str | None = None

    @property
    def nested(self) -> bool:
        """Whether this is about a branch or a tool call, whose visit's id extends its parent's."""
        return "/" in (self.visit or "")

    def details(self) -> dict[str, Json]:
        return self.model_dump(mode="json", exclude_unset=True, exclude={"kind"})


class Plain(_Event):
    """An event that has no details."""

    kind: Literal[
        "entered",
        "message",
        "retried",
        "timed_out",
        "synced",
        "released",
        "upgrade_asked",
        "up_to_date",
    ]


class Started(_Event):
    """A run has begun."""

    kind: Literal["started"] = "started"
    pipeline: str


class Revived(_Event):
    """A dead letter was retried in a new execution."""

    kind: Literal["revived"] = "revived"
    at: float


class Upgraded(_Event):
    """A run has moved to another plan."""

    kind: Literal["upgraded"] = "upgraded"
    was: str  # The digest of the plan that the run had until then.


class Committed(_Event):
    """A visit's output was accepted. Most fields are as in `Produced`."""

    kind: Literal["committed"] = "committed"
    output: Json
    usage: Annotated[Usage, PlainSerializer(Usage.model_dump)]
    usage_learning: Usage = Usage()  # As in `Visit`.
    stand_in: bool  # As in `Output`.
    confidence: float | None = None
    route: str | None = None
    model: str | None = None
    fingerprint: str | None = None
    violations: list[str] = []
    unjudged: bool = False
    briefing: Briefing | None = None
    repeated: bool = False
    sensitive: list[str] = []
    case: str | None = None
    message_id: str | None = None  # The id of the message that a Wait took.


class Learned(_Event):
    """A text was read for what it says of the user. Most fields are as in `Observed`."""

    kind: Literal["learned"] = "learned"
    source: str
    keys: list[str]
    observations: Json
    dropped: list[str] = []


class Trouble(_Event):
    """A step has failed or a run is stuck. `kind` says what follows."""

    kind: Literal["retrying", "falling_back", "parked", "stuck"]
    cause: str
    message: str
    attempts: int = 0
    reasks: int = 0
    turn: int = 0
    # With `reason`, only for a run that was stuck before its first commit.
    status: Status | None = None
    reason: str = ""


class Degraded(_Event):
    """A state's output fell short, and the run went on."""

    kind: Literal["degraded"] = "degraded"
    how: str


class ReviewOpened(_Event):
    """A question was put to a person."""

    kind: Literal["review_opened"] = "review_opened"
    review: str
    about: Question
    reason: str
    to: str | None
    briefing: Briefing | None = None
    case: str | None = None
    forced: bool = False  # The output would have been reviewed whatever the gate said.
    inner: bool = False  # The review is of a call that a Task's own agent wants to make.


class ReviewChanged(_Event):
    """A review had its reminder, passed to another group, or closed with no decision."""

    kind: Literal["review_reminded", "review_escalated", "review_closed"]
    review: str
    to: str | None = None


class Decided(_Event):
    """A review was decided."""

    kind: Literal["decided"] = "decided"
    review: str
    decision: Verdict
    by: str
    note: str | None
    edit: Json
    timed_out: bool  # The review's deadline decided it, and no person.
    case: str | None
    overrides: list[str]  # The broken requirements that an approval let through.


class Refused(_Event):
    """A signal was refused."""

    kind: Literal["refused"] = "refused"
    signal: str
    reason: str
    id: str | None = None  # The message's own id, if it had one.


class Ended(_Event):
    """A run has ended."""

    kind: Literal["ended"] = "ended"
    status: Status
    reason: str
    cause: str | None = None  # With `message`, only for a run that Temporal ended.
    message: str = ""


class Child(_Event):
    """The status of a child run, as its parent saw it."""

    kind: Literal["child"] = "child"
    run: str
    status: Status


class Spoke(_Event):
    """A message of the thread that is no state's output: the staff's, or the engine's notice."""

    kind: Literal["said"] = "said"
    message_id: str
    role: Role
    author: str
    text: str


class Stopped(_Event):
    """An agent's reply was given up."""

    kind: Literal["stopped"] = "stopped"
    cause: StopCause
    output: Json = None  # What the agent had streamed, if that stays in the thread.


class Handed(_Event):
    """The thread has passed to another agent, to staff, or back from them."""

    kind: Literal["handed_off", "taken_over", "handed_back"]
    to: str | None = None
    by: str | None = None
    usage_learning: Usage = Usage()  # For an agent that handed off. As in `Visit`.


class Withdrawn(_Event):
    """A waiting call was taken back."""

    kind: Literal["withdrawn"] = "withdrawn"
    call: str
    by: str
    serial: Serial | None


class Streamed(_Event):
    """A piece of a draft, or word that the draft starts again.

    Only followers get these. They are not stored.
    """

    kind: Literal["delta", "reset"]
    text: str = ""


_Reviewing: TypeAlias = ReviewOpened | ReviewChanged | Decided
_InThread: TypeAlias = Spoke | Stopped | Handed | Withdrawn
RunEvent: TypeAlias = Annotated[
    Plain
    | Started
    | Revived
    | Upgraded
    | Committed
    | Learned
    | Trouble
    | Degraded
    | _Reviewing
    | Refused
    | Ended
    | Child
    | _InThread
    | Streamed,
    Field(discriminator="kind"),
]
RUN_EVENT: TypeAdapter[RunEvent] = TypeAdapter(RunEvent)
