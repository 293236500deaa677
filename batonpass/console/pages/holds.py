"""Addresses that may have opted out, for a person to decide."""

from contextlib import suppress

from fastapi import APIRouter, HTTPException, Response

from batonpass.console.rendering import link
from batonpass.console.session import PageNumber, Session, SignedIn, redirect
from batonpass.errors import NotFoundError, RefusedError, SetupError
from batonpass.runtime import held_letters
from batonpass.store import holds
from batonpass.store.listing import PAGE

router = APIRouter(prefix="/holds")


async def _page(
    session: Session, page: int, status: int = 200, problem: str | None = None
) -> Response:
    """Lists holds. A decided one keeps its place, so a second click cannot land on the next."""
    found = await session.database.read(holds.listed, session.account)
    shown = found[page * PAGE : (page + 1) * PAGE]
    runs = await session.database.read(holds.runs_waiting, session.account)
    entries = {hold.entry for hold in found}
    return session.page(
        "holds.html",
        status,
        holds=shown,
        waiting=sum(not hold.decision for hold in found),
        count=len(found),
        page=page,
        runs=runs,
        for_others=[run for run in runs if run.entry not in entries][:PAGE],
        masks=await session.masks(mail.user for hold in shown for mail in hold.mails),
        outcomes=holds.OUTCOMES,
        problem=problem,
    )


@router.get("")
async def show(session: SignedIn, page: PageNumber = 0) -> Response:
    return await _page(session, page)


@router.post("")
async def decide(session: SignedIn, page: PageNumber = 0) -> Response:
    session.needs("decide")
    try:
        text = await _decide(session)
    except (RefusedError, NotFoundError) as refusal:
        return await _page(session, page, 409, str(refusal))
    if session.site.temporal_is_up:
        with suppress(SetupError):  # A worker retries the letters if this cannot.
            await held_letters.release(session.client.temporal, session.database)
    return redirect(link("/holds", page=page), text=text, hold="decided")


async def _decide(session: Session) -> str:
    """Records the posted decision, and returns the notice that confirms it."""
    write = session.database.write
    entry = session.form.get("hold", "")
    match session.form.get("decision"):
        case "undo":
            hold = await write(holds.undo, session.account, entry)
            return f"{hold.name} is on hold again."
        case "allow" | "suppress" as decision:
            seen = session.form.get("seen", "")
            mails_seen = int(seen[:9]) if seen.isdecimal() else None
            hold = await write(holds.decide, session.account, entry, decision, mails_seen)
            return f"{hold.name} {holds.OUTCOMES[decision]}."
    raise HTTPException(400, "Choose whether they asked us to stop.")
