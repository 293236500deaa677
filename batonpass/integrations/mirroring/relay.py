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
        """The same in a repeat."""
        return f"{self.run.key}.{self.event.number}"


class Mirror(Protocol):
    @property
    def name(self) -> str: ...

    def wants(self, run: RunInfo, event: Event) -> bool: ...

    async def deliver(self, delivery: Delivery) -> None:
        """A repeat must do no harm."""


@dataclass(frozen=True)
class Relay:
    memory: Memory
    mirror: Mirror

    async def run(self) -> None:
        name = self.mirror.name

        async def be_seen() -> None:  # Or `prune` would take it for one that has been turned off.
            await self.memory.database.write(outbox.register, name, time.time())

        await asyncio.gather(
            forever(f"feeding {name}", self.feed, _POLL_SECONDS), forever(name, be_seen, 3600)
        )

    async def feed(self) -> bool:
        database, name, now = self.memory.database, self.mirror.name, time.time()
        if not await database.read(outbox.due, name, now, 1):
            return False
        rows = await database.write(outbox.claim, name, now, now + _LEASE_SECONDS, _RUNS_AT_ONCE)
        await asyncio.gather(*map(self._feed_run, rows))
        return True

    async def _feed_run(self, row: Any) -> None:
        database, name = self.memory.database, self.mirror.name
        holding = asyncio.create_task(self._hold(row.run))
        try:
            await self._deliver_all(row)
        except Exception as error:
            holding.cancel()
            if not isinstance(error, NotFoundError):  # Otherwise its user has just been erased.
                failure = as_failure(error)
                wait = (
                    failure.after
                    if failure.retry == "wait"
                    else min(2.0 ** min(row.attempts, 10), _MAX_BACKOFF)
                )
                log.warning("a mirror is behind", mirror=name, cause=failure.cause)
                await database.write(
                    outbox.put_off, name, row.run, time.time() + wait, failure.message[:500]
                )
        else:
            holding.cancel()
            await database.write(outbox.hold, name, row.run, 0)
        finally:
            holding.cancel()

    async def _deliver_all(self, row: Any) -> None:
        database, name = self.memory.database, self.mirror.name
        run = await database.read(records.get_run, row.run)
        found = await deliveries(self.memory, run, after=row.place)
        for delivery in found:
            if not run.rehearsal and self.mirror.wants(run, delivery.event):
                await self.mirror.deliver(delivery)
                await database.write(outbox.advance, name, row.run, delivery.event.number)
        await database.write(outbox.advance, name, row.run, max(row.last, row.place + len(found)))

    async def _hold(self, run: str) -> None:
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
    content = (
        "output",
        "edit",
        "note",
        "reason",
        "message",
        "text",
        "how",
        "overrides",
        "violations",
    )
    details = {
        name: mask.value(value) if name in content else value
        for name, value in event.details.items()
    }
    return event.model_copy(update={"details": details})
