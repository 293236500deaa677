"""Deleting the detail of runs that ended long ago.

Memory, decided cases and the effect ledger stay.
"""

import json
import math
import re
from collections import Counter

from sqlalchemy import Connection, delete, func, select, update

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


def prune_some(connection: Connection, before: float) -> Counter[str]:
    """A run keeps its row, so that its id stays taken.

    Dead letters and what a mirror still needs are left.
    """
    behind = select(outbox.c.run).where(outbox.c.since.is_not(None))
    parents = runs.alias()
    needs_it = parents.c.status.in_(OPEN) | parents.c.cause.is_not(None)
    awaited = select(parents.c.key).where(parents.c.key == runs.c.parent_key, needs_it).exists()
    old = (
        runs.c.updated_at < before,
        runs.c.status.not_in(OPEN),
        runs.c.cause.is_(None),
        runs.c.events > 0,
    )
    rows = connection.execute(
        select(runs.c.key, runs.c.id, runs.c.user_id)
        .where(*old, runs.c.key.not_in(behind), ~awaited)
        .limit(_BATCH)
    ).all()
    keys, gone = [row.key for row in rows], Counter(runs=len(rows))
    spending.keep(connection, spending.count(connection, keys))
    for table in _OF_A_RUN:
        connection.execute(delete(table).where(table.c.run.in_(keys)))
    connection.execute(delete(submissions).where(submissions.c.run.in_([row.id for row in rows])))
    unread = carriers.c.run.in_(keys), carriers.c.status == "ended"
    connection.execute(update(carriers).where(*unread).values(status="read", ending=None))
    connection.execute(
        delete(cases).where(
            cases.c.run.in_(keys), cases.c.number.is_(None), cases.c.decided.is_(None)
        )
    )
    connection.execute(
        update(runs)
        .where(runs.c.key.in_(keys))
        .values(checkpoint=None, mark=None, result=None, unread_input=None, events=0)
    )
    for user in sorted({row.user_id for row in rows}):
        gone["stored values"] += _prune_values(connection, user, before)
    return +gone


def _prune_pasts(connection: Connection, user: str) -> None:
    """A rerun shares the past of the run that it came from, which is kept for as long as it needs
    it.
    """
    kept = connection.scalars(
        select(runs.c.key).where(runs.c.user_id == user, runs.c.events > 0)
    ).all()
    lasts = {key: checkpoint.past for key in kept if (checkpoint := latest(connection, key))}
    theirs = select(entries.c.id, entries.c.parent, entries.c.run).where(entries.c.user_id == user)
    unused = {row.id: row for row in connection.execute(theirs)}
    for last in [*lasts.values(), *(row.id for row in unused.values() if row.run in lasts)]:
        while row := unused.pop(last, None):
            last = row.parent
    for id in unused:
        connection.execute(delete(entries).where(entries.c.user_id == user, entries.c.id == id))


def _prune_values(connection: Connection, user: str, before: float) -> int:
    """Those that are old, and that nothing left of the user's refers to."""
    lock(connection, "user", user)
    # A step stores its output, and a client a large message, before the commit that refers to it.
    unfinished = runs.c.status.in_(OPEN) | runs.c.cause.is_not(None)
    live = select(func.min(runs.c.started_at)).where(runs.c.user_id == user, unfinished)
    before = min(before, connection.scalar(live) or math.inf)
    theirs, used = select(runs.c.key).where(runs.c.user_id == user), set[str]()
    holders = [select(runs.c.checkpoint, runs.c.unread_input).where(runs.c.user_id == user)]
    holders += [
        select(table).where(table.c.run.in_(theirs)) for table in (events, checkpoints, reviews)
    ]
    holders += [select(cases.c.inputs, cases.c.output).where(cases.c.user_id == user)]
    _prune_pasts(connection, user)
    holders += [select(entries.c.entry, entries.c.run).where(entries.c.user_id == user)]
    count = 0
    for table, queries in (
        (blobs, holders),
        (files, [select(blobs.c.value, blobs.c.at).where(blobs.c.user_id == user)]),
    ):
        for query in queries:
            used.update(
                found
                for row in connection.execute(query)
                for found in re.findall(r"[0-9a-f]{32}", json.dumps(list(row)))
            )
        aged = table.c.at < before - _STARTING_SECONDS * (table is files)
        old = set(connection.scalars(select(table.c.digest).where(table.c.user_id == user, aged)))
        for digest in old - used:
            count += connection.execute(
                delete(table).where(table.c.user_id == user, table.c.digest == digest)
            ).rowcount
    return count


def prune_logs(connection: Connection, before: float) -> Counter[str]:
    """Also mirrors that no worker has fed since, which would otherwise hold every run back."""
    unfed = select(mirrors.c.name).where(mirrors.c.seen < before)
    connection.execute(delete(outbox).where(outbox.c.mirror.in_(unfed)))
    connection.execute(update(inbound).where(inbound.c.at < before).values(sender="", subject=""))
    connection.execute(delete(holds).where(holds.c.decided_at < before))
    return +Counter(
        {
            "mirrors": connection.execute(delete(mirrors).where(mirrors.c.seen < before)).rowcount,
            "logged reads": connection.execute(delete(reads).where(reads.c.at < before)).rowcount,
        }
    )
