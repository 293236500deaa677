"""Asking open runs to move to today's plan, and hearing what became of that."""

import asyncio
import time
from collections.abc import Sequence
from typing import Literal

from sqlalchemy import Connection
from temporalio.client import Client

from batonpass.chores import ReportProgress
from batonpass.errors import NotFoundError
from batonpass.protocol.events import Refused
from batonpass.protocol.jobs import UPGRADE
from batonpass.runtime.control import EndedError, handle_for, reaching
from batonpass.store import audit, records
from batonpass.store.database import Database
from batonpass.store.records import RunInfo, View

PATIENCE = 5.0  # Seconds to go on waiting for answers, after the last one came.
_AT_ONCE = 20
_UNHEARD = "no worker has heard of it yet"
_BUSY = "it has a step under way, or an effect in doubt"


class Upgrade(View):
    """What has become of a run that was asked to upgrade.

    One that is `pending` will move as soon as it can.
    """

    run: str
    status: Literal["upgraded", "current", "pending", "unfit", "ended"]
    reason: str = ""


async def upgrade(
    temporal: Client,
    database: Database,
    runs: Sequence[RunInfo],
    progress: ReportProgress = lambda *_: None,
) -> list[Upgrade]:
    """Signals each run to upgrade, and returns what has become of each, in the same order."""

    async def ask(run: RunInfo) -> int | None:
        """Signals a run. Returns how many events it had before, or None if it has ended."""
        try:
            handle = await handle_for(temporal, database, run.key)
            seen = await database.read(records.count_events, run.key)
            async with reaching(temporal, run.id):
                await handle.signal(UPGRADE)
        except (EndedError, NotFoundError):
            return None
        await database.write(audit.about_run, "asked to upgrade", run.key)
        return seen

    seen: list[int | None] = []
    for at in range(0, len(runs), _AT_ONCE):
        seen += await asyncio.gather(*map(ask, runs[at : at + _AT_ONCE]))
        progress("asking", len(seen) / len(runs))
    return await _answers(database, list(zip(runs, seen, strict=True)), progress)


async def _answers(
    database: Database, asked: list[tuple[RunInfo, int | None]], progress: ReportProgress
) -> list[Upgrade]:
    found = [
        Upgrade(run=run.id, status="ended" if seen is None else "pending") for run, seen in asked
    ]
    gives_up_at = time.monotonic() + PATIENCE
    while time.monotonic() < gives_up_at:
        pending = [at for at, upgrade in enumerate(found) if upgrade.status == "pending"]
        if not pending:
            break
        progress("waiting for workers", 1 - len(pending) / len(found))
        await asyncio.sleep(0.05)
        for at in pending:
            answer = await database.read(_answer, *asked[at])
            if answer != found[at]:
                gives_up_at = time.monotonic() + PATIENCE
            found[at] = answer
    return found


def _answer(connection: Connection, run: RunInfo, seen: int | None) -> Upgrade:
    """Reads a run's answer from its events after the first `seen`."""
    current = records.find_run(connection, run.key)
    is_open = current is not None and current.open
    reason = _UNHEARD
    kinds = ("upgrade_asked", "upgraded", "up_to_date", "refused")
    for event in records.list_events(connection, run, seen or 0, kind=kinds):
        typed = event.typed
        if typed.kind == "upgraded":
            return Upgrade(run=run.id, status="upgraded")
        if typed.kind == "up_to_date":
            return Upgrade(run=run.id, status="current")
        if isinstance(typed, Refused) and typed.signal == UPGRADE and is_open:
            return Upgrade(run=run.id, status="unfit", reason=typed.reason)
        if typed.kind == "upgrade_asked":
            reason = _BUSY
    if is_open:
        return Upgrade(run=run.id, status="pending", reason=reason)
    return Upgrade(run=run.id, status="ended")
