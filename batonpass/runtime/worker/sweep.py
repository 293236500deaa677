"""The chore that brings SQL and Temporal into line."""

import random
import time
from collections.abc import Collection
from contextlib import suppress

from temporalio.client import Client
from temporalio.service import RPCError

from batonpass.chores import forever
from batonpass.errors import SetupError
from batonpass.memory.erasure import purge_histories
from batonpass.protocol import jobs
from batonpass.runtime import deciding, held_letters
from batonpass.runtime.cancelling import call_off, withdraw_calls
from batonpass.runtime.worker.survey import TEMPORAL_FACT, Survey, identity
from batonpass.store import audiences, carriers, dead_letters, facts, family, records
from batonpass.store.database import Database

FOREIGN = (
    "This store's runs are in another Temporal. "
    "Set TEMPORAL_ADDRESS and TEMPORAL_NAMESPACE to that one. "
    "If it is gone for good, run `batonpass dead-letters adopt`."
)


async def adopt(
    temporal: Client, database: Database, queue: str, *, overwrite: bool = True
) -> None:
    """Makes a Temporal the store's own."""
    await database.write(
        facts.put, TEMPORAL_FACT + queue, await identity(temporal), overwrite=overwrite
    )


async def withdraw_unwanted_calls(temporal: Client, database: Database, queue: str) -> None:
    await withdraw_calls(temporal, database, await database.read(carriers.unwanted, queue))


async def keep_sweeping(
    temporal: Client, database: Database, queue: str, names: Collection[str], every: float
) -> None:
    since = 0.0

    async def once() -> None:
        nonlocal since
        started = time.time()
        await purge_histories(temporal, database)
        survey = await sweep(temporal, database, queue, names, since=since)
        if survey.elsewhere:
            raise SetupError(FOREIGN)
        await adopt(temporal, database, queue)  # No open run is anywhere else.
        await deciding.resend(temporal, database, queue)
        await held_letters.release(temporal, database)
        since = started - 300  # Temporal's lists lag.

    # People are waiting on undelivered decisions, so those do not wait for the first sweep.
    with suppress(SetupError):
        await deciding.resend(temporal, database, queue)
    await forever("the sweep", once, every, after=every * random.uniform(0.5, 1))


async def sweep(
    temporal: Client, database: Database, queue: str, names: Collection[str], *, since: float = 0
) -> Survey:
    await database.write(audiences.catch_up, since)
    survey = await Survey(temporal, database, queue, names).take(since)
    for finding in survey.findings:
        await database.write(dead_letters.record, finding)
        run = await database.read(records.find_run, finding.key)
        if run and run.parent:
            with suppress(RPCError):
                await temporal.get_workflow_handle(run.parent).signal(jobs.CHILD_CHANGED)
    await call_off(temporal, database, await database.read(family.unwanted, queue))
    await withdraw_unwanted_calls(temporal, database, queue)
    for found in survey.out_of_step:
        with suppress(RPCError):  # The execution has ended since.
            handle = temporal.get_workflow_handle(found.id, run_id=found.run_id)
            await handle.signal(jobs.SYNC, True)  # True: also recall decisions from SQL.
    return survey
