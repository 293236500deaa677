"""One user: their beliefs with the evidence, and correcting, exporting or erasing them."""

from fastapi import APIRouter, HTTPException, Response
from pydantic_core import to_json

from batonpass.console.pages.runs import visible
from batonpass.console.session import Session, SignedIn, redirect
from batonpass.errors import InputError
from batonpass.memory.beliefs.derivation import identity
from batonpass.memory.beliefs.validation import typed
from batonpass.protocol.keys import OTHER
from batonpass.protocol.values import digest

router = APIRouter(prefix="/user")  # The id is in the query, since it may hold any character.


async def _page(session: Session, id: str, status: int = 200, problem: str | None = None) -> Response:
    beliefs, profile = await session.beliefs(id), await session.memory.profiles.of(id)
    counted = {key: profile.counted(key) for key in {belief.key for belief in beliefs}}
    rows = [
        (
            belief,
            digest(belief.key, belief.value),
            [
                o
                for o in sorted((o for _, o in profile.observed(belief.key)), key=lambda o: -o.at)
                if o.id in counted[belief.key]
                and (not profile.schema.spec(o.key).many or identity(o.value) == identity(belief.value))
            ][:10],
        )
        for belief in beliefs
    ]
    runs, hidden = (
        await visible(session, await session.client.runs(user=id, limit=10)),
        len(profile.beliefs()) - len(beliefs),
    )
    values = {"user": id, "rows": rows, "hidden": hidden, "runs": runs, "problem": problem, "typed": session.form}
    return session.page("user.html", status, **values, mask=await session.mask(id), OTHER=OTHER)


@router.get("")
async def show(session: SignedIn, id: str) -> Response:
    await session.must_see(user=id)
    return await _page(session, id)


@router.post("/belief")
async def change(session: SignedIn, id: str) -> Response:
    session.needs("reviewer")
    await session.must_see(user=id)
    memory = session.memory.on_behalf_of(session.account.name)
    belief = next((b for b in await session.beliefs(id) if digest(b.key, b.value) == session.form.get("belief")), None)
    if belief is None:
        return await _page(session, id, 409, "That belief has changed since you opened the page.")
    spec = (await memory.profiles.schema()).spec(belief.key)
    was = belief.value if spec.many else None
    try:
        if session.form.get("action") == "retract":
            await memory.retract(id, belief.key, was)
        else:
            value = typed(belief.key, spec, session.form.get("value", ""), text=True)
            await memory.correct(id, belief.key, value, was=was, firm=belief.firm)
    except InputError as error:
        return await _page(session, id, 400, str(error))
    return redirect("/user", id=id, done="belief")


@router.get("/export")
async def export(session: SignedIn, id: str) -> Response:
    session.needs("admin")
    if not session.account.sensitive:
        raise HTTPException(403, "An export holds sensitive beliefs, which need their own permission.")
    content = to_json(await session.memory.on_behalf_of(session.account.name).export(id), indent=2)
    return Response(
        content, media_type="application/json", headers={"Content-Disposition": "attachment; filename=user.json"}
    )


@router.post("/erase")
async def erase(session: SignedIn, id: str) -> Response:
    session.needs("admin")
    if session.form.get("confirm", "").strip() != id.strip():
        return await _page(session, id, 400, "Nothing was erased. Type the user's id exactly.")
    if left := await session.memory.forget(id):
        return await _page(session, id, problem=" ".join(["Erased, but not everywhere yet.", *left]))
    return redirect("/", done="erase")
