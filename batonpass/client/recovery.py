"""Carrying on from a stored checkpoint: retrying and discarding dead letters, and reruns."""

import time
from contextlib import suppress
from uuid import uuid4

from temporalio.client import Client
from temporalio.exceptions import WorkflowAlreadyStartedError

from batonpass.client.calls import EndedError, reaching
from batonpass.errors import NotFoundError, RefusedError, suggest
from batonpass.machine import graph
from batonpass.machine.checkpoint import Checkpoint
from batonpass.machine.plan import Plan
from batonpass.machine.values import Json
from batonpass.runtime import jobs
from batonpass.store import facts, letters, records
from batonpass.store.database import Database
from batonpass.store.records import RunInfo

_KEPT_BY_A_RERUN = {"format", "pipeline", "user", "input", "groups", "outputs", "last"}


async def retry(temporal: Client, database: Database, run: RunInfo) -> None:
    if await _tell_or_stop(temporal, database, run, "retry"):
        return
    row = await database.read(records.stored_run, run.key)
    payloads: list[Json] = [row.unread_input]
    if row.checkpoint:
        resume = jobs.Resume(plan=row.plan_data, checkpoint=row.checkpoint, revived=True)
        payloads = [jobs.RESUME, resume.data()]
    async with reaching(temporal, run.id):
        try:
            handle = await temporal.start_workflow(run.pipeline, args=payloads, id=run.id, task_queue=row.task_queue)
        except WorkflowAlreadyStartedError:
            raise RefusedError(f"A workflow with the id {run.id!r} is running. Retry when it has ended.") from None
    if row.checkpoint:
        await database.write(letters.revive, run.key, handle.first_execution_run_id or "", time.time())
    else:
        await database.write(letters.dismiss, run.key, f"{run.reason} It was started afresh.")


async def discard(temporal: Client, database: Database, run: RunInfo) -> None:
    if not await _tell_or_stop(temporal, database, run, jobs.DISCARD):
        await database.write(letters.dismiss, run.key, f"Discarded after {run.cause}: {run.reason}")


async def _tell_or_stop(temporal: Client, database: Database, run: RunInfo, signal: str) -> bool:
    """Signals a parked run and returns True. Any other dead letter is closed, in Temporal and in the store."""
    if run.cause is None:
        raise RefusedError(f"The run {run.id!r} is not a dead letter; its status is {run.status}.")
    if run.open:
        execution = (await database.read(records.stored_run, run.key)).executions[-1]
        handle = temporal.get_workflow_handle(run.id, run_id=execution)
        with suppress(NotFoundError, EndedError):
            async with reaching(temporal, run.id):
                if run.status == "parked":
                    await handle.signal(signal)
                    return True
                await handle.terminate(reason="Its workflow task kept failing.")
        await database.write(letters.close, run.key, execution, run.cause, run.reason, time.time())
    return False


async def rerun(temporal: Client, database: Database, run: RunInfo, state: str, *, live: bool) -> str:
    saved = await database.read(facts.get, jobs.PIPELINE_FACT + run.pipeline)
    if saved is None:
        raise NotFoundError(f"No worker has served the pipeline {run.pipeline!r}.")
    plan = Plan.model_validate(saved)
    if state not in (states := [step.name for step in graph.states_of(plan)]):
        raise NotFoundError(f"Today's {run.pipeline!r} has no state {state!r}. {suggest(state, states)}")
    if (stored := await database.read(records.checkpoint_entering, run.key, state)) is None:
        raise RefusedError(f"The run {run.id!r} never came to {state!r}, so there is no checkpoint to start from.")
    kept = {name: value for name, value in stored.items() if name in _KEPT_BY_A_RERUN}
    checkpoint = Checkpoint(key="", began=0, rehearsal=not live, **kept)
    if lacking := graph.lacking(plan, state, set(checkpoint.outputs)):
        raise RefusedError(f"Today's pipeline needs the output of {', '.join(lacking)}, which that checkpoint lacks.")
    id = f"{run.id[:150]}-rerun-{uuid4().hex[:6]}"
    resume = jobs.Resume(plan=plan, checkpoint=checkpoint, enter=state)
    queue = (await database.read(records.stored_run, run.key)).task_queue
    async with reaching(temporal, id):
        await temporal.start_workflow(run.pipeline, args=[jobs.RESUME, resume.data()], id=id, task_queue=queue)
    return id
