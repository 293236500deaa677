"""The commit: a run's new events, checkpoint and reviews, written in one transaction."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, bindparam, insert, select, update

from batonpass.protocol.checkpoint import OPEN
from batonpass.protocol.commits import (
    Change,
    Commit,
    EndedBefore,
    Erased,
    Receipt,
    RunResult,
    Stale,
    Stored,
)
from batonpass.protocol.events import Refused
from batonpass.protocol.jobs import RecordedDecision, RunRef
from batonpass.protocol.values import Json
from batonpass.protocol.visits import Serial
from batonpass.store import (
    audiences,
    audit,
    checkpoints,
    drafts,
    episodes,
    erasures,
    family,
    outbox,
    past,
    progress,
    restores,
    teams,
)
from batonpass.store.database import lock, upsert
from batonpass.store.tables import events, mirrors, plans, reviews, runs

LATE = Stored(kind="stored")
_ROW = select(
    *runs.c[
        "user_id",
        "executions",
        "position",
        "events",
        "status",
        "cause",
        "revision",
        "cancelled_at",
        "parent_key",
    ],
    *runs.c["audience", "has_fixed_audience"],
    select(mirrors).exists().label("mirrored"),
).where(runs.c.key == bindparam("run"))
_ADD_RUN, _ADD_EVENTS = insert(runs), insert(events)
_UPDATE = update(runs).where(runs.c.key == bindparam("run"))
_KNOWN = select(events.c.id).where(
    events.c.run == bindparam("run"), events.c.id.in_(bindparam("ids", expanding=True))
)


def commit(connection: Connection, commit: Commit) -> tuple[Receipt, list[Change]]:
    """Also returns the changes that were new.

    A repeat adds nothing, and a late one overwrites nothing.
    """
    key, user = commit.run.key, commit.run.user
    lock(connection, "user", user, shared=True)
    lock(connection, "run", key)
    before = connection.execute(_ROW, {"run": key}).first()
    # An erasure takes the run's row with it, so a row shows that there was none.
    if not (before and before.user_id == user) and erasures.erased_since(
        connection, user, commit.run.began
    ):
        erasures.purge_later(connection, [commit.execution])
        return Erased(kind="erased"), []
    count = before.events if before else 0
    if count < commit.run.stored_events and restores.is_behind(connection, commit.run):
        restores.notice(connection, commit.run.began)
    if before and (commit.only_refusals or _would_change_the_ending(before, commit)):
        return _keep_the_ending(connection, before, commit), []
    if before and commit.revision and commit.revision == before.revision:
        return _receipt(connection, before, commit, count, before.revision), []
    # Even a late commit's, which its own steps will read.
    past.add(connection, user, commit.entries)
    if before and _is_late(before, commit):
        return LATE, []
    new = _unlogged(connection, key, count, commit.changes)
    if commit.checkpoint is None and not (new and before and before.revision == commit.base):
        return Stale(kind="stale"), []
    revision = _write(connection, before, commit, new)
    return _receipt(connection, before, commit, count + len(new), revision), new


def _receipt(
    connection: Connection, before: Any, commit: Commit, count: int, revision: str | None
) -> Stored:
    if before:
        may_be_called_off = before.cancelled_at or before.parent_key
    else:
        may_be_called_off = commit.checkpoint and commit.checkpoint.parent
    cancelled = bool(
        may_be_called_off and not commit.result and family.is_called_off(connection, commit.run.key)
    )
    return Stored(kind="stored", events=count, revision=revision, cancelled=cancelled)


def _would_change_the_ending(before: Any, commit: Commit) -> bool:
    """Temporal may redo the workflow task that ended a run, beside a signal.

    Only a reset opens a run again.
    """
    if not family.has_ended_for_good(before):
        return False
    if commit.execution == before.executions[-1]:
        return bool(commit.status != before.status)
    return bool(before.status == "cancelled")


def _keep_the_ending(connection: Connection, before: Any, commit: Commit) -> EndedBefore:
    key = commit.run.key
    # Erasure must find it. It goes first, since it is not the current.
    if commit.execution not in before.executions:
        connection.execute(
            _UPDATE, {"run": key, "executions": [commit.execution, *before.executions]}
        )
    elif commit.execution == before.executions[-1] and before.events:  # A pruned run stays so.
        _refuse_late_messages(connection, before, commit)
    row = connection.execute(select(runs.c.result, runs.c.reason).where(runs.c.key == key)).one()
    result = (row.result or {}) | {"status": before.status, "reason": row.reason}
    return EndedBefore(kind="ended", result=RunResult(**result))


def _refuse_late_messages(connection: Connection, before: Any, commit: Commit) -> None:
    """The workflow task was redone for them.

    The run cannot take them, and their senders must be able to tell.
    """
    ids = [
        said.id
        for entry in commit.entries
        if not entry.state
        for said in entry.messages
        if said.role == "user"
    ]
    refusals = []
    for change in commit.changes:
        if change.event.kind == "refused":
            refusals.append(change)
        elif change.event.kind == "message":
            # Under its own id, so that one which the first try heard is left alone.
            refused = Refused(
                signal="message", reason="the run has ended", id=ids.pop(0) if ids else None
            )
            refusals.append(Change(id=change.id, at=change.at, event=refused))
    added = append(connection, commit.run.key, commit.run.user, before.events, refusals)
    connection.execute(_UPDATE, {"run": commit.run.key, "events": before.events + len(added)})


def _is_late(before: Any, commit: Commit) -> bool:
    if commit.execution not in before.executions:
        return False
    return bool(commit.execution != before.executions[-1] or commit.position < before.position)


def make_current(connection: Connection, key: str, execution: str) -> bool:
    """Whether another execution had been taken for the run's current one."""
    lock(connection, "run", key)
    executions = connection.scalar(select(runs.c.executions).where(runs.c.key == key))
    if not executions or executions[-1] == execution:
        return False
    others = [other for other in executions if other != execution]
    connection.execute(_UPDATE, {"run": key, "executions": [*others, execution], "position": 0})
    return True


def _write(connection: Connection, before: Any, commit: Commit, new: list[Change]) -> str | None:
    """Returns the revision on which the next patch may build."""
    key, user, whole = commit.run.key, commit.run.user, commit.checkpoint
    executions, count = (before.executions, before.events) if before else ([], 0)
    if commit.streaming is not None:
        drafts.keep_only(connection, key, commit.streaming)
    if commit.spent_progress is not None:
        progress.drop_spent(connection, commit)
    _log(connection, key, user, count, new, mirrored=not before or before.mirrored)
    row: dict[str, Json] = {
        "states": commit.states,
        "reason": commit.reason,
        "updated_at": commit.at,
        "position": commit.position,
        "events": count + len(new),
        "result": commit.result and commit.result.model_dump(),
    }
    # Three indexes have these.
    if not before or (before.status, before.cause) != (commit.status, commit.cause):
        row |= {"status": commit.status, "cause": commit.cause}
    row |= checkpoints.save(connection, commit, row["events"], new)
    row |= audiences.changed_by(connection, commit, before)
    if commit.execution not in executions:
        row["executions"] = [*executions, commit.execution]
    if whole and commit.plan:
        row |= {"plan": commit.plan.digest, "id": commit.id, "user_id": user, "unread_input": None}
        row |= {"started_at": commit.run.began, "input_digest": whole.input_digest}
        upsert(
            connection, plans, {"digest": row["plan"], "plan": commit.plan.stored}, overwrite=False
        )
    if before:
        connection.execute(_UPDATE, {"run": key} | row)
    else:
        connection.execute(_ADD_RUN, _identity(connection, commit) | row)
    audit.about_changes(connection, key, new)
    if commit.open_reviews or (before and before.status != "running"):
        _write_reviews(connection, commit)
    is_episode = whole and user and not (commit.run.rehearsal or whole.parent)
    if (
        whole
        and is_episode
        and commit.result
        and any(change.event.kind == "ended" for change in new)
    ):
        episodes.record(connection, whole, commit.result, commit.at)
    revision: str | None = row["revision"]
    return revision


def _identity(connection: Connection, commit: Commit) -> dict[str, Json]:
    run, parent = commit.run, commit.checkpoint.parent if commit.checkpoint else None
    named = {"key": run.key, "id": commit.id, "user_id": run.user, "pipeline": run.pipeline}
    return (
        named
        | {"task_queue": commit.task_queue, "rehearsal": run.rehearsal, "started_at": run.began}
        | {"teams": teams.at_start(connection, run.user, parent.key if parent else None)}
        | family.columns(parent)
    )


def save_progress(
    connection: Connection,
    key: progress.ProgressKey,
    run: RunRef,
    saved: progress.Saved,
    changes: list[Change],
) -> bool:
    """Logs the events of inline calls ahead of the commit that has them too.

    False if the run wants no more.
    """
    lock(connection, "user", run.user, shared=True)
    lock(connection, "run", run.key)
    row = connection.execute(_ROW, {"run": run.key}).first()
    if (
        row is None
        or row.status not in OPEN
        or row.cancelled_at
        or row.executions[-1] != key.execution
    ):
        return False
    if len(saved.done) > 1:
        is_wanted = progress.extend(connection, key, saved)
    else:
        has_moved_on = row.events != run.stored_events and _has_left(connection, run, saved.visit)
        is_wanted = not has_moved_on and progress.begin(connection, key, run.user, saved)
    if is_wanted:
        _log(connection, run.key, run.user, row.events, changes, mirrored=row.mirrored)
        connection.execute(_UPDATE, {"run": run.key, "events": row.events + len(changes)})
    return is_wanted


def _has_left(connection: Connection, run: RunRef, visit: str) -> bool:
    """Whether the run has given up on a visit's activity, or entered another state, since it sent
    the job.
    """
    since = select(events.c.kind, events.c.details).where(
        events.c.run == run.key, events.c.number > run.stored_events
    )
    for kind, details in connection.execute(since):
        about = details.get("visit") or ""
        if about == visit or (kind == "entered" and "/" not in about):
            return True
    return False


def append(
    connection: Connection, run: str, user: str, count: int, changes: list[Change]
) -> list[Change]:
    """Numbers the changes that the log does not have yet, from `count` on."""
    _log(connection, run, user, count, new := _unlogged(connection, run, count, changes))
    return new


def _unlogged(connection: Connection, run: str, count: int, changes: list[Change]) -> list[Change]:
    ids = [change.id for change in changes]
    known = set(connection.scalars(_KNOWN, {"run": run, "ids": ids})) if count and ids else ()
    return list({change.id: change for change in changes if change.id not in known}.values())


def _log(
    connection: Connection,
    run: str,
    user: str,
    count: int,
    new: list[Change],
    *,
    mirrored: bool = True,
) -> None:
    if new:
        rows = [
            dict(_event_row(change), run=run, user_id=user, number=count + n)
            for n, change in enumerate(new, 1)
        ]
        connection.execute(_ADD_EVENTS, rows)
    if new and mirrored:
        outbox.note(connection, run, user, count + len(new), new[0].at)


def close_reviews(connection: Connection, run: str) -> None:
    connection.execute(
        update(reviews).where(reviews.c.run == run, reviews.c.open).values(open=False)
    )


def _write_reviews(connection: Connection, commit: Commit) -> None:
    """Which reviews are open follows the checkpoint, not the events, so that it is right after a
    reset.
    """
    query = select(
        reviews.c.id,
        reviews.c.addressed_to,
        reviews.c.opened_at,
        reviews.c.due_at,
        reviews.c.reason,
    )
    stored = {
        id: rest
        for id, *rest in connection.execute(
            query.where(reviews.c.run == commit.run.key, reviews.c.open)
        )
    }
    if closed := stored.keys() - {review.id for review in commit.open_reviews}:
        connection.execute(update(reviews).where(reviews.c.id.in_(closed)).values(open=False))
    for review in commit.open_reviews:
        if stored.get(review.id) == [review.to, review.opened, review.due, review.reason]:
            continue
        row = review.model_dump(
            include={"id", "kind", "state", "output", "confidence", "reason", "fingerprint"}
        )
        row["is_held"] = review.is_held
        row |= {
            "opened_at": review.opened,
            "due_at": review.due,
            "probability": review.chance,
            "open": True,
        }
        upsert(
            connection,
            reviews,
            row | {"run": commit.run.key, "user_id": commit.run.user, "addressed_to": review.to},
        )
    for change in commit.changes:
        if (event := change.event).kind == "decided":
            row = event.model_dump(include={"decision", "note", "edit", "timed_out"})
            row |= {"decided_by": event.by, "decided_at": change.at, "decided_in": commit.execution}
            connection.execute(update(reviews).where(reviews.c.id == event.review).values(row))


def _event_row(change: Change) -> dict[str, Json]:
    event = change.event
    return {
        "id": change.id,
        "at": change.at,
        "state": change.state,
        "kind": event.kind,
        "details": event.details(),
    }


def decisions_in(connection: Connection, execution: str, ids: list[str]) -> list[RecordedDecision]:
    """What people decided of some reviews in one execution.

    A reset makes another, which asks again.
    """
    query = select(reviews, runs.c.executions).join(runs, runs.c.key == reviews.c.run)
    rows = connection.execute(
        query.where(reviews.c.id.in_(ids), reviews.c.decision.is_not(None), ~reviews.c.timed_out)
    )
    return [
        RecordedDecision(
            id=row.id, decision=row.decision, by=row.decided_by, note=row.note, edit=row.edit
        )
        for row in rows
        if row.decided_in == execution or (row.decided_in is None and row.executions == [execution])
    ]


def was_withdrawn(connection: Connection, run: str, serial: Serial) -> bool:
    """In any timeline. A reset does not bring back a call that the user was told is withdrawn."""
    found = connection.scalars(
        select(events.c.details).where(events.c.run == run, events.c.kind == "withdrawn")
    )
    return any(details["serial"] == list(serial) for details in found)


def decided_between(connection: Connection, start: float, end: float) -> Sequence[Any]:
    """The execution of each decision, how far SQL has that run, and whether the review is open
    again.
    """
    query = select(reviews.c.decided_in, reviews.c.open, runs.c.position, runs.c.executions)
    query = query.join(runs, runs.c.key == reviews.c.run).where(
        reviews.c.decided_at.between(start, end)
    )
    return [
        row
        for row in connection.execute(query.where(~reviews.c.timed_out))
        if row.decided_in == row.executions[-1]
    ]
