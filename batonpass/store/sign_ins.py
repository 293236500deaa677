"""Sign-ins that have gone to the identity provider.

Each comes back once, and only to the browser that began it.
"""

import time

from sqlalchemy import Connection, delete, insert

from batonpass.protocol.values import digest
from batonpass.store.tables import sign_ins

_SECONDS = 15 * 60


def begin(connection: Connection, state: str, cookie: str, details: dict[str, str]) -> None:
    now = time.time()
    connection.execute(delete(sign_ins).where(sign_ins.c.expires < now))
    row = {"digest": digest(state, cookie), "details": details, "expires": now + _SECONDS}
    connection.execute(insert(sign_ins).values(row))


def take(connection: Connection, state: str, cookie: str) -> dict[str, str] | None:
    taken = delete(sign_ins).where(sign_ins.c.digest == digest(state, cookie)).returning(sign_ins)
    row = connection.execute(taken).first()
    return dict(row.details) if row and row.expires > time.time() else None
