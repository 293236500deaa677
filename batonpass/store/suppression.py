"""Addresses that must not be written to. Each is kept as a digest, so that it outlives the erasure of its user."""

import time
from typing import Any

from sqlalchemy import Connection, delete, func, select, update

from batonpass.protocol.values import clip, digest
from batonpass.store import access
from batonpass.store.accounts import Account
from batonpass.store.database import lock, upsert
from batonpass.store.tables import holds, letters, runs, suppressed

_REPLIES = 100


def key_of(address: str) -> str:
    return digest(address.strip().lower())


def entry(connection: Connection, address: str) -> Any:
    return connection.execute(select(suppressed).where(suppressed.c.digest == key_of(address))).first()


def suppress(connection: Connection, key: str) -> None:
    upsert(connection, suppressed, {"digest": key, "sure": True, "at": time.time(), "replies": {}})
    connection.execute(delete(holds).where(holds.c.digest == key))


def allow(connection: Connection, key: str) -> bool:
    """Returns whether it had been on the list."""
    connection.execute(delete(holds).where(holds.c.digest == key))
    return bool(connection.execute(delete(suppressed).where(suppressed.c.digest == key)).rowcount)


def heard(connection: Connection, address: str, opts_out: bool | None, user: str, words: str) -> None:
    lock(connection, "address", key := key_of(address))
    if opts_out or (opts_out is None and getattr(entry(connection, address), "sure", False)):
        suppress(connection, key)
    elif opts_out is None:
        upsert(connection, suppressed, {"digest": key, "sure": False, "at": time.time(), "replies": {}})
        upsert(connection, holds, {"digest": key, "user_id": user, "address": address, "words": clip(words, 2000)})


def owe_reply(connection: Connection, address: str, message: str, run: str) -> None:
    """Lets a run, named by its key or its id, answer one message from an address that is on the list."""
    lock(connection, "address", key_of(address))
    if listed := entry(connection, address):
        replies = dict(list(((listed.replies or {}) | {message: run}).items())[-_REPLIES:])
        changes = {"replies": replies, "at": listed.at or time.time()}
        connection.execute(update(suppressed).where(suppressed.c.digest == listed.digest).values(changes))


def refusal(connection: Connection, address: str, run: str, token: str) -> str | None:
    """Why a run may not send its letter `token`, if it may not."""
    if (listed := entry(connection, address)) is None:
        return None
    names = run, connection.scalar(select(runs.c.id).where(runs.c.key == run))
    since = letters.c.run == run, letters.c.recipient == address, letters.c.at > (listed.at or 0)
    answered = connection.scalar(select(func.count()).where(*since, letters.c.token != token)) or 0
    if sum(name in names for name in (listed.replies or {}).values()) > answered:
        return None
    if listed.sure:
        return f"Nothing was sent: {address} has opted out, or has bounced."
    return f"Nothing was sent: {address} may have opted out. `batonpass mail held` lists it for a person to decide."


def held(connection: Connection, account: Account | None = None, limit: int | None = None) -> list[dict[str, Any]]:
    """Those that wait for a person, newest first. One whose user was erased has only its digest."""
    columns = suppressed.c.digest, suppressed.c.at, holds.c.user_id, holds.c.address, holds.c.words
    query = select(*columns).outerjoin(holds, holds.c.digest == suppressed.c.digest).where(~suppressed.c.sure)
    if account:
        query = query.where(access.to_user(account, func.coalesce(holds.c.user_id, "")))
    newest = query.order_by(holds.c.address.is_(None), suppressed.c.at.desc().nulls_last()).limit(limit)
    return [row._asdict() for row in connection.execute(newest)]
