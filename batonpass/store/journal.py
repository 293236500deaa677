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
        "audience",
        "has_fixed_audience",
    ],
    select(mirrors).exists().label("mirrored"),
).where(runs.c.key == bindparam("run"))
_ADD_RUN = insert(runs)
_ADD_EVENTS = insert(events)
_UPDATE = update(runs).where(runs.c.key == bindparam("run"))
_KNOWN = select(events.c.id).where(
    events.c.run == bindparam("run"), events.c.id.in_(bindparam("ids", expanding=True))
)


def commit(connection: Connection, commit: Commit) -> tuple[Receipt, list[Change]]:
    """Stores a commit, and returns its receipt with the changes that were new.

    A repeated commit adds nothing, and a late one overwrites nothing.
    """
    key, user = commit.run.key, commit.run.user
    lock(connection, "user", user, shared=True)
    lock(connection, "run", key)
    before = connection.execute(_ROW, {"run": key}).first()
    # An erasure takes the run's row with it, so a row shows that there was none.
    has_row = before and before.user_id == user
    if not has_row and erasures.erased_since(connection, user, commit.run.began):
        erasures.purge_later(connection, [commit.execution])
        return Erased(kind="erased"), []
    count = before.events if before else 0
    if count < commit.run.stored_events and restores.is_behind(connection, commit.run):
        restores.notice(connection, commit.run.began)
    if before and (commit.only_refusals or _would_change_the_ending(before, commit)):
        return _keep_the_ending(connection, before, commit), []
    if before and commit.revision and commit.revision == before.revision:  # A repeat.
        return _receipt(connection, before, commit, count, before.revision), []
    # Even a late commit's entries are stored, since its own steps will read them.
    past.add(connection, user, commit.entries)
    if before and _is_late(before, commit):
        return LATE, []
    new = _unlogged(connection, key, count, commit.changes)
    patch_fits = new and before and before.revision == commit.base
    if commit.checkpoint is None and not patch_fits:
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
    cancelled = False
    if may_be_called_off and not commit.result:
        cancelled = family.is_called_off(connection, commit.run.key)
    return Stored(kind="stored", events=count, revision=revision, cancelled=cancelled)


def _would_change_the_ending(before: Any, commit: Commit) -> bool:
    """Whether a commit contradicts the stored ending of its run.

    Temporal may redo the workflow task that ended a run, if a signal arrives beside it. Only a
    reset opens a run again.
    """
    if not family.has_ended_for_good(before):
        return False
    if commit.execution == before.executions[-1]:
        return bool(commit.status != before.status)
    return bool(before.status == "cancelled")


def _keep_the_ending(connection: Connection, before: Any, commit: Commit) -> EndedBefore:
    key = commit.run.key
    is_pruned = not before.events
    if commit.execution not in before.executions:
        # Erasure must find this execution. It goes first, since the last is the current one.
        executions = [commit.execution, *before.executions]
        connection.execute(_UPDATE, {"run": key, "executions": executions})
    elif commit.execution == before.executions[-1] and not is_pruned:
        _refuse_late_messages(connection, before, commit)
    row = connection.execute(select(runs.c.result, runs.c.reason).where(runs.c.key == key)).one()
    result = (row.result or {}) | {"status": before.status, "reason": row.reason}
    return EndedBefore(kind="ended", result=RunResult(**result))


def _refuse_late_messages(connection: Connection, before: Any, commit: Commit) -> None:
    """Logs a refusal of each message for which the run's last workflow task was redone.

    The run cannot take those messages, and their senders must be able to tell.
    """
    ids: list[str] = []
    for entry in commit.entries:
        if not entry.state:
            ids.extend(message.id for message in entry.messages if message.role == "user")
    refusals = []
    for change in commit.changes:
        if change.event.kind == "refused":
            refusals.append(change)
        elif change.event.kind == "message":
            message_id = ids.pop(0) if ids else None
            refused = Refused(signal="message", reason="the run has ended", id=message_id)
            # Under the change's own id, so that a message which the first try logged is left alone.
            refusals.append(Change(id=change.id, at=change.at, event=refused))
    added = append(connection, commit.run.key, commit.run.user, before.events, refusals)
    connection.execute(_UPDATE, {"run": commit.run.key, "events": before.events + len(added)})


def _is_late(before: Any, commit: Commit) -> bool:
    if commit.execution not in before.executions:
        return False
    return bool(commit.execution != before.executions[-1] or commit.position < before.position)


def make_current(connection: Connection, key: str, execution: str) -> bool:
    """Makes an execution its run's current one, and returns whether another had been."""
    lock(connection, "run", key)
    executions = connection.scalar(select(runs.c.executions).where(runs.c.key == key))
    if not executions or executions[-1] == execution:
        return False
    others = [other for other in executions if other != execution]
    connection.execute(_UPDATE, {"run": key, "executions": [*others, execution], "position": 0})
    return True


def _write(connection: Connection, before: Any, commit: Commit, new: list[Change]) -> str | None:
    """Writes a commit, and returns the revision on which the next patch may build."""
    key, user = commit.run.key, commit.run.user
    count = before.events if before else 0
    if commit.streaming is not None:
        drafts.keep_only(connection, key, commit.streaming)
    if commit.spent_progress is not None:
        progress.drop_spent(connection, commit)
    _log(connection, key, user, count, new, mirrored=not before or before.mirrored)
    revision = _write_run(connection, before, commit, new, count + len(new))
    audit.about_changes(connection, key, new)
    if commit.open_reviews or (before and before.status != "running"):
        _write_open_reviews(connection, commit)
        _write_decisions(connection, commit)
    _write_episode(connection, commit, new)
    return revision


def _write_run(
    connection: Connection, before: Any, commit: Commit, new: list[Change], event_count: int
) -> str | None:
    """Writes a run's checkpoint, plan and row, and returns its revision."""
    row: dict[str, Json] = {
        "states": commit.states,
        "reason": commit.reason,
        "updated_at": commit.at,
        "position": commit.position,
        "events": event_count,
        "result": commit.result.model_dump() if commit.result else None,
    }
    # Three indexes have the status or the cause, so those are written only when they change.
    if not before or (before.status, before.cause) != (commit.status, commit.cause):
        row |= {"status": commit.status, "cause": commit.cause}
    row |= checkpoints.save(connection, commit, event_count, new)
    row |= audiences.changed_by(connection, commit, before)
    executions = before.executions if before else []
    if commit.execution not in executions:
        row["executions"] = [*executions, commit.execution]
    if commit.checkpoint and commit.plan:
        row |= {
            "plan": commit.plan.digest,
            "id": commit.id,
            "user_id": commit.run.user,
            "unread_input": None,
            "started_at": commit.run.began,
            "input_digest": commit.checkpoint.input_digest,
        }
        plan_row = {"digest": row["plan"], "plan": commit.plan.stored}
        upsert(connection, plans, plan_row, overwrite=False)
    if before:
        connection.execute(_UPDATE, {"run": commit.run.key} | row)
    else:
        connection.execute(_ADD_RUN, _first_columns(connection, commit) | row)
    revision: str | None = row["revision"]
    return revision


def _write_episode(connection: Connection, commit: Commit, new: list[Change]) -> None:
    """Records an episode, if the commit ends a user's run that is no rehearsal and no child."""
    if not (commit.checkpoint and commit.result and commit.run.user):
        return
    if commit.run.rehearsal or commit.checkpoint.parent:
        return
    if any(change.event.kind == "ended" for change in new):
        episodes.record(connection, commit.checkpoint, commit.result, commit.at)


def _first_columns(connection: Connection, commit: Commit) -> dict[str, Json]:
    """The columns that are set when a run's row is made."""
    run = commit.run
    parent = commit.checkpoint.parent if commit.checkpoint else None
    return {
        "key": run.key,
        "id": commit.id,
        "user_id": run.user,
        "pipeline": run.pipeline,
        "task_queue": commit.task_queue,
        "rehearsal": run.rehearsal,
        "started_at": run.began,
        "teams": teams.at_start(connection, run.user, parent.key if parent else None),
        **family.columns(parent),
    }


def save_progress(
    connection: Connection,
    key: progress.ProgressKey,
    run: RunRef,
    saved: progress.Saved,
    changes: list[Change],
) -> bool:
    """Saves an agent's progress, and logs its inline calls' events ahead of their commit.

    Returns False if the run wants no more.
    """
    lock(connection, "user", run.user, shared=True)
    lock(connection, "run", run.key)
    row = connection.execute(_ROW, {"run": run.key}).first()
    if row is None or row.status not in OPEN or row.cancelled_at:
        return False
    if row.executions[-1] != key.execution:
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
    """Whether, since it sent the job, the run has given up on a visit or entered another state."""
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
    """Logs the changes that are not logged yet, numbered on from `count`, and returns them."""
    new = _unlogged(connection, run, count, changes)
    _log(connection, run, user, count, new)
    return new


def _unlogged(connection: Connection, run: str, count: int, changes: list[Change]) -> list[Change]:
    ids = [change.id for change in changes]
    known: set[str] = set()
    if count and ids:
        known = set(connection.scalars(_KNOWN, {"run": run, "ids": ids}))
    by_id = {change.id: change for change in changes if change.id not in known}
    return list(by_id.values())


def _log(
    connection: Connection,
    run: str,
    user: str,
    count: int,
    new: list[Change],
    *,
    mirrored: bool = True,
) -> None:
    if not new:
        return
    rows = [
        dict(_event_row(change), run=run, user_id=user, number=number)
        for number, change in enumerate(new, count + 1)
    ]
    connection.execute(_ADD_EVENTS, rows)
    if mirrored:
        outbox.note(connection, run, user, count + len(new), new[0].at)


def close_reviews(connection: Connection, run: str) -> None:
    connection.execute(
        update(reviews).where(reviews.c.run == run, reviews.c.open).values(open=False)
    )


def _write_open_reviews(connection: Connection, commit: Commit) -> None:
    """Makes the run's open reviews those that the commit lists.

    They follow the checkpoint, not the events, so that they are right after a reset.
    """
    columns = reviews.c["id", "addressed_to", "opened_at", "due_at", "reason"]
    query = select(*columns).where(reviews.c.run == commit.run.key, reviews.c.open)
    stored = {id: rest for id, *rest in connection.execute(query)}
    closed = stored.keys() - {review.id for review in commit.open_reviews}
    if closed:
        connection.execute(update(reviews).where(reviews.c.id.in_(closed)).values(open=False))
    for review in commit.open_reviews:
        if stored.get(review.id) == [review.to, review.opened, review.due, review.reason]:
            continue
        row = review.model_dump(
            include={"id", "kind", "state", "output", "confidence", "reason", "fingerprint"}
        )
        row |= {
            "is_held": review.is_held,
            "opened_at": review.opened,
            "due_at": review.due,
            "probability": review.chance,
            "open": True,
            "run": commit.run.key,
            "user_id": commit.run.user,
            "addressed_to": review.to,
        }
        upsert(connection, reviews, row)


def _write_decisions(connection: Connection, commit: Commit) -> None:
    for change in commit.changes:
        event = change.event
        if event.kind == "decided":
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

    A reset makes another execution, which asks again.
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
    """Whether a call was withdrawn in any timeline.

    A reset does not bring back a call that the user was told is withdrawn.
    """
    found = connection.scalars(
        select(events.c.details).where(events.c.run == run, events.c.kind == "withdrawn")
    )
    return any(details["serial"] == list(serial) for details in found)


def decided_between(connection: Connection, start: float, end: float) -> Sequence[Any]:
    """The decisions that people made in a period, in their runs' current executions.

    A row has the execution, whether the review is open again, and how far SQL has the run.
    """
    query = (
        select(*reviews.c["decided_in", "open"], *runs.c["position", "updated_at", "executions"])
        .join(runs, runs.c.key == reviews.c.run)
        .where(reviews.c.decided_at.between(start, end), ~reviews.c.timed_out)
    )
    return [row for row in connection.execute(query) if row.decided_in == row.executions[-1]]
