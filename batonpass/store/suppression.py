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
_REPLIES = 100
# What their run is sent.
UNSUBSCRIBED = {"text": "(They used the link to unsubscribe.)", "unsubscribed": True}


def key_of(address: str) -> str:
    return digest(address.strip().lower())


def entry(connection: Connection, address: str) -> Any:
    return connection.execute(
        select(suppressed).where(suppressed.c.digest == key_of(address))
    ).first()


def suppress(connection: Connection, key: str) -> None:
    """For good: no person's decision on a hold, nor the undoing of one, lifts it."""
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
    """`run` is the one whose letter they answered."""
    lock(connection, "address", key := key_of(address))
    if opts_out or (opts_out is None and getattr(entry(connection, address), "sure", False)):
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
        }
        upsert(connection, holds, mail | {"user_id": user, "at": now, "run": run})


def note_held(connection: Connection, address: str, run: str, user: str, began: float) -> None:
    """Has a run retried once a person decides, if the address is on hold."""
    require_present(connection, user, began)
    if (listed := entry(connection, address)) is None or not listed.sure:
        upsert(
            connection,
            held_letters,
            {"entry": key_of(address), "run": run, "user_id": user, "was_sure": False},
        )


def owe_reply(connection: Connection, address: str, message: str, run: str) -> None:
    """Lets a run, named by its key or its id, answer one message from an address that is on the
    list.
    """
    lock(connection, "address", key_of(address))
    if listed := entry(connection, address):
        replies = dict(list(((listed.replies or {}) | {message: run}).items())[-_REPLIES:])
        changes = {"replies": replies, "at": listed.at or time.time()}
        connection.execute(
            update(suppressed).where(suppressed.c.digest == listed.digest).values(changes)
        )


def refusal(
    connection: Connection, address: str, run: str, token: str, *, is_marketing: bool = False
) -> str | None:
    """Why a run may not send its letter `token`, if it may not."""
    if (listed := entry(connection, address)) is None:
        return None
    names = run, connection.scalar(select(runs.c.id).where(runs.c.key == run))
    since = letters.c.run == run, letters.c.recipient == address, letters.c.at > (listed.at or 0)
    answered = connection.scalar(select(func.count()).where(*since, letters.c.token != token)) or 0
    if (
        not is_marketing
        and sum(name in names for name in (listed.replies or {}).values()) > answered
    ):
        return None
    if listed.sure:
        return f"Nothing was sent: {address} has opted out, or has bounced."
    return on_hold(address)


def on_hold(address: str) -> str:
    return f"Nothing was sent: {address} may have opted out. It waits for a person, under Holds or `batonpass mail held`."
