"""Gathering what a run has changed into a commit."""

from batonpass.machine.engine import reviews, signals, spans, views
from batonpass.machine.engine.run import Run
from batonpass.protocol.commits import Commit, WaitingReview
from batonpass.protocol.jobs import Moment
from batonpass.protocol.values import digest
from batonpass.protocol.visits import Visit


def take(run: Run, moment: Moment) -> Commit:
    """The caller adds the checkpoint or a patch, and the plan if it is new."""
    checkpoint, failure = run.checkpoint, signals.first_failure(run)
    ended = spans.take_ended(run)
    changes, entries, abandoned = run.changes, run.entries, run.abandoned
    run.changes, run.entries, run.abandoned = [], [], []
    spent_progress, run.spent_progress = run.spent_progress, []
    touched = {change.event.visit for change in changes}
    return Commit(
        **vars(moment),
        run=run.ref,
        status=run.status,
        states=run.states,
        cause=failure.cause if failure else None,
        reason=failure.message
        if failure
        else checkpoint.ending.reason
        if checkpoint.ending
        else "",
        result=views.result(run) if checkpoint.ending else None,
        changes=changes,
        entries=entries,
        streaming=[v.id for v in run.visits("work") if v.id not in touched]
        if run.plan.streams
        else None,
        open_reviews=[_waiting(run, visit) for visit in run.visits("review")],
        abandoned=abandoned,
        spent_progress=spent_progress if run.plan.has_inline_tools else None,
        spans=ended,
    )


def pending(run: Run) -> str:
    """Names the changes that the next commit would take."""
    return digest([change.id for change in run.changes])[:12]


def _waiting(run: Run, visit: Visit) -> WaitingReview:
    assert visit.review is not None
    proposal = visit.attempt.proposal
    return WaitingReview(
        **dict(visit.review),
        state=visit.state,
        due=reviews.alarms(run, visit).get(reviews.DEADLINE),
        chance=proposal.gate_decision.chance if proposal and proposal.gate_decision else 1,
        fingerprint=proposal.fingerprint if proposal else None,
        is_held=reviews.is_held(visit),
    )
