"""A visit that waits for a child run or a carrier.

SQL has the truth about both, and signals only say when to look.
"""

from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.outcomes import ChildRunning, UnderWay
from batonpass.protocol.visits import Phase, Visit

LOOK_SECONDS = 3600  # How often to look at a child anyway, in case a signal was lost.
WAITING: tuple[Phase, ...] = ("child", "carried")


def wait_for_child(run: Run, visit: Visit, seen: ChildRunning) -> None:
    call = visit.call
    before = visit.child
    call.child = seen.model_copy()
    # Each look reports what the child has used since the last.
    if before and before.run == seen.run:
        call.child.usage += before.usage
    call.child_retried = False
    visit.attempt.retries = 0
    if before is None or (before.status, before.failure) != (seen.status, seen.failure):
        visit.attempt.nonce = run.new_id(visit.id)
        run.record(events.Child(run=seen.run, status=seen.status), visit)
        if failure := seen.failure:
            event = events.Trouble(kind="parked", cause=failure.cause, message=failure.message)
            run.record(event, visit)
    _wait(run, visit, "child", LOOK_SECONDS)


def wait_for_carrier(run: Run, visit: Visit, seen: UnderWay) -> None:
    visit.call.carrier = seen.carrier
    _wait(run, visit, "carried", seen.look_in)


def _wait(run: Run, visit: Visit, phase: Phase, seconds: float) -> None:
    """Makes a visit wait, unless a signal came during its last look and it must look again."""
    if not visit.call.look_again:
        visit.phase = phase
        visit.attempt.due = run.clock() + seconds
    visit.call.look_again = False


def look_again(run: Run, visit_id: str | None = None, sender: str | None = None) -> None:
    """Makes one visit, or with no id every visit, look at its child or carrier again.

    A look that is under way may have been too early, so another will follow it.
    """
    for visit in run.visits():
        if not (_can_wait(run, visit) and _is_addressed(run, visit, visit_id, sender)):
            continue
        if visit.phase in WAITING:
            visit.phase = "work"
            visit.attempt.due = None
        else:
            visit.call.look_again = True


def _can_wait(run: Run, visit: Visit) -> bool:
    step = run.step(visit)
    return bool(step.child) or (step.is_carried and run.format.waits_for_carriers)


def _is_addressed(run: Run, visit: Visit, visit_id: str | None, sender: str | None) -> bool:
    """Whether a signal from a child or a carrier is meant for this visit.

    After a reset, the visit that waits for the sender may not be the one that started it.
    """
    if visit_id in (None, visit.id):
        return True
    if sender is None:
        return False
    if run.step(visit).child:
        return visit.child is None or visit.child.run == sender
    return visit.call.carrier == sender


def parked(run: Run) -> list[Visit]:
    """The visits whose child runs are parked."""
    return [visit for visit in run.visits("child", "work") if visit.child and visit.child.failure]


def retry(run: Run, visit: Visit) -> None:
    assert visit.child is not None
    visit.call.child = visit.child.model_copy(update={"status": "running", "failure": None})
    visit.call.child_retried = True
    visit.attempt.nonce = run.new_id(visit.id)
    look_again(run, visit.id)
    run.record(events.Plain(kind="retried"), visit)
