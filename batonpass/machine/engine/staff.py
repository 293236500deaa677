"""People in a thread: taking it over, writing in it, withdrawing its calls, and handing it back."""

from typing import TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from batonpass.errors import RefusedError
from batonpass.machine.engine import past, questions, thread, transitions, turns, waiting
from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.plan import OTHERWISE, Plan
from batonpass.protocol.threads import sides_of
from batonpass.protocol.values import MAX_NAME, Json, digest, explain
from batonpass.protocol.visits import Attempt, HoldPayload, Output, Visit

MAX_TEXT = 20_000
UNANSWERED = "Staff have handed the conversation back without answering the user."


class StaffSignal(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, str_strip_whitespace=True)

    by: str = Field(min_length=1, max_length=MAX_NAME)


class Saying(StaffSignal):
    text: str = Field(min_length=1, max_length=MAX_TEXT)
    id: str | None = Field(None, min_length=1, max_length=MAX_NAME)
    take_over: bool = False

    @property
    def thread_id(self) -> str | None:
        return None if self.id is None else id_in_thread(self.id)


def id_in_thread(id: str) -> str:
    """Of a message from staff.

    The user's front end chooses ids too, and knows nothing of theirs.
    """
    return digest("staff", id)


class WithdrawSignal(StaffSignal):
    call: str | None = Field(None, max_length=MAX_NAME)


A = TypeVar("A", bound=StaffSignal)


def read(kind: type[A], payload: dict[str, Json]) -> A:
    try:
        return kind.model_validate(payload)
    except ValidationError as error:
        raise RefusedError(explain(error)) from None


def state_for_takeover(plan: Plan) -> str:
    steps = sorted(plan.steps.values(), key=lambda step: step.place)
    return next((step.name for step in steps if step.kind == "staff"), sides_of(plan).waits[0])


def take_over(run: Run, by: str) -> None:
    """The run stays in its state, and a visit beside it holds the thread, on the terms of the first
    Staff state.
    """
    hold = _reopened(run)
    if hold is None:
        state = state_for_takeover(run.plan)
        hold = Visit(
            id=f"{state}#takeover", state=state, aside=True, payload=HoldPayload(kind="hold")
        )
        hold.attempt = Attempt(nonce=run.new_id(hold.id))
        run.checkpoint.active[hold.id] = hold
        questions.open_hold(run, hold, f"{by} has taken the thread over.")
        turns.silence(run)
    hold.hold.by = by
    run.record(events.Handed(kind="taken_over", by=by))


def _reopened(run: Run) -> Visit | None:
    """A hold that was parked by its deadline is open again as soon as somebody comes."""
    hold = run.hold
    if hold and hold.phase == "parked":
        transitions.restart(run, hold)
        questions.open_hold(run, hold)
    return hold


def say(run: Run, saying: Saying) -> None:
    """While staff hold the thread, it answers all that the user has written."""
    if saying.take_over and run.hold is None:
        take_over(run, saying.by)
    if hold := _reopened(run):
        _pass_over_the_one_being_taken(run)
        for message in thread.unread(run):
            thread.pass_over(run, message, message.fits[0], hold)
        thread.heed(run)
        hold.hold.by = saying.by
        hold.hold.has_answered = True
        if hold.review:
            # Its reminder and its deadline count from their last word.
            hold.review.opened = run.clock()
    thread.say(run, saying.text, role="staff", author=saying.by, id=saying.thread_id)


def _pass_over_the_one_being_taken(run: Run) -> None:
    """A Wait's message joins the past only once it is the Wait's output, and must not come after
    later ones.
    """
    wait = run.main
    if wait and wait.phase == "accept" and wait.given and wait.given.said and thread.unread(run):
        past.add_output(
            run, wait.state, Output(visit=wait.id, value=wait.given.value), [wait.given.said]
        )
        transitions.enter(run, wait.state)


def is_awaited(run: Run, hold: Visit) -> bool:
    """Whether the user is waiting for staff."""
    return not hold.hold.has_answered or bool(thread.unread(run))


def withdraw(run: Run, withdrawal: WithdrawSignal) -> None:
    waiting.withdraw(run, withdrawal.call, withdrawal.by)


def hand_back(run: Run, by: str) -> None:
    """If the message that staff were called for has no answer yet, the agent is woken for it."""
    hold = run.hold
    if hold is None:
        raise RefusedError("staff do not hold this thread")
    questions.call_off(run, hold, f"handed back by {by}")
    run.record(events.Handed(kind="handed_back", by=by))
    del run.checkpoint.active[hold.id]
    if run.thread.unanswered:
        run.thread.wake = True
    if not hold.aside:
        if run.thread.unanswered:
            run.thread.notes = [*run.thread.notes, UNANSWERED]
        transitions.enter(run, transitions.follow(run, hold, run.step(hold).then.edges[OTHERWISE]))
    elif (main := run.main) and main.phase == "wait" and main.state in run.sides.waits:
        transitions.open_visit(run, main)  # Its timeout starts afresh.
