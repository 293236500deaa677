"""The record of who did what."""

import math
from typing import get_args

from fastapi import APIRouter, Response

from batonpass.console.days import day_in, start_of
from batonpass.console.session import PageNumber, Session, SignedIn
from batonpass.insight import actions
from batonpass.insight.actions import ActionFilter
from batonpass.store.audit import Kind
from batonpass.store.listing import PAGE

router = APIRouter(prefix="/audit")

_FILTERS = ("actor", "subject", "kind", "since", "until")


def _chosen(session: Session) -> tuple[dict[str, str], ActionFilter]:
    """Returns the filters as they were typed, and as the store takes them."""
    session.needs("operate")
    typed = {name: session.request.query_params.get(name, "").strip() for name in _FILTERS}
    since = start_of(day_in(typed["since"])) if typed["since"] else 0
    until = start_of(day_in(typed["until"])) + 86400 if typed["until"] else math.inf
    return typed, ActionFilter(
        typed["actor"], typed["subject"], typed["kind"], since, until, session.account.team
    )


@router.get("")
async def show(session: SignedIn, page: PageNumber = 0) -> Response:
    typed, chosen = _chosen(session)
    found = await session.database.read(actions.latest, chosen, PAGE, page * PAGE)
    count = await session.database.read(actions.count, chosen)
    return session.page(
        "audit.html", actions=found, count=count, page=page, chosen=typed, kinds=get_args(Kind)
    )


@router.get("/export")
async def export(session: SignedIn) -> Response:
    _, chosen = _chosen(session)
    content = await session.database.read(
        lambda connection: actions.as_csv(actions.latest(connection, chosen, None))
    )
    return Response(
        content,
        media_type="text/csv",
        headers={"Content-Disposition": "attachment; filename=audit.csv"},
    )
