"""Taking people's decisions on a run's reviews."""

import asyncio

from temporalio import workflow

from batonpass.errors import RefusedError
from batonpass.machine.engine import reviews
from batonpass.machine.engine.assignments import assignment
from batonpass.machine.engine.run import Run
from batonpass.protocol import jobs
from batonpass.protocol.outcomes import OUTCOME, Failed, Invalid, Outcome, Produced
from batonpass.protocol.values import Json
from batonpass.protocol.visits import Given, Visit
from batonpass.runtime.workflow.local import LocalActivities


class Decisions:
    def __init__(self, run: Run, local: LocalActivities) -> None:
        self._run = run
        self._local = local
        self._recovery_lock = asyncio.Lock()

    def addressed(self, id: str | None) -> Visit:
        """The visit whose review a decision is for. Raises `RefusedError` if there is none."""
        visit = reviews.addressed(self._run, id)
        for change in self._run.changes:
            if change.event.kind == "review_opened" and change.event.visit == visit.id:
                # The review is not committed, so nobody can have seen it yet.
                raise RefusedError("no review is waiting")
        return visit

    async def take(self, payloads: tuple[Json, ...], arrived: float) -> dict[str, Json]:
        decision = reviews.read_decision(payloads)
        if self._run.format.orders_arrivals:
            return await self._take_in_turn(decision, arrived)
        visit = self.addressed(decision.id)
        assert visit.review is not None
        id = visit.review.id
        recovered = await self.recover([id]) if self._run.format.recalls_decisions else []
        if not _is_among(decision, recovered):
            await self._apply(id, decision, Given(value=decision.output))
        return {"id": id, "state": visit.state, "decision": decision.decision}

    async def _take_in_turn(self, decision: reviews.Decision, arrived: float) -> dict[str, Json]:
        """Takes a decision in a format that orders arrivals.

        If a worker died before Temporal stored the step that opened the review, that step is redone
        while SQL is being asked.
        """
        id = decision.id or self._only_review(arrived)
        recalled = await self._recall([id])
        visit = reviews.addressed(self._run, id)
        await self._restore(recalled)
        if not _is_among(decision, recalled):
            await self._apply(id, decision, Given(value=decision.output))
        return {"id": id, "state": visit.state, "decision": decision.decision}

    def _only_review(self, arrived: float) -> str:
        """The id of the review that a decision with no id is for.

        It is never one that opened while the decision was waiting for its turn.
        """
        review = self.addressed(None).review
        assert review is not None
        if review.opened >= arrived:
            raise RefusedError("no review is waiting")
        return review.id

    async def recover(self, ids: list[str]) -> list[jobs.RecordedDecision]:
        """Applies the decisions that SQL has on some reviews, and returns them.

        An update is committed to SQL before Temporal has stored it. If Temporal died in between,
        SQL is right.
        """
        async with self._recovery_lock:
            recalled = await self._recall(ids)
            await self._restore(recalled)
        return recalled

    async def _recall(self, ids: list[str]) -> list[jobs.RecordedDecision]:
        query = jobs.DecisionQuery(execution=workflow.info().run_id, reviews=ids)
        recorded = await self._local.call(jobs.RECALL_DECISIONS, query, "check")
        return [jobs.RecordedDecision(**item) for item in recorded]

    async def _restore(self, recalled: list[jobs.RecordedDecision]) -> None:
        for earlier in recalled:
            decision = reviews.Decision.model_construct(
                decision=earlier.decision, by=earlier.by, note=earlier.note
            )
            await self._apply(earlier.id, decision, Given(value=earlier.edit, validated=True))

    async def _apply(self, id: str, decision: reviews.Decision, given: Given) -> None:
        visit = reviews.addressed(self._run, id)
        reviews.check_fits(visit, decision)
        edit = None
        if decision.decision == "edit":
            edit = await self._checked_edit(visit, decision, given)
            reviews.addressed(self._run, id)  # Somebody else may have decided in the meantime.
        assert edit is None or isinstance(edit, Produced)
        reviews.decide(self._run, visit, decision, edit)

    async def _checked_edit(
        self, visit: Visit, decision: reviews.Decision, given: Given
    ) -> Outcome:
        """Has an activity check an edit. Raises `RefusedError` if the edit cannot be taken."""
        job = assignment(self._run, visit)
        job.visit.given = given
        recorded = await self._local.call(jobs.EDIT, job, f"check an edit of {visit.state}")
        edit = OUTCOME.validate_python(recorded)
        if isinstance(edit, Invalid):
            fields = edit.fields or {"": edit.reason}
            raise RefusedError(f"the edit does not fit: {edit.reason}", fields=fields)
        if isinstance(edit, Failed):
            raise RefusedError(f"the edit does not fit: {edit.message}", fields={"": edit.message})
        if decision.strict and isinstance(edit, Produced):
            broken = " ".join(edit.violations)
            if broken:
                raise RefusedError(
                    f"the edit breaks a requirement: {broken}", fields={reviews.BROKEN: broken}
                )
        return edit


def _is_among(decision: reviews.Decision, recorded: list[jobs.RecordedDecision]) -> bool:
    return any(
        (earlier.decision, earlier.by) == (decision.decision, decision.by) for earlier in recorded
    )
