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
    visit: str | None = None

    @property
    def nested(self) -> bool:
        """Whether it is about a branch or a tool call, whose visit's id extends its parent's."""
        return "/" in (self.visit or "")

    def details(self) -> dict[str, Json]:
        return self.model_dump(mode="json", exclude_unset=True, exclude={"kind"})


class Plain(_Event):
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
    kind: Literal["started"] = "started"
    pipeline: str


class Revived(_Event):
    kind: Literal["revived"] = "revived"
    at: float


class Upgraded(_Event):
    kind: Literal["upgraded"] = "upgraded"
    was: str  # The digest of the plan that the run had until then.


class Committed(_Event):
    kind: Literal["committed"] = "committed"
    output: Json
    usage: Annotated[Usage, PlainSerializer(Usage.model_dump)]
    usage_learning: Usage = Usage()  # As in `Visit`.
    stand_in: bool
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
    message_id: str | None = None  # Of the message that a Wait took.


class Learned(_Event):
    kind: Literal["learned"] = "learned"
    source: str
    keys: list[str]
    observations: Json
    dropped: list[str] = []


class Trouble(_Event):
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
    kind: Literal["degraded"] = "degraded"
    how: str


class ReviewOpened(_Event):
    kind: Literal["review_opened"] = "review_opened"
    review: str
    about: Question
    reason: str
    to: str | None
    briefing: Briefing | None = None
    case: str | None = None
    forced: bool = False  # It would have been reviewed whatever the gate said.
    inner: bool = False  # It is about a call that a Task's own agent wants to make.


class ReviewChanged(_Event):
    kind: Literal["review_reminded", "review_escalated", "review_closed"]
    review: str
    to: str | None = None


class Decided(_Event):
    kind: Literal["decided"] = "decided"
    review: str
    decision: Verdict
    by: str
    note: str | None
    edit: Json
    timed_out: bool
    case: str | None
    overrides: list[str]


class Refused(_Event):
    kind: Literal["refused"] = "refused"
    signal: str
    reason: str
    id: str | None = None  # The message's own, if it had one.


class Ended(_Event):
    kind: Literal["ended"] = "ended"
    status: Status
    reason: str
    cause: str | None = None  # With `message`, only for a run that Temporal ended.
    message: str = ""


class Child(_Event):
    kind: Literal["child"] = "child"
    run: str
    status: Status


class Spoke(_Event):
    """A message of the thread that is no state's output: one of the staff's, or a notice of the
    engine's.
    """

    kind: Literal["said"] = "said"
    message_id: str
    role: Role
    author: str
    text: str


class Stopped(_Event):
    """An agent's reply was given up."""

    kind: Literal["stopped"] = "stopped"
    cause: StopCause
    output: Json = None  # What it had streamed, if that stays in the thread.


class Handed(_Event):
    kind: Literal["handed_off", "taken_over", "handed_back"]
    to: str | None = None
    by: str | None = None
    usage_learning: Usage = Usage()  # Of an agent that handed off.


class Withdrawn(_Event):
    kind: Literal["withdrawn"] = "withdrawn"
    call: str
    by: str
    serial: Serial | None


class Streamed(_Event):
    """Only followers get these. They are not stored."""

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
