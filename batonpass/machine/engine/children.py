"""A visit that waits for a child run. SQL has the truth about the child, and signals only say when to look."""

from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.checkpoint import Visit
from batonpass.protocol.outcomes import Pending

LOOK_SECONDS = 3600  # In case a signal was lost.


def wait_for(run: Run, visit: Visit, seen: Pending) -> None:
    before, visit.child = visit.child, seen.model_copy(update={"usage": visit.usage})
    visit.attempts, visit.child_retried = 0, False
    if before is None or (before.status, before.failure) != (seen.status, seen.failure):
        visit.nonce = run.new_id(visit.id)
        run.record(events.Child(run=seen.run, status=seen.status), visit)
        if seen.failure:
            run.record(events.Trouble(kind="parked", cause=seen.failure.cause, message=seen.failure.message), visit)
    if not visit.child_changed:
        visit.phase, visit.due = "child", run.clock() + LOOK_SECONDS
    visit.child_changed = False


def look_again(run: Run, id: str | None = None) -> None:
    """At one visit's child, or at all. A look that is under way may have been too early."""
    for visit in run.visits():
        if run.step(visit).child and id in (None, visit.id):
            if visit.phase == "child":
                visit.phase, visit.due = "work", None
            else:
                visit.child_changed = True


def parked(run: Run) -> list[Visit]:
    return [visit for visit in run.visits("child", "work") if visit.child and visit.child.failure]


def retry(run: Run, visit: Visit) -> None:
    assert visit.child is not None
    visit.child = visit.child.model_copy(update={"status": "running", "failure": None})
    visit.child_retried, visit.nonce = True, run.new_id(visit.id)
    look_again(run, visit.id)
    run.record(events.Plain(kind="retried"), visit)
