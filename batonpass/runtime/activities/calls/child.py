"""The invoker for a child pipeline.

The child's id comes from the effect's key, so it starts only once.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace

from temporalio import activity

from batonpass.errors import InputError, RefusedError, SetupError
from batonpass.machine.codec import ALL
from batonpass.machine.engine import views
from batonpass.machine.engine.run import INLINE_BYTES
from batonpass.protocol.checkpoint import Checkpoint, Parent, Rounds
from batonpass.protocol.formats import FORMAT
from batonpass.protocol.jobs import Job, Resume
from batonpass.protocol.outcomes import (
    NO_USAGE,
    ChildRunning,
    Failed,
    Usage,
    Withheld,
    failed,
    waiting,
)
from batonpass.protocol.past import LOST, Lineage
from batonpass.protocol.results import Unchecked
from batonpass.protocol.values import Json, clip, digest
from batonpass.runtime import cancelling, control, revival
from batonpass.runtime.activities.begin import groups
from batonpass.runtime.activities.calls import keys, wanted
from batonpass.runtime.activities.calls.invokers import Invoker
from batonpass.runtime.activities.calls.results import (
    HandedOver,
    InDoubt,
    Raised,
    Result,
    Returned,
    Unfinished,
)
from batonpass.runtime.activities.code import CodeError
from batonpass.store import family, records
from batonpass.store.claims import Effect, LedgerEntry
from batonpass.store.records import RunInfo, StoredRun

_NOTICE_SECONDS = 10


def input_of_child(job: Job, arguments: dict[str, Json]) -> dict[str, Json]:
    given = dict(arguments if job.step.kind == "tool" else arguments["input"])
    if "user" in given:
        given["user"] = job.run.user
    return given


@dataclass
class ChildInvoker(Invoker):
    id: str | None = None

    @property
    def has_effect(self) -> bool:
        """Always true: the ledger must know the child, so that a reset finds it again."""
        return True

    @property
    def _name(self) -> str:
        return self.context.step.child or ""

    @property
    def _input(self) -> dict[str, Json]:
        return input_of_child(self.context.job, self.arguments.written)

    def _id_for(self, *key: Json) -> str:
        return f"{self._name[:100]}-{digest(*key)[:20]}"

    async def follow(self) -> Result | None:
        visit = self.context.job.visit
        if visit.given:
            return None
        id: str | None
        if self.id:
            id = self.id
        elif visit.child:
            id = visit.child.run
        else:
            id = await self._started_by_position()
        if id is None:
            return None
        try:
            return await self._status_of(id)
        except SetupError as error:
            return Unfinished(waiting("service_unavailable", str(error), 2))

    async def _started_by_position(self) -> str | None:
        """The id of a child that release 0.2.0 started, which it made from the visit's id.

        A run that is reset to its start may meet such a child.
        """
        job = self.context.job
        call = job.visit.call
        if job.visit.serial and (call.override or call.round):
            return None
        visits = keys.positions(self.context) if job.visit.serial else [job.visit.id]
        ids = [self._id_for(job.run.key, visit, call.override) for visit in visits]
        return await self.context.services.database.read(family.first_of, ids, digest(self._input))

    def adjust(self, effect: Effect) -> Effect:
        """Makes starting the child safe to repeat, since the child guards its own effects."""
        call = effect.call
        if not isinstance(call, str):
            call = replace(call, idempotent=True)
        terms = replace(effect.terms, idempotent=True, unrecorded=False, seconds=0)
        return replace(effect, call=call, terms=terms)

    @asynccontextmanager
    async def ready(self) -> AsyncIterator[None]:
        if self._name not in self.context.services.plans:
            raise CodeError(
                "code_missing",
                f"This run needs the pipeline {self._name!r}, which the worker lacks.",
            )
        yield

    async def call(self, ledger_entry: LedgerEntry | None) -> Result:
        job = self.context.job
        database = self.context.services.database
        rounds = None
        if job.visit.serial:
            round = keys.round_of(job, is_repeatable=self.calling.effect != "unrepeatable")
            rounds = Rounds(key=keys.idempotency_key(job, ledger_entry))
            if round:
                rounds.round = digest(round)
                rounds.notes = self.running.notes
            id = self._id_for(rounds.key, rounds.round)
        else:
            id = self._id_for(job.run.key, job.visit.id, job.visit.call.override)
        if run := await database.read(records.find_run, id):
            await database.write(family.hand_to, run.key, job.visit.id)
        elif failure := await self._start(id, rounds):
            return Raised(failure)
        self.id = id
        return HandedOver()

    async def _start(self, id: str, rounds: Rounds | None) -> Failed | None:
        context = self.context
        job = context.job
        info = activity.info()
        temporal = activity.client()
        database = context.services.database
        plan = context.services.plans[self._name]
        try:
            reviewers = groups(plan, context.code.find(plan.input.name), self._input)
        except InputError as error:
            return failed("task_refused", f"The input does not fit {self._name}: {error}")
        parent = self._as_parent(rounds)
        checkpoint = Checkpoint(
            format=FORMAT,
            key="",
            pipeline=self._name,
            user=job.run.user,
            began=0,
            input=await context.blobs.stash(self._input, INLINE_BYTES),
            input_digest=digest(self._input),
            groups=reviewers,
            parent=parent,
            rehearsal=job.run.rehearsal,
            recovered=await keys.ledger_may_lack_effects(context),
        )
        resume = Resume(plan=plan, checkpoint=checkpoint, enter=plan.start)
        try:
            key = await control.start_from(
                temporal,
                database,
                self._name,
                resume,
                id=id,
                task_queue=info.task_queue,
                only_once=True,
            )
        except RefusedError:  # An earlier attempt has started the child.
            return None
        except SetupError as error:
            return waiting("service_unavailable", str(error), 2)
        # The parent may have called off its children before this one had started.
        if await wanted.was_withdrawn(database, job.run.key):
            await cancelling.call_off(temporal, database, [key])
        return None

    def _as_parent(self, rounds: Rounds | None) -> Parent:
        """What the child is told of this run."""
        job = self.context.job
        plan = self.context.plan
        parent = Parent(
            id=activity.info().workflow_id or "",
            key=job.run.key,
            visit=job.visit.id,
            budget=job.budget,
            rounds=rounds,
        )
        parent.conversation = job.run.conversation or job.run.key
        parent.span = job.span
        parent.is_live = job.run.is_live
        if plan.traces:
            parent.lineage = Lineage(plan=plan.digest, past=job.past or LOST)
        return parent

    async def _status_of(self, id: str) -> Result | None:
        database = self.context.services.database
        visit = self.context.job.visit
        run = await database.read(records.find_run, id)
        if run and run.cause and visit.call.child_retried:
            run = await self._retry(run)
        if run is None:
            return await self._unrecorded(id)
        stored = await database.read(records.stored_run, run.key)
        checkpoint = stored.checkpoint
        if checkpoint and not visit.child and checkpoint.input_digest != digest(self._input):
            return InDoubt(f"This was started before as {id}, with other input.")
        usage = checkpoint.total_usage if checkpoint else NO_USAGE
        if checkpoint and visit.child and visit.child.run == id:
            usage -= visit.child.usage
        if run.cause:
            failure = failed(run.cause, clip(f"Its child {id} has stopped. {run.reason}", 2000))
            return Unfinished(
                ChildRunning(kind="pending", run=id, status="parked", failure=failure, usage=usage)
            )
        if run.open:
            running = {"kind": "pending", "run": id, "status": run.status, "usage": usage}
            return Unfinished(ChildRunning.model_validate(running))
        return await self._ending(run, stored, usage)

    async def _unrecorded(self, id: str) -> Result | None:
        """The status of a child that SQL lacks, or None if a person has said to start another.

        After a restore, SQL may lack a child that has ended.
        """
        temporal = activity.client()
        async with control.reaching(temporal, id):
            if control.is_running(await control.describe(temporal, id)):
                return Unfinished(ChildRunning(kind="pending", run=id, status="running"))
        if self.context.job.visit.call.override and self.id is None:
            return None
        return InDoubt(
            f"This was started before as {id}, and the database does not know how that ended."
        )

    async def _ending(self, run: RunInfo, stored: StoredRun, usage: Usage) -> Result:
        if run.status != "done":
            reason = clip(f"Its child {run.id} ended as {run.status}. {run.reason}".strip(), 2000)
            return Unfinished(failed("child_failed", reason).model_copy(update={"usage": usage}))
        if stored.checkpoint is None:
            return Unfinished(
                failed("data_missing", f"Its child {run.id} is done, but has been pruned.")
            )
        if stored.checkpoint.ending and stored.checkpoint.ending.withheld:
            return Unfinished(Withheld(kind="withheld", usage=usage))
        result = views.result_of(stored.plan, stored.checkpoint)
        output = await self.context.blobs.load(result, secrets=True)
        degraded = None
        if states := sorted(stored.checkpoint.degraded):
            degraded = f"its child {run.id} was degraded in {clip(', '.join(states), 300)}"
        return Returned(Unchecked(output, ALL), usage=usage, degraded=degraded)

    async def _retry(self, run: RunInfo) -> RunInfo | None:
        """Retries a child that has stopped, and waits briefly for its record to change."""
        database = self.context.services.database
        with suppress(RefusedError):  # Somebody else has retried it.
            await revival.retry(activity.client(), database, run)
        with suppress(TimeoutError):
            async with asyncio.timeout(_NOTICE_SECONDS):
                while await database.read(records.find_run, run.id) == run:
                    await asyncio.sleep(0.05)
        return await database.read(records.find_run, run.id)
