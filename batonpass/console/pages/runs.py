"""Runs: finding one, and one in full."""

import asyncio
from contextlib import suppress
from typing import Any, get_args
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Response
from pydantic import TypeAdapter, ValidationError
from sqlalchemy import Connection

from batonpass.console import timeline
from batonpass.console.cases import conversation_in, visible
from batonpass.console.diagram import draw
from batonpass.console.downloads import send_file
from batonpass.console.session import PageNumber, Session, SignedIn, redirect
from batonpass.insight import actions
from batonpass.machine.engine import views
from batonpass.machine.files import files_in
from batonpass.protocol.checkpoint import Status
from batonpass.protocol.jobs import PIPELINE_FACT
from batonpass.protocol.outcomes import Usage
from batonpass.protocol.plan import END, REJECTED
from batonpass.protocol.values import explain
from batonpass.stack.discovery import last_stack
from batonpass.store import access, facts, family, listing, prompts, records, threads
from batonpass.store.accounts import Account
from batonpass.store.listing import PAGE, RunFilter
from batonpass.store.records import RunInfo

router = APIRouter(prefix="/runs")

NO_WORKER = "No worker is running, so nothing will happen until one starts."
_FILTER = TypeAdapter(RunFilter)
_EVENTS, _PROMPTS = 300, 20  # On one page.
_OPERATIONS = ("cancelled", "retried", "discarded", "reran")


@router.get("")
async def find(session: SignedIn, page: PageNumber = 0) -> Response:
    chosen = {
        name: value
        for name in RunFilter.__annotations__
        if (value := session.request.query_params.get(name))
    }
    if "id" in chosen:
        chosen["id"] = chosen["id"].strip()
    if "user" in chosen:
        chosen["user"] = await session.database.read(
            listing.user_meant, session.account, chosen["user"]
        )
    try:
        runs, count = await session.runs(_FILTER.validate_python(chosen), offset=page * PAGE)
    except ValidationError as error:
        raise HTTPException(400, f"That filter cannot be read: {explain(error)}.") from None
    choices = {
        "status": get_args(Status),
        "pipeline": await session.database.read(facts.names, PIPELINE_FACT),
    }
    choices["feedback"] = ["good", "bad"]
    return session.page(
        "runs.html", runs=runs, count=count, page=page, chosen=chosen, choices=choices
    )


def _read(
    connection: Connection, account: Account, run: RunInfo, closed: set[str], page: int
) -> dict[str, Any]:
    row, events = records.stored_run(connection, run.key), records.list_events(connection, run)
    checkpoint, end = row.checkpoint, max(len(events) - page * _EVENTS, 0)
    path = [e.state for e in events if e.kind == "entered" and e.state and not e.typed.nested]
    path += {"done": [END], "rejected": [REJECTED]}.get(run.status, [])
    thread = threads.read(connection, run.key)
    awaited = views.awaited(checkpoint) if checkpoint and run.open else {}
    shown = [event for event in events[max(end - _EVENTS, 0) : end] if event.state not in closed]
    reviews = records.list_reviews(
        connection, run=family.keys(connection, run.key), open=True, whole=False
    )
    conversation = threads.with_feedback(
        connection, run.key, visible(conversation_in(thread), closed)
    )
    return {
        "request": records.input_of(connection, run) or row.unread_input,
        "events": [(event, timeline.line_of(event)) for event in shown],
        "loops": timeline.loops_run_out(row.plan, events),
        "last_event": events[-1].number if events else 0,
        "is_pruned": records.is_pruned(connection, run),
        "actions": actions.of_run(connection, run.key, _OPERATIONS),
        "has_earlier": end > _EVENTS,
        "conversation": threads.with_rejections(connection, run.key, conversation),
        "has_thread": bool(thread.sides.waits),
        "unread": [message.id for message in thread.unread] if run.open else [],
        "waits": [(row.plan.steps[state], due) for state, due in awaited.items()],
        "reviews": [
            one for one in reviews[:PAGE] if access.allows_run(connection, account, one.run_key)
        ],
        "children": records.list_runs(connection, parent_key=run.key, limit=PAGE),
        "diagram": draw(row.plan, path, run.states) if row.plan.steps else None,
        "trail": path[-100:],
        "has_prompts": not closed and bool(prompts.count(connection, run.key)),
        "wasted": records.wasted(checkpoint, events),
        "usage": checkpoint.total_usage if checkpoint else Usage(),
        "degraded": {s: how for s, how in checkpoint.degraded.items() if s not in closed}
        if checkpoint
        else {},
    }


@router.get("/{name}")
async def show(session: SignedIn, name: str, page: PageNumber = 0) -> Response:
    run = await session.run(name)
    found = await session.database.read(
        _read, session.account, run, await session.closed_states(run.key), page
    )
    return session.page(
        "run.html",
        **found,
        run=run,
        page=page,
        mask=await session.mask(run.user),
        history=_history(session, run),
    )


def _history(session: Session, run: RunInfo) -> str | None:
    """Temporal's UI masks nothing and can change anything."""
    settings, namespace = session.client.settings, session.client.temporal.namespace
    ui = settings.temporal_ui_url or ((stack := last_stack(settings.home)) and stack.ui)
    if not (
        ui
        and session.account.may("operate")
        and session.account.sensitive
        and not session.account.team
    ):
        return None
    return f"{ui.rstrip('/')}/namespaces/{namespace}/workflows/{quote(run.id, safe='')}"


@router.get("/{name}/prompts")
async def show_prompts(session: SignedIn, name: str, page: PageNumber = 0) -> Response:
    run = await session.run(name)
    is_partly_closed = await session.closed_states(run.key) or await session.closed_runs(run.user)
    if is_partly_closed or not await session.reaches_user(run.user):
        raise HTTPException(
            403, "Its prompts may quote work that belongs to a group or a team that you are not in."
        )
    mask, kept = (
        await session.mask(run.user),
        await session.database.read(prompts.of, run, page * _PROMPTS, _PROMPTS + 1),
    )
    shown = [exchange.masked(mask.value) for exchange in kept[:_PROMPTS]]
    return session.page(
        "prompts.html", run=run, exchanges=shown, page=page, has_more=len(kept) > _PROMPTS
    )


@router.get("/{name}/files/{digest}")
async def download(session: SignedIn, name: str, digest: str) -> Response:
    run = await session.run(name)
    given = files_in(await session.database.read(records.input_of, run))
    sent = [
        file
        for message in (await session.database.read(threads.read, run.key)).messages
        for file in message.files
    ]
    return await send_file(session, run.user, given + sent, digest)


@router.post("/{name}/retry")
async def retry(session: SignedIn, name: str) -> Response:
    session.needs("operate")
    await session.client.retry((run := await session.run(name)).key)
    return await _once_it_has_moved(session, run, f"Retrying {run.id}.")


@router.post("/{name}/discard")
async def discard(session: SignedIn, name: str) -> Response:
    session.needs("operate")
    await session.client.discard((run := await session.run(name)).key)
    return await _once_it_has_moved(session, run, f"Discarded {run.id}.")


@router.post("/{name}/cancel")
async def cancel(session: SignedIn, name: str) -> Response:
    session.needs("operate")
    await session.client.cancel((run := await session.run(name)).key)
    return await _once_it_has_moved(session, run, f"Cancelled {run.id}.")


async def _once_it_has_moved(session: Session, run: RunInfo, done: str) -> Response:
    """A signal takes a moment, and the next page should not show the run as it was."""
    has_worker = bool(await session.site.workers())
    with suppress(TimeoutError):
        async with asyncio.timeout(3 if has_worker else 0.3):
            while await session.run(run.key) == run:
                await asyncio.sleep(0.05)
    return redirect(f"/runs/{run.key}", text=done if has_worker else f"Asked for. {NO_WORKER}")
