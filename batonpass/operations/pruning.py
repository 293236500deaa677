"""Deleting the detail of runs that ended long ago.

Memory, decided cases and the effect ledger stay.
"""

import json
import math
import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Select, Table, delete, func, select, update

from batonpass.protocol.checkpoint import OPEN
from batonpass.store import spending
from batonpass.store.checkpoints import latest
from batonpass.store.database import lock
from batonpass.store.tables import (
    blobs,
    carriers,
    cases,
    checkpoints,
    drafts,
    entries,
    events,
    feedback,
    files,
    held_letters,
    holds,
    inbound,
    mcp_sessions,
    mirrors,
    outbox,
    progress,
    prompts,
    reads,
    reviews,
    runs,
    submissions,
)

_OF_A_RUN = (
    events,
    checkpoints,
    reviews,
    outbox,
    drafts,
    progress,
    prompts,
    feedback,
    held_letters,
    mcp_sessions,
)
_BATCH = 500
_STARTING_SECONDS = 60  # A run's files are stored before it starts.
_DIGEST = re.compile(r"[0-9a-f]{32}")


def prune_some(connection: Connection, before: float) -> Counter[str]:
    """Prunes a batch of the runs that ended `before` some time, and counts what it deleted.

    A run keeps its row, so that its id stays taken.
    """
    rows = _prunable(connection, before)
    keys = [row.key for row in rows]
    spending.keep(connection, spending.count(connection, keys))
    for table in _OF_A_RUN:
        connection.execute(delete(table).where(table.c.run.in_(keys)))
    connection.execute(delete(submissions).where(submissions.c.run.in_([row.id for row in rows])))
    unread = carriers.c.run.in_(keys), carriers.c.status == "ended"
    connection.execute(update(carriers).where(*unread).values(status="read", ending=None))
    only_proposed = cases.c.number.is_(None), cases.c.decided.is_(None)
    connection.execute(delete(cases).where(cases.c.run.in_(keys), *only_proposed))
    connection.execute(
        update(runs)
        .where(runs.c.key.in_(keys))
        .values(checkpoint=None, revision=None, result=None, unread_input=None, events=0)
    )
    gone = Counter(runs=len(rows))
    for user in sorted({row.user_id for row in rows}):
        gone["stored values"] += _prune_values(connection, user, before)
    return +gone  # Without the counts that are zero.


def _prunable(connection: Connection, before: float) -> Sequence[Any]:
    """A batch of old runs, without dead letters or those that a mirror or a parent still needs."""
    not_mirrored_yet = select(outbox.c.run).where(outbox.c.since.is_not(None))
    parents = runs.alias()
    is_unfinished = parents.c.status.in_(OPEN) | parents.c.cause.is_not(None)
    unfinished_parent = select(parents.c.key).where(
        parents.c.key == runs.c.parent_key, is_unfinished
    )
    query = select(runs.c.key, runs.c.id, runs.c.user_id).where(
        runs.c.updated_at < before,
        runs.c.status.not_in(OPEN),
        runs.c.cause.is_(None),
        runs.c.events > 0,
        runs.c.key.not_in(not_mirrored_yet),
        ~unfinished_parent.exists(),
    )
    return connection.execute(query.limit(_BATCH)).all()


def _prune_pasts(connection: Connection, user: str) -> None:
    """Deletes the entries that none of a user's unpruned runs leads back to.

    A rerun shares the past of the run that it came from, so it can keep a pruned run's entries.
    """
    unpruned = select(runs.c.key).where(runs.c.user_id == user, runs.c.events > 0)
    last_entries = {}
    for key in connection.scalars(unpruned).all():
        if checkpoint := latest(connection, key):
            last_entries[key] = checkpoint.past
    theirs = select(entries.c.id, entries.c.parent, entries.c.run).where(entries.c.user_id == user)
    unused = {row.id: row for row in connection.execute(theirs)}
    own_entries = [row.id for row in unused.values() if row.run in last_entries]
    for id in [*last_entries.values(), *own_entries]:
        while id in unused:
            id = unused.pop(id).parent
    for id in unused:
        connection.execute(delete(entries).where(entries.c.user_id == user, entries.c.id == id))


def _prune_values(connection: Connection, user: str, before: float) -> int:
    """Deletes a user's old blobs and files that nothing refers to, and returns how many."""
    lock(connection, "user", user)
    # A step stores its output, and a client a large message, before the commit that refers to it.
    # So nothing is deleted that is newer than an unfinished run.
    unfinished = runs.c.status.in_(OPEN) | runs.c.cause.is_not(None)
    first_start = select(func.min(runs.c.started_at)).where(runs.c.user_id == user, unfinished)
    before = min(before, connection.scalar(first_start) or math.inf)
    _prune_pasts(connection, user)

    their_runs = select(runs.c.key).where(runs.c.user_id == user)
    used = _digests_in(
        connection,
        select(runs.c.checkpoint, runs.c.unread_input).where(runs.c.user_id == user),
        select(events).where(events.c.run.in_(their_runs)),
        select(checkpoints).where(checkpoints.c.run.in_(their_runs)),
        select(reviews).where(reviews.c.run.in_(their_runs)),
        select(cases.c.inputs, cases.c.output).where(cases.c.user_id == user),
        select(entries.c.entry, entries.c.run).where(entries.c.user_id == user),
    )
    count = _delete_unused(connection, blobs, user, before, used)

    # The blobs that are left may refer to files.
    their_blobs = select(blobs.c.value, blobs.c.at).where(blobs.c.user_id == user)
    used |= _digests_in(connection, their_blobs)
    return count + _delete_unused(connection, files, user, before - _STARTING_SECONDS, used)


def _digests_in(connection: Connection, *queries: Select[Any]) -> set[str]:
    """All that looks like a digest in the rows of some queries."""
    found: set[str] = set()
    for query in queries:
        for row in connection.execute(query):
            found.update(_DIGEST.findall(json.dumps(list(row))))
    return found


def _delete_unused(
    connection: Connection, table: Table, user: str, before: float, used: set[str]
) -> int:
    old = select(table.c.digest).where(table.c.user_id == user, table.c.at < before)
    count = 0
    for digest in set(connection.scalars(old)) - used:
        statement = delete(table).where(table.c.user_id == user, table.c.digest == digest)
        count += connection.execute(statement).rowcount
    return count


def prune_logs(connection: Connection, before: float) -> Counter[str]:
    """Prunes the logs of mail, decided holds and reads, and counts what it deleted.

    Mirrors that no worker has fed since `before` go too, since they would hold every run back.
    """
    unfed = select(mirrors.c.name).where(mirrors.c.seen < before)
    connection.execute(delete(outbox).where(outbox.c.mirror.in_(unfed)))
    connection.execute(update(inbound).where(inbound.c.at < before).values(sender="", subject=""))
    connection.execute(delete(holds).where(holds.c.decided_at < before))
    gone: Counter[str] = Counter()
    gone["mirrors"] = connection.execute(delete(mirrors).where(mirrors.c.seen < before)).rowcount
    gone["logged reads"] = connection.execute(delete(reads).where(reads.c.at < before)).rowcount
    return +gone  # Without the counts that are zero.
