"""The list of waiting reviews."""

from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy import Connection

from batonpass.console.session import PageNumber, Session, SignedIn
from batonpass.protocol.jobs import PIPELINE_FACT
from batonpass.store import facts, inbox, listing, records, suppression, threads
from batonpass.store.listing import PAGE, RunFilter

router = APIRouter()

_PARKED = 5


def chosen_by(session: Session) -> dict[str, str]:
    """The inbox's filters and order, which follow a reviewer from one item to the next."""
    return {name: value for name in (*inbox.FILTERS, "order") if (value := session.request.query_params.get(name))}


@router.get("/")
async def waiting(session: SignedIn, page: PageNumber = 0) -> Response:
    account, chosen = session.account, chosen_by(session)

    def read(connection: Connection) -> dict[str, Any]:
        ids = tuple(inbox.ids(connection, account, chosen, PAGE, page * PAGE))
        reviews = sorted(records.list_reviews(connection, id=ids, whole=False), key=lambda review: ids.index(review.id))
        whose = RunFilter(pipeline=chosen.get("pipeline"), user=chosen.get("user"))
        return {
            "threads": {one.id: threads.read(connection, one.run_key) for one in reviews if one.kind == "thread"},
            "parked": listing.parked_chats(connection, account, whose, _PARKED),
            "reviews": reviews,
            "requests": listing.inputs_of(connection, [review.run_key for review in reviews]),
            "held": suppression.held(connection, account, 1),
            "count": inbox.count(connection, account, chosen),
            "choices": {"pipeline": facts.names(connection, PIPELINE_FACT)} | inbox.choices(connection, account),
        }

    found = await session.database.read(read)
    masks = {user: await session.mask(user) for user in {review.user for review in found["reviews"]}}
    return session.page("inbox.html", **found, masks=masks, chosen=chosen, page=page)
