"""Long-running work: the loop that keeps a chore going, and how progress is reported."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from batonpass.settings import without_secrets

log = structlog.get_logger(__name__)

# Called with what is being done, and the share of all the work that is finished.
ReportProgress = Callable[[str, float], object]


async def forever(
    what: str, work: Callable[[], Awaitable[object]], every: float, *, after: float = 0
) -> None:
    """Calls `work` every `every` seconds, starting in `after` seconds.

    If it returns something true, there is more to do, and it is called again at once. No error ends
    the loop, since a service that is down will come back. One that repeats is logged only once.
    """
    last_cause = None
    pause = after
    while True:
        await asyncio.sleep(pause)
        try:
            has_more = await work()
            pause = 0 if has_more else every
            last_cause = None
        except Exception as error:
            cause = getattr(error, "cause", None) or type(error).__name__
            if cause != last_cause:
                log.warning(f"{what} failed", cause=cause, reason=without_secrets(str(error))[:500])
            pause = max(getattr(error, "pause", 0), 1) + every
            last_cause = cause
