"""Runs: the latest, and one in full."""

from urllib.parse import quote

from fastapi import APIRouter, Response

from batonpass.connection.discovery import last_stack
from batonpass.console.diagram import draw
from batonpass.console.visit import PageVisit, SignedIn, redirect
from batonpass.protocol.plan import END, REJECTED, Plan
from batonpass.store import records
from batonpass.store.records import RunInfo

router = APIRouter(prefix="/runs")


async def visible(visit: PageVisit, runs: list[RunInfo]) -> list[RunInfo]:
    shown = [run for run in runs if await visit.may_see(run=run.key)]
    return [
        run.model_copy(update={"reason": run.reason and (await visit.mask(run.user)).text(run.reason)}) for run in shown
    ]


@router.get("")
async def latest(visit: SignedIn, user: str = "") -> Response:
    return visit.page("runs.html", runs=await visible(visit, await visit.client.runs(user=user or None)), user=user)


@router.get("/{name}")
async def show(visit: SignedIn, name: str) -> Response:
    run = await visit.client.get_run(name)
    await visit.must_see(run=run.key)
    row, events = (
        await visit.database.read(records.stored_run, run.key),
        await visit.database.read(records.list_events, run),
    )
    reviews = await visit.database.read(records.list_reviews, run=run.key, whole=False)
    foreign = {review.state for review in reviews if not visit.account.belongs_to(review.to)}
    path = [e.state for e in events if e.kind == "entered" and e.state and "/" not in e.details["visit"]]
    path += {"done": [END], "rejected": [REJECTED]}.get(run.status, [])
    checkpoint, settings = row.checkpoint or {}, visit.client.settings
    ui = settings.temporal_ui_url or ((stack := last_stack(settings.home)) and stack.ui)
    return visit.page(
        "run.html",
        run=run,
        events=[event for event in events if event.state not in foreign],
        diagram=draw(Plan.model_validate(row.plan_data), path, run.states)
        if row.plan_data and row.plan_data["steps"]
        else None,
        trail=path,
        usage={
            name: sum(used.get(name, 0) for used in checkpoint.get("usage", {}).values())
            for name in ("requests", "input_tokens", "output_tokens", "cost", "seconds")
        },
        degraded=checkpoint.get("degraded", {}),
        mask=await visit.mask(run.user),
        history=ui
        and f"{ui.rstrip('/')}/namespaces/{visit.client.temporal.namespace}/workflows/{quote(run.id, safe='')}",
    )


@router.post("/{name}/retry")
async def retry(visit: SignedIn, name: str) -> Response:
    visit.needs("admin")
    await visit.client.retry(name)
    return redirect(f"/runs/{quote(name, safe='')}", done="retry")


@router.post("/{name}/discard")
async def discard(visit: SignedIn, name: str) -> Response:
    visit.needs("admin")
    await visit.client.discard(name)
    return redirect("/health", done="discard")
