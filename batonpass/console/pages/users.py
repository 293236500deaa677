"""Users: finding one, their beliefs and evidence, and correcting, exporting or erasing them."""

from dataclasses import replace
from datetime import UTC, date, datetime, time
from typing import NamedTuple

from fastapi import APIRouter, HTTPException, Response
from pydantic_core import to_json

from batonpass.console.days import day_in
from batonpass.console.rendering import link
from batonpass.console.session import PageNumber, Session, SignedIn, redirect
from batonpass.errors import InputError
from batonpass.memory.beliefs.derivation import Belief, Observation, Where, identity
from batonpass.memory.beliefs.profiles import Profile
from batonpass.memory.beliefs.validation import checked_context, typed
from batonpass.protocol.values import digest, gist
from batonpass.store import links, listing
from batonpass.store.listing import PAGE, RunFilter

router = APIRouter()  # A user's id is in the query, since it may hold any character.


class _BeliefRow(NamedTuple):
    belief: Belief
    fingerprint: str
    evidence: list[Observation]


@router.get("/users")
async def find(session: SignedIn, id: str = "", page: PageNumber = 0) -> Response:
    users, count = await session.database.read(
        listing.users_of, session.account, id.strip(), page * PAGE
    )
    return session.page("users.html", users=users, count=count, page=page, chosen={"id": id})


def _fingerprint(belief: Belief) -> str:
    """Names a belief in a form. The name stops matching if the belief's value changes."""
    if belief.where:
        return digest(belief.key, belief.value, belief.where)
    return digest(belief.key, belief.value)


def _evidence(
    profile: Profile, belief: Belief, counted: set[str], closed: set[str]
) -> list[Observation]:
    """Returns the latest observations behind a belief, without quotes from `closed` runs."""
    many = profile.schema.spec(belief.key).many
    owner = belief.inherited or profile.user
    found = []
    for whose, seen in profile.observed(belief.key):
        if whose != owner or (seen.where or {}) != belief.where or seen.id not in counted:
            continue
        if not many or identity(seen.value) == identity(belief.value):
            found.append(seen)
    latest = sorted(found, key=lambda seen: -seen.at)[:10]
    return [replace(seen, quote="") if _may_come_from(seen, closed) else seen for seen in latest]


def _may_come_from(seen: Observation, runs: set[str]) -> bool:
    """Whether an observation's words may have come from one of these runs.

    Only an observation that an agent picked names its run.
    """
    _, names_run, run = seen.context.rpartition(" of run ")
    if names_run:
        return run in runs
    return bool(runs) and seen.source != "program"


async def _page(
    session: Session,
    id: str,
    status: int = 200,
    problem: str | None = None,
    day: date | None = None,
) -> Response:
    if day:
        end_of_day = datetime.combine(day, time.max, UTC).timestamp()
        profile = await session.memory.profiles.whole(id, as_of=end_of_day)
    else:
        profile = await session.memory.profiles.of(id)
    parents = [owner.name for owner in profile.owners if owner.name != id]
    closed = {name for name in parents if not await session.sees_user(name)}
    every = sorted(profile.everywhere(), key=lambda belief: belief.remark)
    beliefs = await session.readable(id, every)
    counted = {key: profile.counted(key) for key in {belief.key for belief in beliefs}}
    closed_runs = {
        name: await session.closed_runs(name) for name in (id, *parents) if name not in closed
    }
    rows = []
    for belief in beliefs[:500]:
        evidence = []
        if belief.inherited not in closed:
            owner = belief.inherited or id
            evidence = _evidence(profile, belief, counted[belief.key], closed_runs[owner])
        rows.append(_BeliefRow(belief, _fingerprint(belief), evidence))
    members = await session.database.read(links.members, id, PAGE)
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
        is_team=bool(members),
        keys=[
            key
            for key in profile.schema.keys
            if session.account.sensitive or key not in profile.schema.sensitive
        ],
        runs=runs,
        count=count,
        day=day,
        problem=problem,
        typed=session.form,
        mask=await session.mask(id),
    )


@router.get("/user")
async def show(session: SignedIn, id: str, at: str = "") -> Response:
    await session.require_user(id)
    return await _page(session, id, day=day_in(at) if at else None)


@router.post("/user/belief")
async def change(session: SignedIn, id: str) -> Response:
    session.needs("decide")
    await session.require_user(id)
    memory = session.memory.on_behalf_of(session.account.name)
    profile = await memory.profiles.of(id)
    own = await session.readable(
        id, [belief for belief in profile.everywhere() if not belief.inherited]
    )
    posted = session.form.get("belief")
    belief = next((one for one in own if _fingerprint(one) == posted), None)
    if belief is None:
        return await _page(session, id, 409, "That belief has changed since you opened the page.")
    spec = profile.schema.spec(belief.key)
    where = belief.where or None
    was = belief.value if spec.many else None
    action = session.form.get("action")
    if action == "confirm":
        if belief.remark:  # Otherwise somebody else has just confirmed it.
            await memory.confirm(id, belief.value)
        return redirect(
            link("/user", id=id), text="Confirmed. Agents are now given it as a belief."
        )
    try:
        if action == "retract":
            await memory.retract(id, belief.key, was, where=where)
        else:
            value = typed(belief.key, spec, session.form.get("value", ""), text=True)
            if belief.rule:
                await memory.amend_rules(id, belief.key, value, was=belief.value, where=where)
            else:
                firm = belief.firm and not belief.wish
                await memory.correct(id, belief.key, value, was=was, firm=firm, where=where)
    except InputError as error:
        return await _page(session, id, 400, str(error))
    done = "Retracted" if action == "retract" else "Corrected"
    return redirect(link("/user", id=id), text=f"{done}: {belief.key}.")


@router.post("/user/rule")
async def add_rule(session: SignedIn, id: str) -> Response:
    """Sets a rule. It replaces the key's rule, or joins them if the key has several values."""
    session.needs("decide")
    await session.require_user(id)
    memory = session.memory.on_behalf_of(session.account.name)
    key = session.form.get("key", "").strip()
    profile = await memory.profiles.of(id)
    if key in profile.schema.sensitive and not session.account.sensitive:
        raise HTTPException(403, "A sensitive key needs its own permission.")
    try:
        spec = profile.schema.spec(key)
        where = _context(session.form.get("where", ""))
        value = typed(key, spec, session.form.get("value", ""), text=True)
        await memory.amend_rules(id, key, value, where=where or None)
    except InputError as error:
        return await _page(session, id, 400, str(error))
    return redirect(link("/user", id=id), text=f"The rule is set: {key}.")


def _context(text: str) -> Where:
    pairs = [part.partition("=") for part in text.split(",") if part.strip()]
    if not all(equals for _, equals, _ in pairs):
        raise InputError(
            "Write a context as FIELD=VALUE, such as channel=email, with commas between several."
        )
    return checked_context({name.strip(): value.strip() for name, _, value in pairs}) or {}


async def _require_all_open(session: Session, id: str) -> None:
    if await session.closed_runs(id):
        raise HTTPException(
            403, "They have runs from outside your team, so an admin with no team must do this."
        )


@router.post("/user/parent")
async def link_user(session: SignedIn, id: str) -> Response:
    session.needs("operate")
    await session.require_user(id)
    parent = session.form.get("parent", "").strip()
    if session.account.team and (id == session.account.team or not parent):
        raise HTTPException(
            403, "Only an admin with no team can move your team, or take a user out of it."
        )
    if parent:
        await session.require_user(parent)
    try:
        await session.memory.link(id, parent or None)
    except InputError as error:
        return await _page(session, id, 400, str(error))
    return redirect(link("/user", id=id), text=f"They now belong to {parent or 'nobody'}.")


@router.get("/user/export")
async def export(session: SignedIn, id: str) -> Response:
    session.needs("operate")
    if not session.account.sensitive:
        raise HTTPException(
            403, "An export holds sensitive beliefs, which need their own permission."
        )
    await session.require_user(id)
    await _require_all_open(session, id)
    content = to_json(await session.memory.on_behalf_of(session.account.name).export(id), indent=2)
    return Response(
        content,
        media_type="application/json",
        headers={"Content-Disposition": "attachment; filename=user.json"},
    )


@router.post("/user/erase")
async def erase(session: SignedIn, id: str) -> Response:
    session.needs("operate")
    await session.require_user(id)
    await _require_all_open(session, id)
    if session.form.get("confirm", "").strip() != id.strip():
        return await _page(session, id, 400, "Nothing was erased. Type the user's id exactly.")
    left = await session.memory.forget(id)
    if left:
        text = gist([f"{id} is erased, but not everywhere yet", *left], 900)
    else:
        text = gist([f"{id} is erased"], 900) + "."
    return redirect("/users", text=text)
