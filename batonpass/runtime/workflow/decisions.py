"""Taking people's decisions on a run's reviews."""

import asyncio

from temporalio import workflow

from batonpass.errors import RefusedError
from batonpass.machine.engine import reviews
from batonpass.machine.engine.run import Run
from batonpass.protocol import jobs
from batonpass.protocol.checkpoint import Given, Visit
from batonpass.protocol.outcomes import OUTCOME, Failed, Invalid, Produced
from batonpass.protocol.values import Json
from batonpass.runtime.workflow.dispatch import assignment
from batonpass.runtime.workflow.local import LocalActivities


class Decisions:
    def __init__(self, run: Run, local: LocalActivities) -> None:
        self._run, self._local = run, local
        self._in_order = asyncio.Lock()

    def addressed(self, id: str | None) -> Visit:
        visit = reviews.addressed(self._run, id)
        if any(c.event.kind == "review_opened" and c.event.visit == visit.id for c in self._run.changes):
            raise RefusedError("no review is waiting")  # Nobody can have seen this one yet.
        return visit

    async def take(self, payloads: tuple[Json, ...]) -> dict[str, Json]:
        decision = reviews.read_decision(payloads)
        visit = self.addressed(decision.id)
        assert visit.review is not None
        id = visit.review.id
        recovered = await self.recover([id]) if self._run.since(2) else []
        if (decision.decision, decision.by) not in [(earlier.decision, earlier.by) for earlier in recovered]:
            await self._apply(id, decision, Given(value=decision.output))
        return {"id": id, "state": visit.state, "decision": decision.decision}

    async def recover(self, ids: list[str]) -> list[jobs.RecordedDecision]:
        """An update is committed to SQL before Temporal has stored it. If Temporal died in between, SQL is right."""
        query = jobs.DecisionQuery(execution=workflow.info().run_id, reviews=ids)
        async with self._in_order:
            recalled = await self._local.call(jobs.RECALL_DECISIONS, query, "check")
            found = [jobs.RecordedDecision(**item) for item in recalled]
            for earlier in found:
                decision = reviews.Decision.model_construct(decision=earlier.decision, by=earlier.by, note=earlier.note)
                await self._apply(earlier.id, decision, Given(value=earlier.edit, validated=True))
        return found

    async def _apply(self, id: str, decision: reviews.Decision, given: Given) -> None:
        visit, edit = reviews.addressed(self._run, id), None
        if decision.decision == "edit":
            job = assignment(self._run, visit)
            job.visit.given = given
            edit = OUTCOME.validate_python(await self._local.call(jobs.EDIT, job, f"check an edit of {visit.state}"))
            if isinstance(edit, Invalid | Failed):
                reason, fields = (edit.reason, edit.fields) if edit.kind == "invalid" else (edit.message, {})
                raise RefusedError(f"the edit does not fit: {reason}", fields=fields or {"": reason})
            if decision.strict and isinstance(edit, Produced) and (broken := " ".join(edit.violations)):
                raise RefusedError(f"the edit breaks a requirement: {broken}", fields={reviews.BROKEN: broken})
            reviews.addressed(self._run, id)  # Somebody else may have decided in the meantime.
        assert edit is None or isinstance(edit, Produced)
        reviews.decide(self._run, visit, decision, edit)
