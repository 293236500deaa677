"""Runs that were started by other runs."""

from collections.abc import Collection
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select, update

from batonpass.protocol.checkpoint import OPEN, Parent
from batonpass.store.tables import runs

_PARENTS = runs.alias("parents")
_RUN = select(*runs.c["id", "status", "cause", "cancelled_at", "parent_key"]).where(
    runs.c.key == bindparam("run")
)
_UNFINISHED = runs.c.status.in_(OPEN) | runs.c.cause.is_not(None)


def columns(parent: Parent | None) -> dict[str, str]:
    if parent is None:
        return {}
    return {"parent": parent.id, "parent_key": parent.key, "parent_visit": parent.visit}


def keys(connection: Connection, key: str) -> tuple[str, ...]:
    """The keys of a run and all its descendants."""
    family = select(runs.c.key).where(runs.c.key == key).cte("family", recursive=True)
    children = select(runs.c.key).where(runs.c.parent_key == family.c.key)
    return tuple(connection.scalars(select(family.union(children))))


def lineage(connection: Connection, key: str) -> list[Row[Any]]:
    """A run, its parent, and so on up."""
    found = []
    while key:
        row = connection.execute(_RUN, {"run": key}).first()
        if row is None:
            break
        found.append(row)
        key = row.parent_key
    return found


def has_ended_for_good(row: Row[Any]) -> bool:
    """Whether a run is closed and is not a dead letter, which might yet be retried."""
    return row.status not in OPEN and row.cause is None


def is_called_off(connection: Connection, key: str) -> bool:
    """Whether a run has been cancelled, or works for one that has been cancelled or has ended."""
    rows = lineage(connection, key)
    is_cancelled = any(row.cancelled_at is not None or row.status == "cancelled" for row in rows)
    return is_cancelled or any(map(has_ended_for_good, rows[1:]))


def unfinished(connection: Connection, key: str, visits: Collection[str]) -> list[str]:
    """The keys of those visits' children that are open or dead letters."""
    theirs = runs.c.parent_key == key, runs.c.parent_visit.in_(visits)
    return list(connection.scalars(select(runs.c.key).where(*theirs, _UNFINISHED)))


def unwanted(connection: Connection, task_queue: str) -> list[str]:
    """The keys of open runs and dead letters that were cancelled, or whose parent has ended."""
    parent_has_ended = _PARENTS.c.status.not_in(OPEN) & _PARENTS.c.cause.is_(None)
    query = select(runs.c.key).outerjoin(_PARENTS, _PARENTS.c.key == runs.c.parent_key)
    query = query.where(runs.c.task_queue == task_queue, _UNFINISHED)
    query = query.where(runs.c.cancelled_at.is_not(None) | parent_has_ended)
    return list(connection.scalars(query))


def hand_to(connection: Connection, key: str, visit: str) -> None:
    """Gives a child to another of its parent's visits, which may take it over after a reset."""
    connection.execute(update(runs).where(runs.c.key == key).values(parent_visit=visit))


def first_of(connection: Connection, ids: Collection[str], input_digest: str) -> str | None:
    """One of some workflow ids that a run has, preferring a run with that input."""
    query = select(runs.c.id, runs.c.input_digest).where(runs.c.id.in_(ids))
    rows = connection.execute(query).all()
    same = [row for row in rows if row.input_digest == input_digest]
    candidates = same or rows
    return candidates[0].id if candidates else None
