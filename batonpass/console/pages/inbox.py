"""The list of waiting reviews."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Response
from sqlalchemy import Connection

from batonpass.console.visit import PageVisit, SignedIn
from batonpass.protocol.jobs import PIPELINE_FACT
from batonpass.store import facts, inbox, records

router = APIRouter()


def chosen_by(visit: PageVisit) -> dict[str, str]:
    """The inbox's filters and order, which follow a reviewer from one item to the next."""
    return {name: value for name in (*inbox.FILTERS, "order") if (value := visit.request.query_params.get(name))}


@router.get("/")
async def waiting(visit: SignedIn, page: Annotated[int, Query(ge=0, le=10**6)] = 0) -> Response:
    account, chosen = visit.account, chosen_by(visit)

    def read(connection: Connection) -> dict[str, Any]:
        ids = tuple(inbox.ids(connection, account, chosen, inbox.PAGE, page * inbox.PAGE))
        return {
            "reviews": sorted(
                records.list_reviews(connection, id=ids, whole=False), key=lambda review: ids.index(review.id)
            ),
            "count": inbox.count(connection, account, chosen),
            "choices": {"pipeline": facts.names(connection, PIPELINE_FACT)} | inbox.choices(connection, account),
        }

    found = await visit.database.read(read)
    masks = {user: await visit.mask(user) for user in {review.user for review in found["reviews"]}}
    return visit.page("inbox.html", **found, masks=masks, chosen=chosen, page=page, size=inbox.PAGE)
