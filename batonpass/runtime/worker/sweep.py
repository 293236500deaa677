"""Finds the runs that cannot report on themselves: those that Temporal ended, and those that are stuck."""

import random
import time
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any

import structlog
from temporalio.client import Client, WorkflowExecution, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from batonpass.chores import forever
from batonpass.memory.erasure import purge_histories
from batonpass.protocol import jobs
from batonpass.protocol.values import Json
from batonpass.store import dead_letters
from batonpass.store.database import Database

log = structlog.get_logger(__name__)

STUCK_ATTEMPTS = 3
_SAMPLE = 100  # Runs described in one sweep, beyond those that the server itself has flagged.
_QUIET_SECONDS = 10
_PROBLEMS = "TemporalReportedProblems"
_ENDINGS = {
    WorkflowExecutionStatus.TERMINATED: ("terminated", "Temporal terminated it."),
    WorkflowExecutionStatus.TIMED_OUT: ("timed_out", "It reached the workflow timeout that it was started with."),
    WorkflowExecutionStatus.FAILED: ("workflow_failed", "Its workflow failed. The Temporal UI has the error."),
}
_LOST = dead_letters.LOST, "Temporal no longer has it."


async def keep_sweeping(temporal: Client, database: Database, queue: str, names: Collection[str], every: float) -> None:
    since = 0.0

    async def once() -> None:
        nonlocal since
        started = time.time()
        await sweep(temporal, database, queue, names, since=since)
        since = started - 300  # Temporal's lists lag.

    await forever("the sweep", once, every, after=every * random.uniform(0.5, 1))


async def sweep(temporal: Client, database: Database, queue: str, names: Collection[str], *, since: float = 0) -> None:
    """Brings the rows of one task queue's runs into line with Temporal. `names` are its pipelines."""
    await purge_histories(temporal, database)
    rows = await database.read(dead_letters.open_runs, queue)
    here = "TaskQueue = '{}'".format(queue.replace("\\", "\\\\").replace("'", "\\'"))
    running = {
        found.run_id: found async for found in temporal.list_workflows(f"{here} AND ExecutionStatus = 'Running'")
    }
    suspects, quiet = [], []
    for row in rows:
        listed = running.pop(row.executions[-1], None)
        if listed is None or _flagged(listed) or row.cause == dead_letters.STUCK:
            suspects.append(row)
        elif row.status == "running" and row.updated_at < time.time() - _QUIET_SECONDS:
            quiet.append(row)
    for row in suspects + _some(quiet):
        await _check(temporal, database, row)
    strangers = [found for found in running.values() if _flagged(found)]
    strangers += _some([found for found in running.values() if not _flagged(found)])
    after = datetime.fromtimestamp(since, UTC).isoformat()
    ended = f"{here} AND ExecutionStatus IN ('Terminated', 'TimedOut') AND CloseTime > '{after}'"
    strangers += [found async for found in temporal.list_workflows(ended) if found.workflow_type in names]
    for found in strangers:
        await _adopt(temporal, database, found, names)


def _some(items: list[Any]) -> list[Any]:
    return random.sample(items, min(len(items), _SAMPLE))


def _flagged(found: WorkflowExecution) -> bool:
    return _PROBLEMS in found.raw_info.search_attributes.indexed_fields


async def _describe(temporal: Client, id: str, execution: str | None = None) -> WorkflowExecutionDescription | None:
    try:
        return await temporal.get_workflow_handle(id, run_id=execution).describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None


async def _check(temporal: Client, database: Database, row: Any) -> None:
    execution = row.executions[-1]
    found = await _describe(temporal, row.id)
    if found and found.run_id != execution and found.raw_info.first_run_id not in (row.key, *row.executions):
        found = await _describe(temporal, row.id, execution)  # The workflow id has passed to another run.
    if found is None or found.status != WorkflowExecutionStatus.RUNNING:
        cause, reason = _ENDINGS.get(found.status, _LOST) if found and found.status else _LOST
        await database.write(dead_letters.close, row.key, execution, cause, reason, time.time())
    elif (problem := await _stuck(temporal, found)) or row.cause == dead_letters.STUCK:
        await database.write(dead_letters.mark_stuck, row.key, execution, problem)
    elif found.run_id != execution:
        await _sync(temporal, found)


async def _sync(temporal: Client, found: WorkflowExecution) -> None:
    """A run that was reset into a wait has nothing to commit, so the store would not hear of it."""
    await temporal.get_workflow_handle(found.id, run_id=found.run_id).signal(jobs.SYNC)


async def _stuck(temporal: Client, found: WorkflowExecutionDescription) -> str | None:
    if found.raw_description.pending_workflow_task.attempt < STUCK_ATTEMPTS:
        return None
    problem = "it times out"
    async for event in temporal.get_workflow_handle(found.id, run_id=found.run_id).fetch_history_events():
        problem = event.workflow_task_failed_event_attributes.failure.message or problem
    return f"Its workflow task keeps failing: {problem[:500]}"


async def _adopt(temporal: Client, database: Database, listed: WorkflowExecution, names: Collection[str]) -> None:
    """Looks at an execution that no open row accounts for."""
    known = await database.read(dead_letters.executions_of, listed.id)
    # A run that a sweep closed may be running after all, if that sweep was pointed at another Temporal.
    if listed.run_id in known and not (known[listed.run_id] and listed.status == WorkflowExecutionStatus.RUNNING):
        return None
    if (found := await _describe(temporal, listed.id, listed.run_id)) is None:
        return None
    is_running = found.status == WorkflowExecutionStatus.RUNNING
    if known.keys() & {found.run_id, found.raw_info.first_run_id}:
        return await _sync(temporal, found) if is_running else None
    if is_running:
        cause, reason = dead_letters.STUCK, await _stuck(temporal, found)
    else:
        cause, reason = _ENDINGS.get(found.status, _LOST) if found.status else _LOST
    # A workflow that is neither a pipeline nor a misspelling of one is the user's own.
    if reason and (found.workflow_type in names or "is not registered" in reason):
        _, payloads = await first_input(temporal, found.id, found.run_id)
        stray = dead_letters.Stray(
            found.run_id, found.id, found.workflow_type, found.task_queue, found.start_time.timestamp()
        )
        await database.write(dead_letters.adopt, stray, payloads, cause, reason)
    return None


async def first_input(temporal: Client, id: str, execution: str | None = None) -> tuple[str, list[Json]]:
    """The workflow type and the payloads with which an execution was started."""
    event = await anext(temporal.get_workflow_handle(id, run_id=execution).fetch_history_events(page_size=1))
    started = event.workflow_execution_started_event_attributes
    return started.workflow_type.name, await temporal.data_converter.decode(started.input.payloads)
