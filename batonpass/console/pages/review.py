"""One review: all that bears on it, and deciding it."""

from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Response
from sqlalchemy import Connection

from batonpass.console import forms
from batonpass.console.pages.inbox import chosen_by
from batonpass.console.rendering import changes
from batonpass.console.session import Session, SignedIn, redirect
from batonpass.errors import InputError, NotFoundError, RefusedError, SetupError
from batonpass.machine.files import files_in
from batonpass.protocol.events import Committed, ReviewOpened
from batonpass.protocol.plan import Step
from batonpass.protocol.values import Json
from batonpass.store import blobs, inbox, records, texts
from batonpass.store.records import ReviewInfo

router = APIRouter(prefix="/reviews")

_DECISIONS: dict[str, Literal["approve", "edit", "reject"]] = {"approve": "approve", "edit": "edit", "reject": "reject"}


@dataclass(frozen=True)
class ReviewContext:
    review: ReviewInfo
    step: Step
    request: Json
    earlier: ReviewInfo | None  # The last review of the same state.
    draft: Json  # The state's output before this one.
    keys: list[str]  # Of the beliefs that its agent was given.
    sources: dict[str, str]

    def form(self, mask: Any) -> forms.Field:
        step, kind = self.step, self.review.kind
        schema = (
            step.calling.parameters
            if kind == "action" and step.calling
            else step.output.json_schema
            if step.output
            else {}
        )
        return forms.build(schema, None if kind == "effect" else self.review.output, mask)


def _context(connection: Connection, id: str) -> ReviewContext:
    if not (found := records.list_reviews(connection, id=id)):
        raise NotFoundError("There is no such review. Its user may have been erased.")
    review, run = found[0], records.get_run(connection, found[0].run_key)
    row, events = records.stored_run(connection, run.key), records.list_events(connection, run)
    drafts = [said for e in events if e.state == review.state and isinstance(said := e.typed, ReviewOpened | Committed)]
    at, opened = next((at, e) for at, e in enumerate(drafts) if e.kind == "review_opened" and e.review == id)
    given = opened.briefing.given if opened.briefing else {}
    # Branches over a list share a state, and are no drafts of each other.
    last = next((e for e in reversed(drafts[:at]) if not opened.nested or e.visit == opened.visit), None)
    earlier = records.list_reviews(connection, id=last.review)[0] if isinstance(last, ReviewOpened) else None
    committed = last.output if isinstance(last, Committed) and review.kind == "output" else None
    assert row.checkpoint is not None
    return ReviewContext(
        review=review,
        step=row.plan.steps[review.state],
        request=blobs.load(connection, run.user, row.checkpoint.input),
        earlier=earlier,
        draft=earlier.output if earlier else committed,
        keys=[*given.get("beliefs", []), *given.get("requirements", [])],
        sources=texts.present(connection, run.user, row.checkpoint.sources + given.get("knowledge", [])),
    )


async def _open(session: Session, id: str) -> ReviewContext:
    context = await session.database.read(_context, id)
    if not session.account.belongs_to(context.review.to):
        raise HTTPException(403, "This review is for a group that you are not in.")
    return context


async def _page(
    session: Session, context: ReviewContext, status: int = 200, errors: dict[str, str] | None = None
) -> Response:
    review, chosen = context.review, chosen_by(session)
    mask, knows_user = await session.mask(review.user), await session.may_see(user=review.user)
    queue = list(await session.database.read(inbox.ids, session.account, chosen, 200))
    place = queue.index(review.id) if review.id in queue else -1
    return session.page(
        "review.html",
        status,
        **vars(context),
        mask=mask,
        beliefs=await session.beliefs(review.user, review.run_key, context.keys or None) if knows_user else None,
        changes=changes(mask.value(context.draft), mask.value(review.output)) if context.draft is not None else None,
        form=context.form(mask),
        typed=session.form,
        errors=errors or {},
        chosen=chosen,
        following=next(iter(queue[place + 1 :]), None),
        preceding=queue[place - 1] if place > 0 else None,
    )


@router.get("/{id}")
async def show(session: SignedIn, id: str) -> Response:
    return await _page(session, await _open(session, id))


@router.post("/{id}")
async def decide(session: SignedIn, id: str) -> Response:
    """Whatever goes wrong, the page comes back with what was typed."""
    session.needs("reviewer")
    context, errors, note = await _open(session, id), dict[str, str](), session.form.get("note", "").strip()
    if (decision := _DECISIONS.get(session.form.get("decision", ""))) is None:
        raise HTTPException(400, "Choose to approve, edit or reject.")
    form = context.form(await session.mask(context.review.user))
    output = forms.read(form, session.form, errors) if decision == "edit" else None
    if decision == "reject" and not note:
        errors["note"] = "Say why, so that the next attempt can do better."
    if errors:
        return await _page(session, context, 400, errors)
    try:
        await session.client.decide(id, decision, by=session.account.name, output=output, note=note or None)
    except SetupError:
        problem = "Temporal or its worker is not answering, so this is not recorded yet. What you typed is kept here."
        return await _page(session, context, 503, {"decision": problem})
    except (RefusedError, InputError, NotFoundError) as refusal:
        if refusal.fields:
            return await _page(session, context, 400, forms.place_errors(form, refusal.fields))
        return await _page(session, await _open(session, id), 409, {"decision": str(refusal)})
    chosen = chosen_by(session)
    queue = [other for other in await session.database.read(inbox.ids, session.account, chosen, 200) if other != id]
    onward = session.form["following"] if session.form.get("following") in queue else next(iter(queue), None)
    return redirect(f"/reviews/{quote(onward)}" if onward else "/", **chosen, done=decision)


@router.get("/{id}/files/{digest}")
async def download(session: SignedIn, id: str, digest: str) -> Response:
    context = await _open(session, id)
    if await session.mask(context.review.user):
        raise HTTPException(403, "This file may hold something sensitive, which you have no permission to see.")
    for file in files_in([context.request, context.review.output]):
        if file.digest == digest:
            headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='')}"}
            return Response(
                await session.memory.read_file(context.review.user, file),
                headers=headers,
                media_type="application/octet-stream",
            )
    raise NotFoundError("This review has no such file.")
