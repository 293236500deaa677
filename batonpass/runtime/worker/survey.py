"""Finds the runs that cannot report on themselves: those that Temporal ended, and those that are
stuck.

It only reads. A worker's sweep records what it finds, and a listing shows it.
"""

import random
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from temporalio.api.failure.v1 import Failure
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import (
    Client,
    WorkflowExecution,
    WorkflowExecutionDescription,
    WorkflowExecutionStatus,
    WorkflowHistoryEventFilterType,
)
from temporalio.service import RPCError, RPCStatusCode

from batonpass.errors import SetupError
from batonpass.protocol.carrying import CARRIER
from batonpass.protocol.jobs import history_length
from batonpass.protocol.values import Json, clip
from batonpass.runtime.cancelling import has_cancel
from batonpass.runtime.control import describe, is_running, is_stuck
from batonpass.store import dead_letters, facts, journal
from batonpass.store.database import Database
from batonpass.store.dead_letters import LOST, STUCK, Diagnosis, Unseen

TEMPORAL_FACT = "temporal:"  # For each task queue, the namespace that has its runs.
_SAMPLE = 100  # Runs described in one survey, beyond those that the server itself has flagged.
_QUIET_SECONDS = 10
_LANDING_SECONDS = 2  # In which Temporal stores a decision that SQL has.
_PROBLEMS = "TemporalReportedProblems"
_FINISHED = (WorkflowExecutionStatus.COMPLETED, WorkflowExecutionStatus.CANCELED)
_FINISHED_UNSEEN = (
    "It has ended in Temporal, and the database does not know how. Was the database restored?"
)
_ENDINGS = {
    WorkflowExecutionStatus.TERMINATED: ("terminated", "Temporal terminated it."),
    WorkflowExecutionStatus.TIMED_OUT: (
        "timed_out",
        "It reached the workflow timeout that it was started with.",
    ),
    WorkflowExecutionStatus.FAILED: ("workflow_failed", "Its workflow failed."),
}


async def identity(temporal: Client) -> str:
    """A namespace's id, which differs between servers even where their addresses and names do not."""
    request = DescribeNamespaceRequest(namespace=temporal.namespace)
    return (
        await temporal.workflow_service.describe_namespace(request, retry=True)
    ).namespace_info.id


async def is_foreign(temporal: Client, database: Database, queue: str) -> bool:
    own = await database.read(facts.get, TEMPORAL_FACT + queue)
    return own is not None and own != await identity(temporal)


@dataclass
class Survey:
    """Of one task queue. `names` are its pipelines."""

    temporal: Client
    database: Database
    queue: str
    names: Collection[str]
    findings: list[Diagnosis] = field(default_factory=list)
    # Running, but not where SQL has them.
    out_of_step: list[WorkflowExecution] = field(default_factory=list)
    elsewhere: int = 0  # Open runs that this Temporal lacks, because it is not the store's own.

    async def take(self, since: float = 0) -> "Survey":
        temporal, rows = self.temporal, await self.database.read(dead_letters.open_runs, self.queue)
        here = "TaskQueue = '{}'".format(self.queue.replace("\\", "\\\\").replace("'", "\\'"))
        is_open = f"{here} AND ExecutionStatus = 'Running' AND WorkflowType != '{CARRIER}'"
        running = {found.run_id: found async for found in temporal.list_workflows(is_open)}
        await self._check_decisions(running, since)
        suspects, quiet = [], []
        for row in rows:
            listed = running.pop(row.executions[-1], None)
            if listed is None or _flagged(listed) or row.cause == STUCK:
                suspects.append(row)
            elif row.status == "running" and row.updated_at < time.time() - _QUIET_SECONDS:
                quiet.append(row)
        foreign = await is_foreign(temporal, self.database, self.queue)
        for row in suspects + _some(quiet):
            with _unless_deleted():
                await self._check(row, foreign)
        strangers = [found for found in running.values() if _flagged(found)]
        strangers += _some([found for found in running.values() if not _flagged(found)])
        after = datetime.fromtimestamp(since, UTC).isoformat()
        ended = f"{here} AND ExecutionStatus IN ('Terminated', 'TimedOut', 'Failed') AND CloseTime > '{after}'"
        strangers += [
            found
            async for found in temporal.list_workflows(ended)
            if found.workflow_type in self.names
        ]
        for found in strangers:
            with _unless_deleted():
                await self._check_stranger(found)
        return self

    async def _check_decisions(self, running: dict[str, WorkflowExecution], since: float) -> None:
        """A decision reaches SQL just before Temporal stores it, and Temporal may have died in
        between.
        """
        for row in await self.database.read(
            journal.decided_between, since, time.time() - _LANDING_SECONDS
        ):
            listed = running.get(row.decided_in)
            found = listed and await describe(self.temporal, listed.id, listed.run_id)
            if (
                found
                and is_running(found)
                and (row.open or found.history_length < history_length(row.position))
            ):
                self.out_of_step.append(found)

    async def _check(self, row: Any, foreign: bool) -> None:
        execution, found = row.executions[-1], await describe(self.temporal, row.id)
        if (
            found
            and found.run_id != execution
            and found.raw_info.first_run_id not in (row.key, *row.executions)
        ):
            # The workflow id has passed to another run.
            found = await describe(self.temporal, row.id, execution)
        if found is None and foreign:
            self.elsewhere += 1
        elif found and found.status in _FINISHED:
            self.findings.append(
                Diagnosis(row.key, execution, LOST, _FINISHED_UNSEEN, finished=True)
            )
        elif found is None or not is_running(found):
            self.findings.append(
                Diagnosis(
                    row.key, execution, *await self._ending(found), cancelled=has_cancel(found)
                )
            )
        elif (problem := await self._stuck(found)) or row.cause == STUCK:
            self.findings.append(
                Diagnosis(row.key, execution, STUCK if problem else None, problem or "")
            )
        elif found.run_id != execution:  # A run that was reset into a wait has nothing to commit.
            self.out_of_step.append(found)

    async def _check_stranger(self, listed: WorkflowExecution) -> None:
        """Looks at an execution that no open row accounts for."""
        known = await self.database.read(dead_letters.executions_of, listed.id)
        # Or it was wrongly closed.
        if listed.run_id in known and not (known[listed.run_id] and is_running(listed)):
            return
        if (found := await describe(self.temporal, listed.id, listed.run_id)) is None:
            return
        if known.keys() & {found.run_id, found.raw_info.first_run_id}:
            if is_running(found):
                self.out_of_step.append(found)
            return
        cause, reason = (
            (STUCK, await self._stuck(found)) if is_running(found) else await self._ending(found)
        )
        # A workflow that is neither a pipeline nor a misspelling of one is the user's own.
        if reason and (found.workflow_type in self.names or "is not registered" in reason):
            _, payloads = await first_input(self.temporal, found.id, found.run_id)
            about = found.id, found.workflow_type, found.task_queue, found.start_time.timestamp()
            unseen = Unseen.started_with(payloads, found.run_id, *about)
            self.findings.append(
                Diagnosis(found.run_id, found.run_id, cause, reason, unseen, has_cancel(found))
            )

    async def _ending(self, found: WorkflowExecutionDescription | None) -> tuple[str, str]:
        if found is None or found.status not in _ENDINGS:
            return LOST, "Temporal no longer has it."
        (cause, reason), handle = (
            _ENDINGS[found.status],
            self.temporal.get_workflow_handle(found.id, run_id=found.run_id),
        )
        with suppress(RPCError):  # Its history may have just been deleted.
            async for last in handle.fetch_history_events(
                event_filter_type=WorkflowHistoryEventFilterType.CLOSE_EVENT
            ):
                failure = last.workflow_execution_failed_event_attributes.failure
                said = last.workflow_execution_terminated_event_attributes.reason
                said = said or await self._message(failure.cause) or await self._message(failure)
                reason = f"{reason} {clip(said, 500)}".strip()
        return cause, reason

    async def _stuck(self, found: WorkflowExecutionDescription) -> str | None:
        if not is_stuck(found):
            return None
        problem = "it times out"
        async for event in self.temporal.get_workflow_handle(
            found.id, run_id=found.run_id
        ).fetch_history_events():
            problem = (
                await self._message(event.workflow_task_failed_event_attributes.failure) or problem
            )
        if problem.startswith("Failed decoding"):
            return "Its input cannot be decoded. If it is encrypted, give every process the same BATONPASS_SECRET."
        return f"Its workflow task keeps failing: {problem[:500]}"

    async def _message(self, failure: Failure) -> str:
        """With encryption on, it is among the encoded attributes."""
        if not failure.HasField("encoded_attributes"):
            return failure.message
        try:
            [attributes] = await self.temporal.data_converter.decode([failure.encoded_attributes])
        except SetupError as error:
            return str(error)
        return str(attributes["message"])


@contextmanager
def _unless_deleted() -> Iterator[None]:
    """An erasure may delete a history just as it is being read."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


def _some(items: list[Any]) -> list[Any]:
    return random.sample(items, min(len(items), _SAMPLE))


def _flagged(found: WorkflowExecution) -> bool:
    return _PROBLEMS in found.raw_info.search_attributes.indexed_fields


async def first_input(
    temporal: Client, id: str, execution: str | None = None
) -> tuple[str, list[Json]]:
    """The workflow type and the payloads with which an execution was started, if they can be
    decoded.
    """
    event = await anext(
        temporal.get_workflow_handle(id, run_id=execution).fetch_history_events(page_size=1)
    )
    started = event.workflow_execution_started_event_attributes
    try:
        return started.workflow_type.name, await temporal.data_converter.decode(
            started.input.payloads
        )
    except Exception:
        return started.workflow_type.name, []
