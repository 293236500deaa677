"""The outbox: each mirror's place in each run's events."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import (
    Connection,
    Double,
    Integer,
    Text,
    bindparam,
    case,
    func,
    literal,
    select,
    true,
    update,
)

from batonpass.store.database import insert_for, lock, upsert
from batonpass.store.tables import mirrors, outbox


@dataclass(frozen=True)
class Lag:
    mirror: str
    runs: int
    events: int
    since: float | None
    error: str | None


@cache
def _note_statement(dialect: str) -> Any:
    """The upsert of a run's row for every mirror."""
    given = (
        bindparam("r", type_=Text),
        bindparam("u", type_=Text),
        bindparam("n", type_=Integer),
        bindparam("t", type_=Double),
    )
    # SQLite cannot parse ON CONFLICT after a SELECT that has no WHERE.
    each = select(mirrors.c.name, *given, literal(0), literal(0), literal(0)).where(true())
    columns = ["mirror", "run", "user_id", "last", "since", "place", "due", "attempts"]
    statement = insert_for(dialect, outbox).from_select(columns, each)
    new = statement.excluded
    changes = {
        "last": new.last,
        "user_id": new.user_id,
        "since": func.coalesce(outbox.c.since, new.since),
    }
    return statement.on_conflict_do_update(index_elements=["mirror", "run"], set_=changes)


def note(connection: Connection, run: str, user: str, last: int, at: float) -> None:
    """Tells every mirror, in the transaction that added them, that a run has new events."""
    connection.execute(
        _note_statement(connection.dialect.name), {"r": run, "u": user, "n": last, "t": at}
    )


def register(connection: Connection, mirror: str, now: float) -> None:
    upsert(connection, mirrors, {"name": mirror, "seen": now})


def due(connection: Connection, mirror: str, now: float, limit: int) -> Sequence[Any]:
    waiting = select(outbox).where(
        outbox.c.mirror == mirror, outbox.c.since.is_not(None), outbox.c.due <= now
    )
    return connection.execute(waiting.order_by(outbox.c.since).limit(limit)).all()


def claim(
    connection: Connection, mirror: str, now: float, until: float, limit: int
) -> Sequence[Any]:
    lock(connection, "outbox", mirror)
    rows = due(connection, mirror, now, limit)
    for row in rows:
        _change(connection, mirror, row.run, due=until)
    return rows


def _change(connection: Connection, mirror: str, run: str, /, **columns: Any) -> None:
    connection.execute(
        update(outbox).where(outbox.c.mirror == mirror, outbox.c.run == run).values(columns)
    )


def hold(connection: Connection, mirror: str, run: str, until: float) -> None:
    _change(connection, mirror, run, due=until)


def advance(connection: Connection, mirror: str, run: str, place: int) -> None:
    since = case((outbox.c.last <= place, None), else_=outbox.c.since)
    _change(connection, mirror, run, place=place, since=since, attempts=0, error=None)


def put_off(connection: Connection, mirror: str, run: str, until: float, error: str) -> None:
    _change(connection, mirror, run, due=until, attempts=outbox.c.attempts + 1, error=error)


def notes(connection: Connection, mirror: str, run: str) -> dict[str, Any]:
    query = select(outbox.c.notes).where(outbox.c.mirror == mirror, outbox.c.run == run)
    return connection.scalar(query) or {}


def keep_notes(connection: Connection, mirror: str, run: str, notes: dict[str, Any]) -> None:
    _change(connection, mirror, run, notes=notes)


def lags(connection: Connection) -> list[Lag]:
    is_behind = (outbox.c.mirror == mirrors.c.name) & outbox.c.since.is_not(None)
    query = (
        select(
            mirrors.c.name,
            func.count(outbox.c.run),
            func.coalesce(func.sum(outbox.c.last - outbox.c.place), 0),
            func.min(outbox.c.since),
            func.max(outbox.c.error),
        )
        .outerjoin_from(mirrors, outbox, is_behind)
        .group_by(mirrors.c.name)
        .order_by(mirrors.c.name)
    )
    return [Lag(*row) for row in connection.execute(query)]
