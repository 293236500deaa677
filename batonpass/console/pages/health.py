"""Temporal, workers, models, schedules, mirrors, dead letters and gates."""

import asyncio
import math
import time
from contextlib import suppress

from fastapi import APIRouter, HTTPException, Response
from markupsafe import Markup
from temporalio.service import RPCError

from batonpass.admission import breakers
from batonpass.console import schedules
from batonpass.console.pages.runs import NO_WORKER
from batonpass.console.session import Session, SignedIn, redirect
from batonpass.errors import NotFoundError, RefusedError
from batonpass.gate.report import panels, reports
from batonpass.insight.charts import chart
from batonpass.store import listing, outbox, records
from batonpass.store.records import RunInfo

router = APIRouter(prefix="/health")

_SHOWN = 3  # Dead letters of each cause. A link leads to the rest.
_SCHEDULE_SECONDS = 2


@router.get("")
async def health(session: SignedIn) -> Response:
    read = session.database.read
    now = time.time()
    # Mirrors and gates are shared by all teams, so an account that is kept to one sees neither.
    sees_shared = session.account.team is None
    letters = await read(listing.needing_attention, session.account)
    gates = await read(reports) if sees_shared else []
    return session.page(
        "health.html",
        now=now,
        temporal=session.client.temporal.service_client.config.target_host,
        workers=await session.site.workers(),
        letters={
            cause: (await _latest(session, keys), len(keys)) for cause, keys in letters.items()
        },
        troubles=await read(breakers.in_trouble),
        held_back=await read(breakers.not_closed, now),
        skipped=await _skipped(session),
        mirrors=await read(outbox.lags) if sees_shared else [],
        gates=[(gate, Markup(chart(panels(gate)))) for gate in gates],  # `chart` escapes its text.
    )


async def _latest(session: Session, keys: list[str]) -> list[RunInfo]:
    found = await session.database.read(records.list_runs, key=tuple(keys[:_SHOWN]))
    return await session.masked(sorted(found, key=lambda run: run.updated_at, reverse=True))


async def _skipped(session: Session) -> list[tuple[schedules.Skipping, RunInfo]] | None:
    """Returns the skipped schedules, each with its open run, or None if Temporal did not say."""
    found = None
    if session.site.temporal_is_up:
        with suppress(RPCError, RuntimeError, TimeoutError):
            async with asyncio.timeout(_SCHEDULE_SECONDS):
                found = await schedules.being_skipped(session.client.temporal)
    if found is None:
        return None
    shown = []
    for schedule in found:
        # The run may not be batonpass's, or may be closed to the account.
        with suppress(NotFoundError, HTTPException):
            shown.append((schedule, await session.run(schedule.run)))
    return shown


@router.post("/retry")
async def retry_all(session: SignedIn) -> Response:
    """Retries the dead letters of one cause that were counted on the page, made at `before`."""
    session.needs("operate")
    try:
        before = float(session.form.get("before", math.inf))
    except ValueError:
        raise HTTPException(400, "Reload the page, and try again.") from None
    letters = await session.database.read(listing.needing_attention, session.account, before)
    counted = letters.get(session.form.get("cause", ""), [])
    refused = []
    for key in counted:
        try:
            await session.client.retry(key)
        except (RefusedError, NotFoundError) as error:
            refused.append(str(error))
    if not await session.site.workers():
        return redirect("/health", text=f"Asked for. {NO_WORKER}")
    first_refusal = refused[0] if refused else ""
    text = f"Retrying {len(counted) - len(refused):,} of {len(counted):,}. {first_refusal}"
    return redirect("/health", text=text[:300])
