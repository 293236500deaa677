"""How a workflow execution gets its run: from new input, or from a checkpoint."""

from contextlib import suppress
from weakref import WeakValueDictionary

from pydantic import ValidationError
from temporalio import workflow
from temporalio.common import SearchAttributeKey

from batonpass.errors import RefusedError
from batonpass.machine.engine import children, past, reviews, signals, starting, transitions
from batonpass.machine.engine.run import Run
from batonpass.protocol import events, jobs
from batonpass.protocol.checkpoint import FORMAT, Checkpoint
from batonpass.protocol.past import LOST
from batonpass.protocol.plan import NO_PLAN, Plan
from batonpass.protocol.values import Json, pick
from batonpass.runtime.workflow.local import LocalActivities
from batonpass.runtime.workflow.recorder import moment
from batonpass.runtime.workflow.sizes import Sizes

_SCHEDULED = SearchAttributeKey.for_datetime("TemporalScheduledStartTime")
_PLANS: WeakValueDictionary[str, Plan] = WeakValueDictionary()


def _require_known(format: Json) -> None:
    """Fails only the workflow task, so that during an upgrade a newer worker takes it."""
    if isinstance(format, int) and format > FORMAT:
        raise RuntimeError(f"This run has format {format}, and this worker reads up to {FORMAT}. Upgrade batonpass.")


def _due() -> float | None:
    """When the schedule's slot was, or the mail was sent, for which this run was started."""
    if slot := workflow.info().typed_search_attributes.get(_SCHEDULED):
        return slot.timestamp()
    due = workflow.memo_value(jobs.DUE_MEMO, None)
    return due if isinstance(due, float) else None


def _read(recorded: dict[str, Json]) -> jobs.Begun:
    """A plan never changes once it is recorded, so runs share one copy. That affects no command."""
    if (digest := recorded.get("plan_digest")) is None:
        return jobs.Begun.model_validate(recorded)
    _PLANS[digest] = plan = _PLANS.get(digest) or Plan.model_validate(recorded["plan"])
    return jobs.Begun.model_validate(recorded | {"plan": plan})


class Start:
    """`run` exists at once, since signals can arrive before the first activity has finished."""

    def __init__(self, payloads: tuple[Json, ...]) -> None:
        self._payloads = payloads
        self._resume: jobs.Resume | None = None
        if len(payloads) == 2 and payloads[0] == jobs.RESUME:
            _require_known(pick(payloads[1], ["checkpoint", "format"]))
            with suppress(ValidationError):
                self._resume = jobs.Resume.model_validate(payloads[1])
        if self._resume:
            plan, checkpoint = self._resume.plan, self._resume.checkpoint
        else:
            plan = NO_PLAN
            checkpoint = Checkpoint(format=1, key="", pipeline=workflow.info().workflow_type, user="", began=0)
        self.run = Run(plan, self._identified(checkpoint), clock=workflow.time, seed=workflow.random_seed)
        self.loaded = not (self._resume and self._resume.pages)

    def _identified(self, checkpoint: Checkpoint) -> Checkpoint:
        if not checkpoint.key:
            # Cron and Temporal's own retries share a first run id, but each is a run of its own.
            info = workflow.info()
            repeat = info.continued_run_id is not None and not self._resume
            checkpoint.key = info.original_execution_run_id if repeat else info.first_execution_run_id
            checkpoint.began = info.workflow_start_time.timestamp()
        return checkpoint

    async def begin(self, local: LocalActivities, sizes: Sizes) -> jobs.Begun:
        if self._resume and self._resume.pages:
            self._resume = jobs.Resume.model_validate(await sizes.fetch(self._resume.pages))
            self.run.plan = self._resume.plan
            self.run.checkpoint = self._identified(self._resume.checkpoint)
            self.loaded = True
        run, resume = self.run, self._resume
        begin = jobs.Begin(pipeline=run.checkpoint.pipeline, began=run.checkpoint.began, resuming=bool(resume))
        problem = None
        if not resume:
            begin.due = _due()
            try:
                begin.input = reviews.one_object(self._payloads)
                begin.opening = jobs.Opening(
                    **vars(moment(0)), key=run.checkpoint.key, seed=run.seed(), unchecked=run.unchecked
                )
            except RefusedError as refusal:
                problem = str(refusal)
        elif resume.enter:
            begin.enter, begin.outputs = resume.enter, sorted(run.checkpoint.outputs)
        recorded = await local.call(jobs.BEGIN, begin, "check the input")
        _require_known(recorded["host"]["format"])
        begun = _read(recorded)
        run.checkpoint.format = max(run.checkpoint.format, begun.host.format)
        if not resume:
            starting.adopt(run, begun, problem or begun.problem)
        elif begun.problem:
            transitions.end(run, "failed", begun.problem)
        elif resume.enter:
            run.plan = begun.plan or run.plan
            starting.start_at(run, resume.enter)
        elif resume.revived:
            run.checkpoint.working_since = None
            if run.checkpoint.past == LOST:
                run.record(events.Degraded(how="its history is lost, because it was recovered from mail"))
                past.begin(run)
            run.record(events.Revived(at=run.clock()), next(iter(run.visits()), None))
            if run.status == "parked":
                signals.retry(run)
            children.look_again(run)
        return begun
