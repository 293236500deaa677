"""One review's page, and deciding it."""

from urllib.parse import quote

from fastapi import APIRouter, HTTPException, Response
from markupsafe import Markup

from batonpass.client.deciding import OnItsWayError
from batonpass.console import forms
from batonpass.console.cases import UNSEEN, ReviewView, open_case, require_decidable
from batonpass.console.changes import changes
from batonpass.console.consequences import consequences
from batonpass.console.downloads import send_file
from batonpass.console.pages.inbox import chosen_by
from batonpass.console.rendering import headline, link
from batonpass.console.session import Session, SignedIn, redirect
from batonpass.errors import BatonpassError, InputError, NotFoundError, RefusedError, SetupError
from batonpass.machine.edits import editable_in
from batonpass.machine.engine.reviews import BROKEN
from batonpass.protocol.values import Json
from batonpass.protocol.visits import Verdict
from batonpass.store import family, inbox, pending

router = APIRouter(prefix="/reviews")

# For each button, its decision and the words that confirm it.
_DECISIONS: dict[str, tuple[Verdict, str]] = {
    "approve": ("approve", "Approved"),
    "edit": ("edit", "Saved and approved"),
    "insist": ("edit", "Saved, and put back in the inbox to be confirmed"),
    "reject": ("reject", "Rejected"),
}
_TYPED = ("output", "note", "advice")  # How the names of the fields that are typed in begin.
_KEPT = "Your decision is kept."


def _form(case: ReviewView) -> forms.Field:
    step = case.step
    if case.inner:
        return forms.build({}, case.review.output, [])
    if case.kind == "action" and step.calling:
        editable = editable_in(step, case.rule, case.kind, case.review.output)
        return forms.build(step.calling.takes, case.review.output, editable)
    schema = step.output.json_schema if step.output else {}
    value = None if case.kind == "effect" else case.review.output
    return forms.build(schema, value, case.rule.editable)


def _changes_since_last_draft(case: ReviewView) -> dict[str, list[Markup]] | None:
    if case.draft is None:
        return None
    return changes(case.mask.value(case.draft), case.mask.value(case.review.output))


async def _page(
    session: Session, case: ReviewView, status: int = 200, errors: dict[str, str] | None = None
) -> Response:
    review = case.review
    chosen = await chosen_by(session)
    queue = list(await session.database.read(inbox.ids, session.account, chosen, 200))
    place = queue.index(review.id) if review.id in queue else -1
    profile = await session.memory.profiles.of(review.user)
    beliefs = profile.beliefs(run=review.run_key)
    if case.keys:
        beliefs = [belief for belief in beliefs if belief.key in case.keys]
    sent = None
    if review.open:
        pending_decisions = await session.database.read(pending.of, [review.id])
        sent = pending_decisions.get(review.id)
    parent = case.parent.pipeline if case.parent else None
    may_decide = session.account.may("decide") and session.account.belongs_to(review.to)
    return session.page(
        "review.html",
        status,
        **vars(case),
        beliefs=await session.readable(review.user, beliefs),
        changes=_changes_since_last_draft(case),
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
    """Decides a review. Whatever goes wrong, the page comes back with what was typed."""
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
    typed = session.form
    review = case.review
    if case.kind == "thread":
        raise HTTPException(400, "A thread is answered and handed back on its own page.")
    if typed.get("decision") not in _DECISIONS:
        raise HTTPException(400, "Choose to approve, edit or reject.")
    decision, done = _DECISIONS[typed["decision"]]

    form = _form(case)
    errors: dict[str, str] = {}
    output: Json = forms.read(form, typed, errors) if decision == "edit" else None
    notes = [typed.get("note", "").strip(), typed.get("advice", "").strip()]
    note = "\n".join(filter(None, notes))
    if decision == "approve" and form.is_changed(typed):
        errors["output"] = (
            "Nothing was approved, because you have changed this. Save your edit, or discard it."
        )
    if decision == "reject" and not note:
        errors["note"] = "Say why."
    if case.latest_unread and case.latest_unread != typed.get("seen"):
        problem = (
            f"Nothing was decided, because {review.user} has written again. "
            "Read it, and then decide."
        )
        return await _page(session, case, 409, errors | {"decision": problem})
    if errors:
        return await _page(session, case, 400, errors)
    if not session.site.temporal_is_up:
        problem = (
            "Nothing was decided, because Temporal is not answering. What you typed is kept here."
        )
        return await _page(session, case, 503, {"decision": problem})

    try:
        await session.client.decide(
            review.id,
            decision,
            by=session.account.name,
            output=output,
            note=note or None,
            strict=typed["decision"] == "edit",
            timeout=session.site.decide_timeout,
        )
    except OnItsWayError:
        chosen = await chosen_by(session)
        address = link(f"/reviews/{quote(review.id)}", **chosen)
        return redirect(address, text=_KEPT, review=review.id)
    except SetupError as error:
        problem = f"{error} What you typed is kept here."
        return await _page(session, case, 503, {"decision": problem})
    except (RefusedError, InputError, NotFoundError) as refusal:
        return await _refused_page(session, case, form, refusal)

    if note and decision == "approve":
        done += ", with your note"
    what = headline(case.mask.value(review.output if output is None else output))
    ending = f", “{what}”." if what else "."
    text = f"{done}: {review.state} for {review.user}{ending}"
    return await _to_the_next(session, review.id, text)


async def _refused_page(
    session: Session, case: ReviewView, form: forms.Field, refusal: BatonpassError
) -> Response:
    """Shows why a decision was refused: at the form's fields, or above the review as it is now."""
    problems = case.mask.value(refusal.fields)
    if not problems:
        current = await open_case(session, await session.review(case.review.id))
        return await _page(session, current, 409, {"decision": case.mask.text(str(refusal))})
    if BROKEN in problems:
        return await _page(session, case, 400, {"broken": problems[BROKEN]})
    return await _page(session, case, 400, forms.place_errors(form, problems))


async def _to_the_next(session: Session, id: str, text: str) -> Response:
    """Redirects to the review that followed this one, or else to the first, or to the inbox."""
    chosen = await chosen_by(session)
    ids = await session.database.read(inbox.ids, session.account, chosen, 200)
    queue = [other for other in ids if other != id]
    following = session.form.get("following")
    if following not in queue:
        following = next(iter(queue), None)
    path = f"/reviews/{quote(following)}" if following else "/"
    return redirect(link(path, **chosen), text=text[:300], review=id)


@router.get("/{id}/files/{digest}")
async def download(session: SignedIn, id: str, digest: str) -> Response:
    case = await open_case(session, await session.review(id))
    return await send_file(session, case.review.user, case.files, digest)
