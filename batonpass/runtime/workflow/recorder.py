"""The workflow's side of a commit."""

from contextlib import suppress

from temporalio import workflow
from temporalio.exceptions import FailureError

from batonpass.machine.engine import reviews, signals, transitions, views
from batonpass.machine.engine.run import Run
from batonpass.protocol import jobs
from batonpass.protocol.checkpoint import Visit
from batonpass.protocol.commits import Commit, WaitingReview
from batonpass.runtime.workflow.display import shortened
from batonpass.runtime.workflow.local import locally, run_ref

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
        self._plan = self._stored = ""
        self._told: object = None if run.checkpoint.active else ("running", None)

    @property
    def behind(self) -> bool:
        """Each execution commits at least once, so that the store knows which one is current."""
        return not self._erased and (
            bool(self._run.changes or self._run.entries) or not self._started or self._plan != self._run.plan_digest
        )

    @property
    def plan(self) -> str:
        """The plan's digest, once the store has it."""
        return self._stored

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
        if not await locally(jobs.COMMIT, commit, _headline(commit)):
            self._erased = True
            transitions.end(self._run, "cancelled", "The user was erased.")
        self._stored = self._plan
        if (parent := self._run.checkpoint.parent) and (standing := (commit.status, commit.cause)) != self._told:
            self._told = standing
            with suppress(FailureError):  # It has ended, or will look when it is revived.
                await workflow.get_external_workflow_handle(parent.id).signal(jobs.CHILD_CHANGED, parent.visit)
        self._finished += 1

    def _take(self) -> Commit:
        run, info = self._run, workflow.info()
        checkpoint, failure = run.checkpoint, signals.first_failure(run)
        changes, entries, run.changes, run.entries = run.changes, run.entries, [], []
        abandoned, run.abandoned, planned, self._plan = run.abandoned, [], self._plan, run.plan_digest
        touched = {change.event.visit for change in changes}
        return Commit(
            run=run_ref(run),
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
            entries=entries,
            streaming=[v.id for v in run.visits("work") if v.id not in touched] if run.plan.streams else None,
            open_reviews=[_waiting(run, visit) for visit in run.visits("review")],
            checkpoint=checkpoint,
            abandoned=abandoned,
            plan=None if run.plan_digest == planned else run.plan,
        )


def _waiting(run: Run, visit: Visit) -> WaitingReview:
    assert visit.review is not None
    return WaitingReview(
        **dict(visit.review),
        state=visit.state,
        due=reviews.alarms(run, visit).get(reviews.DEADLINE),
        chance=visit.proposal.placing.chance if visit.proposal and visit.proposal.placing else 1,
        fingerprint=visit.proposal.fingerprint if visit.proposal else None,
    )


def _headline(commit: Commit) -> str:
    for change in commit.changes:
        if change.event.kind == "decided":
            return f"{change.state}: {change.event.decision} by {shortened(change.event.by[:40], 200)}"
        if change.event.kind in _HEADLINES:
            return f"{_HEADLINES[change.event.kind]} {change.state}"
    return "save"
