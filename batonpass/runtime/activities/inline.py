"""An agent's activity when it has inline tools.

The activity makes requests and calls in turn, until something needs the workflow.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from uuid import uuid4

from sqlalchemy import Connection
from temporalio import activity

from batonpass.machine.engine import inline, results
from batonpass.machine.engine.run import Run, tool_allowance
from batonpass.protocol import jobs
from batonpass.protocol.outcomes import OUTCOME, Calls, Done, Outcome, Progress
from batonpass.protocol.visits import Visit
from batonpass.runtime.activities.attempts import Work, as_outcome
from batonpass.runtime.activities.commit import announce
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.past import Past, loaded
from batonpass.runtime.activities.services import Services
from batonpass.store import drafts, journal, progress
from batonpass.store.database import DatabaseAwayError

_TOGETHER_SECONDS = 0.02  # Calls that end within this of each other are saved in one write.


async def with_inline_calls(ask: Work, call: Work, context: StepContext) -> Outcome | Progress:
    """Asks the agent, and goes on with any inline calls that it makes.

    A repeat starts afresh. If this attempt never returns, the workflow takes its saved progress.
    """
    job = context.job
    outcome = await ask(context)
    if not (job.leeway and isinstance(outcome, Calls) and inline.opens_inline_calls(job, outcome)):
        return outcome
    run = inline.copy_for(job, context.plan, time.time)
    loop = _InlineLoop(ask, call, context, job.leeway, run, await context.past())
    return Progress(kind="progress", done=await loop.continue_from(outcome))


async def take_progress(services: Services, query: jobs.ProgressQuery) -> Progress:
    done = await services.database.write(progress.take, _key(query.run, query.id), query.run)
    return Progress(kind="progress", done=done)


def _key(run: jobs.RunRef, id: str) -> progress.ProgressKey:
    return progress.ProgressKey(run.key, activity.info().workflow_run_id or "", id)


@dataclass
class _InlineLoop:
    ask: Work
    call: Work
    first: StepContext  # Of the request that began the activity.
    leeway: jobs.Leeway
    run: Run  # A copy, which the usual engine moves.
    past: Past
    done: list[Done] = field(default_factory=list)
    _may_go_on: bool = True
    _known_entries: int = 0  # How many of the run's new entries `past` has.

    @property
    def agent(self) -> Visit:
        return self.run.checkpoint.active[self.first.job.visit.id]

    async def continue_from(self, first_calls: Calls) -> list[Done]:
        self._record(self.agent, first_calls)
        while self._may_go_on:
            visits = inline.next_work(self.run, self.agent, self.leeway.budget)
            if not visits:
                break
            if activity.is_worker_shutdown() or not await self._save(visits):
                break
            await self._extend_past()
            await self._work_on(visits)
        return self.done

    async def _work_on(self, visits: list[Visit]) -> None:
        """Runs visits concurrently. Those that end are saved while a slower call goes on."""
        async with asyncio.TaskGroup() as group:
            working = {group.create_task(self._perform(visit)): visit for visit in visits}
            while working:
                _, slower = await asyncio.wait(working, return_when=asyncio.FIRST_COMPLETED)
                if slower:
                    await asyncio.wait(slower, timeout=_TOGETHER_SECONDS)
                for task in [task for task in working if task.done()]:
                    self._record(working.pop(task), task.result())
                if working and not await self._save(list(working.values())):
                    self._may_go_on = False

    def _record(self, visit: Visit, outcome: Outcome) -> None:
        if isinstance(outcome, Calls):
            outcome.nonce = uuid4().hex
            stays_inline = inline.opens_inline_calls(self.first.job, outcome)
        else:
            stays_inline = visit is not self.agent and inline.is_plain_answer(outcome)
        self.done.append(Done(visit=visit.id, outcome=outcome))
        if stays_inline:
            # Settle the outcome as the workflow will read it back from JSON, since an event's id
            # depends on every detail.
            results.settle(self.run, visit, OUTCOME.validate_python(outcome.data()))
        else:
            self._may_go_on = False

    async def _save(self, at_work: list[Visit]) -> bool:
        """Stores the progress so far. False if the run wants no more, or the database is away."""
        run = self.run
        ref = self.first.job.run
        services = self.first.services
        running = {
            visit.id: run.step(visit).tool_name for visit in at_work if visit is not self.agent
        }
        saved = progress.Saved(
            visit=self.agent.id, done=self.done, running=running, entries=run.entries
        )
        saved.turns = self.first.job.visit.agent.turns
        key = _key(ref, self.leeway.id)
        changes = run.changes
        run.changes = []

        def write(connection: Connection) -> bool:
            is_wanted = journal.save_progress(connection, key, ref, saved, changes)
            if is_wanted and run.plan.streams:  # What a model says beside its calls is no message.
                drafts.take(connection, ref.key, saved.visit)
            return is_wanted

        with suppress(DatabaseAwayError):
            if await services.database.write_lightly(write):
                announce(services, ref, activity.info().workflow_id, changes)
                return True
        return False

    async def _extend_past(self) -> None:
        new = self.run.entries[self._known_entries :]
        self._known_entries += len(new)
        self.past = self.past.extended([await loaded(self.first.blobs, entry) for entry in new])

    async def _perform(self, visit: Visit) -> Outcome:
        try:
            context = await self._context_of(visit)
            if visit is self.agent:
                return await self.ask(context)
            return await self.call(context)
        except Exception as error:
            return as_outcome(error)

    async def _context_of(self, visit: Visit) -> StepContext:
        job = self.first.job.model_copy(update={"visit": visit})
        if visit is not self.agent:
            assert job.step.prompting is not None
            job.reads = job.step.prompting.grant.reads
            job.step = self.run.step(visit)
            job.tools = []
            job.inputs = self.leeway.inputs.get(visit.state, {})
            job.allowance = tool_allowance(job.allowance)
        context = await StepContext.load(self.first.services, job)
        context.known_past = self.past
        context.is_inline = visit is not self.agent
        return context
