"""Gathering what a run has changed into a commit."""

from batonpass.machine.engine import reviews, signals, spans, views
from batonpass.machine.engine.run import Run
from batonpass.protocol.commits import Change, Commit, WaitingReview
from batonpass.protocol.jobs import Moment
from batonpass.protocol.outcomes import Failed
from batonpass.protocol.values import digest
from batonpass.protocol.visits import Visit


def take(run: Run, moment: Moment) -> Commit:
    """Moves all that a run has recorded since its last commit into a new one.

    The caller adds the checkpoint or a patch, and the plan if it is new.
    """
    failure = signals.first_failure(run)
    ended_spans = spans.take_ended(run)  # This reads `run.changes`, so it comes first.
    changes, run.changes = run.changes, []
    entries, run.entries = run.entries, []
    abandoned, run.abandoned = run.abandoned, []
    spent_progress, run.spent_progress = run.spent_progress, []
    return Commit(
        **vars(moment),
        run=run.ref,
        status=run.status,
        states=run.states,
        cause=failure.cause if failure else None,
        reason=_reason(run, failure),
        result=views.result(run) if run.checkpoint.ending else None,
        changes=changes,
        entries=entries,
        streaming=_still_streaming(run, changes) if run.plan.streams else None,
        open_reviews=[_waiting_review(run, visit) for visit in run.visits("review")],
        abandoned=abandoned,
        spent_progress=spent_progress if run.plan.has_inline_tools else None,
        spans=ended_spans,
    )


def _reason(run: Run, failure: Failed | None) -> str:
    if failure:
        return failure.message
    if run.checkpoint.ending:
        return run.checkpoint.ending.reason
    return ""


def _still_streaming(run: Run, changes: list[Change]) -> list[str]:
    """The visits whose drafts still hold: they are at work, and nothing has happened to them."""
    touched = {change.event.visit for change in changes}
    return [visit.id for visit in run.visits("work") if visit.id not in touched]


def pending(run: Run) -> str:
    """A digest of the changes that the next commit would take."""
    return digest([change.id for change in run.changes])[:12]


def _waiting_review(run: Run, visit: Visit) -> WaitingReview:
    assert visit.review is not None
    proposal = visit.attempt.proposal
    return WaitingReview(
        **dict(visit.review),
        state=visit.state,
        due=reviews.timers_of(run, visit).get(reviews.DEADLINE),
        chance=proposal.gate_decision.chance if proposal and proposal.gate_decision else 1,
        fingerprint=proposal.fingerprint if proposal else None,
        is_held=reviews.is_held(visit),
    )
