"""Following runs through SQL.

However many are followed, one loop asks the database what has changed.
"""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass, field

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


@dataclass
class Watcher:
    database: Database
    _waiting: dict[asyncio.Future[None], tuple[str, str | None]] = field(default_factory=dict)
    _polling: asyncio.Task[None] | None = None

    async def changed(self, key: str, version: str | None) -> None:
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
            try:
                versions = await self.database.read(
                    drafts.versions, list({key for key, _ in waiting.values()})
                )
            except Exception:  # Each follower's own read will raise it.
                versions = {}
            for woken, (key, version) in waiting.items():
                if not woken.done() and versions.get(key) != version:
                    woken.set_result(None)

    async def events(
        self, run: RunInfo, after: int, *, follow: bool, deltas: bool
    ) -> AsyncIterator[Event]:
        plan, merging = NO_PLAN, Deltas(after, resumed=after > 0)

        def read(connection: Connection) -> tuple[str | None, bool, Plan, list[Event]]:
            version, info = (
                drafts.versions(connection, [run.key]).get(run.key),
                records.get_run(connection, run.key),
            )
            written = drafts.of(connection, [run.key]) if deltas else []
            found = records.list_events(connection, info, merging.number)
            known = records.plan_of(connection, run.key) if deltas and not plan.steps else plan
            commits = known.streams and any(event.kind == "committed" for event in found)
            mask = sensitive_mask(connection, info.user) if commits else Mask()
            return version, info.open, known, list(merging.merge(known, mask, written, found))

        while True:
            version, is_open, plan, events = await self.database.read(read)
            for event in events:
                yield event
            if not (follow and is_open):
                return
            await self.changed(run.key, version)

    async def thread(
        self, run: RunInfo, after: int | None, thread: Thread
    ) -> AsyncIterator[ThreadSnapshot]:
        """A snapshot now, and one at each change, until the run ends.

        Events up to `after` are left out.
        """
        mask, known, inline = Mask(), None, list[progress.Saved]()

        def read(connection: Connection) -> tuple[str | None, ThreadSnapshot]:
            """Drafts come first, so a reply that is committed meanwhile is found as a message."""
            nonlocal after, mask, known, inline
            version, written = (
                drafts.versions(connection, [run.key]).get(run.key),
                drafts.of(connection, [run.key]),
            )
            info = records.get_run(connection, run.key)
            if after is None:
                after = drafts.event_count(connection, run.key)
            events = records.list_events(connection, info, after)
            if events or info != known:
                known, mask = info, sensitive_mask(connection, info.user)
                thread.read(connection)
                inline = _progress_of(connection, thread)
            after = events[-1].number if events else after
            return version, ThreadSnapshot(info, thread, written, events, mask, inline)

        while True:
            version, now = await self.database.read(read)
            yield now
            if not now.run.open:
                return
            await self.changed(run.key, version)


def _progress_of(connection: Connection, thread: Thread) -> list[progress.Saved]:
    if not (thread.plan and thread.plan.has_inline_tools):
        return []
    found = progress.under_way(connection, thread.run)
    for saved in found:
        saved.entries = [past.load(connection, thread.user, entry) for entry in saved.entries]
    return found
