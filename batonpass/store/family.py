"""Runs that were started by other runs."""

from collections.abc import Collection

from sqlalchemy import Connection, select

from batonpass.protocol.checkpoint import OPEN, Parent
from batonpass.store.tables import runs

_PARENTS = runs.alias("parents")


def columns(parent: Parent | None) -> dict[str, str]:
    return {"parent": parent.id, "parent_key": parent.key, "parent_visit": parent.visit} if parent else {}


def keys(connection: Connection, key: str) -> tuple[str, ...]:
    """Of a run and all its descendants."""
    family = select(runs.c.key).where(runs.c.key == key).cte("family", recursive=True)
    return tuple(connection.scalars(select(family.union(select(runs.c.key).where(runs.c.parent_key == family.c.key)))))


def abandoned(connection: Connection, key: str, visits: Collection[str]) -> list[str]:
    """The ids of those visits' open children."""
    theirs = runs.c.parent_key == key, runs.c.parent_visit.in_(visits), runs.c.status.in_(OPEN)
    return list(connection.scalars(select(runs.c.id).where(*theirs)))


def orphans(connection: Connection, task_queue: str) -> list[str]:
    """The ids of open runs whose parent has ended for good."""
    query = select(runs.c.id).join(_PARENTS, _PARENTS.c.key == runs.c.parent_key)
    ended = _PARENTS.c.status.not_in(OPEN), _PARENTS.c.cause.is_(None)
    return list(connection.scalars(query.where(runs.c.status.in_(OPEN), runs.c.task_queue == task_queue, *ended)))
