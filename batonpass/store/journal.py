"""The commit: a run's new events, checkpoint and reviews, written in one transaction."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, insert, select, update

from batonpass.protocol.commits import STALE, Change, Commit, Receipt
from batonpass.protocol.jobs import RecordedDecision
from batonpass.protocol.values import Json
from batonpass.store import checkpoints, drafts, episodes, erasures, family, outbox, past, restores
from batonpass.store.database import lock, upsert
from batonpass.store.tables import events, mirrors, plans, reviews, runs

_ROW = select(
    *runs.c["user_id", "executions", "position", "events", "status", "mark"], select(mirrors).exists().label("mirrored")
).where(runs.c.key == bindparam("run"))
_ADD_RUN, _ADD_EVENTS = insert(runs), insert(events)
_UPDATE = update(runs).where(runs.c.key == bindparam("run"))
_KNOWN = select(events.c.id).where(events.c.run == bindparam("run"), events.c.id.in_(bindparam("ids", expanding=True)))


def commit(connection: Connection, commit: Commit) -> tuple[Receipt, list[Change]]:
    """Also returns the changes that were new. A repeat adds nothing, and a late one overwrites nothing."""
    key, user, whole = commit.run.key, commit.run.user, commit.checkpoint
    lock(connection, "user", user, shared=True)
    lock(connection, "run", key)
    before = connection.execute(_ROW, {"run": key}).first()
    # An erasure takes the run's row with it, so a row shows that there was none.
    if not (before and before.user_id == user) and erasures.erased_since(connection, user, commit.run.began):
        erasures.purge_later(connection, [commit.execution])
        return False, []
    if (before.events if before else 0) < commit.run.stored_events and restores.is_behind(connection, commit.run):
        restores.notice(connection, commit.run.began)
    past.add(connection, user, commit.entries)  # Even a late commit's, which its own steps will read.
    executions, count = (before.executions, before.events) if before else ([], 0)
    is_known = before and commit.execution in executions
    if before and is_known and (commit.execution != executions[-1] or commit.position < before.position):
        return True, []
    new = _unlogged(connection, key, count, commit.changes)
    if whole is None and not (new and before and before.mark == commit.base):
        return STALE, []
    if commit.streaming is not None:
        drafts.keep_only(connection, key, commit.streaming)
    _log(connection, key, user, count, new, mirrored=not before or before.mirrored)
    row: dict[str, Json] = {
        "status": commit.status,
        "states": commit.states,
        "cause": commit.cause,
        "reason": commit.reason,
        "updated_at": commit.at,
        "position": commit.position,
        "events": count + len(new),
        "result": commit.result and commit.result.model_dump(),
    }
    row |= checkpoints.save(connection, commit, row["events"], new)
    if not is_known:
        row["executions"] = [*executions, commit.execution]
    if whole and commit.plan:
        row |= {"plan": commit.plan.digest, "id": commit.id, "user_id": user, "unread_input": None}
        row |= {"started_at": commit.run.began, "input_digest": whole.input_digest}
        upsert(connection, plans, {"digest": row["plan"], "plan": commit.plan.stored}, overwrite=False)
    if before:
        connection.execute(_UPDATE, {"run": key} | row)
    else:
        connection.execute(_ADD_RUN, _identity(commit) | row)
    if commit.open_reviews or (before and before.status != "running"):
        _write_reviews(connection, commit)
    is_episode = whole and user and not (commit.run.rehearsal or whole.parent)
    if whole and is_episode and commit.result and any(change.event.kind == "ended" for change in new):
        episodes.record(connection, whole, commit.result, commit.at)
    return row["mark"] or True, new


def _identity(commit: Commit) -> dict[str, Json]:
    run = commit.run
    named = {"key": run.key, "id": commit.id, "user_id": run.user, "pipeline": run.pipeline}
    return (
        named
        | {"task_queue": commit.task_queue, "rehearsal": run.rehearsal, "started_at": run.began}
        | family.columns(commit.checkpoint.parent if commit.checkpoint else None)
    )


def append(connection: Connection, run: str, user: str, count: int, changes: list[Change]) -> list[Change]:
    """Numbers the changes that the log does not have yet, from `count` on."""
    _log(connection, run, user, count, new := _unlogged(connection, run, count, changes))
    return new


def _unlogged(connection: Connection, run: str, count: int, changes: list[Change]) -> list[Change]:
    ids = [change.id for change in changes]
    known = set(connection.scalars(_KNOWN, {"run": run, "ids": ids})) if count and ids else ()
    return list({change.id: change for change in changes if change.id not in known}.values())


def _log(connection: Connection, run: str, user: str, count: int, new: list[Change], *, mirrored: bool = True) -> None:
    if new:
        rows = [dict(_event_row(change), run=run, user_id=user, number=count + n) for n, change in enumerate(new, 1)]
        connection.execute(_ADD_EVENTS, rows)
    if new and mirrored:
        outbox.note(connection, run, user, count + len(new), new[0].at)


def close_reviews(connection: Connection, run: str) -> None:
    connection.execute(update(reviews).where(reviews.c.run == run, reviews.c.open).values(open=False))


def _write_reviews(connection: Connection, commit: Commit) -> None:
    """Which reviews are open follows the checkpoint, not the events, so that it is right after a reset."""
    close_reviews(connection, commit.run.key)
    for review in commit.open_reviews:
        row = review.model_dump(include={"id", "kind", "state", "output", "confidence", "reason", "fingerprint"})
        row |= {"opened_at": review.opened, "due_at": review.due, "probability": review.chance, "open": True}
        upsert(
            connection, reviews, row | {"run": commit.run.key, "user_id": commit.run.user, "addressed_to": review.to}
        )
    for change in commit.changes:
        if (event := change.event).kind == "decided":
            row = event.model_dump(include={"decision", "note", "edit", "timed_out"})
            row |= {"decided_by": event.by, "decided_at": change.at, "decided_in": commit.execution}
            connection.execute(update(reviews).where(reviews.c.id == event.review).values(row))


def _event_row(change: Change) -> dict[str, Json]:
    event = change.event
    return {"id": change.id, "at": change.at, "state": change.state, "kind": event.kind, "details": event.details()}


def decisions_in(connection: Connection, execution: str, ids: list[str]) -> list[RecordedDecision]:
    """What people decided of some reviews in one execution. A reset makes another, which asks again."""
    query = select(reviews, runs.c.executions).join(runs, runs.c.key == reviews.c.run)
    rows = connection.execute(query.where(reviews.c.id.in_(ids), reviews.c.decision.is_not(None), ~reviews.c.timed_out))
    return [
        RecordedDecision(id=row.id, decision=row.decision, by=row.decided_by, note=row.note, edit=row.edit)
        for row in rows
        if row.decided_in == execution or (row.decided_in is None and row.executions == [execution])
    ]


def decided_between(connection: Connection, start: float, end: float) -> Sequence[Any]:
    """The execution of each decision, how far SQL has that run, and whether the review is open again."""
    query = select(reviews.c.decided_in, reviews.c.open, runs.c.position, runs.c.executions)
    query = query.join(runs, runs.c.key == reviews.c.run).where(reviews.c.decided_at.between(start, end))
    return [
        row for row in connection.execute(query.where(~reviews.c.timed_out)) if row.decided_in == row.executions[-1]
    ]
