"""Storing the groups that may see a run. An audience is their sorted names as JSON, and none means
everybody.

It is fixed by the run's first commit. Until then, and for a plan from before format 3, it is the
closest that can be had, and each group to which a review is put joins it. A run that a worker of
0.2.0 has just stored has none at all.
"""

import json
from collections.abc import Iterable

from sqlalchemy import Connection, Row, bindparam, select, update

from batonpass.protocol.commits import Commit
from batonpass.protocol.jobs import PIPELINE_FACT
from batonpass.protocol.plan import ADMINS, Plan, is_path
from batonpass.protocol.values import Json, bad_name, pick
from batonpass.store import teams
from batonpass.store.database import lock, upsert_all
from batonpass.store.tables import audiences, facts, reviews, runs

EVERYBODY = "[]"
_TODAYS = select(facts.c.value["audience"]).where(facts.c.name == bindparam("fact"))
_STORED = select(runs.c.audience).where(runs.c.key == bindparam("run"))


def _stored(connection: Connection, groups: Iterable[str]) -> str:
    members = sorted(set(groups))
    audience = json.dumps(members)
    upsert_all(
        connection,
        audiences,
        [{"member": name, "audience": audience} for name in members],
        overwrite=False,
    )
    return audience


def members_of(audience: str | None) -> set[str]:
    return set(json.loads(audience or EVERYBODY))


def _of_run(connection: Connection, key: str | None) -> set[str]:
    return members_of(connection.scalar(_STORED, {"run": key})) if key else set()


def _of_user(connection: Connection, user: str) -> set[str]:
    found = connection.scalars(select(runs.c.audience).where(runs.c.user_id == user).distinct())
    return _asked(connection, reviews.c.user_id == user).union(*map(members_of, found))


def _asked(connection: Connection, which: Json) -> set[str]:
    asked = select(reviews.c.addressed_to).where(which, reviews.c.addressed_to > "").distinct()
    return set(connection.scalars(asked)) - {ADMINS}


def expected(
    connection: Connection, pipeline: str, user: str, input: Json, parent: str | None
) -> str:
    """For a run whose input no worker has accepted."""
    if inherited := _of_run(connection, parent):
        return _stored(connection, inherited)
    named = connection.scalar(_TODAYS, {"fact": PIPELINE_FACT + pipeline})
    if named is None:
        return _stored(connection, _of_user(connection, user))
    groups = [pick(input, group.split(".")[1:]) if is_path(group) else group for group in named]
    return _stored(connection, [group for group in groups if not bad_name(group)])


def fixed(connection: Connection, key: str) -> set[str]:
    """A run's groups.

    Empty for everybody, and for a run of release 0.2.0, which gains each group that it asks.
    """
    return members_of(
        connection.scalar(
            select(runs.c.audience).where(runs.c.key == key, runs.c.has_fixed_audience)
        )
    )


def changed_by(connection: Connection, commit: Commit, before: Row[Json] | None) -> dict[str, Json]:
    """The columns that a commit sets in its run's row."""
    if before and before.has_fixed_audience:
        return {}
    plan, checkpoint, run = commit.plan, commit.checkpoint, commit.run
    parent = checkpoint.parent.key if checkpoint and checkpoint.parent else None
    if checkpoint and plan and plan.audience is not None:
        groups = _at_start(plan, checkpoint.groups, _of_run(connection, parent))
        return {"audience": _stored(connection, groups), "has_fixed_audience": True}
    if before is None and plan and not plan.steps:
        return {"audience": expected(connection, run.pipeline, run.user, None, parent)}
    asked = {review.to for review in commit.open_reviews if review.to} - {ADMINS}
    return {
        "audience": _joined(
            connection, run.key, run.user, before.audience if before else None, asked
        )
    }


def _at_start(plan: Plan, by_path: dict[str, str], inherited: set[str]) -> set[str]:
    """A child's own reviewers are added, since its parent cannot know those that the child's input
    names.
    """
    named = [group for _, group in plan.deciders] if inherited else plan.audience or []
    return inherited.union(by_path.values(), (group for group in named if not is_path(group)))


def _joined(
    connection: Connection, key: str, user: str, audience: str | None, asked: set[str]
) -> str:
    """Release 0.2.0 showed a run to the groups that it had asked or, if it had asked none, that its
    user's runs had.
    """
    if audience is None:
        return _stored(
            connection,
            asked | _asked(connection, reviews.c.run == key) or _of_user(connection, user),
        )
    return (
        audience
        if asked <= members_of(audience)
        else _stored(connection, asked | members_of(audience))
    )


def catch_up(connection: Connection, since: float) -> None:
    """For what workers of 0.2.0 have stored, which is runs without an audience, and reviews that
    left it unchanged.
    """
    recent = reviews.c.open | (reviews.c.decided_at >= since)
    has_asked = runs.c.key.in_(select(reviews.c.run).where(recent, reviews.c.addressed_to > ""))
    unknown = select(runs.c.key, runs.c.user_id).where(runs.c.audience.is_(None))
    older = select(runs.c.key, runs.c.user_id).where(has_asked, runs.c.has_fixed_audience.is_(None))
    for key, user in sorted(connection.execute(unknown.union(older))):
        lock(connection, "run", key)
        before = connection.scalar(_STORED, {"run": key})
        audience = _joined(connection, key, user, before, _asked(connection, reviews.c.run == key))
        if audience != before:
            unfixed = runs.c.key == key, runs.c.has_fixed_audience.is_(None)
            changes = {"audience": audience} | (
                {"teams": teams.of_user(connection, user)} if before is None else {}
            )
            connection.execute(update(runs).where(*unfixed).values(changes))
