"""Following runs through SQL.

However many are followed, one loop asks the database what has changed.
"""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import Connection

from batonpass.client.deltas import Deltas
from batonpass.client.news import ThreadSnapshot
from batonpass.memory.beliefs.masking import Mask
from batonpass.memory.beliefs.profiles import sensitive_mask
from batonpass.protocol.plan import NO_PLAN, Plan
from batonpass.store import drafts, past, progress, records
from batonpass.store.database import Database
from batonpass.store.records import Event, RunInfo
from batonpass.store.threads import Thread

_POLL_SECONDS = 0.02
_PER_RUN_SECONDS = 0.00003  # So that very many followers leave time for other work.


class _EventsRead(NamedTuple):
    version: str | None
    is_open: bool
    plan: Plan
    events: list[Event]


@dataclass
class Watcher:
    database: Database
    # For each follower's future, its run's key and the version that it last read.
    _waiting: dict[asyncio.Future[None], tuple[str, str | None]] = field(default_factory=dict)
    _polling: asyncio.Task[None] | None = None

    async def changed(self, key: str, version: str | None) -> None:
        """Waits until a run's version is other than the one given."""
        woken: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting[woken] = key, version
        if self._polling is None or self._polling.done():
            self._polling = asyncio.create_task(self._poll())
        try:
            await woken
        finally:
            del self._waiting[woken]

    async def _poll(self) -> None:
        while self._waiting:
            await asyncio.sleep(_POLL_SECONDS + _PER_RUN_SECONDS * len(self._waiting))
            waiting = dict(self._waiting)
            keys = list({key for key, _ in waiting.values()})
            try:
                versions = await self.database.read(drafts.versions, keys)
            except Exception:  # The followers are woken, and their own reads raise the error.
                versions = {}
            for woken, (key, version) in waiting.items():
                if not woken.done() and versions.get(key) != version:
                    woken.set_result(None)

    async def events(
        self, run: RunInfo, after: int, *, follow: bool, deltas: bool
    ) -> AsyncIterator[Event]:
        plan = NO_PLAN
        merger = Deltas(after, resumed=after > 0)

        def read(connection: Connection) -> _EventsRead:
            version = drafts.versions(connection, [run.key]).get(run.key)
            info = records.get_run(connection, run.key)
            written = drafts.of(connection, [run.key]) if deltas else []
            stored = records.list_events(connection, info, merger.number)
            run_plan = records.plan_of(connection, run.key) if deltas and not plan.steps else plan
            needs_mask = run_plan.streams and any(event.kind == "committed" for event in stored)
            mask = sensitive_mask(connection, info.user) if needs_mask else Mask()
            merged = list(merger.merge(run_plan, mask, written, stored))
            return _EventsRead(version, info.open, run_plan, merged)

        while True:
            found = await self.database.read(read)
            plan = found.plan
            for event in found.events:
                yield event
            if not (follow and found.is_open):
                return
            await self.changed(run.key, found.version)

    async def thread(
        self, run: RunInfo, after: int | None, thread: Thread
    ) -> AsyncIterator[ThreadSnapshot]:
        """Yields a snapshot now, and one at each change, until the run ends.

        Events up to `after` are left out.
        """
        mask = Mask()
        last_info: RunInfo | None = None
        inline: list[progress.Saved] = []

        def read(connection: Connection) -> tuple[str | None, ThreadSnapshot]:
            nonlocal after, mask, last_info, inline
            version = drafts.versions(connection, [run.key]).get(run.key)
            # Read drafts first, so that a reply that is committed meanwhile is found as a message.
            written = drafts.of(connection, [run.key])
            info = records.get_run(connection, run.key)
            if after is None:
                after = drafts.event_count(connection, run.key)
            events = records.list_events(connection, info, after)
            if events or info != last_info:
                mask = sensitive_mask(connection, info.user)
                last_info = info
                thread.read(connection)
                inline = _progress_of(connection, thread)
            if events:
                after = events[-1].number
            return version, ThreadSnapshot(info, thread, written, events, mask, inline)

        while True:
            version, snapshot = await self.database.read(read)
            yield snapshot
            if not snapshot.run.open:
                return
            await self.changed(run.key, version)


def _progress_of(connection: Connection, thread: Thread) -> list[progress.Saved]:
    if not (thread.plan and thread.plan.has_inline_tools):
        return []
    found = progress.under_way(connection, thread.run)
    for saved in found:
        saved.entries = [past.load(connection, thread.user, entry) for entry in saved.entries]
    return found
