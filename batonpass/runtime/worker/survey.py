"""Finds the runs that cannot report on themselves: those that Temporal ended, and stuck ones.

A survey only reads. A worker's sweep records what it finds, and a listing shows it.
"""

import random
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import Any

from temporalio.api.common.v1 import WorkflowExecution as ExecutionId
from temporalio.api.enums.v1 import EventType
from temporalio.api.failure.v1 import Failure
from temporalio.api.workflowservice.v1 import (
    DescribeNamespaceRequest,
    GetWorkflowExecutionHistoryReverseRequest,
)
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
_QUIET_SECONDS = 10  # A running run that has not committed for this long may be stuck.
_DECISION_LAG_SECONDS = 2  # The time that Temporal is given to store a decision that SQL has.
_LATEST_EVENTS = 50  # The end of a history, in which its latest commit is looked for.
_COMMIT_EVENTS = (
    EventType.EVENT_TYPE_MARKER_RECORDED,
    EventType.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED,
)
_PROBLEMS = "TemporalReportedProblems"  # The search attribute by which the server flags a run.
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
    """The namespace's id, which differs between servers even if addresses and names do not."""
    request = DescribeNamespaceRequest(namespace=temporal.namespace)
    response = await temporal.workflow_service.describe_namespace(request, retry=True)
    return response.namespace_info.id


async def is_foreign(temporal: Client, database: Database, queue: str) -> bool:
    """Whether the store has a task queue's runs in another Temporal than this one."""
    own = await database.read(facts.get, TEMPORAL_FACT + queue)
    return own is not None and own != await identity(temporal)


@dataclass
class Survey:
    """A comparison of SQL with Temporal, for one task queue. `names` are its pipelines."""

    temporal: Client
    database: Database
    queue: str
    names: Collection[str]
    findings: list[Diagnosis] = field(default_factory=list)
    # Executions that are running, but are not where SQL has them.
    out_of_step: list[WorkflowExecution] = field(default_factory=list)
    elsewhere: int = 0  # Open runs that this Temporal lacks, because it is not the store's own.

    async def take(self, since: float = 0) -> "Survey":
        rows = await self.database.read(dead_letters.open_runs, self.queue)
        query = f"{self._in_queue} AND ExecutionStatus = 'Running' AND WorkflowType != '{CARRIER}'"
        running = {found.run_id: found async for found in self.temporal.list_workflows(query)}
        await self._check_decisions(running, since)
        suspects = []
        quiet = []
        for row in rows:
            listed = running.pop(row.executions[-1], None)
            if listed is None or _flagged(listed) or row.cause == STUCK:
                suspects.append(row)
            elif row.status == "running" and row.updated_at < time.time() - _QUIET_SECONDS:
                quiet.append(row)
        foreign = await is_foreign(self.temporal, self.database, self.queue)
        for row in suspects + _sample(quiet):
            with _unless_deleted():
                await self._check_open_run(row, foreign)
        # What is left in `running` has no open row.
        unaccounted = [found for found in running.values() if _flagged(found)]
        unaccounted += _sample([found for found in running.values() if not _flagged(found)])
        unaccounted += await self._ended_by_temporal(since)
        for found in unaccounted:
            with _unless_deleted():
                await self._check_unaccounted(found)
        return self

    @property
    def _in_queue(self) -> str:
        """The clause that limits a query of Temporal's to this task queue."""
        escaped = self.queue.replace("\\", "\\\\").replace("'", "\\'")
        return f"TaskQueue = '{escaped}'"

    async def _ended_by_temporal(self, since: float) -> list[WorkflowExecution]:
        after = datetime.fromtimestamp(since, UTC).isoformat()
        query = (
            f"{self._in_queue} AND ExecutionStatus IN ('Terminated', 'TimedOut', 'Failed') "
            f"AND CloseTime > '{after}'"
        )
        ended = self.temporal.list_workflows(query)
        return [found async for found in ended if found.workflow_type in self.names]

    async def _check_decisions(self, running: dict[str, WorkflowExecution], since: float) -> None:
        """Finds the executions that lack a decision which SQL has.

        A decision reaches SQL just before Temporal stores it, and Temporal may die in between.
        """
        until = time.time() - _DECISION_LAG_SECONDS
        for row in await self.database.read(journal.decided_between, since, until):
            listed = running.get(row.decided_in)
            if listed is None:
                continue
            found = await describe(self.temporal, listed.id, listed.run_id)
            if found is None or not is_running(found):
                continue
            if row.open or found.history_length < history_length(row.position):
                self.out_of_step.append(found)
            elif row.updated_at < until:
                with _unless_deleted():
                    if not await self._has_commit(found, row.position):
                        self.out_of_step.append(found)

    async def _has_commit(self, found: WorkflowExecution, position: int) -> bool:
        """Whether an execution's history has the commit that SQL has at this position.

        The history's length cannot tell, since workflow tasks that did nothing lengthen it too. A
        commit leaves a local activity's marker, or is enclosed in a scheduled activity.
        """
        request = GetWorkflowExecutionHistoryReverseRequest(
            namespace=self.temporal.namespace,
            execution=ExecutionId(workflow_id=found.id, run_id=found.run_id),
            maximum_page_size=_LATEST_EVENTS,
        )
        service = self.temporal.workflow_service
        latest = await service.get_workflow_execution_history_reverse(request, retry=True)
        return any(
            event.event_id > history_length(position) and event.event_type in _COMMIT_EVENTS
            for event in latest.history.events
        )

    async def _check_open_run(self, row: Any, foreign: bool) -> None:
        execution = row.executions[-1]
        found = await describe(self.temporal, row.id)
        if found and found.run_id != execution:
            is_same_run = found.raw_info.first_run_id in (row.key, *row.executions)
            if not is_same_run:  # The workflow id has passed to another run.
                found = await describe(self.temporal, row.id, execution)
        diagnosis = partial(Diagnosis, row.key, execution)
        if found is None and foreign:
            self.elsewhere += 1
        elif found and found.status in _FINISHED:
            self.findings.append(diagnosis(LOST, _FINISHED_UNSEEN, finished=True))
        elif found is None or not is_running(found):
            cause, reason = await self._ending(found)
            self.findings.append(diagnosis(cause, reason, cancelled=has_cancel(found)))
        elif problem := await self._why_stuck(found):
            self.findings.append(diagnosis(STUCK, problem))
        elif row.cause == STUCK:  # The run has come unstuck.
            self.findings.append(diagnosis(None, ""))
        elif found.run_id != execution:  # A run that was reset into a wait has nothing to commit.
            self.out_of_step.append(found)

    async def _check_unaccounted(self, listed: WorkflowExecution) -> None:
        """Looks at an execution that no open row accounts for."""
        known = await self.database.read(dead_letters.executions_of, listed.id)
        if listed.run_id in known:
            was_wrongly_closed = known[listed.run_id] and is_running(listed)
            if not was_wrongly_closed:
                return
        found = await describe(self.temporal, listed.id, listed.run_id)
        if found is None:
            return
        if known.keys() & {found.run_id, found.raw_info.first_run_id}:
            if is_running(found):
                self.out_of_step.append(found)
            return
        if is_running(found):
            cause = STUCK
            reason = await self._why_stuck(found)
        else:
            cause, reason = await self._ending(found)
        # A workflow that is neither a pipeline nor a misspelling of one is the user's own.
        if reason and (found.workflow_type in self.names or "is not registered" in reason):
            _, payloads = await first_input(self.temporal, found.id, found.run_id)
            began = found.start_time.timestamp()
            unseen = Unseen.started_with(
                payloads, found.run_id, found.id, found.workflow_type, found.task_queue, began
            )
            self.findings.append(
                Diagnosis(found.run_id, found.run_id, cause, reason, unseen, has_cancel(found))
            )

    async def _ending(self, found: WorkflowExecutionDescription | None) -> tuple[str, str]:
        """The cause and the reason for an execution that Temporal has ended or dropped."""
        if found is None or found.status not in _ENDINGS:
            return LOST, "Temporal no longer has it."
        cause, reason = _ENDINGS[found.status]
        handle = self.temporal.get_workflow_handle(found.id, run_id=found.run_id)
        with suppress(RPCError):  # The run's history may have just been deleted.
            async for last in handle.fetch_history_events(
                event_filter_type=WorkflowHistoryEventFilterType.CLOSE_EVENT
            ):
                failure = last.workflow_execution_failed_event_attributes.failure
                said = last.workflow_execution_terminated_event_attributes.reason
                said = said or await self._message(failure.cause) or await self._message(failure)
                reason = f"{reason} {clip(said, 500)}".strip()
        return cause, reason

    async def _why_stuck(self, found: WorkflowExecutionDescription) -> str | None:
        if not is_stuck(found):
            return None
        problem = "it times out"
        handle = self.temporal.get_workflow_handle(found.id, run_id=found.run_id)
        async for event in handle.fetch_history_events():
            failure = event.workflow_task_failed_event_attributes.failure
            problem = await self._message(failure) or problem
        if problem.startswith("Failed decoding"):
            return (
                "Its input cannot be decoded. "
                "If it is encrypted, give every process the same BATONPASS_SECRET."
            )
        return f"Its workflow task keeps failing: {problem[:500]}"

    async def _message(self, failure: Failure) -> str:
        """A failure's message. With encryption on, that is among its encoded attributes."""
        if not failure.HasField("encoded_attributes"):
            return failure.message
        try:
            [attributes] = await self.temporal.data_converter.decode([failure.encoded_attributes])
        except SetupError as error:
            return str(error)
        return str(attributes["message"])


@contextmanager
def _unless_deleted() -> Iterator[None]:
    """Ignores a missing history, since an erasure may delete one just as it is being read."""
    try:
        yield
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise


def _sample(items: list[Any]) -> list[Any]:
    return random.sample(items, min(len(items), _SAMPLE))


def _flagged(found: WorkflowExecution) -> bool:
    return _PROBLEMS in found.raw_info.search_attributes.indexed_fields


async def first_input(
    temporal: Client, id: str, execution: str | None = None
) -> tuple[str, list[Json]]:
    """An execution's workflow type and its input, which is empty if it cannot be decoded."""
    handle = temporal.get_workflow_handle(id, run_id=execution)
    event = await anext(handle.fetch_history_events(page_size=1))
    started = event.workflow_execution_started_event_attributes
    try:
        payloads = await temporal.data_converter.decode(started.input.payloads)
    except Exception:
        payloads = []
    return started.workflow_type.name, payloads
