"""Retrying or discarding a dead letter, in Temporal and in the store."""

import time
from contextlib import suppress

from pydantic import ValidationError
from temporalio.api.common.v1 import Payloads
from temporalio.client import Client

from batonpass.errors import NotFoundError, RefusedError, SetupError
from batonpass.machine.engine.signals import IN_THREAD
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.formats import FORMAT, format_of
from batonpass.protocol.jobs import (
    DISCARD,
    INLINE_MESSAGE_BYTES,
    RESUME,
    STORED_MESSAGE,
    UPGRADE,
    Resume,
    Unheard,
    history_length,
)
from batonpass.protocol.plan import NO_PLAN
from batonpass.protocol.values import Json, size
from batonpass.runtime import histories
from batonpass.runtime.cancelling import call_off
from batonpass.runtime.control import EndedError, describe, reaching, start_from, stored_message
from batonpass.runtime.histories import ExecutionHistory, Signal
from batonpass.store import dead_letters, family, progress, records, restores
from batonpass.store.blobs import BlobStore
from batonpass.store.database import Database
from batonpass.store.records import RunInfo, StoredRun

_FROM_PEOPLE = ("message", STORED_MESSAGE, "review", UPGRADE, *IN_THREAD)


async def retry(temporal: Client, database: Database, run: RunInfo) -> None:
    """Resumes a dead letter: by a signal if it is parked, and else in a new execution.

    A run that was cancelled before it could hear so ends as cancelled.
    """
    row = await database.read(records.stored_run, run.key)
    start = None
    if run.cause and not row.checkpoint:
        start = await _first_start(temporal, database, run, row)
    if await _signal_or_close(temporal, database, run, "retry"):
        return
    row = await database.read(records.stored_run, run.key)
    async with reaching(temporal, run.id):
        lost = await _since_the_checkpoint(temporal, run, row)
    has_cancel = any(history.cancelled_at for history in lost)
    if has_cancel or await database.read(family.is_called_off, run.key):
        await call_off(temporal, database, [run.key])
        return
    for history in lost:
        # Temporal knows of more than SQL has, so the database must have been restored.
        if history.finished or await history.events_stored(temporal) > row.events:
            await database.write(restores.notice, run.started_at.timestamp())
    unheard = await _unheard(temporal, _blobs_of(database, run), row, lost)
    if row.checkpoint:
        start = Resume(plan=row.plan, checkpoint=row.checkpoint, revived=True)
        start.progress = await database.read(progress.beyond, start.checkpoint)
    assert start is not None
    start.checkpoint.format = FORMAT  # An older worker would drop what is unheard.
    start.unheard = unheard
    how = start if unheard or start.input is None else start.input
    execution = await start_from(
        temporal, database, run.pipeline, how, id=run.id, task_queue=row.task_queue
    )
    if row.checkpoint:
        await database.write(dead_letters.revive, run.key, execution, time.time())
    else:
        await database.write(dead_letters.dismiss, run.key, f"{run.reason} It was started afresh.")


async def discard(temporal: Client, database: Database, run: RunInfo) -> None:
    if not await _signal_or_close(temporal, database, run, DISCARD):
        reason = f"Discarded after {run.cause}: {run.reason}"
        await database.write(dead_letters.dismiss, run.key, reason)
        await call_off(temporal, database, [run.key])  # Only its children and its calls are left.


def _blobs_of(database: Database, run: RunInfo) -> BlobStore:
    return BlobStore(database, run.user, run.started_at.timestamp())


async def _first_start(
    temporal: Client, database: Database, run: RunInfo, row: StoredRun
) -> Resume:
    """How to start again a run that no worker saw.

    SQL has an ordinary run's input. That of a child or a rerun is only in Temporal.
    """
    if row.unread_input is not None:
        blank = Checkpoint(format=FORMAT, key="", pipeline=run.pipeline, user=run.user, began=0)
        return Resume(plan=NO_PLAN, checkpoint=blank, input=row.unread_input)
    async with reaching(temporal, run.id):
        history = await histories.read(temporal, run.id, row.executions[0])
    if resume := await _resume_in(temporal, _blobs_of(database, run), history):
        return resume
    raise RefusedError(
        f"The input of {run.id!r} could not be read, so it cannot be retried. Start it anew."
    )


async def _since_the_checkpoint(
    temporal: Client, run: RunInfo, row: StoredRun
) -> list[ExecutionHistory]:
    """The histories of SQL's current execution, and of later ones that never committed."""
    found = []
    executions = []
    execution: str | None = row.executions[-1]
    while execution is not None:
        history = await histories.read(temporal, run.id, execution)
        found.append(history)
        executions.append(execution)
        execution = history.following or None
    latest = await describe(temporal, run.id)
    if latest and latest.run_id not in executions:
        is_same_run = latest.raw_info.first_run_id in (run.key, *row.executions)
        if is_same_run:
            found.append(await histories.read(temporal, run.id, latest.run_id))
    return found


async def _unheard(
    temporal: Client, store: BlobStore, row: StoredRun, lost: list[ExecutionHistory]
) -> list[Unheard]:
    """The messages and decisions that Temporal accepted, and that the checkpoint lacks."""
    current, *later = lost
    resume = await _resume_in(temporal, store, current)
    inherited = resume.unheard if resume else []  # From an earlier retry.
    signals = current.signals
    seen = history_length(row.position)  # The last event that the checkpoint knows of.
    if row.checkpoint and not format_of(row.checkpoint.format).orders_arrivals:
        # Such a checkpoint's `unchecked` counts only messages.
        signals = [signal for signal in signals if signal.name == "message" or signal.event > seen]
    arrived = 0
    if seen:
        arrived = len(inherited) + sum(signal.event <= seen for signal in signals)
    unchecked = row.checkpoint.unchecked if row.checkpoint else 0
    heard = max(arrived - unchecked, 0)  # The inherited signals come first among these.
    signals = signals[max(heard - len(inherited), 0) :]
    for history in later:  # What a reset copied or sent again is in the history that it came from.
        signals += [
            signal for signal in history.signals if signal.at and signal.event > history.reset_at
        ]
    fresh = [
        await _as_unheard(temporal, store, signal)
        for signal in signals
        if signal.name in _FROM_PEOPLE
    ]
    return inherited[heard:] + fresh


async def _resume_in(
    temporal: Client, store: BlobStore, history: ExecutionHistory
) -> Resume | None:
    """The `Resume` with which an execution was started, if it was started with one."""
    payloads = await _decoded(temporal, history.input)
    if len(payloads) != 2 or payloads[0] != RESUME:
        return None
    try:
        resume = Resume.model_validate(payloads[1])
        if resume.pages:
            return Resume.model_validate(await store.load_pages(resume.pages))
        return resume
    except ValidationError:
        return None


async def _as_unheard(temporal: Client, store: BlobStore, signal: Signal) -> Unheard:
    """A signal in a form that fits in the next execution's input. A large message goes to SQL."""
    payloads = await _decoded(temporal, signal.payloads)
    match payloads:
        case [dict(message)] if signal.name == "message" and size(message) > INLINE_MESSAGE_BYTES:
            reference = await stored_message(store, message)
            return Unheard(signal=STORED_MESSAGE, payloads=[reference], at=signal.at)
    return Unheard(signal=signal.name, payloads=payloads, at=signal.at)


async def _decoded(temporal: Client, payloads: Payloads) -> list[Json]:
    """The payloads' values, or none if they are not JSON.

    The run then refuses the signal, as it would have.
    """
    try:
        found = await temporal.data_converter.decode(payloads.payloads)
        size(found)  # Raises for what is not JSON.
    except (SetupError, RuntimeError, KeyError, TypeError, RecursionError):
        return []
    return found


async def _signal_or_close(temporal: Client, database: Database, run: RunInfo, signal: str) -> bool:
    """Signals a parked run and returns True.

    Any other dead letter is closed, in Temporal and in the store.
    """
    if run.cause is None:
        raise RefusedError(f"The run {run.id!r} is not a dead letter; its status is {run.status}.")
    if run.open:
        execution = (await database.read(records.stored_run, run.key)).executions[-1]
        handle = temporal.get_workflow_handle(run.id, run_id=execution)
        with suppress(NotFoundError):
            async with reaching(temporal, run.id):
                # The run may have been reset, or have continued as new, since its last commit.
                first = (await handle.describe()).raw_info.first_run_id
            latest = temporal.get_workflow_handle(run.id, first_execution_run_id=first)
            with suppress(EndedError):
                async with reaching(temporal, run.id):
                    if run.status == "parked":
                        await latest.signal(signal)
                        return True
                    await latest.terminate(reason="Its workflow task kept failing.")
        await database.write(
            dead_letters.record,
            dead_letters.Diagnosis(run.key, execution, "terminated", run.reason),
        )
    return False
