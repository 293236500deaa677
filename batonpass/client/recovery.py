"""Carrying on from a stored checkpoint: retries of dead letters, and reruns."""

from uuid import uuid4

from temporalio.client import Client

from batonpass.errors import NotFoundError, RefusedError, suggest
from batonpass.machine.compile import graph
from batonpass.machine.engine import checkpoints
from batonpass.protocol import jobs
from batonpass.protocol.plan import Plan
from batonpass.runtime import revival
from batonpass.runtime.control import reaching, start_from
from batonpass.runtime.worker.survey import is_foreign
from batonpass.runtime.worker.sweep import FOREIGN, sweep
from batonpass.store import audit, facts, records, teams
from batonpass.store.checkpoints import entering
from batonpass.store.database import Database
from batonpass.store.records import RunInfo


async def dead_letter(temporal: Client, database: Database, queue: str, run: str) -> RunInfo:
    """Returns a run that is to be retried or discarded, with its status in Temporal recorded."""
    known = await database.read(records.find_run, run)
    async with reaching(temporal, run):
        if await is_foreign(temporal, database, queue):
            raise RefusedError(FOREIGN)
        if not (known and known.cause):
            served = await database.read(facts.names, jobs.PIPELINE_FACT)
            await sweep(temporal, database, queue, served)
    return await database.read(records.get_run, run)


async def retry(temporal: Client, database: Database, run: RunInfo) -> None:
    if run.cause:
        await todays_plan(database, run.pipeline)  # Raises if no worker has served the pipeline.
    await revival.retry(temporal, database, run)


async def todays_plan(database: Database, pipeline: str) -> Plan:
    """Returns the plan that a worker last saved for a pipeline."""
    saved = await database.read(facts.get, jobs.PIPELINE_FACT + pipeline)
    if saved is None:
        hint = suggest(pipeline, await database.read(facts.names, jobs.PIPELINE_FACT))
        raise NotFoundError(f"No worker has served the pipeline {pipeline!r}. {hint}")
    return Plan.model_validate(saved)


async def rerun(
    temporal: Client, database: Database, run: RunInfo, state: str, *, live: bool
) -> str:
    plan = await todays_plan(database, run.pipeline)
    states = [step.name for step in graph.states_of(plan)]
    if state not in states:
        raise NotFoundError(
            f"Today's {run.pipeline!r} has no state {state!r}. {suggest(state, states)}"
        )
    stored = await database.read(entering, run.key, state)
    if stored is None:
        raise RefusedError(
            f"The run {run.id!r} never came to {state!r}, so there is no checkpoint to start from."
        )
    if await database.read(teams.has_left, run.user, run.key):
        raise RefusedError(
            f"{run.user} has left this run's team, and a rerun would take its content out of that."
        )
    checkpoint = checkpoints.for_rerun(stored, live=live)
    if problem := graph.why_not_from(plan, state, set(checkpoint.outputs)):
        raise RefusedError(problem)
    id = f"{run.id[:150]}-rerun-{uuid4().hex[:6]}"
    resume = jobs.Resume(
        plan=plan, checkpoint=checkpoint, enter=state, entries=checkpoints.calls_left_behind(stored)
    )
    queue = (await database.read(records.stored_run, run.key)).task_queue
    await start_from(temporal, database, run.pipeline, resume, id=id, task_queue=queue)
    await database.write(audit.about_run, "reran", run.key, f"from {state}")
    return id
