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

STUCK, LOST = "stuck", "lost"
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
        sent = (
            payloads[0]
            if len(payloads) == 1
            else pick(payloads[-1] if payloads else None, ["input"])
        )
        given = sent if isinstance(sent, dict) and not why_unstorable(sent) else None
        whose = given or pick(payloads[-1] if payloads else None, ["checkpoint"])
        user = "" if bad_name(pick(whose, ["user"])) else whose["user"]
        resumed = whose if given is None and isinstance(whose, dict) else {}
        parent = Parent(**resumed["parent"]) if resumed.get("parent") else None
        return cls(
            key, id, pipeline, queue, began, user, given, resumed.get("rehearsal") is True, parent
        )

    def row(self) -> dict[str, Json]:
        named = {"key": self.key, "id": self.id, "user_id": self.user, "pipeline": self.pipeline}
        given = {
            "input_digest": input_digest(self.input),
            "unread_input": self.input,
            "rehearsal": self.rehearsal,
        }
        new: dict[str, Json] = {
            "status": "running",
            "states": [],
            "cause": None,
            "reason": "",
            "position": 0,
            "events": 0,
        }
        times = {"started_at": self.began, "updated_at": self.began}
        return (
            named
            | given
            | new
            | times
            | family.columns(self.parent)
            | {"task_queue": self.task_queue, "executions": [self.key]}
        )


@dataclass(frozen=True)
class Diagnosis:
    """What Temporal says of a run. With no cause, it is no longer stuck."""

    key: str
    execution: str
    cause: str | None
    reason: str
    unseen: Unseen | None = None
    cancelled: bool = False  # Temporal had a cancel for it, which it never acted on.
    # Its workflow came to its end, which it does only after the store has recorded that.
    finished: bool = False

    @property
    def ended(self) -> bool:
        return self.cause not in (None, STUCK)

    def changes(self, row: Mapping[Any, Any]) -> dict[str, Json]:
        """Nothing, if the run has ended or moved to another execution since it was looked at."""
        if row["status"] not in OPEN or row["executions"][-1] != self.execution:
            return {}
        if self.ended and (self.cancelled or row.get("cancelled_at")):
            return dict(_AS_CANCELLED)
        # What parked a run is what needs mending.
        why = (
            {}
            if row["status"] == "parked"
            else {"cause": self.cause, "reason": printable(self.reason)}
        )
        return why | ({"status": "failed"} if self.ended else {})


def open_runs(connection: Connection, task_queue: str) -> list[Row[Any]]:
    columns = (
        runs.c[name] for name in ("key", "id", "executions", "status", "cause", "updated_at")
    )
    return list(
        connection.execute(
            select(*columns).where(runs.c.status.in_(OPEN), runs.c.task_queue == task_queue)
        )
    )


def executions_of(connection: Connection, id: str) -> dict[str, bool]:
    """Each that has had a workflow id, and whether a sweep has closed its run on it."""
    rows = connection.execute(
        select(runs.c.executions, runs.c.status, runs.c.cause).where(runs.c.id == id)
    )
    return {
        execution: bool(row.cause) and row.status not in OPEN and execution == row.executions[-1]
        for row in rows
        for execution in row.executions
    }


def _locked(connection: Connection, key: str) -> Row[Any] | None:
    """Its user cannot be erased meanwhile."""
    lock(
        connection,
        "user",
        connection.scalar(select(runs.c.user_id).where(runs.c.key == key)) or "",
        shared=True,
    )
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
    else:
        lock(connection, "run", run.key)
        parent = run.parent.key if run.parent else None
        audience = audiences.expected(connection, run.pipeline, run.user, run.input, parent)
        who = {"audience": audience, "teams": teams.at_start(connection, run.user, parent)}
        upsert(connection, runs, run.row() | who, overwrite=False)


def record(connection: Connection, finding: Diagnosis) -> None:
    if finding.unseen:
        expect(connection, finding.unseen)
    row, now = _locked(connection, finding.key), time.time()
    if row is None or not (changes := finding.changes(row._mapping)):
        return
    cause, reason = changes.get("cause", row.cause), changes.get("reason", row.reason)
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
    if not row.rehearsal and (checkpoint := checkpoints.latest(connection, row.key)):
        episodes.record(
            connection, checkpoint, RunResult(status=ended.status, reason=ended.reason), now
        )


def cancel(connection: Connection, key: str) -> None:
    """Notes a cancel, so that no retry or reset undoes it.

    A dead letter whose workflow is closed ends at once.
    """
    row = _locked(connection, key)
    if row is None or family.has_ended_for_good(row):
        return
    connection.execute(
        update(runs).where(runs.c.key == key).values(cancelled_at=row.cancelled_at or time.time())
    )
    if row.status not in OPEN:
        _close(connection, row, Ended(status="cancelled", reason=CANCELLED))


def _was_never_ours(row: Mapping[Any, Any], finding: Diagnosis) -> bool:
    """Somebody's own workflow, which was stuck for want of a worker, and has since completed."""
    return row["checkpoint"] is None and row["cause"] == STUCK and finding.cause == LOST


def listed(connection: Connection, findings: list[Diagnosis]) -> list[RunInfo]:
    """The dead letters as they will be once some findings are recorded, newest first."""
    letters = {run.key: run for run in list_runs(connection, dead=True)}
    for finding in findings:
        stored = connection.execute(select(runs).where(runs.c.key == finding.key)).first()
        row: Json = (
            stored._asdict()
            if stored
            else finding.unseen and finding.unseen.row() | {"checkpoint": None}
        )
        if row and (stored or not erased_since(connection, row["user_id"], row["started_at"])):
            letters[finding.key] = RunInfo(**row | finding.changes(row), user=row["user_id"])
            if _was_never_ours(row, finding):
                del letters[finding.key]
    return sorted(
        (run for run in letters.values() if run.cause), key=lambda run: run.started_at, reverse=True
    )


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
