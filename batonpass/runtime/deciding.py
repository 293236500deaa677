"""Bringing a decision to its run.

Temporal may deliver an update long after its sender has stopped waiting, or may lose it. So a
decision is stored before it is sent, and is sent again until a worker has answered.
"""

import asyncio
from contextlib import suppress

from temporalio.client import (
    Client,
    WorkflowUpdateFailedError,
    WorkflowUpdateRPCTimeoutOrCancelledError,
)

from batonpass.errors import NotFoundError, RefusedError, SetupError
from batonpass.protocol.values import digest
from batonpass.runtime.control import handle_for, reaching
from batonpass.store import pending
from batonpass.store.database import Database
from batonpass.store.pending import PendingDecision

_RESEND_SECONDS = 5


async def deliver(
    temporal: Client, database: Database, run: str, decision: PendingDecision
) -> None:
    """Sends a decision, and raises `RefusedError` if the run does not take it.

    Sending it twice is the same as sending it once.
    """
    try:
        async with reaching(temporal, run):
            handle = await handle_for(temporal, database, run)
            await handle.execute_update(
                "decide", decision.payload, id=digest(decision.review, decision.at)
            )
    except WorkflowUpdateFailedError as error:
        fields = next(iter(getattr(error.cause, "details", ())), None)
        raise RefusedError(getattr(error.cause, "message", str(error)), fields=fields) from None
    except WorkflowUpdateRPCTimeoutOrCancelledError:
        # The SDK makes an error of a cancellation.
        task = asyncio.current_task()
        if task and task.cancelling():
            raise asyncio.CancelledError from None
        raise TimeoutError from None


async def deliver_for_another(
    temporal: Client, database: Database, run: str, decision: PendingDecision
) -> None:
    """Delivers a stored decision whose sender may have gone.

    A refusal is kept for the review's page to show.
    """
    try:
        await deliver(temporal, database, run, decision)
    except (RefusedError, NotFoundError) as refusal:
        await database.write(pending.refuse, decision, str(refusal))
    else:
        await database.write(pending.remove, decision)


async def resend(temporal: Client, database: Database, queue: str) -> None:
    """Sends again the decisions that no worker has answered."""
    for run, decision in await database.write(pending.undelivered, queue):
        with suppress(TimeoutError, SetupError):
            async with asyncio.timeout(_RESEND_SECONDS):
                await deliver_for_another(temporal, database, run, decision)
