"""What an activity can tell the machine about a visit."""

from typing import Annotated, Literal, TypeAlias

from pydantic import Field, TypeAdapter

from batonpass.protocol.plan import Plan
from batonpass.protocol.values import Json, Record

WORKER_STOPPED = "worker_stopped"
# A count that is left out of every dump while it is zero.
_IfAny: TypeAlias = Annotated[int, Field(exclude_if=lambda count: not count)]


class Usage(Record, frozen=True):
    """What some requests to models have used."""

    requests: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float = 0
    seconds: float = 0
    cached_tokens: _IfAny = 0  # Part of `input_tokens`.
    reasoning_tokens: _IfAny = 0  # Part of `output_tokens`.
    unpriced: _IfAny = 0  # Requests that `cost` leaves out.

    @property
    def price(self) -> str:
        """The cost in words. It is empty for what was free."""
        if self.cost and self.unpriced:
            return f"${self.cost:.4f}, partly unpriced"
        if self.cost:
            return f"${self.cost:.4f}"
        if self.unpriced:
            return "unpriced"
        return ""

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(
            **{name: round(value - getattr(other, name), 9) for name, value in vars(self).items()}
        )

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            **{name: round(value + getattr(other, name), 9) for name, value in vars(self).items()}
        )


NO_USAGE = Usage()


class BaseOutcome(Record):
    """What every outcome has."""

    usage: Usage = Usage()
    can_fall_back: bool = False  # The request failed, and there is a fallback model to try.
    # How many of the run's events the store had, after the commit that was enclosed in the job.
    stored_events: int = 0


class Briefing(Record):
    """What an agent was given and what was left out, by name. It holds none of the content."""

    tokens: dict[str, int] = {}  # Estimated, by kind.
    given: dict[str, list[str]] = {}
    left_out: dict[str, str] = {}  # By name, with the reason.
    # What happened to each value in the agent's `sees` that did not reach the model whole.
    cut: list[str] = []


class GateDecision(Record):
    """What a gate made of an output."""

    case: str | None = None  # The id of the output's case.
    chance: float = 1  # The probability with which the output was to be reviewed.
    reason: str | None = None  # Why the output is to be reviewed, or None if it is not.


class Produced(BaseOutcome):
    """A valid output, the route that it chose, and any reasons for a person to see it."""

    kind: Literal["output"]
    output: Json = None
    confidence: float | None = None
    route: str | None = None
    doubts: list[str] = []  # Guards' reasons for a person to see the output.
    model: str | None = None
    # A digest of what made the output. Its gate's version comes from this.
    fingerprint: str | None = None
    # Firm requirements that the output breaks, or that could not be checked.
    violations: list[str] = []
    # A model is still to check the output: against some requirements, or for `grounded`.
    unjudged: bool = False
    needs_person: bool = False  # No deadline may approve the output.
    degraded: str | None = None  # How the child run that made the output fell short.
    gate_decision: GateDecision | None = Field(None, alias="placing")
    briefing: Briefing | None = None
    # A tool has acted, but its result was lost, so the same call must not act again.
    unusable: bool = False
    arguments: Json = None  # A Task's arguments, if its run remembers calls.
    repeated: bool = False  # The ledger had this result already, so the effect was not run.
    sensitive: list[str] = []  # The sensitive keys that were in the prompt.
    vouches: bool = False  # As in `ToolCallRecord`.
    notice: str | None = None  # As in `ToolCallRecord`.

    @property
    def case(self) -> str | None:
        return self.gate_decision.case if self.gate_decision else None


class Observed(BaseOutcome):
    """Observations from part of a text, by reference, and where the next part starts."""

    kind: Literal["learned"]
    observations: Json = None
    keys: list[str] = []
    next: int | None = None
    dropped: list[str] = []  # Why some of the model's claims were not kept.


class Invalid(BaseOutcome):
    """An answer that its type or a check has refused."""

    kind: Literal["invalid"]
    answer: Json = None
    reason: str
    fields: dict[str, str] = {}  # The problem with each wrong field, by its path.


class ToolCallRecord(Record):
    """One call that an agent made to a tool, and how it ended. The engine numbers it."""

    id: str
    tool: str
    arguments: Json = None
    digest: str = ""
    number: int = 0
    turn: int = 0
    result: Json = None
    error: str | None = None
    reply: Json = None  # On a turn's first call, a reference to its `StoredReply`.
    # The call is to `read_result`, which gives more of a result that was cut.
    continues_result: bool = Field(False, alias="answered")
    # A person rejected or edited the call, so the same one is not put to them again.
    overruled: bool = Field(False, alias="judged")
    bound: list[str] = []  # The arguments that the run filled, which no model is shown.
    hands_to: str | None = None  # The call is a handoff to this state.
    withdraws: bool = False  # The call is to the tool `withdraw`.
    waits_as: str | None = None  # The call was set aside for approval, under this name.
    concludes: str | None = None  # The record is the outcome of the waiting call of this name.
    withdrawn_by: str | None = None  # The agent or the person that withdrew that waiting call.
    vouches: bool = False  # A whole field of the result is a known origin.
    may_have_acted: bool = False  # The call may have had its effect, even if it has an `error`.
    notice: str | None = None  # The engine's own words to the agent, beside the result.


class StoredReply(Record):
    """What a model said beside its calls. It is kept in SQL, and never enters history."""

    model: str
    text: str = ""
    original: str | None = None
    calls: int = 0


class Calls(BaseOutcome):
    """The tool calls that a model asked for in one reply."""

    kind: Literal["calls"]
    calls: list[ToolCallRecord]
    begun: list[str] = []  # Waiting calls that the ledger has, since they began before a reset.
    # If the activity went on to make some inline, the ids of their events are made from this.
    nonce: str | None = None


class Items(BaseOutcome):
    """The items of the list that a Parallel's `each` names."""

    kind: Literal["items"]
    items: list[Json] = []


class Tracing(Record):
    """Where a call's targets came from."""

    # As in `Calling`, for the arguments as a reviewer is shown them.
    targets: list[str] | None = []
    origins: list[str] = []  # A line for each target, in a reviewer's words.
    has_unknown: bool = False


class Asks(BaseOutcome):
    """The activity has not acted, and will not until a person decides."""

    kind: Literal["asks"]
    about: Literal["action", "effect"]
    arguments: Json = None
    reason: str
    effect: str | None = None  # For an effect inside a Task: a digest of its name and arguments.
    tracing: Tracing | None = None
    # With a call inside a Task that is held: the effects that its agent had made by then.
    made: Json = None
    for_admins: bool = False  # Only an admin may decide.


class Withheld(BaseOutcome):
    """The activity was not run.

    Either its precondition gave a `reason`, or it has an effect and this is a rehearsal.
    """

    kind: Literal["withheld"]
    reason: str | None = None
    arguments: Json = None


class Failed(BaseOutcome):
    """A failure. `retry` says how to go on: spend an attempt, wait without one, or give up."""

    kind: Literal["failed"]
    cause: str
    message: str
    retry: Literal["attempt", "wait", "never"] = "attempt"
    after: float = 0  # Seconds to wait before the next try.
    breaker_open: bool = False
    patience: float = 0  # Seconds for which a step that could only park keeps probing.
    in_doubt: bool = False  # The activity may have acted before it failed.


class Listed(BaseOutcome):
    """The run's plan, with the tools that its MCP servers offer."""

    kind: Literal["listed"]
    plan: Plan


class ChildRunning(BaseOutcome):
    """A child run that has not ended."""

    kind: Literal["pending"]
    run: str
    status: Literal["running", "review", "waiting", "parked"]
    failure: Failed | None = None


class UnderWay(BaseOutcome):
    """A carrier is making the call."""

    kind: Literal["under_way"]
    carrier: str
    look_in: float  # Seconds until the run looks again, if no signal comes sooner.


class Delegated(BaseOutcome):
    """An older worker's answer: the ledger allows the call, and the workflow is to make it."""

    kind: Literal["delegated"]
    arguments: list[Json] = []
    key: str


class Done(Record):
    """The outcome of one request or inline call, with the id of its visit."""

    visit: str
    outcome: "Outcome" = Field(discriminator="kind")


class Progress(BaseOutcome):
    """The requests and the inline calls that an agent's activity has made, in their order."""

    kind: Literal["progress"]
    done: list[Done] = []


def failed(
    cause: str, message: str, retry: Literal["attempt", "wait", "never"] = "never"
) -> Failed:
    return Failed(kind="failed", cause=cause, message=message, retry=retry)


def waiting(cause: str, message: str, after: float) -> Failed:
    """A failure that spends no attempt."""
    return Failed(kind="failed", cause=cause, message=message, retry="wait", after=after)


Outcome: TypeAlias = (
    Produced
    | Observed
    | Invalid
    | Calls
    | Items
    | Asks
    | Withheld
    | Failed
    | Listed
    | ChildRunning
    | UnderWay
    | Delegated
)
OUTCOME: TypeAdapter[Outcome] = TypeAdapter(Annotated[Outcome, Field(discriminator="kind")])
ACTIVITY_RESULT: TypeAdapter[Outcome | Progress] = TypeAdapter(
    Annotated[Outcome | Progress, Field(discriminator="kind")]
)
