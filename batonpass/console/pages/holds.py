"""Addresses that may have opted out, for a person to decide."""

from fastapi import APIRouter, Response

from batonpass.console.session import SignedIn, redirect
from batonpass.errors import NotFoundError
from batonpass.store import suppression
from batonpass.store.listing import PAGE

router = APIRouter(prefix="/holds")


@router.get("")
async def show(session: SignedIn) -> Response:
    found = await session.database.read(suppression.held, session.account)
    masks = {user: await session.mask(user or "") for user in {hold["user_id"] for hold in found[:PAGE]}}
    return session.page("holds.html", holds=found[:PAGE], count=len(found), masks=masks)


@router.post("")
async def decide(session: SignedIn) -> Response:
    session.needs("decide")
    found = {hold["digest"]: hold for hold in await session.database.read(suppression.held, session.account)}
    if (hold := found.get(session.form.get("hold"))) is None:
        raise NotFoundError("That address is no longer on hold.")
    allows = session.form.get("decision") == "allow"
    await session.database.write(suppression.allow if allows else suppression.suppress, hold["digest"])
    return redirect(
        "/holds", text=f"{hold['address'] or 'That address'} {'may get mail' if allows else 'has opted out'}."
    )
