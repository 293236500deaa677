"""The activities that a run has under way: starting them, and giving the engine their results."""

import asyncio
from collections.abc import Callable

from batonpass.machine.engine import results
from batonpass.machine.engine.run import Run
from batonpass.protocol import jobs
from batonpass.protocol.outcomes import Failed, Outcome, Progress
from batonpass.protocol.values import Json
from batonpass.protocol.visits import Visit
from batonpass.runtime.workflow import dispatch
from batonpass.runtime.workflow.inline import InlineCalls
from batonpass.runtime.workflow.local import LocalActivities
from batonpass.runtime.workflow.recorder import Recorder
from batonpass.runtime.workflow.sizes import Sizes


class Steps:
    def __init__(
        self,
        run: Run,
        local: LocalActivities,
        sizes: Sizes,
        recorder: Recorder,
        on_end: Callable[[], None],
    ) -> None:
        self._run = run
        self._local = local
        self._sizes = sizes
        self._recorder = recorder
        self._on_end = on_end
        self._has_met_a_queue = False  # A job with an enclosed commit has found no free worker.
        self.inline = InlineCalls(run, local, sizes)
        self.working: dict[str, asyncio.Task[None]] = {}  # By visit.

    def raise_faults(self) -> None:
        """Raises any step's exception, since a fault in workflow code must fail the task."""
        for task in self.working.values():
            if task.done():
                task.result()

    def cancel_dropped(self) -> None:
        """Cancels the activities that the run does not await."""
        run = self._run
        if run.checkpoint.ending:
            run.stopped.clear()
        else:
            run.stopped &= self.working.keys()
        for id in sorted(id for id in self.working if not run.awaits(id)):
            self.working.pop(id).cancel()

    def can_enclose(self, ready: list[Visit]) -> bool:
        """Whether one job is about to be sent, alone, and is likely to begin at once."""
        if self.working or len(ready) != 1 or self._has_met_a_queue:
            return False
        return dispatch.is_remote(self._run, ready[0])

    def start(self, ready: list[Visit], host: jobs.Host, enclosed: Json) -> None:
        for visit in self._sizes.startable(ready, len(self.working)):
            self.working[visit.id] = asyncio.create_task(self._work(visit, host, enclosed))

    async def _work(self, visit: Visit, host: jobs.Host, enclosed: Json) -> None:
        try:
            if visit.id in self._run.checkpoint.active:
                job = dispatch.job_for(self._run, visit)
                job.commit = enclosed
                job.leeway = self.inline.begin(visit)
                result = await dispatch.perform(
                    self._run, visit, job, host, self._local, self._sizes
                )
                await self._take_result(visit, job, result)
            self.working.pop(visit.id, None)
        finally:
            self._on_end()

    async def _take_result(
        self, visit: Visit, job: jobs.Assignment, result: Outcome | Progress
    ) -> None:
        if job.commit:
            self._recorder.confirm(job.commit, result.stored_events)
            result.stored_events = 0  # An outcome may be kept in the checkpoint.
        if isinstance(result, Failed) and result.cause == dispatch.WORKERS_BUSY:
            self._has_met_a_queue = True
        if isinstance(result, Progress) or job.leeway:
            await self.inline.end(visit, result)
        elif visit.id in self._run.checkpoint.active:
            results.settle(self._run, visit, result)
        elif visit.id in self._run.stopped:
            results.charge(self._run, visit, result)
