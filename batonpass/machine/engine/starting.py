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
    checkpoint.user, checkpoint.input = begun.user, begun.input
    checkpoint.input_digest, checkpoint.groups = begun.input_digest, begun.groups
    checkpoint.recovered = begun.may_be_repeat
    if problem or not begun.plan:
        transitions.end(run, "failed", wrong_input(checkpoint.pipeline) + str(problem))
    else:
        run.plan = begun.plan
        if opening:
            signals.note_id(run, opening, from_user=has_other_waits(run.plan))
        start_at(run, begun.plan.start, [], opening)


def wrong_input(pipeline: str) -> str:
    """How the reason begins when a run's input is refused."""
    return f"Wrong input for {pipeline!r}: "


def start_at(run: Run, state: str, entries: list[Entry], opening: str | None = None) -> None:
    if not run.checkpoint.ending:  # It may have been cancelled already.
        run.record(events.Started(pipeline=run.checkpoint.pipeline))
        thread.begin(run, opening)
        for entry in entries:  # They belong to none of this run's visits, whose ids begin again.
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
        if agent := run.checkpoint.active.get(done[0].visit):  # It may have been cancelled already.
            inline.apply(run, agent, done)
    if run.status == "parked":
        signals.retry(run)
    children.look_again(run)
