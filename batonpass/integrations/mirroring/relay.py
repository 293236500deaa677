"""Feeds each run's events to a mirror, in order and at least once.

A mirror that is down delays no run.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

import structlog

from batonpass.chores import forever
from batonpass.errors import NotFoundError
from batonpass.memory.api import Memory
from batonpass.memory.beliefs.masking import Mask
from batonpass.runtime.activities.attempts import as_failure
from batonpass.store import outbox, records
from batonpass.store.database import DatabaseAwayError
from batonpass.store.records import Event, RunInfo

log = structlog.get_logger(__name__)

_POLL_SECONDS = 0.25
_LEASE_SECONDS = 15
_MAX_BACKOFF = 300
_RUNS_AT_ONCE = 8
# The details of events that may hold content, and so are masked.
_CONTENT = {"output", "edit", "note", "reason", "message", "text", "how", "overrides", "violations"}


@dataclass(frozen=True)
class Delivery:
    """One event, with sensitive values masked.

    A mirror must use `mask` on whatever else it reads.
    """

    run: RunInfo
    event: Event
    mask: Mask

    @property
    def id(self) -> str:
        """An id that is the same when the event is delivered again."""
        return f"{self.run.key}.{self.event.number}"


class Mirror(Protocol):
    @property
    def name(self) -> str: ...

    def wants(self, run: RunInfo, event: Event) -> bool: ...

    async def deliver(self, delivery: Delivery) -> None:
        """Copies one event out. It may be called twice with the same, which must do no harm."""


@dataclass(frozen=True)
class Relay:
    memory: Memory
    mirror: Mirror

    async def run(self) -> None:
        name = self.mirror.name

        # Without this, `prune` would take the mirror for one that has been turned off.
        async def heartbeat() -> None:
            await self.memory.database.write(outbox.register, name, time.time())

        await asyncio.gather(
            forever(f"feeding {name}", self.feed, _POLL_SECONDS), forever(name, heartbeat, 3600)
        )

    async def feed(self) -> bool:
        """Delivers the events of a few runs that are due. Returns whether any was."""
        database = self.memory.database
        name = self.mirror.name
        now = time.time()
        if not await database.read(outbox.due, name, now, 1):
            return False
        rows = await database.write(outbox.claim, name, now, now + _LEASE_SECONDS, _RUNS_AT_ONCE)
        await asyncio.gather(*map(self._feed_run, rows))
        return True

    async def _feed_run(self, row: Any) -> None:
        renewal = asyncio.create_task(self._renew_lease(row.run))
        try:
            await self._deliver_all(row)
        except Exception as error:
            renewal.cancel()
            if not isinstance(error, NotFoundError):  # Otherwise its user has just been erased.
                await self._retry_later(row, error)
        else:
            renewal.cancel()
            await self.memory.database.write(outbox.hold, self.mirror.name, row.run, 0)
        finally:
            renewal.cancel()

    async def _retry_later(self, row: Any, error: Exception) -> None:
        name = self.mirror.name
        failure = as_failure(error)
        if failure.retry == "wait":
            wait = failure.after
        else:
            wait = min(2.0 ** min(row.attempts, 10), _MAX_BACKOFF)
        log.warning("a mirror is behind", mirror=name, cause=failure.cause)
        await self.memory.database.write(
            outbox.put_off, name, row.run, time.time() + wait, failure.message[:500]
        )

    async def _deliver_all(self, row: Any) -> None:
        database = self.memory.database
        name = self.mirror.name
        run = await database.read(records.get_run, row.run)
        found = await deliveries(self.memory, run, after=row.place)
        for delivery in found:
            if not run.rehearsal and self.mirror.wants(run, delivery.event):
                await self.mirror.deliver(delivery)
                await database.write(outbox.advance, name, row.run, delivery.event.number)
        await database.write(outbox.advance, name, row.run, max(row.last, row.place + len(found)))

    async def _renew_lease(self, run: str) -> None:
        while True:
            await asyncio.sleep(_LEASE_SECONDS / 3)
            with suppress(DatabaseAwayError):
                await self.memory.database.write(
                    outbox.hold, self.mirror.name, run, time.time() + _LEASE_SECONDS
                )


async def deliveries(memory: Memory, run: RunInfo, after: int = 0) -> list[Delivery]:
    events = await memory.database.read(records.list_events, run, after)
    mask = (await memory.profiles.of(run.user)).mask()
    return [Delivery(run, masked(event, mask), mask) for event in events]


def masked(event: Event, mask: Mask) -> Event:
    details = {
        name: mask.value(value) if name in _CONTENT else value
        for name, value in event.details.items()
    }
    return event.model_copy(update={"details": details})
