"""The list of waiting reviews."""

import asyncio
from typing import Any

from fastapi import APIRouter, Response
from sqlalchemy import Connection

from batonpass.console.session import PageNumber, Session, SignedIn
from batonpass.protocol.jobs import PIPELINE_FACT
from batonpass.store import facts, holds, inbox, listing, pending, records
from batonpass.store.listing import PAGE, RunFilter
from batonpass.store.records import ReviewInfo
from batonpass.store.threads import Thread, ThreadMessage

router = APIRouter()

_PARKED = 5


async def chosen_by(session: Session) -> dict[str, str]:
    """The inbox's filters and order, which follow a reviewer from one item to the next."""
    query = session.request.query_params
    chosen = {name: query[name] for name in (*inbox.FILTERS, "order") if query.get(name)}
    if "user" in chosen:
        chosen["user"] = await session.database.read(
            listing.user_meant, session.account, chosen["user"]
        )
    return chosen


@router.get("/")
async def waiting(session: SignedIn, page: PageNumber = 0) -> Response:
    account = session.account
    chosen = await chosen_by(session)

    def read(connection: Connection) -> dict[str, Any]:
        ids = tuple(inbox.ids(connection, account, chosen, PAGE, page * PAGE))
        reviews = sorted(
            records.list_reviews(connection, id=ids, whole=False),
            key=lambda review: ids.index(review.id),
        )
        whose = RunFilter(pipeline=chosen.get("pipeline"), user=chosen.get("user"))
        return {
            "parked": listing.parked_chats(connection, account, whose, _PARKED),
            "reviews": reviews,
            "requests": listing.inputs_of(connection, [review.run_key for review in reviews]),
            "sent": [id for id, sent in pending.of(connection, ids).items() if not sent.refusal],
            "held": any(not hold.decision for hold in holds.listed(connection, account)),
            "pipelines": facts.names(connection, PIPELINE_FACT),
        }

    tally = session.database.read(inbox.tally, account, chosen)
    found, (count, choices) = await asyncio.gather(session.database.read(read), tally)
    choices["pipeline"] = found.pop("pipelines")
    masks = await session.masks(one.user for one in found["reviews"])
    threads = await session.threads_beside(found["reviews"])
    latest = {
        one.id: _latest(one, threads[one.run_key])
        for one in found["reviews"]
        if one.run_key in threads
    }
    return session.page(
        "inbox.html",
        **found,
        count=count,
        choices=choices,
        masks=masks,
        latest=latest,
        chosen=chosen,
        page=page,
    )


def _latest(review: ReviewInfo, thread: Thread) -> ThreadMessage | None:
    """The user's last message or, of a thread that staff hold, anybody's."""
    said = [
        message for message in thread.messages if message.role == "user" or review.kind == "thread"
    ]
    return said[-1] if said else None
