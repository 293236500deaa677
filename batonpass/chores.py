"""Long-running work: the loop that keeps a chore going, and how progress is reported."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from batonpass.settings import without_secrets

log = structlog.get_logger(__name__)

# What is being done, and the share of all the work that is finished.
ReportProgress = Callable[[str, float], object]


async def forever(
    what: str, work: Callable[[], Awaitable[object]], every: float, *, after: float = 0
) -> None:
    """Repeats a chore, at once while it returns something true.

    Whatever is away will be back, and so must this.
    """
    trouble, pause = None, after
    while True:
        await asyncio.sleep(pause)
        try:
            pause, trouble = 0 if await work() else every, None
        except Exception as error:
            cause = getattr(error, "cause", None) or type(error).__name__
            if cause != trouble:
                log.warning(f"{what} failed", cause=cause, reason=without_secrets(str(error))[:500])
            pause, trouble = max(getattr(error, "pause", 0), 1) + every, cause
