"""Dead letters that a run cannot write for itself.

A dead letter is a run whose row has a `cause`.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from sqlalchemy import Connection, Row, delete, select, update

from batonpass.protocol.checkpoint import CANCELLED, OPEN, Parent
from batonpass.protocol.commits import Change, RunResult
from batonpass.protocol.events import Ended, Trouble
from batonpass.protocol.values import (
    Json,
    bad_name,
    digest,
    input_digest,
    pick,
    printable,
    why_unstorable,
)
from batonpass.store import (
    audiences,
    checkpoints,
    drafts,
    episodes,
    family,
    journal,
    restores,
    teams,
)
from batonpass.store.database import lock, upsert
from batonpass.store.erasures import erased_since, purge_later
from batonpass.store.records import RunInfo, list_runs
from batonpass.store.tables import runs

STUCK = "stuck"
LOST = "lost"
_AS_CANCELLED = {"status": "cancelled", "cause": None, "reason": CANCELLED}


@dataclass(frozen=True)
class Unseen:
    """A run that no worker has committed."""

    key: str
    id: str
    pipeline: str
    task_queue: str
    began: float
    user: str
    input: Json  # None if it could not be read, or is a checkpoint.
    rehearsal: bool = False
    parent: Parent | None = None

    @classmethod
    def started_with(
        cls, payloads: list[Json], key: str, id: str, pipeline: str, queue: str, began: float
    ) -> Self:
        """Reads what it can from the arguments that a workflow was started with."""
        last = payloads[-1] if payloads else None
        sent = last if len(payloads) == 1 else pick(last, ["input"])
        input = sent if isinstance(sent, dict) and not why_unstorable(sent) else None
        # A run that is resumed has a checkpoint in place of an input.
        start = input or pick(last, ["checkpoint"])
        user = "" if bad_name(pick(start, ["user"])) else start["user"]
        checkpoint = start if input is None and isinstance(start, dict) else {}
        parent = Parent(**checkpoint["parent"]) if checkpoint.get("parent") else None
        rehearsal = checkpoint.get("rehearsal") is True
        return cls(key, id, pipeline, queue, began, user, input, rehearsal, parent)

    def row(self) -> dict[str, Json]:
        return {
            "key": self.key,
            "id": self.id,
            "user_id": self.user,
            "pipeline": self.pipeline,
            "input_digest": input_digest(self.input),
            "unread_input": self.input,
            "rehearsal": self.rehearsal,
            "status": "running",
            "states": [],
            "cause": None,
            "reason": "",
            "position": 0,
            "events": 0,
            "started_at": self.began,
            "updated_at": self.began,
            **family.columns(self.parent),
            "task_queue": self.task_queue,
            "executions": [self.key],
        }


@dataclass(frozen=True)
class Diagnosis:
    """What Temporal says of a run. With no cause, the run has stopped being stuck."""

    key: str
    execution: str
    cause: str | None
    reason: str
    unseen: Unseen | None = None
    cancelled: bool = False  # Temporal had a cancel for it, which it never acted on.
    # The workflow came to its end, which it does only after the store has recorded that.
    finished: bool = False

    @property
    def ended(self) -> bool:
        return self.cause not in (None, STUCK)

    def changes(self, row: Mapping[Any, Any]) -> dict[str, Json]:
        """The columns to set in the run's row.

        There are none if the run has ended, or moved to another execution, since it was looked at.
        """
        if row["status"] not in OPEN or row["executions"][-1] != self.execution:
            return {}
        if self.ended and (self.cancelled or row.get("cancelled_at")):
            return dict(_AS_CANCELLED)
        changes: dict[str, Json] = {}
        if row["status"] != "parked":  # A parked run keeps its cause, which is what needs mending.
            changes["cause"] = self.cause
            changes["reason"] = printable(self.reason)
        if self.ended:
            changes["status"] = "failed"
        return changes


def open_runs(connection: Connection, task_queue: str) -> list[Row[Any]]:
    columns = runs.c["key", "id", "executions", "status", "cause", "updated_at"]
    query = select(*columns).where(runs.c.status.in_(OPEN), runs.c.task_queue == task_queue)
    return list(connection.execute(query))


def executions_of(connection: Connection, id: str) -> dict[str, bool]:
    """Each execution that has had a workflow id, and whether a sweep closed its run on it."""
    query = select(runs.c.executions, runs.c.status, runs.c.cause).where(runs.c.id == id)
    found = {}
    for row in connection.execute(query):
        was_closed = bool(row.cause) and row.status not in OPEN
        for execution in row.executions:
            found[execution] = was_closed and execution == row.executions[-1]
    return found


def _locked(connection: Connection, key: str) -> Row[Any] | None:
    """A run's row, locked. Its user cannot be erased until the transaction ends."""
    user = connection.scalar(select(runs.c.user_id).where(runs.c.key == key)) or ""
    lock(connection, "user", user, shared=True)
    lock(connection, "run", key)
    return connection.execute(select(runs).where(runs.c.key == key)).first()


def _change(connection: Connection, row: Row[Any], event: Change | None, **columns: Json) -> None:
    added = journal.append(connection, row.key, row.user_id, row.events, [event] if event else [])
    connection.execute(
        update(runs).where(runs.c.key == row.key).values(events=row.events + len(added), **columns)
    )


def expect(connection: Connection, run: Unseen) -> None:
    """Gives a run its row, unless a worker has."""
    if erased_since(connection, run.user, run.began):
        purge_later(connection, [run.key])
        return
    lock(connection, "run", run.key)
    parent = run.parent.key if run.parent else None
    access = {
        "audience": audiences.expected(connection, run.pipeline, run.user, run.input, parent),
        "teams": teams.at_start(connection, run.user, parent),
    }
    upsert(connection, runs, run.row() | access, overwrite=False)


def record(connection: Connection, finding: Diagnosis) -> None:
    if finding.unseen:
        expect(connection, finding.unseen)
    row = _locked(connection, finding.key)
    now = time.time()
    if row is None:
        return
    changes = finding.changes(row._mapping)
    if not changes:
        return
    cause = changes.get("cause", row.cause)
    reason = changes.get("reason", row.reason)
    if not finding.ended:
        event = Trouble(kind="stuck", cause=STUCK, message=reason)
        change = Change(id=digest(finding.execution, row.position, STUCK), at=now, event=event)
        _change(connection, row, change if cause else None, **changes)
    elif _was_never_ours(row._mapping, finding):
        connection.execute(delete(runs).where(runs.c.key == row.key))
    else:
        if finding.finished:
            restores.notice(connection, row.started_at)
        _close(connection, row, Ended(status=changes["status"], reason=reason, cause=cause))


def _close(connection: Connection, row: Row[Any], ended: Ended) -> None:
    """Ends a run whose workflow cannot do so itself."""
    now = time.time()
    change = Change(id=digest(row.executions[-1], "closed", ended.status), at=now, event=ended)
    _change(
        connection,
        row,
        change,
        status=ended.status,
        cause=ended.cause,
        reason=ended.reason,
        updated_at=now,
    )
    journal.close_reviews(connection, row.key)
    drafts.keep_only(connection, row.key, [])
    if row.rehearsal:
        return
    if checkpoint := checkpoints.latest(connection, row.key):
        result = RunResult(status=ended.status, reason=ended.reason)
        episodes.record(connection, checkpoint, result, now)


def cancel(connection: Connection, key: str) -> None:
    """Notes a cancel, so that no retry or reset undoes it.

    A dead letter whose workflow is closed ends at once.
    """
    row = _locked(connection, key)
    if row is None or family.has_ended_for_good(row):
        return
    cancelled_at = row.cancelled_at or time.time()
    connection.execute(update(runs).where(runs.c.key == key).values(cancelled_at=cancelled_at))
    if row.status not in OPEN:
        _close(connection, row, Ended(status="cancelled", reason=CANCELLED))


def _was_never_ours(row: Mapping[Any, Any], finding: Diagnosis) -> bool:
    """Whether a row is of somebody's own workflow, which lacked a worker and then completed."""
    return row["checkpoint"] is None and row["cause"] == STUCK and finding.cause == LOST


def listed(connection: Connection, findings: list[Diagnosis]) -> list[RunInfo]:
    """The dead letters as they will be once some findings are recorded, newest first."""
    by_key = {run.key: run for run in list_runs(connection, dead=True)}
    for finding in findings:
        row = _row_for(connection, finding)
        if row is None:
            continue
        by_key[finding.key] = RunInfo(**row | finding.changes(row), user=row["user_id"])
        if _was_never_ours(row, finding):
            del by_key[finding.key]
    dead = [run for run in by_key.values() if run.cause]
    return sorted(dead, key=lambda run: run.started_at, reverse=True)


def _row_for(connection: Connection, finding: Diagnosis) -> dict[str, Json] | None:
    """The row that a run has, or else the one that `expect` would give it."""
    if stored := connection.execute(select(runs).where(runs.c.key == finding.key)).first():
        return stored._asdict()
    unseen = finding.unseen
    if unseen is None or erased_since(connection, unseen.user, unseen.began):
        return None
    return unseen.row() | {"checkpoint": None}


def revive(connection: Connection, key: str, execution: str, now: float) -> None:
    """Hands a closed run to a new execution, unless that has committed already."""
    row = _locked(connection, key)
    if row and execution not in row.executions and row.status != "cancelled":
        handed = {"executions": [*row.executions, execution], "position": 0, "updated_at": now}
        _change(connection, row, None, status="running", cause=None, reason="", **handed)


def dismiss(connection: Connection, key: str, reason: str) -> None:
    row = _locked(connection, key)
    if row and row.cause:
        _change(connection, row, None, cause=None, reason=reason)
