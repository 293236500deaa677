"""Moving an open run to another plan: when it may, and what changes in its checkpoint."""

from batonpass.errors import RefusedError
from batonpass.machine.engine import timers, transitions
from batonpass.machine.engine.run import Run
from batonpass.protocol import events
from batonpass.protocol.formats import FORMAT
from batonpass.protocol.jobs import UPGRADE, Fitting, Resume
from batonpass.protocol.plan import Step
from batonpass.protocol.visits import Visit


def ask(run: Run) -> None:
    if run.checkpoint.ending:
        raise RefusedError("the run has ended")
    run.checkpoint.wants_upgrade = True
    run.record(events.Plain(kind="upgrade_asked"))


def is_due(run: Run) -> bool:
    """Whether a run should be upgraded now. Ask only when it has no activity under way."""
    checkpoint = run.checkpoint
    if not checkpoint.wants_upgrade or checkpoint.ending:
        return False
    return not any(_is_unsettled(run.step(visit), visit) for visit in run.visits())


def _is_unsettled(step: Step, visit: Visit) -> bool:
    """Whether a visit has an effect that is under way elsewhere, or that may have happened."""
    if step.calling is None:
        return False
    if step.calling.effect == "none":
        return bool(visit.call.carrier)
    is_in_question = visit.review is not None and visit.review.kind == "effect"
    return bool(visit.call.in_doubt or visit.call.carrier or visit.call.override or is_in_question)


def stay(run: Run, fitting: Fitting) -> None:
    """Keeps a run on its plan, because it is up to date or does not fit the new one.

    A run that does not fit while it is working may fit once it has come to rest, so it still wants
    the upgrade.
    """
    if fitting.problem is None:
        run.checkpoint.wants_upgrade = False
        run.record(events.Plain(kind="up_to_date"))
    elif not timers.working(run):
        run.checkpoint.wants_upgrade = False
        transitions.refuse(run, UPGRADE, fitting.problem, is_awaited=True)


def moved(run: Run, fitting: Fitting) -> Resume:
    """The input for the execution that carries a run on under the new plan.

    The run itself is not changed, since it may yet have to carry on as it is.
    """
    assert fitting.plan is not None
    checkpoint = run.checkpoint.model_copy(deep=True)
    checkpoint.format = FORMAT  # So that no worker of an older release takes it.
    checkpoint.wants_upgrade = False
    checkpoint.groups = fitting.groups
    if checkpoint.thread.holder not in fitting.plan.steps:
        checkpoint.thread.holder = None
    for visit in checkpoint.active.values():
        timeout = fitting.plan.steps[visit.state].timeout
        if visit.phase == "wait" and timeout != run.step(visit).timeout:
            # The timeout starts afresh, or a shorter one would end every idle chat at once.
            visit.attempt.due = run.clock() + timeout if timeout else None
    return Resume(plan=fitting.plan, checkpoint=checkpoint, upgraded_from=run.plan.digest)
