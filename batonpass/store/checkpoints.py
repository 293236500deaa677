"""Checkpoints in SQL: a whole one now and then, and patches in between.

While a run's row has a `revision`, its latest checkpoint is the end of that series, and the row
holds an early one.
"""

import secrets
from collections.abc import Iterator

from sqlalchemy import Connection, func, insert, select

from batonpass.protocol import patches
from batonpass.protocol.checkpoint import Checkpoint
from batonpass.protocol.commits import Change, Commit
from batonpass.protocol.formats import format_of
from batonpass.protocol.values import Json
from batonpass.store.tables import checkpoints, runs

_ADD = insert(checkpoints)


def save(connection: Connection, commit: Commit, number: int, new: list[Change]) -> dict[str, Json]:
    """Returns the columns for the run's row."""
    whole = commit.checkpoint
    data = whole.data() if whole else commit.patch
    entered = [
        change.state for change in new if change.event.kind == "entered" and not change.event.nested
    ]
    in_series = whole is None or bool(
        new and format_of(whole.format).patches_checkpoints and not whole.ending
    )
    if in_series or entered:  # A rerun can start where a state was entered.
        row = {
            "run": commit.run.key,
            "number": number,
            "user_id": commit.run.user,
            "state": (entered or [""])[-1],
        }
        connection.execute(_ADD, row | {"checkpoint": data, "is_patch": whole is None})
    revision = {"revision": (commit.revision or secrets.token_hex(6)) if in_series else None}
    return revision if in_series and not commit.plan else revision | {"checkpoint": data}


def latest(connection: Connection, run: str) -> Checkpoint | None:
    """None if no worker ever saw the run, or once it has been pruned."""
    row = connection.execute(
        select(runs.c.checkpoint, runs.c.revision, runs.c.events).where(runs.c.key == run)
    ).first()
    if row and row.revision:
        return _as_of(connection, run, row.events)
    return Checkpoint(**row.checkpoint) if row and row.checkpoint else None


def entering(connection: Connection, run: str, state: str) -> Checkpoint | None:
    """From when a run last entered a state, or None if it never did."""
    last = select(func.max(checkpoints.c.number)).where(
        checkpoints.c.run == run, checkpoints.c.state == state
    )
    return _as_of(connection, run, connection.scalar(last)) if state else None


def near(connection: Connection, run: str, event: int) -> Checkpoint | None:
    """Of the handoff that an event was part of, or else of the last one before it."""
    handoffs = (
        select(checkpoints.c.number)
        .where(checkpoints.c.run == run, checkpoints.c.state != "")
        .limit(1)
    )
    later = connection.scalar(
        handoffs.where(checkpoints.c.number >= event).order_by(checkpoints.c.number)
    )
    return _as_of(
        connection, run, later or connection.scalar(handoffs.order_by(checkpoints.c.number.desc()))
    )


def _as_of(connection: Connection, run: str, number: int | None) -> Checkpoint | None:
    so_far = checkpoints.c.run == run, checkpoints.c.number <= (number or 0)
    start = (
        select(checkpoints.c.number)
        .where(*so_far, ~checkpoints.c.is_patch)
        .order_by(checkpoints.c.number.desc())
    )
    series = select(checkpoints.c.checkpoint).where(
        *so_far, checkpoints.c.number >= start.limit(1).scalar_subquery().correlate(None)
    )
    if not (found := connection.scalars(series.order_by(checkpoints.c.number)).all()):
        return None
    for patch in found[1:]:
        patches.apply(found[0], patch)
    return Checkpoint(**found[0])


def series(connection: Connection, run: str) -> Iterator[tuple[int, dict[str, Json]]]:
    """Each that was kept, as JSON, with the number of its last event.

    One object is changed from each to the next.
    """
    query = select(*checkpoints.c["number", "checkpoint", "is_patch"]).where(
        checkpoints.c.run == run
    )
    current: dict[str, Json] = {}
    for row in connection.execute(query.order_by(checkpoints.c.number)).all():
        if row.is_patch:
            patches.apply(current, row.checkpoint)
        else:
            current = row.checkpoint
        yield row.number, current
