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
    """Stores a commit's checkpoint or patch, and returns the columns for the run's row."""
    whole = commit.checkpoint
    data = whole.data() if whole else commit.patch
    entered = [
        change.state for change in new if change.event.kind == "entered" and not change.event.nested
    ]
    in_series = _is_in_series(whole, new)
    if in_series or entered:  # A rerun can start where a state was entered.
        row = {
            "run": commit.run.key,
            "number": number,
            "user_id": commit.run.user,
            "state": entered[-1] if entered else "",
            "checkpoint": data,
            "is_patch": whole is None,
        }
        connection.execute(_ADD, row)
    if not in_series:
        return {"revision": None, "checkpoint": data}
    revision = commit.revision or secrets.token_hex(6)
    if commit.plan:  # An execution's first commit.
        return {"revision": revision, "checkpoint": data}
    return {"revision": revision}


def _is_in_series(whole: Checkpoint | None, new: list[Change]) -> bool:
    """Whether a commit has a patch, or a whole checkpoint on which patches may build."""
    if whole is None:
        return True
    return bool(new and format_of(whole.format).patches_checkpoints and not whole.ending)


def latest(connection: Connection, run: str) -> Checkpoint | None:
    """A run's latest checkpoint, or None if no worker ever saw the run or it has been pruned."""
    row = connection.execute(
        select(runs.c.checkpoint, runs.c.revision, runs.c.events).where(runs.c.key == run)
    ).first()
    if row and row.revision:
        return _as_of(connection, run, row.events)
    return Checkpoint(**row.checkpoint) if row and row.checkpoint else None


def entering(connection: Connection, run: str, state: str) -> Checkpoint | None:
    """The checkpoint from when a run last entered a state, or None if it never did."""
    if not state:
        return None
    last = select(func.max(checkpoints.c.number)).where(
        checkpoints.c.run == run, checkpoints.c.state == state
    )
    return _as_of(connection, run, connection.scalar(last))


def near(connection: Connection, run: str, event: int) -> Checkpoint | None:
    """The checkpoint of the handoff that an event was part of, or else of the last before it."""
    handoffs = (
        select(checkpoints.c.number)
        .where(checkpoints.c.run == run, checkpoints.c.state != "")
        .limit(1)
    )
    following = handoffs.where(checkpoints.c.number >= event).order_by(checkpoints.c.number)
    last = handoffs.order_by(checkpoints.c.number.desc())
    number = connection.scalar(following) or connection.scalar(last)
    return _as_of(connection, run, number)


def _as_of(connection: Connection, run: str, number: int | None) -> Checkpoint | None:
    """The last whole checkpoint up to an event's number, with the patches since then applied."""
    so_far = checkpoints.c.run == run, checkpoints.c.number <= (number or 0)
    last_whole = (
        select(checkpoints.c.number)
        .where(*so_far, ~checkpoints.c.is_patch)
        .order_by(checkpoints.c.number.desc())
        .limit(1)
        .scalar_subquery()
        .correlate(None)
    )
    query = select(checkpoints.c.checkpoint).where(*so_far, checkpoints.c.number >= last_whole)
    found = connection.scalars(query.order_by(checkpoints.c.number)).all()
    if not found:
        return None
    data, *later = found
    for patch in later:
        patches.apply(data, patch)
    return Checkpoint(**data)


def series(connection: Connection, run: str) -> Iterator[tuple[int, dict[str, Json]]]:
    """Each of a run's stored checkpoints, as JSON, with the number of its last event.

    Patches are applied in place, so copy a checkpoint to keep it past the next one.
    """
    columns = checkpoints.c["number", "checkpoint", "is_patch"]
    query = select(*columns).where(checkpoints.c.run == run)
    current: dict[str, Json] = {}
    for row in connection.execute(query.order_by(checkpoints.c.number)).all():
        if row.is_patch:
            patches.apply(current, row.checkpoint)
        else:
            current = row.checkpoint
        yield row.number, current
