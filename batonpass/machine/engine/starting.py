"""An execution's first transition."""

from batonpass.machine.engine import children, inline, past, signals, thread, transitions
from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.jobs import Begun
from batonpass.protocol.outcomes import Done
from batonpass.protocol.past import LOST, Entry
from batonpass.protocol.threads import has_other_waits


def adopt(run: Run, begun: Begun, problem: str | None, opening: str | None = None) -> None:
    """Gives a new run its input and its plan.

    `opening` is the id of the chat message that the input holds.
    """
    checkpoint = run.checkpoint
    checkpoint.user = begun.user
    checkpoint.input = begun.input
    checkpoint.input_digest = begun.input_digest
    checkpoint.groups = begun.groups
    checkpoint.recovered = begun.may_be_repeat
    if problem or not begun.plan:
        transitions.end(run, "failed", wrong_input(checkpoint.pipeline) + str(problem))
    else:
        run.plan = begun.plan
        if opening:
            signals.note_id(run, opening, from_user=has_other_waits(run.plan))
        start_at(run, begun.plan.start, [], opening)


def wrong_input(pipeline: str) -> str:
    """The first words of the reason that a run gives for refusing its input."""
    return f"Wrong input for {pipeline!r}: "


def start_at(run: Run, state: str, entries: list[Entry], opening: str | None = None) -> None:
    """Enters a run's first state. `entries` come from an earlier run, and join this one's past."""
    if run.checkpoint.ending:  # The run may have been cancelled already.
        return
    run.record(events.Started(pipeline=run.checkpoint.pipeline))
    thread.begin(run, opening)
    for entry in entries:
        # Visits' ids begin again in this run, so the old id would name the wrong visit.
        past.add(run, entry.model_copy(update={"run": run.checkpoint.key, "visit": ""}))
    transitions.enter(run, state)


def after_upgrade(run: Run, was: str) -> None:
    # An older plan may have kept no past, which origins need.
    if run.plan.traces and not run.sides.waits:
        thread.begin(run)
    thread.catch_up(run)
    run.record(events.Upgraded(was=was))


def revive(run: Run, progress: list[list[Done]]) -> None:
    """Carries on from a stored checkpoint, after its execution was lost."""
    run.checkpoint.working_since = None
    run.checkpoint.spans = None
    if run.checkpoint.past == LOST:
        run.record(events.Degraded(how="its history is lost, because it was recovered from mail"))
        thread.begin(run)
    thread.catch_up(run)
    run.record(events.Revived(at=run.clock()), next(iter(run.visits()), None))
    for done in progress:
        # The agent's visit is gone if the run has been cancelled.
        if agent := run.checkpoint.active.get(done[0].visit):
            inline.apply(run, agent, done)
    if run.status == "parked":
        signals.retry(run)
    children.look_again(run)
