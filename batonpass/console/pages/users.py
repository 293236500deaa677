"""One user: their beliefs with the evidence, and correcting, exporting or erasing them."""

from fastapi import APIRouter, HTTPException, Response
from pydantic_core import to_json

from batonpass.console.pages.runs import visible
from batonpass.console.visit import PageVisit, SignedIn, redirect
from batonpass.errors import InputError
from batonpass.memory.beliefs.derivation import identity
from batonpass.memory.beliefs.validation import typed
from batonpass.protocol.keys import OTHER
from batonpass.protocol.values import digest

router = APIRouter(prefix="/user")  # The id is in the query, since it may hold any character.


async def _page(visit: PageVisit, id: str, status: int = 200, problem: str | None = None) -> Response:
    beliefs, profile = await visit.beliefs(id), await visit.memory.profiles.of(id)
    counted = {key: profile.counted(key) for key in {belief.key for belief in beliefs}}
    rows = [
        (
            belief,
            digest(belief.key, belief.value),
            [
                o
                for o in sorted(profile.observed[belief.key], key=lambda o: -o.at)
                if o.id in counted[belief.key]
                and (not profile.schema.spec(o.key).many or identity(o.value) == identity(belief.value))
            ][:10],
        )
        for belief in beliefs
    ]
    runs, hidden = (
        await visible(visit, await visit.client.runs(user=id, limit=10)),
        len(profile.beliefs()) - len(beliefs),
    )
    values = {"user": id, "rows": rows, "hidden": hidden, "runs": runs, "problem": problem, "typed": visit.form}
    return visit.page("user.html", status, **values, mask=await visit.mask(id), OTHER=OTHER)


@router.get("")
async def show(visit: SignedIn, id: str) -> Response:
    await visit.must_see(user=id)
    return await _page(visit, id)


@router.post("/belief")
async def change(visit: SignedIn, id: str) -> Response:
    visit.needs("reviewer")
    await visit.must_see(user=id)
    memory = visit.memory.on_behalf_of(visit.account.name)
    belief = next((b for b in await visit.beliefs(id) if digest(b.key, b.value) == visit.form.get("belief")), None)
    if belief is None:
        return await _page(visit, id, 409, "That belief has changed since you opened the page.")
    spec = (await memory.profiles.schema()).spec(belief.key)
    was = belief.value if spec.many else None
    try:
        if visit.form.get("action") == "retract":
            await memory.retract(id, belief.key, was)
        else:
            value = typed(belief.key, spec, visit.form.get("value", ""), text=True)
            await memory.correct(id, belief.key, value, was=was, firm=belief.firm)
    except InputError as error:
        return await _page(visit, id, 400, str(error))
    return redirect("/user", id=id, done="belief")


@router.get("/export")
async def export(visit: SignedIn, id: str) -> Response:
    visit.needs("admin")
    if not visit.account.sensitive:
        raise HTTPException(403, "An export holds sensitive beliefs, which need their own permission.")
    content = to_json(await visit.memory.on_behalf_of(visit.account.name).export(id), indent=2)
    return Response(
        content, media_type="application/json", headers={"Content-Disposition": "attachment; filename=user.json"}
    )


@router.post("/erase")
async def erase(visit: SignedIn, id: str) -> Response:
    visit.needs("admin")
    if visit.form.get("confirm", "").strip() != id.strip():
        return await _page(visit, id, 400, "Nothing was erased. Type the user's id exactly.")
    if left := await visit.memory.forget(id):
        return await _page(visit, id, problem=" ".join(["Erased, but not everywhere yet.", *left]))
    return redirect("/", done="erase")
