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
    return (
        {"parent": parent.id, "parent_key": parent.key, "parent_visit": parent.visit}
        if parent
        else {}
    )


def keys(connection: Connection, key: str) -> tuple[str, ...]:
    """Of a run and all its descendants."""
    family = select(runs.c.key).where(runs.c.key == key).cte("family", recursive=True)
    return tuple(
        connection.scalars(
            select(family.union(select(runs.c.key).where(runs.c.parent_key == family.c.key)))
        )
    )


def lineage(connection: Connection, key: str) -> list[Row[Any]]:
    """A run, its parent, and so on up."""
    found = []
    while key and (row := connection.execute(_RUN, {"run": key}).first()):
        found.append(row)
        key = row.parent_key
    return found


def has_ended_for_good(row: Row[Any]) -> bool:
    """A closed run that is a dead letter may yet be retried."""
    return row.status not in OPEN and row.cause is None


def is_called_off(connection: Connection, key: str) -> bool:
    """Whether a run has been cancelled, or is working for a run that has been cancelled or has
    ended.
    """
    rows = lineage(connection, key)
    is_cancelled = any(row.cancelled_at is not None or row.status == "cancelled" for row in rows)
    return is_cancelled or any(map(has_ended_for_good, rows[1:]))


def unfinished(connection: Connection, key: str, visits: Collection[str]) -> list[str]:
    """The keys of those visits' children that are open or dead letters."""
    theirs = runs.c.parent_key == key, runs.c.parent_visit.in_(visits)
    return list(connection.scalars(select(runs.c.key).where(*theirs, _UNFINISHED)))


def unwanted(connection: Connection, task_queue: str) -> list[str]:
    """The keys of the runs that are open or dead letters, although they were cancelled or their
    parent has ended.
    """
    parent_has_ended = _PARENTS.c.status.not_in(OPEN) & _PARENTS.c.cause.is_(None)
    query = select(runs.c.key).outerjoin(_PARENTS, _PARENTS.c.key == runs.c.parent_key)
    query = query.where(runs.c.task_queue == task_queue, _UNFINISHED)
    return list(
        connection.scalars(query.where(runs.c.cancelled_at.is_not(None) | parent_has_ended))
    )


def hand_to(connection: Connection, key: str, visit: str) -> None:
    """After a reset, another of its parent's visits may take a child over."""
    connection.execute(update(runs).where(runs.c.key == key).values(parent_visit=visit))


def first_of(connection: Connection, ids: Collection[str], input_digest: str) -> str | None:
    """The id of one of some runs: of one with that input, if there is such."""
    rows = connection.execute(
        select(runs.c.id, runs.c.input_digest).where(runs.c.id.in_(ids))
    ).all()
    same = [row for row in rows if row.input_digest == input_digest]
    return next((row.id for row in same or rows), None)
