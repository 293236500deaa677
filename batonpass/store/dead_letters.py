"""Dead letters that a run cannot write for itself. A dead letter is a run whose row has a `cause`."""

import time
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Connection, Row, delete, select, update

from batonpass.protocol.checkpoint import OPEN, Checkpoint
from batonpass.protocol.commits import Change, RunResult
from batonpass.protocol.events import RUN_EVENT, Ended, Trouble
from batonpass.protocol.values import Json, bad_name, digest, pick, printable, unfit
from batonpass.store import episodes, journal
from batonpass.store.database import lock, upsert
from batonpass.store.erasures import erased_since, purge_later
from batonpass.store.tables import runs

STUCK, LOST = "stuck", "lost"


@dataclass(frozen=True)
class Stray:
    """An execution that never committed."""

    execution: str
    id: str
    pipeline: str
    task_queue: str
    began: float


def open_runs(connection: Connection, task_queue: str) -> list[Row[Any]]:
    columns = (runs.c[name] for name in ("key", "id", "executions", "status", "cause", "updated_at"))
    return list(connection.execute(select(*columns).where(runs.c.status.in_(OPEN), runs.c.task_queue == task_queue)))


def executions_of(connection: Connection, id: str) -> dict[str, bool]:
    """Each that has had a workflow id, and whether a sweep has closed its run on it."""
    rows = connection.execute(select(runs.c.executions, runs.c.status, runs.c.cause).where(runs.c.id == id))
    return {
        execution: bool(row.cause) and row.status not in OPEN and execution == row.executions[-1]
        for row in rows
        for execution in row.executions
    }


def _locked(connection: Connection, key: str) -> Row[Any] | None:
    lock(connection, "run", key)
    return connection.execute(select(runs).where(runs.c.key == key)).first()


def _change(connection: Connection, row: Row[Any], event: Change | None, **columns: Json) -> None:
    added = journal.append(connection, row.key, row.user_id, row.events, [event] if event else [])
    connection.execute(update(runs).where(runs.c.key == row.key).values(events=row.events + len(added), **columns))


def close(connection: Connection, key: str, execution: str, cause: str | None, reason: str, now: float) -> None:
    """Marks a run as failed, unless it has ended or moved to another execution since it was looked at."""
    row = _locked(connection, key)
    if row is None or row.status not in OPEN or row.executions[-1] != execution:
        return
    if row.checkpoint is None and cause == LOST:  # A stray that recovered, and was never one of ours.
        connection.execute(delete(runs).where(runs.c.key == key))
        return
    if row.status == "parked" and cause:
        cause, reason = row.cause, row.reason  # What parked it is what needs mending.
    ended = Change(id=digest(execution, "closed"), at=now, event=Ended(status="failed", reason=reason, cause=cause))
    _change(connection, row, ended, status="failed", cause=cause, reason=reason, updated_at=now)
    journal.close_reviews(connection, key)
    if row.checkpoint and not row.rehearsal:
        episodes.record(connection, Checkpoint(**row.checkpoint), RunResult(status="failed", reason=reason), now)


def mark_stuck(connection: Connection, key: str, execution: str, problem: str | None) -> None:
    """A parked run is a dead letter already. With no `problem`, the run has recovered."""
    row = _locked(connection, key)
    if row and row.status in OPEN and row.executions[-1] == execution and row.cause in (None, STUCK):
        event = Trouble(kind="stuck", cause=STUCK, message=printable(problem or ""))
        change = Change(id=digest(execution, row.position, STUCK), at=time.time(), event=event)
        _change(connection, row, change if problem else None, cause=STUCK if problem else None, reason=event.message)


def adopt(connection: Connection, stray: Stray, payloads: list[Json], cause: str, reason: str) -> None:
    given = payloads[0] if len(payloads) == 1 and isinstance(payloads[0], dict) and not unfit(payloads[0]) else {}
    user = "" if bad_name(given.get("user")) else given["user"]
    resumed = pick(payloads[-1] if payloads else None, ["checkpoint", "user"])
    if erased_since(connection, resumed if isinstance(resumed, str) else user, stray.began):
        purge_later(connection, [stray.execution])
        return
    row = {
        "key": stray.execution,
        "id": stray.id,
        "user_id": user,
        "pipeline": stray.pipeline,
        "task_queue": stray.task_queue,
        "status": "running" if cause == STUCK else "failed",
        "states": [],
        "cause": cause,
        "reason": printable(reason),
        "rehearsal": False,
        "started_at": stray.began,
        "updated_at": stray.began,
        "executions": [stray.execution],
        "position": 0,
        "events": 0,
        "input_digest": digest(given),
        "unread_input": given,
    }
    upsert(connection, runs, row, overwrite=False)
    if stored := _locked(connection, stray.execution):
        details = {"status": row["status"], "cause": cause, "reason": row["reason"], "message": row["reason"]}
        event = RUN_EVENT.validate_python(details | {"kind": STUCK if cause == STUCK else "ended"})
        _change(connection, stored, Change(id=digest(stray.execution, event.kind), at=time.time(), event=event))


def revive(connection: Connection, key: str, execution: str, now: float) -> None:
    """Hands a closed run to a new execution, unless that has committed already."""
    row = _locked(connection, key)
    if row and execution not in row.executions:
        handed = {"executions": [*row.executions, execution], "position": 0, "updated_at": now}
        _change(connection, row, None, status="running", cause=None, reason="", **handed)


def dismiss(connection: Connection, key: str, reason: str) -> None:
    if row := _locked(connection, key):
        _change(connection, row, None, cause=None, reason=reason)
