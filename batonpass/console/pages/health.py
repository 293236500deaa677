"""Dead letters, breakers, mirrors and gates."""

import time

from fastapi import APIRouter, Response
from markupsafe import Markup

from batonpass.admission import breakers
from batonpass.console.pages.runs import visible
from batonpass.console.session import SignedIn, redirect
from batonpass.gate.report import panels, reports
from batonpass.insight.charts import chart
from batonpass.store import outbox, records

router = APIRouter(prefix="/health")


@router.get("")
async def health(session: SignedIn) -> Response:
    read = session.database.read
    return session.page(
        "health.html",
        letters=await visible(session, await read(records.list_runs, dead=True, limit=200)),
        breakers=await read(breakers.not_closed, time.time()),
        mirrors=await read(outbox.lags),
        gates=[(gate, Markup(chart(panels(gate)))) for gate in await read(reports)],  # `chart` escapes its text.
    )


@router.post("/retry")
async def retry_all(session: SignedIn) -> Response:
    session.needs("admin")
    for run in await session.database.read(records.list_runs, dead=True, cause=session.form.get("cause", "")):
        await session.client.retry(run.key)
    return redirect("/health", done="retry")
