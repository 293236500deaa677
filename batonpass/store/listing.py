"""Runs and users as one account may see them, a page at a time."""

import math
import time
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, NamedTuple

from sqlalchemy import ColumnElement, Connection, func, select, union

from batonpass.protocol.checkpoint import Status
from batonpass.protocol.values import Json
from batonpass.store import access, audit, records, submissions, threads
from batonpass.store.accounts import Account
from batonpass.store.records import RunInfo
from batonpass.store.tables import actions, feedback, profiles, runs

PAGE = 50
_RETRY_SECONDS = 60
# A run that is not pruned, not a rehearsal and not a child.
_IS_KEPT_AND_REAL = runs.c.events > 0, ~runs.c.rehearsal, runs.c.parent.is_(None)


@dataclass(frozen=True)
class RunFilter:
    status: Status | None = None
    pipeline: str | None = None
    user: str | None = None
    id: str | None = None  # A part of the run's id, or its whole key.
    cause: str | None = None
    feedback: Literal["good", "bad"] | None = None  # On any of its replies.
    since: datetime | None = None
    until: datetime | None = None

    def conditions(self) -> list[ColumnElement[bool]]:
        # Rows are wide, so the one index that covers every filter beats a narrower one. Adding ""
        # to a column keeps the database off that column's own index.
        found = []
        if self.status:
            found.append(runs.c.status + "" == self.status)
        if self.pipeline:
            found.append(runs.c.pipeline == self.pipeline)
        if self.user:
            found.append(runs.c.user_id == self.user)
        if self.cause:
            found.append(runs.c.cause == self.cause)
        if self.id:
            is_in_id = runs.c.id.icontains(self.id, autoescape=True)
            found.append(is_in_id | (runs.c.key + "" == self.id))
        if self.since:
            found.append(runs.c.started_at >= _seconds(self.since))
        if self.until:
            found.append(runs.c.started_at < _seconds(self.until))
        if self.feedback:
            is_good = self.feedback == "good"
            found.append(runs.c.key.in_(select(feedback.c.run).where(feedback.c.good == is_good)))
        return found


def _seconds(moment: datetime) -> float:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def runs_of(
    connection: Connection, account: Account, chosen: RunFilter, limit: int = PAGE, offset: int = 0
) -> tuple[list[RunInfo], int]:
    """A page of runs, newest first, and how many there are in all."""
    # SQLite tests conditions in order, so the cheap ones come first.
    conditions = *chosen.conditions(), access.to_run(account)
    newest = select(runs.c.key).where(*conditions).order_by(runs.c.started_at.desc())
    keys = tuple(connection.scalars(newest.limit(limit).offset(offset)))
    is_past_the_end = offset and not keys
    if len(keys) < limit and not is_past_the_end:  # The last page shows the total.
        return records.list_runs(connection, key=keys), offset + len(keys)
    count = connection.scalar(select(func.count()).select_from(runs).where(*conditions))
    return records.list_runs(connection, key=keys), count or 0


def threads_of(
    connection: Connection, account: Account, chosen: RunFilter, limit: int, offset: int = 0
) -> tuple[list[RunInfo], int]:
    """The runs that are conversations, the latest to change first."""
    return _threads(connection, [*chosen.conditions(), access.to_run(account)], limit, offset)


def parked_chats(
    connection: Connection, account: Account, chosen: RunFilter, limit: int
) -> list[RunInfo]:
    """The live chats that are parked, whose users have been told that a person will look."""
    # Adding "" keeps the database off the plan's index, so that it uses the status's.
    is_live = (runs.c.plan + "").in_(threads.plans_with_threads(connection, live=True))
    conditions = [
        runs.c.status == "parked",
        is_live,
        *_IS_KEPT_AND_REAL,
        *chosen.conditions(),
        access.to_run(account),
    ]
    return _latest(connection, conditions, limit, 0)


def own_threads(
    connection: Connection,
    user: str,
    pipeline: str,
    team: str | None,
    limit: int,
    offset: int,
    *,
    trials: bool,
) -> tuple[list[RunInfo], int]:
    """As `threads_of`, for an end user or else for an admin who plays them."""
    is_trial = runs.c.id.in_(submissions.trials_of(connection, user))
    conditions = [
        runs.c.user_id == user,
        runs.c.pipeline == pipeline,
        is_trial if trials else ~is_trial,
        access.in_team(team),
    ]
    return _threads(connection, conditions, limit, offset)


def _threads(
    connection: Connection, conditions: list[ColumnElement[bool]], limit: int, offset: int
) -> tuple[list[RunInfo], int]:
    conditions = [
        runs.c.plan.in_(threads.plans_with_threads(connection, live=False)),
        *_IS_KEPT_AND_REAL,
        *conditions,
    ]
    count = connection.scalar(select(func.count()).select_from(runs).where(*conditions))
    return _latest(connection, conditions, limit, offset), count or 0


def _latest(
    connection: Connection, conditions: list[ColumnElement[bool]], limit: int, offset: int
) -> list[RunInfo]:
    latest = (
        select(runs.c.key)
        .where(*conditions)
        .order_by(runs.c.updated_at.desc())
        .limit(limit)
        .offset(offset)
    )
    found = records.list_runs(connection, key=tuple(connection.scalars(latest)))
    return sorted(found, key=lambda run: run.updated_at, reverse=True)


def needing_attention(
    connection: Connection, account: Account, before: float = math.inf
) -> dict[str, list[str]]:
    """The keys of the dead letters by cause, the commonest cause and the latest run first.

    A run that is being retried is left out. So is a child whose parent is among them, since a retry
    of that reaches it.
    """
    recent_retries = select(actions.c.run, actions.c.at).where(
        actions.c.action == audit.RETRIED, actions.c.at > time.time() - _RETRY_SECONDS
    )
    retried_at = {row.run: row.at for row in connection.execute(recent_retries)}
    query = select(*runs.c["key", "cause", "parent_key", "updated_at"]).where(
        runs.c.cause > "", access.to_run(account)
    )
    dead = {row.key: row for row in connection.execute(query)}
    found = defaultdict[str, list[str]](list)
    for row in sorted(dead.values(), key=lambda row: -row.updated_at):
        is_being_retried = retried_at.get(row.key, 0) >= row.updated_at
        if row.parent_key not in dead and not is_being_retried and row.updated_at <= before:
            found[row.cause].append(row.key)
    return dict(sorted(found.items(), key=lambda item: (-len(item[1]), item[0])))


def user_meant(connection: Connection, account: Account, typed: str) -> str:
    """The user whose id somebody has typed, with stray spaces or in the wrong case."""
    is_exact = runs.c.user_id == typed
    is_close = func.lower(func.trim(runs.c.user_id)) == func.lower(typed.strip())
    for condition in (is_exact, is_close):
        found = connection.scalar(
            select(runs.c.user_id).where(condition, access.to_run(account)).limit(1)
        )
        if found is not None:
            return str(found)
    return typed.strip()


class Person(NamedTuple):
    id: str
    runs: int
    last_run: float | None
    parent: str | None


def users_of(
    connection: Connection, account: Account, part: str, offset: int
) -> tuple[list[Person], int]:
    """A page of the users with `part` in their id, in order of id, and how many there are in all.

    A user is anybody with a run or a belief.
    """
    # Grouping lets the database follow an index.
    with_runs = select(runs.c.user_id).where(runs.c.user_id > "").group_by(runs.c.user_id)
    known = union(with_runs, select(profiles.c.user_id)).subquery()
    visible = select(known.c.user_id, func.count().over()).where(
        access.to_user(account, known.c.user_id)
    )
    if part:
        visible = visible.where(known.c.user_id.icontains(part, autoescape=True))
    page = connection.execute(visible.order_by("user_id").limit(PAGE).offset(offset)).all()
    ids = [id for id, _ in page]
    total = page[0][1] if page else 0  # Every row has it.
    return _people(connection, account, ids), total


def _people(connection: Connection, account: Account, ids: list[str]) -> list[Person]:
    their_runs = (
        select(runs.c.user_id, func.count(), func.max(runs.c.started_at))
        .where(runs.c.user_id.in_(ids), access.to_run(account))
        .group_by(runs.c.user_id)
    )
    ran = {id: (count, last) for id, count, last in connection.execute(their_runs)}
    linked = select(profiles.c.user_id, profiles.c.parent).where(profiles.c.user_id.in_(ids))
    parents = {row.user_id: row.parent for row in connection.execute(linked)}
    people = []
    for id in ids:
        count, last_run = ran.get(id, (0, None))
        people.append(Person(id, count, last_run, parents.get(id)))
    return people


def inputs_of(connection: Connection, keys: list[str]) -> dict[str, Json]:
    """The input of each of some runs, by key. A large input stays a reference."""
    found = connection.execute(
        select(runs.c.key, runs.c.checkpoint["input"]).where(runs.c.key.in_(keys))
    )
    return {row[0]: row[1] for row in found}
