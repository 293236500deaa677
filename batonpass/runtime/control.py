"""Calls to Temporal on behalf of a run, from a client or from its parent."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from temporalio.client import (
    Client,
    WorkflowExecution,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHandle,
)
from temporalio.common import Priority, WorkflowIDReusePolicy as IdReuse
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError, RPCStatusCode

from batonpass.errors import NotFoundError, RefusedError
from batonpass.machine.engine.run import is_live
from batonpass.protocol.jobs import RESUME_BYTES, Resume
from batonpass.protocol.threads import FROM_USER
from batonpass.protocol.values import Json, size
from batonpass.runtime.payloads import raw
from batonpass.runtime.priority import priority_of
from batonpass.stack.discovery import key_refusal, unreachable
from batonpass.store import dead_letters, records
from batonpass.store.blobs import BlobStore
from batonpass.store.database import Database, DatabaseAwayError
from batonpass.store.dead_letters import Unseen

STUCK_ATTEMPTS = 3
_UNREACHABLE = (
    RPCStatusCode.UNAVAILABLE,
    RPCStatusCode.DEADLINE_EXCEEDED,
    RPCStatusCode.CANCELLED,
    RPCStatusCode.UNKNOWN,
)


class EndedError(RefusedError):
    """The run is no longer open."""


@asynccontextmanager
async def reaching(temporal: Client, run: str) -> AsyncIterator[None]:
    """Turns Temporal's errors into ours."""
    address = temporal.service_client.config.target_host
    try:
        yield
    except RPCError as error:
        if error.status in _UNREACHABLE or key_refusal(address, error):
            raise unreachable(address, error) from None
        if error.status != RPCStatusCode.NOT_FOUND:
            raise RefusedError(f"Temporal refused: {error.message}") from None
        if "already completed" in error.message:
            raise EndedError(f"The run {run!r} has ended.") from None
        raise NotFoundError(f"There is no run {run!r} in Temporal.") from None
    except RuntimeError as error:
        if "connect" not in str(error):
            raise
        raise unreachable(address, error) from None


async def handle_for(temporal: Client, database: Database, run: str) -> WorkflowHandle[Any, Any]:
    """The handle of a run's workflow. Raises `EndedError` if the store says that it has ended.

    An ended run's workflow id may have passed to another run, which must not get what was meant for
    this one.
    """
    info = await database.read(records.find_run, run)
    if info and not info.open:
        raise EndedError(f"The run {run!r} has ended ({info.status}).")
    return temporal.get_workflow_handle(info.id if info else run)


async def closed(temporal: Client, id: str, execution: str) -> None:
    """Waits a while for an execution to close. The store hears of its end before Temporal does."""
    with suppress(WorkflowFailureError, RPCError, TimeoutError):
        handle = temporal.get_workflow_handle(id, run_id=execution)
        await asyncio.wait_for(handle.result(follow_runs=False), 10)


async def start_from(
    temporal: Client,
    database: Database,
    pipeline: str,
    how: Resume | Json,
    *,
    id: str,
    task_queue: str,
    only_once: bool = False,
) -> str:
    """Starts a workflow from a checkpoint, or else from its input, and returns its execution."""
    began = time.time()
    reuse = IdReuse.REJECT_DUPLICATE if only_once else IdReuse.ALLOW_DUPLICATE
    payloads = how.payloads() if isinstance(how, Resume) else [how]
    sent = payloads
    if isinstance(how, Resume) and size(payloads) > RESUME_BYTES:
        store = BlobStore(database, how.checkpoint.user, how.checkpoint.began or began)
        sent = how.paged(await store.stash_pages(how.data())).payloads()
    async with reaching(temporal, id):
        try:
            handle = await temporal.start_workflow(
                pipeline,
                args=list(map(raw, sent)),
                id=id,
                task_queue=task_queue,
                id_reuse_policy=reuse,
                priority=_priority(how),
            )
        except WorkflowAlreadyStartedError:
            raise RefusedError(
                f"Temporal is still running a workflow with the id {id!r}."
            ) from None
    execution = handle.first_execution_run_id or ""
    is_new_run = not (isinstance(how, Resume) and how.checkpoint.key)
    if is_new_run:
        unseen = Unseen.started_with(payloads, execution, id, pipeline, task_queue, began)
        await expect(database, unseen)
    return execution


def _priority(how: Resume | Json) -> Priority:
    if not isinstance(how, Resume):
        return Priority.default
    return priority_of(how.checkpoint.user, is_live=is_live(how.plan, how.checkpoint))


async def expect(database: Database, run: Unseen) -> None:
    """Gives a run its row as soon as it is started, before any worker has seen it.

    If the database is away, the run's first commit or a sweep will add the row.
    """
    with suppress(DatabaseAwayError):
        await database.write_lightly(lambda connection: dead_letters.expect(connection, run))


async def describe(
    temporal: Client, id: str, execution: str | None = None
) -> WorkflowExecutionDescription | None:
    try:
        return await temporal.get_workflow_handle(id, run_id=execution).describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None


def is_running(found: WorkflowExecution | None) -> bool:
    return found is not None and found.status == WorkflowExecutionStatus.RUNNING


def is_stuck(found: WorkflowExecutionDescription) -> bool:
    return found.raw_description.pending_workflow_task.attempt >= STUCK_ATTEMPTS


async def stored_message(store: BlobStore, message: dict[str, Json]) -> dict[str, Json]:
    """Stores a message, and returns the payload of the signal `STORED_MESSAGE` for it.

    Sent whole, a few dozen large messages would fill a history.
    """
    envelope = {name: message[name] for name in ("id", FROM_USER) if name in message}
    return envelope | {"pages": await store.stash_pages(message)}
