"""A thread as staff see it, live, and their part in it."""

from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any
from uuid import uuid4

from fastapi import APIRouter, HTTPException, Response
from sqlalchemy import Connection
from sse_starlette import EventSourceResponse

from batonpass.client.news import ThreadSnapshot
from batonpass.console.api.feed import state_of
from batonpass.console.api.streams import SEND_SECONDS
from batonpass.console.cases import visible
from batonpass.console.session import Session, SignedIn, account_of, redirect
from batonpass.console.staffing import Desk, obstacle
from batonpass.errors import BatonpassError, NotFoundError
from batonpass.store import family, listing, records, submissions, threads
from batonpass.store.accounts import Account
from batonpass.store.listing import RunFilter

router = APIRouter(prefix="/threads")

_ON_ITS_WAY = "No worker has answered yet. This is kept, and takes effect when one does."
_OUT_OF_REACH = (
    "This pipeline sends its own replies, and yours would not reach the user. "
    "Answer through its reviews."
)
_OTHER_THREADS = 5


def _is_out_of_reach(connection: Connection, now: ThreadSnapshot) -> bool:
    """Whether the user gets only what a Task sends them, as by mail."""
    plan = now.thread.plan
    if plan is None or plan.is_chat or submissions.ids_in(connection, now.run.id):
        return False
    return any(
        step.kind == "task" and now.thread.sides.speaks(step.name) for step in plan.steps.values()
    )


def _read(
    connection: Connection, account: Account, now: ThreadSnapshot, closed: set[str]
) -> dict[str, Any]:
    run = now.run
    records.require_unpruned(connection, run)
    reviews = records.list_reviews(connection, run=family.keys(connection, run.key), open=True)
    reviews = [
        review for review in reviews if review.run_key == run.key or account.belongs_to(review.to)
    ]
    theirs, _ = listing.threads_of(
        connection, account, RunFilter(user=run.user), _OTHER_THREADS + 1
    )
    items = threads.with_feedback(connection, run.key, visible(now.thread.all_items, closed))
    holds = (review for review in reviews if review.kind == "thread" and review.run_key == run.key)
    return {
        "items": threads.with_rejections(connection, run.key, items),
        "drafts": [
            draft
            for id, draft in now.writing
            if id not in now.thread.turns and draft.state not in closed
        ],
        "held": next(holds, None),
        "approvals": [
            review for review in reviews if review.kind != "thread" and review.state not in closed
        ],
        "others": [other for other in theirs if other.key != run.key],
    }


async def _page(
    session: Session, name: str, status: int = 200, problem: str | None = None
) -> Response:
    run = await session.run(name)
    now = await session.snapshot(run.key)
    closed = await session.closed_states(run.key)
    if now.thread.plan and not now.thread.sides.user:
        raise NotFoundError("This run is not a conversation.")
    profile = await session.memory.profiles.of(run.user)
    beliefs = profile.beliefs(run=run.key)
    refusal = obstacle(session, now)
    may_act = refusal is None
    why_no_reply = refusal.detail if refusal else None
    if may_act and await session.database.read(_is_out_of_reach, now):
        why_no_reply = _OUT_OF_REACH
    return session.page(
        "thread.html",
        status,
        **await session.database.read(_read, session.account, now, closed),
        run=run,
        state=state_of(now),
        unread=[message.id for message in now.thread.unread] if run.open else [],
        calls=now.withdrawable,
        beliefs=await session.readable(run.user, beliefs),
        mask=await session.mask(run.user),
        obstacle=why_no_reply,
        may_act=may_act,
        problem=problem,
        typed=session.form.get("text", ""),
        next_id=uuid4().hex,
    )


@router.get("/{name}")
async def show(session: SignedIn, name: str) -> Response:
    return await _page(session, name)


@router.get("/{name}/changes")
async def changes(session: SignedIn, name: str) -> Response:
    """Streams an event whenever the page should be loaded again.

    The events hold nothing of the thread, so that the page alone decides what the account may see.
    """
    run = await session.run(name)
    if not run.open:
        return Response(status_code=204)  # Or a browser would connect again for ever.

    async def each_change() -> AsyncIterator[str]:
        with suppress(BatonpassError):
            async for _ in session.client.follow_thread(run.key):
                yield "changed"
                # The session has ended or its rights have changed. The page learns so on reloading.
                if await account_of(session.request) != session.account:
                    return

    return EventSourceResponse(each_change(), send_timeout=SEND_SECONDS)


@router.post("/{name}")
async def act(session: SignedIn, name: str) -> Response:
    """Does a staff action. Whatever goes wrong, the page comes back with what was typed."""
    session.needs("decide")
    try:
        desk = await Desk.at(session, name)
        is_confirmed = await _act(desk, session.form)
    except HTTPException as refusal:
        return await _page(session, name, refusal.status_code, refusal.detail)
    except BatonpassError as error:
        return await _page(session, name, 409, str(error))
    # A post from the page's script needs no page back, since the script refreshes it.
    if is_confirmed and "x-refresh" in session.request.headers:
        return Response(status_code=204)
    if is_confirmed:
        return redirect(f"/threads/{desk.now.run.key}")
    return await _page(session, name, 202, _ON_ITS_WAY)


async def _act(desk: Desk, form: dict[str, str]) -> bool:
    if "withdraw" in form:
        return await desk.withdraw(form["withdraw"])
    if form.get("action") == "take_over":
        return await desk.take_over()
    if form.get("action") == "hand_back":
        return await desk.hand_back()
    if not form.get("text", "").strip():
        raise HTTPException(400, "Write a reply first.")
    if await desk.viewer.database.read(_is_out_of_reach, desk.now):
        raise HTTPException(409, _OUT_OF_REACH)
    return await desk.say(form["text"], form.get("id"), take_over=True)
