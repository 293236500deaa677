"""Listing and deciding reviews."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Response

from batonpass.client.deciding import OnItsWayError
from batonpass.console.api.bodies import Body, GuardedRoute
from batonpass.console.api.callers import WithAccount
from batonpass.console.api.runs import Limit, Offset
from batonpass.console.cases import ReviewView, open_case, require_decidable
from batonpass.errors import InputError, RefusedError
from batonpass.machine.engine.reviews import read_decision
from batonpass.memory.beliefs.masking import Mask
from batonpass.protocol.visits import Verdict
from batonpass.store import family, inbox, records
from batonpass.store.records import ReviewInfo
from batonpass.store.threads import Thread

router = APIRouter(prefix="/reviews", tags=["reviews"], route_class=GuardedRoute)


class DecisionBody(Body):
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
    """Lists open reviews, oldest first. Those of a `run` include its children's."""
    read = caller.database.read
    chosen = {"user": user, "to": to, "pipeline": pipeline}
    if run:
        info = await caller.run(run)
        chosen["run"] = " ".join(await read(family.keys, info.key))
    ids = await read(inbox.ids, caller.account, chosen, limit, offset)
    response.headers["X-Total-Count"] = str(await read(inbox.count, caller.account, chosen))
    reviews = await read(records.list_reviews, id=tuple(ids))
    masks = await caller.masks(review.user for review in reviews)
    threads = await caller.threads_beside(reviews)
    return [_masked(review, threads.get(review.run_key), masks[review.user]) for review in reviews]


def _masked(review: ReviewInfo, thread: Thread | None, mask: Mask) -> ReviewInfo:
    unread = [said.masked(mask.text) for said in thread.unread_by(review.id)] if thread else []
    masked = {
        "output": mask.value(review.output),
        "reason": mask.text(review.reason),
        "unread": unread,
    }
    return review.model_copy(update=masked)


async def _case(caller: WithAccount, id: str) -> ReviewView:
    caller.needs("decide")
    case = await open_case(caller, await caller.review(id))
    require_decidable(caller, case)
    return case


@router.post("/{id}")
async def decide(
    caller: WithAccount,
    case: Annotated[ReviewView, Depends(_case)],
    id: str,
    body: DecisionBody,
    response: Response,
) -> dict[str, str]:
    """Decides a review, under the token's name.

    Answers 202 while no worker has the decision, 409 if another came first, and 422 if an edit does
    not fit.
    """
    given: dict[str, Any] = {"strict": True, "by": caller.account.name}
    given |= body.model_dump(exclude_unset=True)
    try:
        decision = read_decision((given,)).decision
    except RefusedError as error:
        raise InputError(str(error)) from None
    try:
        await caller.client.decide(id, **given, timeout=caller.site.decide_timeout)
    except OnItsWayError:
        response.status_code = 202
    except RefusedError as error:
        raise RefusedError(
            case.mask.text(str(error)), fields=case.mask.value(error.fields)
        ) from None
    return {"id": id, "decision": decision, "by": caller.account.name}
