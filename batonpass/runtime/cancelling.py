"""Calling a run's work off, and asking Temporal whether it has been."""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from sqlalchemy import Row
from temporalio.api.enums.v1 import PendingActivityState
from temporalio.client import Client, WorkflowExecutionDescription
from temporalio.service import RPCError

from batonpass.runtime.control import describe, is_running
from batonpass.store import carriers, dead_letters, family, records
from batonpass.store.database import Database

_RPC_TIMEOUT = timedelta(seconds=3)
# The time allowed between writing a carrier's row and starting its workflow.
_STARTING_SECONDS = 10


async def call_off(temporal: Client, database: Database, keys: Collection[str]) -> None:
    """Cancels some runs and all that works for them.

    What Temporal does not take now, a sweep sends again.
    """
    everyone: list[str] = []
    for key in keys:
        everyone += await database.read(family.keys, key)
    for key in everyone:
        run = await database.read(records.find_run, key)
        if run and run.open:
            with suppress(RPCError):
                await temporal.get_workflow_handle(run.id).cancel(rpc_timeout=_RPC_TIMEOUT)
        await database.write(dead_letters.cancel, key)
    if everyone:
        await withdraw_calls(temporal, database, await database.read(carriers.under_way, everyone))


async def withdraw_calls(
    temporal: Client, database: Database, under_way: Iterable[Row[Any]]
) -> None:
    """Withdraws some carriers' calls. One that has begun, and has an effect, is left to finish."""
    for row in under_way:
        if await database.write(carriers.withdraw, row.id):
            continue
        with suppress(RPCError):
            handle = temporal.get_workflow_handle(row.id)
            if row.claim is None:
                await handle.cancel(rpc_timeout=_RPC_TIMEOUT)
            elif _waits_for_a_worker(await describe(temporal, row.id)):
                await handle.terminate(
                    reason="Its run no longer wants the call.", rpc_timeout=_RPC_TIMEOUT
                )
                await is_carrying(temporal, database, row.id)  # This writes the carrier off.


def _waits_for_a_worker(carrier: WorkflowExecutionDescription | None) -> bool:
    pending = carrier.raw_description.pending_activities if carrier else []
    return any(
        activity.state == PendingActivityState.PENDING_ACTIVITY_STATE_SCHEDULED
        for activity in pending
    )


async def is_carrying(temporal: Client, database: Database, carrier: str) -> bool:
    """Whether a carrier has yet to report. One that never will is written off."""
    found = await describe(temporal, carrier)
    row = await database.read(carriers.get, carrier)
    if row and row.status not in carriers.UNDER_WAY:
        return False
    is_starting = found is None and row and time.time() < row.at + _STARTING_SECONDS
    if is_running(found) or is_starting:
        return True
    await database.write(carriers.write_off, carrier, may_have_acted=not _waits_for_a_worker(found))
    return False


def has_cancel(found: WorkflowExecutionDescription | None) -> bool:
    return found is not None and found.raw_description.workflow_extended_info.cancel_requested


async def any_is_cancelled(temporal: Client, ids: Collection[str]) -> bool:
    """Whether Temporal has a cancel for any of some workflows.

    A cancel that is sent straight to Temporal reaches SQL only once a worker has acted on it.
    """
    return any([has_cancel(await describe(temporal, id)) for id in ids])
