"""Waiting reviews as one person may see them."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, func, select, true

from batonpass.protocol.checkpoint import OPEN
from batonpass.store import access
from batonpass.store.accounts import Account
from batonpass.store.tables import reviews, runs

FILTERS = {
    "pipeline": runs.c.pipeline,
    "state": reviews.c.state,
    "to": reviews.c.addressed_to,
    "user": reviews.c.user_id,
}
_ORDERS: dict[str, tuple[Any, ...]] = {
    "oldest": (reviews.c.opened_at,),
    "urgent": (
        reviews.c.due_at.is_(None),
        reviews.c.due_at,
        func.coalesce(reviews.c.confidence, 0),
        reviews.c.opened_at,
    ),
}


def _waiting(account: Account, chosen: Mapping[str, str], *columns: Any) -> Any:
    query = select(*columns).select_from(reviews).where(reviews.c.open, access.to_decide(account))
    if chosen.get("pipeline") or not account.sees_everything:
        # Only an open run has open reviews, and saying so spares PostgreSQL reading all the rest.
        query = query.join(runs, runs.c.key == reviews.c.run).where(runs.c.status.in_(OPEN))
    return query


def _fits(chosen: Mapping[str, str]) -> ColumnElement[bool]:
    conditions = [column == chosen[name] for name, column in FILTERS.items() if chosen.get(name)]
    if chosen.get("run"):  # Keys, with spaces between.
        conditions.append(reviews.c.run.in_(chosen["run"].split()))
    return and_(true(), *conditions)


def count(connection: Connection, account: Account, chosen: Mapping[str, str]) -> int:
    return int(connection.scalar(_waiting(account, chosen, func.count()).where(_fits(chosen))) or 0)


def ids(
    connection: Connection, account: Account, chosen: Mapping[str, str], limit: int, offset: int = 0
) -> Sequence[str]:
    order = _ORDERS.get(chosen.get("order", ""), _ORDERS["oldest"])
    query = _waiting(account, chosen, reviews.c.id).where(_fits(chosen)).order_by(*order)
    found: Sequence[str] = connection.scalars(query.limit(limit).offset(offset)).all()
    return found


def tally(
    connection: Connection, account: Account, chosen: Mapping[str, str]
) -> tuple[int, dict[str, list[str]]]:
    """How many reviews fit the filters, and the states and groups to choose from, in one pass."""
    columns = reviews.c.state, reviews.c.addressed_to
    query = _waiting(account, chosen, *columns, func.count().filter(_fits(chosen)))
    found = connection.execute(query.group_by(*columns)).all()
    choices = {
        "state": sorted({row.state for row in found}),
        "to": sorted({row.addressed_to for row in found if row.addressed_to}),
    }
    return sum(fitting for _, _, fitting in found), choices
