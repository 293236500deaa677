"""Runs: the latest, and one in full."""

from urllib.parse import quote

from fastapi import APIRouter, Response

from batonpass.connection.discovery import last_stack
from batonpass.console.diagram import draw
from batonpass.console.session import Session, SignedIn, redirect
from batonpass.protocol.outcomes import Usage
from batonpass.protocol.plan import END, REJECTED
from batonpass.store import records
from batonpass.store.records import RunInfo

router = APIRouter(prefix="/runs")


async def visible(session: Session, runs: list[RunInfo]) -> list[RunInfo]:
    shown = [run for run in runs if await session.may_see(run=run.key)]
    return [
        run.model_copy(update={"reason": run.reason and (await session.mask(run.user)).text(run.reason)})
        for run in shown
    ]


@router.get("")
async def latest(session: SignedIn, user: str = "") -> Response:
    return session.page(
        "runs.html", runs=await visible(session, await session.client.runs(user=user or None)), user=user
    )


@router.get("/{name}")
async def show(session: SignedIn, name: str) -> Response:
    run = await session.client.get_run(name)
    await session.must_see(run=run.key)
    row, events = (
        await session.database.read(records.stored_run, run.key),
        await session.database.read(records.list_events, run),
    )
    reviews = await session.database.read(records.list_reviews, run=run.key, whole=False)
    foreign = {review.state for review in reviews if not session.account.belongs_to(review.to)}
    path = [e.state for e in events if e.kind == "entered" and e.state and not e.typed.nested]
    path += {"done": [END], "rejected": [REJECTED]}.get(run.status, [])
    checkpoint, settings = row.checkpoint, session.client.settings
    ui = settings.temporal_ui_url or ((stack := last_stack(settings.home)) and stack.ui)
    return session.page(
        "run.html",
        run=run,
        events=[event for event in events if event.state not in foreign],
        diagram=draw(row.plan, path, run.states) if row.plan.steps else None,
        trail=path,
        wasted=records.wasted(checkpoint, events),
        usage=checkpoint.total_usage if checkpoint else Usage(),
        degraded=checkpoint.degraded if checkpoint else {},
        mask=await session.mask(run.user),
        history=ui
        and f"{ui.rstrip('/')}/namespaces/{session.client.temporal.namespace}/workflows/{quote(run.id, safe='')}",
    )


@router.post("/{name}/retry")
async def retry(session: SignedIn, name: str) -> Response:
    session.needs("admin")
    await session.client.retry(name)
    return redirect(f"/runs/{quote(name, safe='')}", done="retry")


@router.post("/{name}/discard")
async def discard(session: SignedIn, name: str) -> Response:
    session.needs("admin")
    await session.client.discard(name)
    return redirect("/health", done="discard")
