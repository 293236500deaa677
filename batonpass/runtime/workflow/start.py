"""How a workflow execution gets its run: from new input, or from a checkpoint."""

from contextlib import suppress
from weakref import WeakValueDictionary

from pydantic import ValidationError
from temporalio import workflow
from temporalio.common import SearchAttributeKey

from batonpass.errors import RefusedError
from batonpass.machine.engine import reviews, starting, thread, transitions
from batonpass.machine.engine.run import Run
from batonpass.protocol import jobs
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.formats import FORMAT
from batonpass.protocol.plan import NO_PLAN, Plan
from batonpass.protocol.values import Json, bad_name, pick
from batonpass.runtime.workflow.local import LocalActivities
from batonpass.runtime.workflow.sizes import Sizes

_SCHEDULED = SearchAttributeKey.for_datetime("TemporalScheduledStartTime")
_PLANS: WeakValueDictionary[str, Plan] = WeakValueDictionary()


def _require_known(format: Json) -> None:
    """Raises for a format that is newer than this worker's.

    That fails only the workflow task, so that during an upgrade a newer worker takes it.
    """
    if isinstance(format, int) and format > FORMAT:
        raise RuntimeError(
            f"This run has format {format}, and this worker reads up to {FORMAT}. "
            "Upgrade batonpass."
        )


def _due() -> float | None:
    """When the schedule's slot was, or the mail was sent, for which this run was started."""
    if slot := workflow.info().typed_search_attributes.get(_SCHEDULED):
        return slot.timestamp()
    due = workflow.memo_value(jobs.DUE_MEMO, None)
    return due if isinstance(due, float) else None


def _opening_message_id() -> str | None:
    id = workflow.memo_value(jobs.OPENING_MEMO, None)
    return None if bad_name(id) else id


def _read_begun(recorded: dict[str, Json]) -> jobs.Begun:
    """Parses a `Begun`, with one copy of its plan for all runs.

    A plan never changes once it is recorded, so sharing it affects no command.
    """
    digest = recorded.get("plan_digest")
    if digest is None:
        return jobs.Begun.model_validate(recorded)
    plan = _PLANS.get(digest) or Plan.model_validate(recorded["plan"])
    _PLANS[digest] = plan
    return jobs.Begun.model_validate(recorded | {"plan": plan})


class Start:
    """Makes an execution's `run` from its payloads.

    The run exists at once, since signals can arrive before the first activity has finished.
    """

    def __init__(self, payloads: tuple[Json, ...]) -> None:
        self._payloads = payloads
        self._resume: jobs.Resume | None = None
        if len(payloads) == 2 and payloads[0] == jobs.RESUME:
            _require_known(pick(payloads[1], ["checkpoint", "format"]))
            with suppress(ValidationError):
                self._resume = jobs.Resume.model_validate(payloads[1])
        if self._resume:
            plan = self._resume.plan
            checkpoint = self._resume.checkpoint
        else:
            plan = NO_PLAN
            checkpoint = Checkpoint(
                format=1, key="", pipeline=workflow.info().workflow_type, user="", began=0
            )
        self.run = Run(
            plan, self._with_key(checkpoint), clock=workflow.time, seed=workflow.random_seed
        )
        # False until a checkpoint that was too large to send has been fetched.
        self.loaded = not (self._resume and self._resume.pages)

    @property
    def unheard(self) -> list[jobs.Unheard]:
        return self._resume.unheard if self._resume else []

    def _with_key(self, checkpoint: Checkpoint) -> Checkpoint:
        if not checkpoint.key:
            # Cron and Temporal's own retries share a first run id, but each is a run of its own.
            info = workflow.info()
            is_repeat = info.continued_run_id is not None and not self._resume
            if is_repeat:
                checkpoint.key = info.original_execution_run_id
            else:
                checkpoint.key = info.first_execution_run_id
            checkpoint.began = info.workflow_start_time.timestamp()
        return checkpoint

    async def begin(self, local: LocalActivities, sizes: Sizes) -> jobs.Begun:
        if self._resume and self._resume.pages:
            self._resume = jobs.Resume.model_validate(await sizes.fetch(self._resume.pages))
            self.run.plan = self._resume.plan
            self.run.checkpoint = self._with_key(self._resume.checkpoint)
            self.loaded = True
        if self._resume is None:
            return await self._begin_new(local, self._payloads)
        if self._resume.input is not None:
            return await self._begin_new(local, (self._resume.input,))
        return await self._begin_resumed(local, self._resume)

    async def _begin_new(self, local: LocalActivities, payloads: tuple[Json, ...]) -> jobs.Begun:
        checkpoint = self.run.checkpoint
        problem = None
        begin = jobs.Begin(pipeline=checkpoint.pipeline, began=checkpoint.began, due=_due())
        try:
            begin.input = reviews.one_object(payloads)
        except RefusedError as refusal:
            problem = str(refusal)
        begun = await self._ask_worker(local, begin)
        starting.adopt(self.run, begun, problem or begun.problem, _opening_message_id())
        return begun

    async def _begin_resumed(self, local: LocalActivities, resume: jobs.Resume) -> jobs.Begun:
        run = self.run
        begin = jobs.Begin(
            pipeline=run.checkpoint.pipeline, began=run.checkpoint.began, resuming=True
        )
        if resume.enter:
            begin.enter = resume.enter
            begin.outputs = sorted(run.checkpoint.outputs)
        begun = await self._ask_worker(local, begin)
        if begun.problem:
            transitions.end(run, "failed", begun.problem)
        elif resume.enter:
            run.plan = begun.plan or run.plan
            starting.start_at(run, resume.enter, resume.entries)
        elif resume.revived:
            starting.revive(run, resume.progress)
        elif resume.upgraded_from:
            starting.after_upgrade(run, resume.upgraded_from)
        else:
            thread.catch_up(run)
        return begun

    async def _ask_worker(self, local: LocalActivities, begin: jobs.Begin) -> jobs.Begun:
        recorded = await local.call(jobs.BEGIN, begin, "check the input")
        _require_known(recorded["host"]["format"])
        begun = _read_begun(recorded)
        self.run.checkpoint.format = max(self.run.checkpoint.format, begun.host.format)
        return begun
