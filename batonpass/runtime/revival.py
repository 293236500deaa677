"""Retrying or discarding a dead letter, in Temporal and in the store."""

import json
import time
from contextlib import suppress

from temporalio.api.common.v1 import Payloads, WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import SignalWorkflowExecutionRequest
from temporalio.client import Client

from batonpass.errors import NotFoundError, RefusedError
from batonpass.protocol.commits import events_stored
from batonpass.protocol.jobs import COMMIT, DISCARD, Resume, history_length
from batonpass.runtime.control import EndedError, reaching, start_from
from batonpass.store import dead_letters, records, restores
from batonpass.store.database import Database
from batonpass.store.records import RunInfo

_FINISHED = (EventType.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED, EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED)


async def retry(temporal: Client, database: Database, run: RunInfo) -> None:
    row = await database.read(records.stored_run, run.key)
    if run.cause and not row.checkpoint and row.unread_input is None:
        raise RefusedError(f"The input of {run.id!r} could not be read, so it cannot be retried. Start it anew.")
    if await _tell_or_stop(temporal, database, run, "retry"):
        return
    row = await database.read(records.stored_run, run.key)
    how = row.checkpoint and Resume(plan=row.plan, checkpoint=row.checkpoint, revived=True)
    if await _went_further(temporal, run.id, row.executions[-1], row.events):
        await database.write(restores.notice, run.started_at.timestamp())
    unchecked = row.checkpoint.unchecked if row.checkpoint else 0
    unheard = await _unheard(temporal, run.id, row.executions[-1], history_length(row.position), unchecked)
    execution = await start_from(
        temporal, database, run.pipeline, how or row.unread_input, id=run.id, task_queue=row.task_queue
    )
    for message in unheard:
        await _send_again(temporal, run.id, message)
    if row.checkpoint:
        await database.write(dead_letters.revive, run.key, execution, time.time())
    else:
        await database.write(dead_letters.dismiss, run.key, f"{run.reason} It was started afresh.")


async def discard(temporal: Client, database: Database, run: RunInfo) -> None:
    if not await _tell_or_stop(temporal, database, run, DISCARD):
        await database.write(dead_letters.dismiss, run.key, f"Discarded after {run.cause}: {run.reason}")


async def _unheard(temporal: Client, id: str, execution: str, seen: int = 0, unchecked: int = 0) -> list[Payloads]:
    """The messages that Temporal accepted and the checkpoint lacks, if its commit had `seen` so many events."""
    messages, arrived = [], 0
    with suppress(NotFoundError):  # Temporal has dropped the history.
        async with reaching(temporal, id):
            async for event in temporal.get_workflow_handle(id, run_id=execution).fetch_history_events():
                signal = event.workflow_execution_signaled_event_attributes
                if signal.signal_name == "message":
                    messages.append(signal.input)
                    arrived += event.event_id <= seen
                if following := event.workflow_execution_continued_as_new_event_attributes.new_execution_run_id:
                    messages += await _unheard(temporal, id, following)
    return messages[max(arrived - unchecked, 0) :]


async def _went_further(temporal: Client, id: str, execution: str, events: int) -> bool:
    """Whether a run's history shows that the store once had more than so many of its events."""
    with suppress(NotFoundError):  # Temporal has dropped the history.
        async with reaching(temporal, id):
            async for event in temporal.get_workflow_handle(id, run_id=execution).fetch_history_events():
                if event.event_type in _FINISHED or await _events_acknowledged(temporal, event) > events:
                    return True
                if following := event.workflow_execution_continued_as_new_event_attributes.new_execution_run_id:
                    return await _went_further(temporal, id, following, events)
    return False


async def _events_acknowledged(temporal: Client, event: HistoryEvent) -> int:
    """By the receipt in an event, if it is the marker of a commit."""
    details = event.marker_recorded_event_attributes.details
    if "result" not in details or json.loads(details["data"].payloads[0].data).get("activity_type") != COMMIT:
        return 0
    [receipt] = await temporal.data_converter.decode(details["result"].payloads)
    return events_stored(receipt)


async def _send_again(temporal: Client, id: str, message: Payloads) -> None:
    """As it was recorded, which may be encrypted."""
    request = SignalWorkflowExecutionRequest(
        namespace=temporal.namespace,
        workflow_execution=WorkflowExecution(workflow_id=id),
        signal_name="message",
        input=message,
        identity=temporal.identity,
    )
    with suppress(EndedError):
        async with reaching(temporal, id):
            await temporal.workflow_service.signal_workflow_execution(request)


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
                first = (await handle.describe()).raw_info.first_run_id  # It may have continued as new since.
                latest = temporal.get_workflow_handle(run.id, first_execution_run_id=first)
                await latest.terminate(reason="Its workflow task kept failing.")
        await database.write(dead_letters.record, dead_letters.Finding(run.key, execution, "terminated", run.reason))
    return False
