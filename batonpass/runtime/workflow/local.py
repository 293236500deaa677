"""Calling the engine's local activities."""

from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy

from batonpass.protocol.values import Json, Record
from batonpass.runtime.payloads import raw

# They are retried while the database is away, since a run must not get ahead of its record.
_UNTIL_STORED = RetryPolicy(initial_interval=timedelta(seconds=0.5), maximum_interval=timedelta(seconds=20))
_LOCAL_TIMEOUT = timedelta(minutes=2)


async def locally(name: str, payload: Record | dict[str, Json], summary: str) -> Json:
    return await workflow.execute_local_activity(
        name,
        raw(payload),
        start_to_close_timeout=_LOCAL_TIMEOUT,
        retry_policy=_UNTIL_STORED,
        summary=summary,
    )
