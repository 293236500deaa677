"""The entries of runs' pasts."""

import time

from sqlalchemy import Connection, bindparam, select

from batonpass.protocol.past import Entry
from batonpass.protocol.values import REF, encode
from batonpass.store import blobs, drafts, tables
from batonpass.store.database import upsert, upsert_all
from batonpass.store.tables import entries

_THEIRS = select(entries.c.id, entries.c.parent, entries.c.entry).where(
    entries.c.user_id == bindparam("user")
)
_LAST = _THEIRS.where(entries.c.id == bindparam("last")).cte("chain", recursive=True)
_CHAIN = select(
    _LAST.union_all(
        _THEIRS.where(entries.c.id == _LAST.c.parent, entries.c.id != bindparam("known"))
    )
)


def add(connection: Connection, user: str, new: list[Entry]) -> None:
    for entry in new:
        if entry.messages and entry.messages[0].stopped:
            _keep_draft(connection, user, entry)
    rows = [
        {"user_id": user, "id": e.id, "parent": e.parent, "run": e.run, "entry": e.data()}
        for e in new
    ]
    upsert_all(connection, entries, rows, overwrite=False)


def _keep_draft(connection: Connection, user: str, entry: Entry) -> None:
    """Stores the draft of a stopped reply as the value that its entry refers to.

    A repeat finds no draft, and leaves the value as it is.
    """
    text = drafts.take(connection, entry.run, entry.visit)
    row = {
        "user_id": user,
        "digest": entry.output[REF],
        "value": encode(text or ""),
        "at": time.time(),
    }
    upsert(connection, tables.blobs, row, overwrite=text is not None)


def chain(connection: Connection, user: str, last: str | None, known: str = "") -> list[Entry]:
    """The entries up to `last`, oldest first, with their values loaded.

    If `known` is among them, only those after it are returned.
    """
    parameters = {"user": user, "last": last, "known": known}
    rows = {row.id: row for row in connection.execute(_CHAIN, parameters)}
    found = []
    while row := rows.get(last):
        found.append(load(connection, user, Entry.model_validate(row.entry)))
        last = row.parent
    return found[::-1]


def load(connection: Connection, user: str, entry: Entry) -> Entry:
    """Replaces an entry's references with their values, in place."""
    entry.output = blobs.load(connection, user, entry.output, secrets=True)
    if call := entry.call:
        call.arguments = blobs.load(connection, user, call.arguments, secrets=True)
        call.result = blobs.load(connection, user, call.result, secrets=True)
        call.reply = blobs.load(connection, user, call.reply, secrets=True)
    if entry.signoff:
        entry.signoff.before = blobs.load(connection, user, entry.signoff.before, secrets=True)
    return entry
