"""Users: finding one, their beliefs with the evidence, and correcting, exporting or erasing them."""

from datetime import UTC, date, datetime, time

from fastapi import APIRouter, HTTPException, Response
from pydantic_core import to_json

from batonpass.console.rendering import link
from batonpass.console.session import PageNumber, Session, SignedIn, redirect
from batonpass.errors import InputError
from batonpass.memory.beliefs.derivation import Belief, Observation, identity
from batonpass.memory.beliefs.profiles import Profile
from batonpass.memory.beliefs.validation import typed
from batonpass.protocol.values import digest, gist
from batonpass.store import listing, observations
from batonpass.store.listing import PAGE, RunFilter

router = APIRouter()  # A user's id is in the query, since it may hold any character.


@router.get("/users")
async def find(session: SignedIn, id: str = "", page: PageNumber = 0) -> Response:
    users, count = await session.database.read(listing.users_of, session.account, id.strip(), page * PAGE)
    return session.page("users.html", users=users, count=count, page=page, chosen={"id": id})


def _mark(belief: Belief) -> str:
    return digest(belief.key, belief.value, *filter(None, [belief.where]))


def _evidence(profile: Profile, belief: Belief, counted: set[str]) -> list[Observation]:
    many, owner = profile.schema.spec(belief.key).many, belief.inherited or profile.user
    found = [
        seen
        for whose, seen in profile.observed(belief.key)
        if (whose, seen.where or {}) == (owner, belief.where) and seen.id in counted
        if not many or identity(seen.value) == identity(belief.value)
    ]
    return sorted(found, key=lambda seen: -seen.at)[:10]


async def _page(
    session: Session, id: str, status: int = 200, problem: str | None = None, day: date | None = None
) -> Response:
    profiles, read = session.memory.profiles, session.database.read
    until = datetime.combine(day, time.max, UTC).timestamp() if day else None
    profile = await (profiles.whole(id, as_of=until) if day else profiles.of(id))
    parents = [owner.name for owner in profile.owners if owner.name != id]
    closed = {name for name in parents if not await session.sees_user(name)}
    beliefs = await session.readable(id, every := profile.everywhere())
    counted = {key: profile.counted(key) for key in {belief.key for belief in beliefs}}
    rows = [
        (b, _mark(b), [] if b.inherited in closed else _evidence(profile, b, counted[b.key])) for b in beliefs[:500]
    ]
    members = await read(observations.members, id, PAGE)
    runs, count = await session.runs(RunFilter(user=id), limit=10)
    return session.page(
        "user.html",
        status,
        user=id,
        rows=rows,
        hidden=len(every) - len(beliefs),
        more=len(beliefs) - len(rows),
        parents=parents,
        members=[name for name in members if await session.sees_user(name)],
        runs=runs,
        count=count,
        day=day,
        problem=problem,
        typed=session.form,
        mask=await session.mask(id),
    )


@router.get("/user")
async def show(session: SignedIn, id: str, at: str = "") -> Response:
    await session.user(id)
    try:
        day = date.fromisoformat(at) if at else None
    except ValueError:
        raise HTTPException(400, "Write the day as 2030-12-31.") from None
    return await _page(session, id, day=day)


@router.post("/user/belief")
async def change(session: SignedIn, id: str) -> Response:
    session.needs("decide")
    await session.user(id)
    memory = session.memory.on_behalf_of(session.account.name)
    profile = await memory.profiles.of(id)
    own = await session.readable(id, [belief for belief in profile.everywhere() if not belief.inherited])
    if (belief := next((b for b in own if _mark(b) == session.form.get("belief")), None)) is None:
        return await _page(session, id, 409, "That belief has changed since you opened the page.")
    spec, where = profile.schema.spec(belief.key), belief.where or None
    was = belief.value if spec.many else None
    try:
        if retracts := session.form.get("action") == "retract":
            await memory.retract(id, belief.key, was, where=where)
        else:
            value = typed(belief.key, spec, session.form.get("value", ""), text=True)
            await memory.correct(id, belief.key, value, was=was, firm=belief.firm and not belief.wish, where=where)
    except InputError as error:
        return await _page(session, id, 400, str(error))
    return redirect(link("/user", id=id), text=f"{'Retracted' if retracts else 'Corrected'}: {belief.key}.")


@router.post("/user/parent")
async def link_user(session: SignedIn, id: str) -> Response:
    session.needs("operate")
    await session.user(id)
    if parent := session.form.get("parent", "").strip():
        await session.user(parent)
    try:
        await session.memory.link(id, parent or None)
    except InputError as error:
        return await _page(session, id, 400, str(error))
    return redirect(link("/user", id=id), text=f"They now belong to {parent or 'nobody'}.")


@router.get("/user/export")
async def export(session: SignedIn, id: str) -> Response:
    session.needs("operate")
    if not session.account.sensitive:
        raise HTTPException(403, "An export holds sensitive beliefs, which need their own permission.")
    await session.user(id)
    content = to_json(await session.memory.on_behalf_of(session.account.name).export(id), indent=2)
    return Response(
        content, media_type="application/json", headers={"Content-Disposition": "attachment; filename=user.json"}
    )


@router.post("/user/erase")
async def erase(session: SignedIn, id: str) -> Response:
    session.needs("operate")
    await session.user(id)
    if session.form.get("confirm", "").strip() != id.strip():
        return await _page(session, id, 400, "Nothing was erased. Type the user's id exactly.")
    left = await session.memory.forget(id)
    return redirect(
        "/users",
        text=gist([f"{id} is erased" + ", but not everywhere yet" * bool(left), *left], 900) + "." * (not left),
    )
