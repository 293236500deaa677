"""Audiences: the groups that may see a run.

An audience is stored as the groups' sorted names in JSON, and an empty one means everybody. The
run's first commit fixes it. Until then, and for a plan from before format 3, it is the closest that
can be had, and each group to which a review is put joins it. A run that a worker of 0.2.0 has just
stored has no audience at all.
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
_OF_PIPELINE = select(facts.c.value["audience"]).where(facts.c.name == bindparam("fact"))
_OF_RUN = select(runs.c.audience).where(runs.c.key == bindparam("run"))


def _save(connection: Connection, groups: Iterable[str]) -> str:
    """Records the groups as an audience, and returns that as a run's row holds it."""
    members = sorted(set(groups))
    audience = json.dumps(members)
    rows = [{"member": name, "audience": audience} for name in members]
    upsert_all(connection, audiences, rows, overwrite=False)
    return audience


def members_of(audience: str | None) -> set[str]:
    return set(json.loads(audience or EVERYBODY))


def _of_run(connection: Connection, key: str | None) -> set[str]:
    return members_of(connection.scalar(_OF_RUN, {"run": key})) if key else set()


def _of_user(connection: Connection, user: str) -> set[str]:
    found = connection.scalars(select(runs.c.audience).where(runs.c.user_id == user).distinct())
    return _groups_asked(connection, reviews.c.user_id == user).union(*map(members_of, found))


def _groups_asked(connection: Connection, which: Json) -> set[str]:
    asked = select(reviews.c.addressed_to).where(which, reviews.c.addressed_to > "").distinct()
    return set(connection.scalars(asked)) - {ADMINS}


def expected(
    connection: Connection, pipeline: str, user: str, input: Json, parent: str | None
) -> str:
    """The audience of a run whose input no worker has accepted yet."""
    if inherited := _of_run(connection, parent):
        return _save(connection, inherited)
    named = connection.scalar(_OF_PIPELINE, {"fact": PIPELINE_FACT + pipeline})
    if named is None:
        return _save(connection, _of_user(connection, user))
    groups = [pick(input, group.split(".")[1:]) if is_path(group) else group for group in named]
    return _save(connection, [group for group in groups if not bad_name(group)])


def fixed(connection: Connection, key: str) -> set[str]:
    """A run's groups, if its audience is fixed.

    Empty for everybody, and for a run of release 0.2.0, which gains each group that it asks.
    """
    query = select(runs.c.audience).where(runs.c.key == key, runs.c.has_fixed_audience)
    return members_of(connection.scalar(query))


def changed_by(connection: Connection, commit: Commit, before: Row[Json] | None) -> dict[str, Json]:
    """The columns that a commit sets in its run's row."""
    if before and before.has_fixed_audience:
        return {}
    plan = commit.plan
    checkpoint = commit.checkpoint
    run = commit.run
    parent = checkpoint.parent.key if checkpoint and checkpoint.parent else None
    if checkpoint and plan and plan.audience is not None:
        groups = _at_start(plan, checkpoint.groups, _of_run(connection, parent))
        return {"audience": _save(connection, groups), "has_fixed_audience": True}
    if before is None and plan and not plan.steps:
        return {"audience": expected(connection, run.pipeline, run.user, None, parent)}
    asked = {review.to for review in commit.open_reviews if review.to} - {ADMINS}
    audience = before.audience if before else None
    return {"audience": _joined(connection, run.key, run.user, audience, asked)}


def _at_start(plan: Plan, by_path: dict[str, str], inherited: set[str]) -> set[str]:
    """The groups of a run that is starting.

    A child adds its own reviewers to its parent's groups, since the parent cannot know those that
    the child's input names.
    """
    named = plan.audience or []
    if inherited:
        named = [group for _, group in plan.deciders]
    literal = (group for group in named if not is_path(group))
    return inherited.union(by_path.values(), literal)


def _joined(
    connection: Connection, key: str, user: str, audience: str | None, asked: set[str]
) -> str:
    """An audience that is not fixed, once the groups in `asked` have joined it.

    Release 0.2.0 showed a run to the groups that it had asked or, if it had asked none, to those
    that its user's runs had asked.
    """
    if audience is None:
        groups = asked | _groups_asked(connection, reviews.c.run == key)
        return _save(connection, groups or _of_user(connection, user))
    members = members_of(audience)
    if asked <= members:
        return audience
    return _save(connection, asked | members)


def catch_up(connection: Connection, since: float) -> None:
    """Updates the audiences of runs that workers of 0.2.0 have written to.

    Those workers store a run without an audience, and a review without adding its group.
    """
    is_recent = reviews.c.open | (reviews.c.decided_at >= since)
    has_asked = runs.c.key.in_(select(reviews.c.run).where(is_recent, reviews.c.addressed_to > ""))
    is_unfixed = runs.c.has_fixed_audience.is_(None)
    unknown = select(runs.c.key, runs.c.user_id).where(runs.c.audience.is_(None))
    older = select(runs.c.key, runs.c.user_id).where(has_asked, is_unfixed)
    for key, user in sorted(connection.execute(unknown.union(older))):
        lock(connection, "run", key)
        before = connection.scalar(_OF_RUN, {"run": key})
        asked = _groups_asked(connection, reviews.c.run == key)
        audience = _joined(connection, key, user, before, asked)
        if audience == before:
            continue
        changes = {"audience": audience}
        if before is None:
            changes["teams"] = teams.of_user(connection, user)
        connection.execute(update(runs).where(runs.c.key == key, is_unfixed).values(changes))
