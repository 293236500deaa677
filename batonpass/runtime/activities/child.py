"""Starting a child run, and looking at it. Its id comes from its parent's key and visit, so it starts only once."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass

from temporalio import activity

from batonpass.errors import InputError, RefusedError, SetupError
from batonpass.machine.engine import views
from batonpass.machine.engine.run import INLINE_BYTES
from batonpass.models.base import CallError
from batonpass.protocol.checkpoint import FORMAT, Checkpoint, Parent
from batonpass.protocol.jobs import Resume
from batonpass.protocol.outcomes import Failed, Pending, Usage, failed
from batonpass.protocol.values import Json, clip, digest
from batonpass.runtime import control, revival
from batonpass.runtime.activities.begin import groups
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import StepContext
from batonpass.runtime.activities.effects import InDoubtError
from batonpass.store import ledger, records
from batonpass.store.records import RunInfo

_NOTICE_SECONDS = 10


@dataclass(frozen=True)
class Done:
    result: Json
    usage: Usage
    degraded: str | None = None


@dataclass(frozen=True)
class Unfinished:
    outcome: Pending | Failed


async def result(context: StepContext, arguments: dict[str, Json]) -> Done | Unfinished:
    job, database = context.job, context.services.database
    if job.visit.given:
        return Done(ledger.unmistakable(await context.blobs.load(job.visit.given.value, secrets=True)), Usage())
    id = f"{(context.step.child or '')[:100]}-{digest(job.run.key, job.visit.id, job.visit.override)[:20]}"
    given = dict(arguments if context.step.kind == "tool" else arguments["input"])
    given |= {"user": job.run.user} if "user" in given else {}
    try:
        run = await database.read(records.find_run, id) or await _start(context, id, given)
        if run and run.cause and job.visit.child_retried:
            run = await _retry(context, id, given, run)
    except SetupError as error:
        raise CallError("service_unavailable", str(error), transient=True, pause=2) from None
    stored = await database.read(records.stored_run, run.key) if run else None
    if not (run and stored and (stored.checkpoint or run.cause)):
        return Unfinished(Pending(kind="pending", run=id, status="running"))
    checkpoint = stored.checkpoint
    if checkpoint and not job.visit.child and checkpoint.input_digest != digest(given):
        raise InDoubtError(f"This was started before as {id}, with other input.")
    usage = (checkpoint.total_usage if checkpoint else Usage()) - (
        job.visit.child.usage if job.visit.child else Usage()
    )
    if run.cause:
        failure = failed(run.cause, clip(f"Its child {id} has stopped. {run.reason}", 2000))
        return Unfinished(Pending(kind="pending", run=id, status="parked", failure=failure, usage=usage))
    if run.open:
        return Unfinished(Pending.model_validate({"kind": "pending", "run": id, "status": run.status, "usage": usage}))
    if run.status != "done" or not checkpoint:
        failure = failed("child_failed", clip(f"Its child {id} ended as {run.status}. {run.reason}".strip(), 2000))
        return Unfinished(failure.model_copy(update={"usage": usage}))
    output = await context.blobs.load(views.result_of(stored.plan, checkpoint), secrets=True)
    degraded = f"its child {id} was degraded in {clip(', '.join(sorted(checkpoint.degraded)), 300)}"
    return Done(ledger.as_valid(output), usage, degraded if checkpoint.degraded else None)


async def _start(context: StepContext, id: str, given: dict[str, Json], *, again: bool = False) -> RunInfo | None:
    job, services, info, name = context.job, context.services, activity.info(), context.step.child or ""
    if (plan := services.plans.get(name)) is None:
        raise CodeError("code_missing", f"This run needs the pipeline {name!r}, which the worker lacks.")
    try:
        addressed = groups(plan, context.code.find(plan.input.name), given)
    except InputError as error:
        raise CallError("task_refused", f"The input does not fit {name}: {error}", transient=False) from None
    checkpoint = Checkpoint(format=FORMAT, key="", pipeline=name, user=job.run.user, began=0, groups=addressed)
    checkpoint.input, checkpoint.input_digest = await context.blobs.stash(given, INLINE_BYTES), digest(given)
    checkpoint.parent = Parent(id=info.workflow_id or "", key=job.run.key, visit=job.visit.id, budget=job.budget)
    checkpoint.rehearsal, checkpoint.recovered = job.run.rehearsal, await context.ledger_may_lack_effects()
    resume = Resume(plan=plan, checkpoint=checkpoint, enter=plan.start)
    with suppress(RefusedError):  # An earlier attempt has started it.
        await control.start_from(
            activity.client(), services.database, name, resume, id=id, task_queue=info.task_queue, only_once=not again
        )
    return await services.database.read(records.find_run, id)


async def _retry(context: StepContext, id: str, given: dict[str, Json], run: RunInfo) -> RunInfo | None:
    database = context.services.database
    if not (await database.read(records.stored_run, run.key)).checkpoint:  # It did nothing before it was ended.
        await revival.discard(activity.client(), database, run)
        return await _start(context, id, given, again=True)
    with suppress(RefusedError):  # Somebody else has retried it.
        await revival.retry(activity.client(), database, run)
    with suppress(TimeoutError):
        async with asyncio.timeout(_NOTICE_SECONDS):
            while await database.read(records.find_run, id) == run:
                await asyncio.sleep(0.05)
    return await database.read(records.find_run, id)
