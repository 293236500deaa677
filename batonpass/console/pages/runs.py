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
from batonpass.store.records import Event, RunInfo

router = APIRouter(prefix="/runs")

NO_WORKER = "No worker is running, so nothing will happen until one starts."
_FILTER = TypeAdapter(RunFilter)
_EVENTS = 300  # On one page.
_PROMPTS = 20  # On one page.
_OPERATIONS = ("cancelled", "retried", "discarded", "reran")


@router.get("")
async def find(session: SignedIn, page: PageNumber = 0) -> Response:
    query = session.request.query_params
    chosen = {name: query[name] for name in RunFilter.__annotations__ if query.get(name)}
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
        "feedback": ["good", "bad"],
    }
    return session.page(
        "runs.html", runs=runs, count=count, page=page, chosen=chosen, choices=choices
    )


def _read(
    connection: Connection, account: Account, run: RunInfo, closed: set[str], page: int
) -> dict[str, Any]:
    """Returns the values for `run.html`. Page 0 has the latest events."""
    row = records.stored_run(connection, run.key)
    checkpoint = row.checkpoint
    events = records.list_events(connection, run)
    end = max(len(events) - page * _EVENTS, 0)
    start = max(end - _EVENTS, 0)
    shown = [event for event in events[start:end] if event.state not in closed]
    path = _path_taken(run, events)
    thread = threads.read(connection, run.key)
    awaited = views.awaited(checkpoint) if checkpoint and run.open else {}
    degraded = checkpoint.degraded if checkpoint else {}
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
        "degraded": {state: how for state, how in degraded.items() if state not in closed},
    }


def _path_taken(run: RunInfo, events: list[Event]) -> list[str]:
    path = [
        event.state
        for event in events
        if event.kind == "entered" and event.state and not event.typed.nested
    ]
    if run.status == "done":
        path.append(END)
    elif run.status == "rejected":
        path.append(REJECTED)
    return path


@router.get("/{name}")
async def show(session: SignedIn, name: str, page: PageNumber = 0) -> Response:
    run = await session.run(name)
    closed = await session.closed_states(run.key)
    found = await session.database.read(_read, session.account, run, closed, page)
    return session.page(
        "run.html",
        **found,
        run=run,
        page=page,
        mask=await session.mask(run.user),
        history=_history_url(session, run),
    )


def _history_url(session: Session, run: RunInfo) -> str | None:
    """Returns the run's address in Temporal's UI, for an account that may see and do everything.

    That UI masks nothing and can change anything.
    """
    settings = session.client.settings
    ui = settings.temporal_ui_url
    if not ui:
        stack = last_stack(settings.home)
        ui = stack.ui if stack else None
    account = session.account
    is_unrestricted = account.may("operate") and account.sensitive and not account.team
    if not (ui and is_unrestricted):
        return None
    namespace = session.client.temporal.namespace
    return f"{ui.rstrip('/')}/namespaces/{namespace}/workflows/{quote(run.id, safe='')}"


@router.get("/{name}/prompts")
async def show_prompts(session: SignedIn, name: str, page: PageNumber = 0) -> Response:
    run = await session.run(name)
    is_partly_closed = await session.closed_states(run.key) or await session.closed_runs(run.user)
    if is_partly_closed or not await session.reaches_user(run.user):
        raise HTTPException(
            403, "Its prompts may quote work that belongs to a group or a team that you are not in."
        )
    mask = await session.mask(run.user)
    kept = await session.database.read(prompts.of, run, page * _PROMPTS, _PROMPTS + 1)
    shown = [exchange.masked(mask.value) for exchange in kept[:_PROMPTS]]
    return session.page(
        "prompts.html", run=run, exchanges=shown, page=page, has_more=len(kept) > _PROMPTS
    )


@router.get("/{name}/files/{digest}")
async def download(session: SignedIn, name: str, digest: str) -> Response:
    run = await session.run(name)
    given = files_in(await session.database.read(records.input_of, run))
    thread = await session.database.read(threads.read, run.key)
    sent = [file for message in thread.messages for file in message.files]
    return await send_file(session, run.user, given + sent, digest)


@router.post("/{name}/retry")
async def retry(session: SignedIn, name: str) -> Response:
    session.needs("operate")
    run = await session.run(name)
    await session.client.retry(run.key)
    return await _redirect_once_changed(session, run, f"Retrying {run.id}.")


@router.post("/{name}/discard")
async def discard(session: SignedIn, name: str) -> Response:
    session.needs("operate")
    run = await session.run(name)
    await session.client.discard(run.key)
    return await _redirect_once_changed(session, run, f"Discarded {run.id}.")


@router.post("/{name}/cancel")
async def cancel(session: SignedIn, name: str) -> Response:
    session.needs("operate")
    run = await session.run(name)
    await session.client.cancel(run.key)
    return await _redirect_once_changed(session, run, f"Cancelled {run.id}.")


async def _redirect_once_changed(session: Session, run: RunInfo, done: str) -> Response:
    """Waits briefly for a signal to take effect, so that the next page does not look stale."""
    has_worker = bool(await session.site.workers())
    with suppress(TimeoutError):
        async with asyncio.timeout(3 if has_worker else 0.3):
            while await session.run(run.key) == run:
                await asyncio.sleep(0.05)
    return redirect(f"/runs/{run.key}", text=done if has_worker else f"Asked for. {NO_WORKER}")
