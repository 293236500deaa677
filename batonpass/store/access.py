"""The one rule for who may see what, as conditions for queries.

A run is for its audience. A user is for the audiences of their runs, not counting runs that are for everybody.
"""

from typing import Any

from sqlalchemy import ColumnElement, Connection, literal, select, true

from batonpass.store.accounts import Account
from batonpass.store.audiences import EVERYBODY
from batonpass.store.tables import audiences, reviews, runs

_THEIRS = runs.alias("theirs")


def _has_member(account: Account, audience: Any) -> ColumnElement[bool]:
    condition: ColumnElement[bool] = audience.in_(
        select(audiences.c.audience).where(audiences.c.member.in_(account.groups))
    )
    return condition


def to_run(account: Account) -> ColumnElement[bool]:
    if account.may("see_all"):
        return true()
    audience = runs.c.audience + ""  # As an expression, or SQLite would prefer its index to that of a list's order.
    return (audience == EVERYBODY) | _has_member(account, audience)


def to_user(account: Account, user: Any, only: str | None = None) -> ColumnElement[bool]:
    """`only` is the user, if the query is about one, which spares reading everybody's runs."""
    if account.may("see_all"):
        return true()
    users = select(_THEIRS.c.user_id).where(_THEIRS.c.user_id == only if only else true())
    restricted = users.where(_THEIRS.c.audience.is_distinct_from(EVERYBODY))
    closed = restricted.except_(users.where(_has_member(account, _THEIRS.c.audience)))
    condition: ColumnElement[bool] = user.not_in(closed)
    return condition


def to_decide(account: Account) -> ColumnElement[bool]:
    """The reviews that are put to one of the account's groups, or to an audience that it is in. Join their runs."""
    if account.may("see_all"):
        return true()
    return reviews.c.addressed_to.in_(account.groups) | (reviews.c.addressed_to.is_(None) & to_run(account))


def allows_user(connection: Connection, account: Account, user: str) -> bool:
    return bool(connection.scalar(select(to_user(account, literal(user), user))))


def allows_run(connection: Connection, account: Account, key: str) -> bool:
    return bool(connection.scalar(select(runs.c.key).where(runs.c.key == key, to_run(account))))


def closed_runs(connection: Connection, account: Account, user: str) -> set[str]:
    """The keys of those of a user's runs that no page may quote to the account."""
    theirs = select(runs.c.key).where(runs.c.user_id == user)
    return set(connection.scalars(theirs.except_(theirs.where(to_run(account)))))


def closed_states(connection: Connection, account: Account, key: str) -> set[str]:
    """Release 0.2.0 kept a state that was put to one group from the others. The runs that it began still do."""
    asked = select(reviews.c.state, reviews.c.addressed_to).join(runs, runs.c.key == reviews.c.run)
    found = connection.execute(asked.where(runs.c.key == key, runs.c.has_fixed_audience.is_(None)).distinct())
    return {state for state, group in found if not account.belongs_to(group)}
