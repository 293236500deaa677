"""The commit: a run's new events, checkpoint and reviews, written in one transaction."""

from sqlalchemy import Connection, bindparam, insert, select, update

from batonpass.machine.engine.run import Change, Commit
from batonpass.protocol.values import Json, digest
from batonpass.store import episodes, outbox
from batonpass.store.database import lock, upsert
from batonpass.store.tables import checkpoints, events, plans, reviews, runs

_ROW = select(runs.c.executions, runs.c.position, runs.c.events, runs.c.status).where(runs.c.key == bindparam("run"))
_ADD_RUN, _ADD_EVENTS, _ADD_CHECKPOINT = insert(runs), insert(events), insert(checkpoints)
_UPDATE = update(runs).where(runs.c.key == bindparam("run"))
_KNOWN = select(events.c.id).where(events.c.run == bindparam("run"), events.c.id.in_(bindparam("ids", expanding=True)))


def commit(connection: Connection, commit: Commit) -> list[Change]:
    """Returns the changes that were new. A repeat adds nothing, and a late one overwrites nothing."""
    lock(connection, "run", commit.key)
    before = connection.execute(_ROW, {"run": commit.key}).first()
    executions = before.executions if before else []
    if before and commit.execution in executions:
        superseded = commit.execution != executions[-1] or commit.position < before.position
        if superseded:
            return []
    else:
        executions = [*executions, commit.execution]
    count = before.events if before else 0
    new = append(connection, commit.key, commit.user, count, commit.changes)
    row = {
        "status": commit.status,
        "states": commit.states,
        "cause": commit.cause,
        "reason": commit.reason,
        "updated_at": commit.at,
        "executions": executions,
        "position": commit.position,
        "events": count + len(new),
        "result": commit.result,
        "checkpoint": commit.checkpoint,
    }
    if commit.plan:
        row |= {"plan": digest(commit.plan), "id": commit.id, "user_id": commit.user, "unread_input": None}
        row["input_digest"] = commit.checkpoint.get("input_digest")
        upsert(connection, plans, {"digest": row["plan"], "plan": commit.plan}, overwrite=False)
    if before:
        connection.execute(_UPDATE, {"run": commit.key} | row)
    else:
        connection.execute(_ADD_RUN, _identity(commit) | row)
    _keep_checkpoint(connection, commit, new, count + len(new))
    if commit.open_reviews or (before and before.status != "running"):
        _write_reviews(connection, commit)
    if commit.result and commit.user and not commit.rehearsal and any(change.kind == "ended" for change in new):
        episodes.record(connection, commit.checkpoint, commit.result, commit.at)
    return new


def _identity(commit: Commit) -> dict[str, Json]:
    return {
        "key": commit.key,
        "id": commit.id,
        "user_id": commit.user,
        "pipeline": commit.pipeline,
        "task_queue": commit.task_queue,
        "rehearsal": commit.rehearsal,
        "started_at": commit.began,
    }


def append(connection: Connection, run: str, user: str, count: int, changes: list[Change]) -> list[Change]:
    """Numbers the changes that the log does not have yet, from `count` on."""
    if not changes:
        return []
    known = set(connection.scalars(_KNOWN, {"run": run, "ids": [change.id for change in changes]}))
    new = list({change.id: change for change in changes if change.id not in known}.values())
    if new:
        rows = [dict(change, run=run, user_id=user, number=count + n) for n, change in enumerate(new, 1)]
        connection.execute(_ADD_EVENTS, rows)
        outbox.note(connection, run, user, count + len(new), new[0].at)
    return new


def _keep_checkpoint(connection: Connection, commit: Commit, new: list[Change], number: int) -> None:
    """Keeps the checkpoint at each handoff, which is where a rerun can start."""
    entered = [change.state for change in new if change.kind == "entered" and "/" not in change.details["visit"]]
    if entered:
        row = {"run": commit.key, "number": number, "user_id": commit.user, "state": entered[-1]}
        connection.execute(_ADD_CHECKPOINT, row | {"checkpoint": commit.checkpoint})


def close_reviews(connection: Connection, run: str) -> None:
    connection.execute(update(reviews).where(reviews.c.run == run, reviews.c.open).values(open=False))


def _write_reviews(connection: Connection, commit: Commit) -> None:
    """Which reviews are open follows the checkpoint, not the events, so that it is right after a reset."""
    close_reviews(connection, commit.key)
    for review in commit.open_reviews:
        upsert(connection, reviews, review | {"run": commit.key, "user_id": commit.user, "open": True})
    for change in commit.changes:
        if change.kind == "decided":
            details = change.details
            decided = {name: details[name] for name in ("decision", "note", "edit", "timed_out")}
            decided |= {"decided_by": details["by"], "decided_at": change.at}
            connection.execute(update(reviews).where(reviews.c.id == details["review"]).values(decided))
