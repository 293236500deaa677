"""Teams: users that others are linked under, or that an account is kept to.

A run stores its user's teams when it starts, as digests with spaces between, so that they outlive a
team's erasure.
"""

from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Text, bindparam, cast, literal, select

from batonpass.protocol.values import digest
from batonpass.store import observations
from batonpass.store.tables import accounts, profiles, runs

_USER = bindparam("user", type_=Text)
_IS_TEAM = select(
    select(profiles.c.user_id).where(profiles.c.parent == _USER).exists()
    | select(accounts.c.name).where(accounts.c.team == _USER).exists()
)
_OF_RUN = select(runs.c.teams).where(runs.c.key == bindparam("run"))


def is_team(connection: Connection, name: str) -> bool:
    return bool(connection.scalar(_IS_TEAM, {"user": name}))


def lineage(connection: Connection, user: str) -> list[str]:
    """A user, and all that they are linked under, nearest first."""
    return [row.user_id for row in observations.lineage(connection, user)] or [user]


def of_user(connection: Connection, user: str) -> str:
    """A user's teams, as a run stores them. A user who is a team is among their own."""
    names = lineage(connection, user)
    if not is_team(connection, user):
        names = names[1:]
    return " ".join(map(digest, names))


def of_run(connection: Connection, key: str) -> str:
    return connection.scalar(_OF_RUN, {"run": key}) or ""


def at_start(connection: Connection, user: str, parent: str | None) -> str:
    """The teams of a run that is starting: its parent's if it is a child, or else its user's."""
    return of_run(connection, parent) if parent else of_user(connection, user)


def digests_in(stored: str | None) -> set[str]:
    return set((stored or "").split())


def has_left(connection: Connection, user: str, run: str) -> bool:
    """Whether a user is no longer under one of the teams that their run has."""
    at_its_start = digests_in(of_run(connection, run))
    current = {digest(name) for name in lineage(connection, user)}
    return not at_its_start <= current


def sharing_with(connection: Connection, user: str, run: str | None) -> list[str]:
    """The teams whose documents are searched for a user.

    A run that began under the user's former team gets none of their new team's documents.
    """
    names = lineage(connection, user)
    if run and has_left(connection, user, run):
        return [name for name in names if digest(name) in digests_in(of_run(connection, run))]
    return names


def includes(stored: Any, team: str) -> ColumnElement[bool]:
    condition: ColumnElement[bool] = stored.contains(digest(team))
    return condition


def those_in(team: str, users: Select[Any]) -> Select[Any]:
    """Which of a few users are in a team. The query climbs from them, as a team may be large."""
    named = users.subquery().c[0]
    climbed = select(named.label("user_id"), named.label("above")).cte(recursive=True)
    climbed = climbed.union(
        select(climbed.c.user_id, profiles.c.parent).where(profiles.c.user_id == climbed.c.above)
    )
    return select(climbed.c.user_id).where(climbed.c.above == team)


def everybody_in(team: str) -> Select[Any]:
    """A team, and the users under it at any depth."""
    found = select(cast(literal(team), Text).label("user_id")).cte(recursive=True)
    found = found.union_all(select(profiles.c.user_id).where(profiles.c.parent == found.c.user_id))
    return select(found.c.user_id)
