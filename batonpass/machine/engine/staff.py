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
    """The id under which a message from staff is kept in the thread.

    It differs from the id that staff gave, which could clash with one that a user's front end
    chose.
    """
    return digest("staff", id)


class WithdrawSignal(StaffSignal):
    call: str | None = Field(None, max_length=MAX_NAME)


SignalT = TypeVar("SignalT", bound=StaffSignal)


def read(kind: type[SignalT], payload: dict[str, Json]) -> SignalT:
    try:
        return kind.model_validate(payload)
    except ValidationError as error:
        raise RefusedError(explain(error)) from None


def state_for_takeover(plan: Plan) -> str:
    """The state on whose terms a takeover is held: the first Staff, or else the user's Wait."""
    steps = sorted(plan.steps.values(), key=lambda step: step.place)
    return next((step.name for step in steps if step.kind == "staff"), sides_of(plan).waits[0])


def take_over(run: Run, by: str) -> None:
    """Lets staff hold the thread.

    The run stays in its state, and a visit that is aside holds the thread.
    """
    hold = _reopen_hold(run)
    if hold is None:
        state = state_for_takeover(run.plan)
        hold = Visit(
            id=f"{state}#takeover", state=state, aside=True, payload=HoldPayload(kind="hold")
        )
        hold.attempt = Attempt(nonce=run.new_id(hold.id))
        run.checkpoint.active[hold.id] = hold
        questions.open_hold(run, hold, f"{by} has taken the thread over.")
        turns.stop_for_takeover(run)
    hold.hold.by = by
    run.record(events.Handed(kind="taken_over", by=by))


def _reopen_hold(run: Run) -> Visit | None:
    """The staff's hold on the thread, if any. One that its deadline parked is opened again."""
    hold = run.hold
    if hold and hold.phase == "parked":
        transitions.restart(run, hold)
        questions.open_hold(run, hold)
    return hold


def say(run: Run, saying: Saying) -> None:
    """Adds a message from staff. If they hold the thread, it answers all that the user wrote."""
    if saying.take_over and run.hold is None:
        take_over(run, saying.by)
    if hold := _reopen_hold(run):
        _pass_over_taken_message(run)
        for message in thread.unread(run):
            thread.pass_over(run, message, message.fits[0], hold)
        thread.note_answer(run)
        hold.hold.by = saying.by
        hold.hold.has_answered = True
        if hold.review:
            # The reminder and the deadline count from the staff's last message.
            hold.review.opened = run.clock()
    thread.say(run, saying.text, role="staff", author=saying.by, id=saying.thread_id)


def _pass_over_taken_message(run: Run) -> None:
    """Records the message that a Wait is about to accept, if later ones are to be passed over.

    It would otherwise join the past only as the Wait's output, and so after those later ones.
    """
    wait = run.main
    if wait is None or wait.phase != "accept":
        return
    given = wait.given
    if given and given.said and thread.unread(run):
        past.add_output(run, wait.state, Output(visit=wait.id, value=given.value), [given.said])
        transitions.enter(run, wait.state)


def is_awaited(run: Run, hold: Visit) -> bool:
    """Whether the user is waiting for staff."""
    return not hold.hold.has_answered or bool(thread.unread(run))


def withdraw(run: Run, withdrawal: WithdrawSignal) -> None:
    waiting.withdraw(run, withdrawal.call, withdrawal.by)


def hand_back(run: Run, by: str) -> None:
    """Ends the staff's hold. If the user's message is still unanswered, the agent is woken."""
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
        edge = run.step(hold).then.edges[OTHERWISE]
        transitions.enter(run, transitions.follow(run, hold, edge))
        return
    main = run.main
    if main and main.phase == "wait" and main.state in run.sides.waits:
        transitions.open_visit(run, main)  # The Wait's timeout starts afresh.
