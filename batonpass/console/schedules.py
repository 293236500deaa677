"""The Temporal schedules that are being skipped, because their last run is still open."""

import asyncio
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from temporalio.api.workflowservice.v1 import ListScheduleMatchingTimesRequest
from temporalio.client import Client, ScheduleActionExecutionStartWorkflow, ScheduleOverlapPolicy

_MAX_SCHEDULES = 100
_WAITING = (
    ScheduleOverlapPolicy.SKIP,
    ScheduleOverlapPolicy.BUFFER_ONE,
    ScheduleOverlapPolicy.BUFFER_ALL,
)


@dataclass(frozen=True)
class Skipping:
    id: str
    run: str  # The key of the run that is still open.
    missed: int


async def being_skipped(temporal: Client) -> list[Skipping]:
    ids = []
    async for listed in await temporal.list_schedules(page_size=_MAX_SCHEDULES):
        ids.append(listed.id)
        if len(ids) == _MAX_SCHEDULES:
            break
    found = await asyncio.gather(*(_skipping(temporal, id) for id in ids), return_exceptions=True)
    # A schedule may be deleted meanwhile.
    return [one for one in found if isinstance(one, Skipping)]


async def _skipping(temporal: Client, id: str) -> Skipping | None:
    """Returns how many runs a schedule has missed since its open run began, or None for none.

    Temporal's own count of skips never goes down, so this counts the times that have come due.
    """
    described = await temporal.get_schedule_handle(id).describe()
    schedule = described.schedule
    info = described.info
    if schedule.state.paused or schedule.policy.overlap not in _WAITING or not info.running_actions:
        return None
    running = info.running_actions[0]
    assert isinstance(running, ScheduleActionExecutionStartWorkflow)
    request = ListScheduleMatchingTimesRequest(namespace=temporal.namespace, schedule_id=id)
    request.start_time.FromDatetime(info.recent_actions[-1].started_at + timedelta(milliseconds=1))
    request.end_time.FromDatetime(datetime.now(UTC))
    times = await temporal.workflow_service.list_schedule_matching_times(request)
    missed = len(times.start_time)
    return Skipping(id, running.first_execution_run_id, missed) if missed else None
