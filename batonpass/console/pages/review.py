"""One review: all that bears on it, and deciding it."""

from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Response
from sqlalchemy import Connection

from batonpass.console import forms
from batonpass.console.pages.inbox import chosen_by
from batonpass.console.rendering import changes
from batonpass.console.visit import PageVisit, SignedIn, redirect
from batonpass.errors import InputError, NotFoundError, RefusedError, SetupError
from batonpass.machine.files import files_in
from batonpass.protocol.plan import Step
from batonpass.protocol.values import Json
from batonpass.store import blobs, inbox, records, texts
from batonpass.store.records import ReviewInfo

router = APIRouter(prefix="/reviews")

_MISFIT = "the edit does not fit: "
_DECISIONS: dict[str, Literal["approve", "edit", "reject"]] = {"approve": "approve", "edit": "edit", "reject": "reject"}


@dataclass(frozen=True)
class Dossier:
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


def _dossier(connection: Connection, id: str) -> Dossier:
    if not (found := records.list_reviews(connection, id=id)):
        raise NotFoundError("There is no such review. Its user may have been erased.")
    review, run = found[0], records.get_run(connection, found[0].run_key)
    row, events = records.stored_run(connection, run.key), records.list_events(connection, run)
    opened = next(e for e in events if e.kind == "review_opened" and e.details["review"] == id)
    given = (opened.details.get("briefing") or {}).get("given", {})
    # Branches over a list share a state, and are no drafts of each other.
    mine = [
        e
        for e in events[: opened.number - 1]
        if e.state == review.state
        and ("/" not in opened.details["visit"] or e.details["visit"] == opened.details["visit"])
    ]
    last = next((e for e in reversed(mine) if e.kind in ("review_opened", "committed")), None)
    earlier = (
        records.list_reviews(connection, id=last.details["review"])[0] if last and "review" in last.details else None
    )
    return Dossier(
        review=review,
        step=Step.model_validate(row.plan_data["steps"][review.state]),
        request=blobs.load(connection, run.user, row.checkpoint.get("input")),
        earlier=earlier,
        draft=earlier.output if earlier else last.details["output"] if last and review.kind == "output" else None,
        keys=[*given.get("beliefs", []), *given.get("requirements", [])],
        sources=texts.present(connection, run.user, row.checkpoint.get("sources", []) + given.get("knowledge", [])),
    )


async def _open(visit: PageVisit, id: str) -> Dossier:
    dossier = await visit.database.read(_dossier, id)
    if not visit.account.belongs_to(dossier.review.to):
        raise HTTPException(403, "This review is for a group that you are not in.")
    return dossier


async def _page(
    visit: PageVisit, dossier: Dossier, status: int = 200, errors: dict[str, str] | None = None
) -> Response:
    review, chosen = dossier.review, chosen_by(visit)
    mask, knows_user = await visit.mask(review.user), await visit.may_see(user=review.user)
    queue = list(await visit.database.read(inbox.ids, visit.account, chosen, 200))
    place = queue.index(review.id) if review.id in queue else -1
    return visit.page(
        "review.html",
        status,
        **vars(dossier),
        mask=mask,
        beliefs=await visit.beliefs(review.user, review.run_key, dossier.keys or None) if knows_user else None,
        changes=changes(mask.value(dossier.draft), mask.value(review.output)) if dossier.draft is not None else None,
        form=dossier.form(mask),
        typed=visit.form,
        errors=errors or {},
        chosen=chosen,
        following=next(iter(queue[place + 1 :]), None),
        preceding=queue[place - 1] if place > 0 else None,
    )


@router.get("/{id}")
async def show(visit: SignedIn, id: str) -> Response:
    return await _page(visit, await _open(visit, id))


@router.post("/{id}")
async def decide(visit: SignedIn, id: str) -> Response:
    """Whatever goes wrong, the page comes back with what was typed."""
    visit.needs("reviewer")
    dossier, errors, note = await _open(visit, id), dict[str, str](), visit.form.get("note", "").strip()
    if (decision := _DECISIONS.get(visit.form.get("decision", ""))) is None:
        raise HTTPException(400, "Choose to approve, edit or reject.")
    form = dossier.form(await visit.mask(dossier.review.user))
    output = forms.read(form, visit.form, errors) if decision == "edit" else None
    if decision == "reject" and not note:
        errors["note"] = "Say why, so that the next attempt can do better."
    if errors:
        return await _page(visit, dossier, 400, errors)
    try:
        await visit.client.decide(id, decision, by=visit.account.name, output=output, note=note or None)
    except SetupError:
        problem = "Temporal or its worker is not answering, so this is not recorded yet. What you typed is kept here."
        return await _page(visit, dossier, 503, {"decision": problem})
    except (RefusedError, InputError, NotFoundError) as refusal:
        if str(refusal).startswith(_MISFIT):
            return await _page(visit, dossier, 400, forms.place_errors(form, str(refusal).removeprefix(_MISFIT)))
        return await _page(visit, await _open(visit, id), 409, {"decision": str(refusal)})
    chosen = chosen_by(visit)
    queue = [other for other in await visit.database.read(inbox.ids, visit.account, chosen, 200) if other != id]
    onward = visit.form["following"] if visit.form.get("following") in queue else next(iter(queue), None)
    return redirect(f"/reviews/{quote(onward)}" if onward else "/", **chosen, done=decision)


@router.get("/{id}/files/{digest}")
async def download(visit: SignedIn, id: str, digest: str) -> Response:
    dossier = await _open(visit, id)
    if await visit.mask(dossier.review.user):
        raise HTTPException(403, "This file may hold something sensitive, which you have no permission to see.")
    for file in files_in([dossier.request, dossier.review.output]):
        if file.digest == digest:
            headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(file.name, safe='')}"}
            return Response(
                await visit.memory.read_file(dossier.review.user, file),
                headers=headers,
                media_type="application/octet-stream",
            )
    raise NotFoundError("This review has no such file.")
