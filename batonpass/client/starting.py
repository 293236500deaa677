"""Starting a workflow under an id that an earlier run may have."""

from contextlib import suppress
from dataclasses import replace

from sqlalchemy import Connection
from temporalio.client import Client
from temporalio.common import WorkflowIDReusePolicy as IdReuse
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from batonpass.errors import RunIdTakenError
from batonpass.protocol.jobs import PIPELINE_FACT
from batonpass.protocol.values import Json, input_digest, pick
from batonpass.runtime.control import closed, describe, expect
from batonpass.runtime.priority import priority_of
from batonpass.runtime.worker.survey import first_input
from batonpass.store import erasures, facts, records
from batonpass.store.database import Database
from batonpass.store.dead_letters import Unseen

_TRIES = 3


async def start(
    temporal: Client,
    database: Database,
    run: Unseen,
    *,
    corrects: str | None,
    memo: dict[str, Json],
) -> records.StartRecord | None:
    """Starts a workflow and returns None, or else returns the run that already has the id.

    `corrects` is the key of an earlier run whose input was refused, and whose id this one takes.
    """
    reuse = IdReuse.REJECT_DUPLICATE
    is_live = await database.read(_is_live_chat, run.pipeline)
    priority = priority_of(run.user, is_live=is_live)
    if corrects:
        reuse = IdReuse.ALLOW_DUPLICATE_FAILED_ONLY
        await closed(temporal, run.id, corrects)
    for _ in range(_TRIES):
        try:
            handle = await temporal.start_workflow(
                run.pipeline,
                run.input,
                id=run.id,
                task_queue=run.task_queue,
                id_reuse_policy=reuse,
                memo=memo,
                priority=priority,
            )
        except WorkflowAlreadyStartedError:
            if earlier := await _run_with_id(temporal, database, run.id):
                return earlier
            reuse = IdReuse.ALLOW_DUPLICATE
            continue
        if corrects:
            # Otherwise the old run's failure would be read as the new one's, until that commits.
            await database.write(records.give_up_id, corrects)
        await expect(database, replace(run, key=handle.first_execution_run_id or ""))
        return None
    raise RunIdTakenError(
        f"Temporal is still deleting an earlier run with the id {run.id!r}. Try again shortly."
    )


def _is_live_chat(connection: Connection, pipeline: str) -> bool:
    """Whether the plan that a worker last saved has a live step."""
    plan = facts.get(connection, PIPELINE_FACT + pipeline)
    return bool(plan) and any(step.get("live") for step in plan["steps"].values())


async def _run_with_id(temporal: Client, database: Database, id: str) -> records.StartRecord | None:
    """Returns how the workflow with this id was started, or None if the id can be used again.

    Temporal takes a while to delete the run of an erased user, so this terminates such a run.
    """
    found = await describe(temporal, id)
    if found is None:
        return None
    try:
        pipeline, payloads = await first_input(temporal, id, found.run_id)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
    earlier = Unseen.started_with(
        payloads, found.run_id, id, pipeline, found.task_queue, found.start_time.timestamp()
    )
    if await database.read(erasures.erased_since, earlier.user, earlier.began):
        with suppress(RPCError):  # The workflow has ended already.
            handle = temporal.get_workflow_handle(id, run_id=found.run_id)
            await handle.terminate(reason="Its user was erased.")
        return None
    first = next(iter(payloads), None)
    return records.StartRecord(pipeline, pick(first, ["user"]), input_digest(first))
