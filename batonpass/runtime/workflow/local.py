"""Calling local activities so that the run replays.

The SDK hands a live workflow their results as they come, and a replayed one the same results in
other batches. Code that acts between two of them starts its next activities in another order on
replay, and is given the wrong results. So those that overlap still run together, but their callers
resume only when all have ended, in the order they began.
"""

import asyncio
from datetime import timedelta
from typing import Any

from temporalio import workflow
from temporalio.common import RetryPolicy

from batonpass.machine.engine.run import Run
from batonpass.protocol.values import Json, Record
from batonpass.runtime.payloads import raw

# Options that retry while the database is away, since a run must not get ahead of its record.
UNTIL_STORED: dict[str, Any] = {
    "start_to_close_timeout": timedelta(minutes=2),
    "retry_policy": RetryPolicy(
        initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=20)
    ),
}


class LocalActivities:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._running = 0
        self._all_ended = asyncio.Event()

    async def call(self, name: str, payload: Record | dict[str, Json], summary: str) -> Json:
        """Runs one of the engine's own activities, with the options `UNTIL_STORED`."""
        return await self.execute(name, payload, summary=summary, **UNTIL_STORED)

    async def execute(self, name: str, payload: Record | dict[str, Json], **options: Any) -> Json:
        activity = workflow.start_local_activity(name, raw(payload), **options)
        if not self._run.format.orders_local_activities:
            return await activity
        self._running += 1
        self._all_ended.clear()
        activity.add_done_callback(self._ended)
        try:
            await self._all_ended.wait()
        except asyncio.CancelledError:
            activity.cancel()
            raise
        return activity.result()

    def _ended(self, activity: asyncio.Future[Json]) -> None:
        if not activity.cancelled():
            # Retrieved, or asyncio would log the exception of a step that nobody awaits.
            activity.exception()
        self._running -= 1
        if not self._running:
            self._all_ended.set()
