"""Workers, dead letters, breakers, mirrors and gates."""

import math
import time

from fastapi import APIRouter, Response
from markupsafe import Markup

from batonpass.admission import breakers
from batonpass.console.pages.runs import NO_WORKER
from batonpass.console.session import SignedIn, redirect
from batonpass.errors import NotFoundError, RefusedError
from batonpass.gate.report import panels, reports
from batonpass.insight.charts import chart
from batonpass.store import listing, outbox, records
from batonpass.store.listing import RunFilter

router = APIRouter(prefix="/health")

_SHOWN = 3  # Of each cause. A link leads to the rest.


@router.get("")
async def health(session: SignedIn) -> Response:
    read, causes = session.database.read, await session.database.read(listing.causes, session.account)
    return session.page(
        "health.html",
        now=time.time(),
        workers=await session.site.workers(),
        letters={cause: await session.runs(RunFilter(cause=cause), limit=_SHOWN) for cause in causes},
        breakers=await read(breakers.not_closed, time.time()),
        mirrors=await read(outbox.lags),
        gates=[(gate, Markup(chart(panels(gate)))) for gate in await read(reports)],  # `chart` escapes its text.
    )


@router.post("/retry")
async def retry_all(session: SignedIn, before: float = math.inf) -> Response:
    """Only those that were counted on the page, which was made at `before`."""
    session.needs("operate")
    letters = await session.database.read(records.list_runs, dead=True, cause=session.form.get("cause", ""))
    counted, refused = [run for run in letters if run.updated_at.timestamp() <= before], []
    for run in counted:
        try:
            await session.client.retry(run.key)
        except (RefusedError, NotFoundError) as error:
            refused.append(str(error))
    text = f"Retrying {len(counted) - len(refused):,} of {len(counted):,}. {''.join(refused[:1])}"
    return redirect("/health", text=text[:300] if await session.site.workers() else f"Asked for. {NO_WORKER}")
