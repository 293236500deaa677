"""Linking users under teams, and what must outlast a link."""

from uuid import uuid4

from sqlalchemy import Connection, select, update

from batonpass.errors import InputError
from batonpass.protocol.values import digest
from batonpass.store import audit, observations, teams
from batonpass.store.database import lock, upsert
from batonpass.store.observations import MASK_ONLY, MAX_DEPTH
from batonpass.store.tables import profiles, runs

# The columns of an observation that counts as no evidence, and is kept only for masking.
_INERT = {
    "kind": "stated",
    "confidence": 0,
    "firm": False,
    "at": 0,
    "only_run": MASK_ONLY,
    "source": "",
    "context": "",
    "quote": "",
}


def link(connection: Connection, user: str, parent: str | None) -> None:
    """Puts a user under a team, or under none."""
    lock(connection, "links")
    above = teams.lineage(connection, parent) if parent else []
    if user in above:
        cycle = [user, *above[: above.index(user) + 1]]
        raise InputError(f"That would make a cycle: {' belongs to '.join(cycle)}.")
    if len(above) >= MAX_DEPTH:
        raise InputError(f"{parent} has {MAX_DEPTH} levels above it, which is the limit.")
    left = [name for name in teams.lineage(connection, user)[1:] if name not in above]
    if left:
        _keep_masked(connection, user, left)
        audit.about_user(connection, "unlinked", user, left[0])
    for name in filter(None, (user, parent)):
        upsert(connection, profiles, {"user_id": name, "stamp": uuid4().hex}, overwrite=False)
    connection.execute(update(profiles).where(profiles.c.user_id == user).values(parent=parent))
    if parent:
        audit.about_user(connection, "linked", user, parent)


def dissolve(connection: Connection, team: str) -> None:
    """Moves the members of a team that is being erased up to the team above it, if there is one."""
    lock(connection, "links")
    if members(connection, team, 1):
        _keep_masked(connection, team, [team])
        above = connection.scalar(select(profiles.c.parent).where(profiles.c.user_id == team))
        connection.execute(update(profiles).where(profiles.c.parent == team).values(parent=above))


def members(connection: Connection, parent: str, limit: int | None = None) -> list[str]:
    query = select(profiles.c.user_id).where(profiles.c.parent == parent)
    return list(connection.scalars(query.order_by(profiles.c.user_id).limit(limit)))


def _keep_masked(connection: Connection, leaving: str, left: list[str]) -> None:
    """Copies the sensitive values of the teams in `left` to `leaving` and the users under it.

    Those users' runs may hold the values, which must stay masked.
    """
    sensitive = observations.stored_schema(connection).sensitive
    copies = {}
    for team in left:
        for row in observations.of(connection, team, sensitive):
            if row.value is not None:
                id = digest(MASK_ONLY, row.key, row.value)
                copies[id] = {"id": id, "key": row.key, "value": row.value, **_INERT}
    if not copies:
        return
    with_runs = (
        select(runs.c.user_id)
        .where(runs.c.user_id.in_(teams.everybody_in(leaving)))
        .distinct()
        .order_by(runs.c.user_id)
    )
    for user in connection.scalars(with_runs).all():
        observations.add(connection, user, copies.values())
