"""The one rule for who may see what, as conditions for queries.

A run is for its audience, within the teams that it had when it started. A user is for the audiences
of their runs, not counting runs that are for everybody, within the teams that they are linked under
now.
"""

from collections.abc import Collection
from typing import Any

from sqlalchemy import ColumnElement, Connection, Select, Table, literal, select, true

from batonpass.store import erasures, links, teams
from batonpass.store.accounts import Account
from batonpass.store.audiences import EVERYBODY, members_of
from batonpass.store.database import lock
from batonpass.store.tables import audiences, events, reviews, runs

_THEIRS = runs.alias("theirs")


def _has_member(account: Account, audience: Any) -> ColumnElement[bool]:
    condition: ColumnElement[bool] = audience.in_(
        select(audiences.c.audience).where(audiences.c.member.in_(account.groups))
    )
    return condition


def _in_audience(account: Account, of: Table = runs) -> ColumnElement[bool]:
    if account.may("see_all"):
        return true()
    # Adding "" keeps SQLite off the audience's index, so that it uses the one for a list's order.
    audience = of.c.audience + ""
    return (audience == EVERYBODY) | _has_member(account, audience)


def in_team(team: str | None, of: Table = runs) -> ColumnElement[bool]:
    """The condition that a run is in a team.

    A run of the team's own user counts too, since it may have started before that user was a team.
    """
    if team is None:
        return true()
    return teams.includes(of.c.teams, team) | (of.c.user_id + "" == team)


def to_run(account: Account, of: Table = runs) -> ColumnElement[bool]:
    """The condition that an account may see a run.

    `of` may be a table that copies a run's `audience`, `teams` and `user_id`.
    """
    return in_team(account.team, of) & _in_audience(account, of)


def to_user(account: Account, user: Any, among: Select[Any] | None = None) -> ColumnElement[bool]:
    """The condition that an account may see a user.

    If the query is about a few users, naming them in `among` spares reading everybody's runs.
    """
    which_runs = true() if among is None else _THEIRS.c.user_id.in_(among)
    condition = _in_audiences_of(account, user, which_runs)
    if not account.team:
        return condition
    if among is None:
        members = teams.everybody_in(account.team)
    else:
        members = teams.those_in(account.team, among)
    is_member: ColumnElement[bool] = user.in_(members)
    return condition & is_member


def _in_audiences_of(
    account: Account, user: Any, which_runs: ColumnElement[bool]
) -> ColumnElement[bool]:
    """The condition that a user's runs are all for everybody, or that one is for the account."""
    if account.may("see_all"):
        return true()
    users = select(_THEIRS.c.user_id).where(which_runs)
    restricted = users.where(_THEIRS.c.audience.is_distinct_from(EVERYBODY))
    closed = restricted.except_(users.where(_has_member(account, _THEIRS.c.audience)))
    condition: ColumnElement[bool] = user.not_in(closed)
    return condition


def to_decide(account: Account) -> ColumnElement[bool]:
    """The condition that a review is put to one of the account's groups, or to its audience.

    The query must join `reviews` to `runs`.
    """
    if account.may("see_all"):
        return in_team(account.team)
    is_for_audience = reviews.c.addressed_to.is_(None) & _in_audience(account)
    return in_team(account.team) & (reviews.c.addressed_to.in_(account.groups) | is_for_audience)


def reaches_user(connection: Connection, team: str | None, user: str) -> bool:
    return team is None or team in teams.lineage(connection, user)


def reaches_run(connection: Connection, team: str | None, key: str) -> bool:
    if team is None:
        return True
    return bool(connection.scalar(select(runs.c.key).where(runs.c.key == key, in_team(team))))


def allows_user(connection: Connection, account: Account, user: str) -> bool:
    is_in_audience = select(_in_audiences_of(account, literal(user), _THEIRS.c.user_id == user))
    return reaches_user(connection, account.team, user) and bool(connection.scalar(is_in_audience))


def allows_run(connection: Connection, account: Account, key: str) -> bool:
    return bool(connection.scalar(select(runs.c.key).where(runs.c.key == key, to_run(account))))


def may_admit(connection: Connection, team: str, user: str, other_teams: Collection[str]) -> bool:
    """Whether a user is in a team, or could join it.

    A team's name is taken even while nothing is stored under it.
    """
    if reaches_user(connection, team, user):
        return True
    if user in other_teams or teams.is_team(connection, user):
        return False
    return not erasures.knows(connection, user)


def admit(connection: Connection, team: str, user: str, other_teams: Collection[str]) -> bool:
    """As `may_admit`, and links a new user."""
    lock(connection, "links")
    if not may_admit(connection, team, user, other_teams):
        return False
    if not reaches_user(connection, team, user):
        links.link(connection, user, team)
    return True


def closed_runs(connection: Connection, account: Account, user: str) -> set[str]:
    """The keys of those of a user's runs that no page may quote to the account."""
    theirs = select(runs.c.key).where(runs.c.user_id == user)
    return set(connection.scalars(theirs.except_(theirs.where(to_run(account)))))


def closed_states(connection: Connection, account: Account, key: str) -> set[str]:
    """The states of a run that the account may not see.

    Release 0.2.0 hid a state that was put to one group from the other groups, and so do the runs
    that it began.
    """
    asked = (
        select(reviews.c.state, reviews.c.addressed_to)
        .join(runs, runs.c.key == reviews.c.run)
        .where(runs.c.key == key, runs.c.has_fixed_audience.is_(None))
        .distinct()
    )
    closed = {state for state, group in connection.execute(asked) if not account.belongs_to(group)}
    return closed | _states_with_closed_children(connection, account, key)


def _states_with_closed_children(connection: Connection, account: Account, key: str) -> set[str]:
    """The states that hold the output of a child run that the account may not see.

    Only a run of release 0.2.0 can have such children.
    """
    children = select(runs.c.id).where(runs.c.parent_key == key)
    closed = set(connection.scalars(children.except_(children.where(to_run(account)))))
    if not closed:
        return set()
    child_events = select(events.c.state, events.c.details).where(
        events.c.run == key, events.c.kind == "child"
    )
    rows = connection.execute(child_events)
    return {state for state, details in rows if details["run"] in closed}


def closed_to_run(connection: Connection, user: str, key: str, *, in_prompt: bool) -> set[str]:
    """The keys of those of a user's runs that one of their runs may not recall.

    What a Task or a tool recalls becomes part of its run, so all who may open that must be able to
    open the source. A prompt is shown only to those who may open every run of its user's, so it
    lacks only another team's.
    """
    own = connection.execute(select(runs.c.audience, runs.c.teams).where(runs.c.key == key)).first()
    if own is None:
        return set()
    audience_differs = runs.c.audience.is_distinct_from(own.audience)
    teams_differ = runs.c.teams.is_distinct_from(own.teams)
    query = select(*runs.c["key", "audience", "teams"]).where(
        runs.c.user_id == user, audience_differs | teams_differ
    )
    others = connection.execute(query)
    if in_prompt:
        return {other.key for other in others if _is_another_teams(other, own)}
    return {other.key for other in others if not _is_open_to_readers(other, own)}


def _is_another_teams(source: Any, run: Any) -> bool:
    theirs, ours = teams.digests_in(source.teams), teams.digests_in(run.teams)
    return bool(theirs - ours and ours - theirs)


def _is_open_to_readers(source: Any, run: Any) -> bool:
    """Whether all who may open `run` may also open `source`."""
    if source.audience is None:
        return False
    if not teams.digests_in(run.teams) <= teams.digests_in(source.teams):
        return False
    allowed, readers = members_of(source.audience), members_of(run.audience)
    if not allowed:  # An empty audience is everybody.
        return True
    return bool(readers) and readers <= allowed
