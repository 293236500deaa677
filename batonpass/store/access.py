"""The one rule for who may see what, as conditions for queries.

Once a review has been addressed to a group, its user and its run are for the members of the groups that they have met.
All of a user's runs follow the user, since one run quotes another through episodes. Whoever may see a run may see
its unaddressed reviews, so the group that a run has met can always finish it.
"""

from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, literal, select, true

from batonpass.store.accounts import Account
from batonpass.store.tables import reviews

_MET = reviews.alias("met")


def _is_open(account: Account, column: Any, by: str, only: str | None) -> ColumnElement[bool]:
    if account.may("see_all"):
        return true()
    met = select(_MET.c[by]).where(_MET.c.user_id == only if only else true())
    closed = met.where(_MET.c.addressed_to > "").except_(met.where(_MET.c.addressed_to.in_(account.groups)))
    condition: ColumnElement[bool] = column.not_in(closed)
    return condition


def to_user(account: Account, user: Any, only: str | None = None) -> ColumnElement[bool]:
    """`only` is the user, if the query is about one, which spares reading everybody's reviews."""
    return _is_open(account, user, "user_id", only)


def to_run(account: Account, user: Any, run: Any, only: str | None = None) -> ColumnElement[bool]:
    return and_(to_user(account, user, only), _is_open(account, run, "run", only))


def to_review(account: Account) -> ColumnElement[bool]:
    if account.may("see_all"):
        return true()
    unaddressed = reviews.c.addressed_to.is_(None) & to_run(account, reviews.c.user_id, reviews.c.run)
    return reviews.c.addressed_to.in_(account.groups) | unaddressed


def allows(connection: Connection, account: Account, user: str, run: str | None = None) -> bool:
    condition = to_run(account, literal(user), literal(run), user) if run else to_user(account, literal(user), user)
    return bool(connection.scalar(select(condition)))


def closed_states(connection: Connection, account: Account, run: str) -> set[str]:
    """Those of a run's states that were put to other groups, and whose outputs are therefore theirs."""
    asked = connection.execute(select(reviews.c.state, reviews.c.addressed_to).where(reviews.c.run == run).distinct())
    return {state for state, group in asked if not account.belongs_to(group)}
