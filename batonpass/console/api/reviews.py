"""Listing and deciding reviews."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response

from batonpass.console.api.bodies import Body, GuardedRoute
from batonpass.console.api.callers import WithAccount
from batonpass.console.api.runs import Limit, Offset
from batonpass.console.cases import Case, case_to_decide
from batonpass.errors import InputError, RefusedError
from batonpass.machine.engine.reviews import read_decision
from batonpass.protocol.visits import Verdict
from batonpass.store import family, inbox, records
from batonpass.store.records import ReviewInfo

router = APIRouter(prefix="/reviews", tags=["reviews"], route_class=GuardedRoute)


class Decision(Body):
    decision: Verdict
    output: Any = None
    note: str | None = None
    strict: bool = True


@router.get("")
async def list_reviews(
    caller: WithAccount,
    response: Response,
    run: str = "",
    user: str = "",
    to: str = "",
    pipeline: str = "",
    limit: Limit = 100,
    offset: Offset = 0,
) -> list[ReviewInfo]:
    """The open ones, oldest first. A run's include its children's."""
    read, chosen = caller.database.read, {"user": user, "to": to, "pipeline": pipeline}
    if run:
        chosen["run"] = " ".join(await read(family.keys, (await caller.run(run)).key))
    ids = await read(inbox.ids, caller.account, chosen, limit, offset)
    response.headers["X-Total-Count"] = str(await read(inbox.count, caller.account, chosen))
    found = []
    for review in await read(records.with_unread, await read(records.list_reviews, id=tuple(ids))):
        mask = await caller.mask(review.user)
        unread = [said.masked(mask.text) for said in review.unread]
        masked = {"output": mask.value(review.output), "reason": mask.text(review.reason), "unread": unread}
        found.append(review.model_copy(update=masked))
    return found


async def _case(caller: WithAccount, id: str) -> Case:
    return await case_to_decide(caller, id)


@router.post("/{id}")
async def decide(caller: WithAccount, case: Annotated[Case, Depends(_case)], id: str, body: Decision) -> dict[str, str]:
    """Under the token's own name. 409 if it came second, and 422 if an edit does not fit."""
    given: dict[str, Any] = {"strict": True, "by": caller.account.name}
    given |= body.model_dump(exclude_unset=True)
    try:
        decision = read_decision((given,)).decision
    except RefusedError as error:
        raise InputError(str(error)) from None
    try:
        await caller.client.decide(id, **given)
    except RefusedError as error:
        raise RefusedError(case.mask.text(str(error)), fields=case.mask.value(error.fields)) from None
    return {"id": id, "decision": decision, "by": caller.account.name}
