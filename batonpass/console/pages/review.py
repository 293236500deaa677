"""One review's page, and deciding it."""

from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Response

from batonpass.client.deciding import OnItsWayError
from batonpass.console import forms
from batonpass.console.cases import UNSEEN, ReviewView, open_case, require_decidable
from batonpass.console.changes import changes
from batonpass.console.consequences import consequences
from batonpass.console.downloads import send_file
from batonpass.console.pages.inbox import chosen_by
from batonpass.console.rendering import headline, link
from batonpass.console.session import Session, SignedIn, redirect
from batonpass.errors import InputError, NotFoundError, RefusedError, SetupError
from batonpass.machine.edits import editable_in
from batonpass.machine.engine.reviews import BROKEN
from batonpass.protocol.values import Json
from batonpass.protocol.visits import Verdict
from batonpass.store import family, inbox, pending

router = APIRouter(prefix="/reviews")

_DECISIONS: dict[str, tuple[Verdict, str]] = {
    "approve": ("approve", "Approved"),
    "edit": ("edit", "Saved and approved"),
    "insist": ("edit", "Saved, and put back in the inbox to be confirmed"),
    "reject": ("reject", "Rejected"),
}
_TYPED = ("output", "note", "advice")
_KEPT = "Your decision is kept."


def _form(case: ReviewView) -> forms.Field:
    step = case.step
    if case.inner:
        return forms.build({}, case.review.output, [])
    if case.kind == "action" and step.calling:
        editable = editable_in(step, case.rule, case.kind, case.review.output)
        return forms.build(step.calling.takes, case.review.output, editable)
    schema = step.output.json_schema if step.output else {}
    return forms.build(
        schema, None if case.kind == "effect" else case.review.output, case.rule.editable
    )


async def _page(
    session: Session, case: ReviewView, status: int = 200, errors: dict[str, str] | None = None
) -> Response:
    review, mask, chosen = case.review, case.mask, await chosen_by(session)
    queue = list(await session.database.read(inbox.ids, session.account, chosen, 200))
    place = queue.index(review.id) if review.id in queue else -1
    beliefs = (await session.memory.profiles.of(review.user)).beliefs(run=review.run_key)
    sent = (
        (await session.database.read(pending.of, [review.id])).get(review.id)
        if review.open
        else None
    )
    parent = case.parent.pipeline if case.parent else None
    may_decide = session.account.may("decide") and session.account.belongs_to(review.to)
    return session.page(
        "review.html",
        status,
        **vars(case),
        beliefs=await session.readable(
            review.user, [b for b in beliefs if not case.keys or b.key in case.keys]
        ),
        changes=changes(mask.value(case.draft), mask.value(review.output))
        if case.draft is not None
        else None,
        form=_form(case) if may_decide and not case.unseen else None,
        latest_unread=case.latest_unread,
        unseen=case.unseen and UNSEEN,
        then=consequences(
            case.plan, case.step, case.kind, review.output, inner=case.inner, parent=parent
        ),
        sent=sent,
        is_cancelled=await session.database.read(family.is_called_off, review.run_key),
        sees_parent=bool(case.parent and await session.sees_run(case.parent.key)),
        typed=session.form,
        errors=errors or {},
        chosen=chosen,
        following=next(iter(queue[place + 1 :]), None),
        preceding=queue[place - 1] if place > 0 else None,
    )


@router.get("/{id}")
async def show(session: SignedIn, id: str) -> Response:
    review = await session.review(id)
    if review.kind == "thread":
        return redirect(f"/threads/{review.run_key}")
    return await _page(session, await open_case(session, review))


@router.post("/{id}")
async def decide(session: SignedIn, id: str) -> Response:
    """Whatever goes wrong, the page comes back with what was typed."""
    session.needs("decide")
    try:
        case = await open_case(session, await session.review(id))
        require_decidable(session, case)
        return await _decide(session, case)
    except HTTPException as refusal:
        typed = [
            text for name, text in session.form.items() if name.startswith(_TYPED) and text.strip()
        ]
        return session.page("error.html", refusal.status_code, message=refusal.detail, typed=typed)


async def _decide(session: Session, case: ReviewView) -> Response:
    typed, errors, review = session.form, dict[str, str](), case.review
    if case.kind == "thread":
        raise HTTPException(400, "A thread is answered and handed back on its own page.")
    if typed.get("decision") not in _DECISIONS:
        raise HTTPException(400, "Choose to approve, edit or reject.")
    (decision, done), form = _DECISIONS[typed["decision"]], _form(case)
    output: Json = forms.read(form, typed, errors) if decision == "edit" else None
    note = "\n".join(filter(None, (typed.get(name, "").strip() for name in ("note", "advice"))))
    if decision == "approve" and form.is_changed(typed):
        errors["output"] = (
            "Nothing was approved, because you have changed this. Save your edit, or discard it."
        )
    if decision == "reject" and not note:
        errors["note"] = "Say why."
    if case.latest_unread not in ("", typed.get("seen")):
        problem = f"Nothing was decided, because {review.user} has written again. Read it, and then decide."
        return await _page(session, case, 409, errors | {"decision": problem})
    if errors:
        return await _page(session, case, 400, errors)
    if not session.site.temporal_is_up:
        problem = (
            "Nothing was decided, because Temporal is not answering. What you typed is kept here."
        )
        return await _page(session, case, 503, {"decision": problem})
    given = {
        "by": session.account.name,
        "output": output,
        "note": note or None,
        "strict": typed["decision"] == "edit",
    }
    try:
        await session.client.decide(review.id, decision, **given, timeout=session.site.patience)
    except OnItsWayError:
        return redirect(
            link(f"/reviews/{quote(review.id)}", **await chosen_by(session)),
            text=_KEPT,
            review=review.id,
        )
    except SetupError as error:
        return await _page(
            session, case, 503, {"decision": f"{error} What you typed is kept here."}
        )
    except (RefusedError, InputError, NotFoundError) as refusal:
        if problems := case.mask.value(refusal.fields):
            broken = BROKEN in problems and {"broken": problems[BROKEN]}
            return await _page(session, case, 400, broken or forms.place_errors(form, problems))
        as_it_is_now = await open_case(session, await session.review(review.id))
        return await _page(session, as_it_is_now, 409, {"decision": case.mask.text(str(refusal))})
    what = headline(case.mask.value(review.output if output is None else output))
    text = f"{done}{', with your note' if note and decision == 'approve' else ''}: {review.state} for {review.user}"
    return await _to_the_next(session, review.id, text + (f", “{what}”." if what else "."))


async def _to_the_next(session: Session, id: str, text: str) -> Response:
    chosen, following = await chosen_by(session), session.form.get("following")
    queue = [
        other
        for other in await session.database.read(inbox.ids, session.account, chosen, 200)
        if other != id
    ]
    onward = following if following in queue else next(iter(queue), None)
    return redirect(
        link(f"/reviews/{quote(onward)}" if onward else "/", **chosen), text=text[:300], review=id
    )


@router.get("/{id}/files/{digest}")
async def download(session: SignedIn, id: str, digest: str) -> Response:
    case = await open_case(session, await session.review(id))
    return await send_file(session, case.review.user, case.files, digest)
