"""Ending a request to a model as soon as its run has given the reply up.

Temporal tells an activity of a cancel only at a heartbeat, which takes seconds. So the news goes
through SQL, as streamed text does: the run's commit puts it there, and one loop polls for all of a
worker's requests.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from sqlalchemy import Connection

from batonpass.protocol.jobs import Job
from batonpass.store import drafts
from batonpass.store.database import Database, DatabaseAwayError

_POLL_SECONDS = 0.05
_PER_REQUEST_SECONDS = 0.001  # So that very many requests leave time for other work.


class ReplyStoppedError(Exception):
    pass


@dataclass(eq=False)
class _Watch:
    run: str
    visit: str
    seen: int  # How many of the run's events have been looked through.
    scope: asyncio.Timeout


class Stops:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._watches: set[_Watch] = set()
        self._polling: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def unless_stopped(self, job: Job) -> AsyncIterator[None]:
        """Cancels its body, and raises `ReplyStoppedError`, when the job's visit is stopped."""
        watch = _Watch(job.run.key, job.visit.id, job.run.stored_events, asyncio.timeout(None))
        try:
            async with watch.scope:
                self._watches.add(watch)
                if self._polling is None or self._polling.done():
                    self._polling = asyncio.create_task(self._poll())
                yield
        except TimeoutError:
            if watch.scope.expired():
                raise ReplyStoppedError from None
            raise
        finally:
            self._watches.discard(watch)

    async def _poll(self) -> None:
        while self._watches:
            await asyncio.sleep(_POLL_SECONDS + _PER_REQUEST_SECONDS * len(self._watches))
            if not self._watches:
                return
            with suppress(DatabaseAwayError):
                for watch in await self._database.read(_stopped, list(self._watches)):
                    if watch in self._watches:
                        self._watches.remove(watch)
                        watch.scope.reschedule(0)


def _stopped(connection: Connection, watches: list[_Watch]) -> list[_Watch]:
    counts = drafts.event_counts(connection, {watch.run for watch in watches})
    found = []
    for watch in watches:
        count = counts.get(watch.run, 0)
        if watch.seen and count > watch.seen:
            if drafts.was_stopped(connection, watch.run, watch.visit, watch.seen):
                found.append(watch)
            watch.seen = count
    return found
