"""Addresses that must not be written to.

Each is kept as a digest, so that it outlives the erasure of its user.
"""

import time
from typing import Any

from sqlalchemy import ColumnElement, Connection, delete, func, select, update

from batonpass.protocol.values import clip, digest
from batonpass.store.database import lock, upsert
from batonpass.store.erasures import require_present
from batonpass.store.tables import held_letters, holds, letters, runs, suppressed

CAUSE = "suppressed"
entry_of_hold: ColumnElement[str] = func.coalesce(holds.c.entry, holds.c.digest)
_REPLIES = 100  # The most replies that an entry can be owed.
# The message that a run is sent when its recipient unsubscribes.
UNSUBSCRIBED = {"text": "(They used the link to unsubscribe.)", "unsubscribed": True}


def key_of(address: str) -> str:
    return digest(address.strip().lower())


def entry(connection: Connection, address: str) -> Any:
    return connection.execute(
        select(suppressed).where(suppressed.c.digest == key_of(address))
    ).first()


def _is_suppressed_for_sure(connection: Connection, address: str) -> bool:
    listed = entry(connection, address)
    return listed is not None and bool(listed.sure)


def suppress(connection: Connection, key: str) -> None:
    """Suppresses an address for good: no decision on a hold, nor the undoing of one, lifts that."""
    upsert(connection, suppressed, {"digest": key, "sure": True, "at": time.time(), "replies": {}})
    connection.execute(delete(holds).where(entry_of_hold == key))


def unsubscribe(connection: Connection, key: str) -> None:
    lock(connection, "address", key)
    suppress(connection, key)


def heard(
    connection: Connection,
    address: str,
    opts_out: bool | None,
    user: str,
    words: str,
    run: str | None = None,
) -> None:
    """Acts on whether a mail opts out. If that is unclear (None), its address is put on hold.

    `run` is the run whose letter the mail answered.
    """
    key = key_of(address)
    lock(connection, "address", key)
    if opts_out or (opts_out is None and _is_suppressed_for_sure(connection, address)):
        suppress(connection, key)
    elif opts_out is None:
        now = time.time()
        upsert(connection, suppressed, {"digest": key, "sure": False, "at": now, "replies": {}})
        connection.execute(delete(holds).where(holds.c.entry == key, holds.c.decision.is_not(None)))
        mail = {
            "digest": digest(key, words),
            "entry": key,
            "address": address,
            "words": clip(words, 2000),
            "user_id": user,
            "at": now,
            "run": run,
        }
        upsert(connection, holds, mail)


def note_held(connection: Connection, address: str, run: str, user: str, began: float) -> None:
    """Has a run retried once a person decides, if the address is on hold."""
    require_present(connection, user, began)
    if not _is_suppressed_for_sure(connection, address):
        row = {"entry": key_of(address), "run": run, "user_id": user, "was_sure": False}
        upsert(connection, held_letters, row)


def owe_reply(connection: Connection, address: str, message: str, run: str) -> None:
    """Lets a run, named by its key or its id, answer one message from a suppressed address."""
    lock(connection, "address", key_of(address))
    if listed := entry(connection, address):
        replies = (listed.replies or {}) | {message: run}
        latest = list(replies.items())[-_REPLIES:]
        changes = {"replies": dict(latest), "at": listed.at or time.time()}
        connection.execute(
            update(suppressed).where(suppressed.c.digest == listed.digest).values(changes)
        )


def refusal(
    connection: Connection, address: str, run: str, token: str, *, is_marketing: bool = False
) -> str | None:
    """Why a run may not send its letter `token`, if it may not."""
    listed = entry(connection, address)
    if listed is None:
        return None
    run_id = connection.scalar(select(runs.c.id).where(runs.c.key == run))
    letters_since = select(func.count()).where(
        letters.c.run == run,
        letters.c.recipient == address,
        letters.c.at > (listed.at or 0),
        letters.c.token != token,
    )
    sent = connection.scalar(letters_since) or 0
    owed = sum(name in (run, run_id) for name in (listed.replies or {}).values())
    if owed > sent and not is_marketing:
        return None
    if listed.sure:
        return f"Nothing was sent: {address} has opted out, or has bounced."
    return on_hold(address)


def on_hold(address: str) -> str:
    return (
        f"Nothing was sent: {address} may have opted out. "
        "It waits for a person, under Holds or `batonpass mail held`."
    )
