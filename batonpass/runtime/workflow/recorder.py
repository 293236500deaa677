"""The workflow's side of a commit."""

from temporalio import workflow

from batonpass.machine.engine import reviews, signals, transitions, views
from batonpass.machine.engine.run import Commit, Run
from batonpass.protocol import jobs
from batonpass.protocol.checkpoint import Visit
from batonpass.protocol.values import Json
from batonpass.runtime.workflow import dispatch

_HEADLINES = {
    "committed": "save",
    "learned": "save what was learned by",
    "review_opened": "ask for review of",
    "parked": "park",
}


class Recorder:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._started = self._finished = 0
        self._erased = False

    @property
    def behind(self) -> bool:
        """Each execution commits at least once, so that the store knows which one is current."""
        return not self._erased and (bool(self._run.changes) or not self._started)

    @property
    def unsaved(self) -> bool:
        return self.behind or self._finished < self._started

    async def caught_up(self) -> None:
        """Waits until what has changed so far is in the store."""
        wanted = self._started + 1
        await workflow.wait_condition(lambda: self._erased or self._finished >= wanted)

    async def commit(self) -> None:
        commit = self._take()
        self._started += 1
        if not await dispatch.locally(jobs.COMMIT, commit, _headline(commit)):
            self._erased = True
            transitions.end(self._run, "cancelled", "The user was erased.")
        self._finished += 1

    def _take(self) -> Commit:
        run, info = self._run, workflow.info()
        checkpoint, failure = run.checkpoint, signals.first_failure(run)
        changes, run.changes = run.changes, []
        return Commit(
            **dispatch.run_ref(run).model_dump(exclude={"recovered"}),
            id=info.workflow_id,
            task_queue=info.task_queue,
            at=run.clock(),
            execution=info.run_id,
            position=(info.get_current_history_length() << 20) + self._started,
            status=run.status,
            states=run.states,
            cause=failure.cause if failure else None,
            reason=failure.message if failure else checkpoint.ending.reason if checkpoint.ending else "",
            result=views.result(run) if checkpoint.ending else None,
            changes=changes,
            open_reviews=[_review_row(run, visit) for visit in run.visits("review")],
            checkpoint=checkpoint.data(),
            plan=None if self._started else run.plan.data(),
        )


def _review_row(run: Run, visit: Visit) -> dict[str, Json]:
    review = visit.review
    assert review is not None
    return review.model_dump(include={"id", "kind", "output", "confidence", "reason"}) | {
        "state": visit.state,
        "opened_at": review.opened,
        "due_at": reviews.alarms(run, visit).get(reviews.DEADLINE),
        "addressed_to": review.to,
        "probability": visit.proposal.placing.chance if visit.proposal and visit.proposal.placing else 1.0,
        "fingerprint": visit.proposal.fingerprint if visit.proposal else None,
    }


def _headline(commit: Commit) -> str:
    for change in commit.changes:
        if change.kind == "decided":
            return f"{change.state}: {change.details['decision']} by {change.details['by'][:40]}"
        if change.kind in _HEADLINES:
            return f"{_HEADLINES[change.kind]} {change.state}"
    return "save"
