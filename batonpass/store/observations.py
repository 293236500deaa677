"""Observations, which are only ever added, and the log of who read a sensitive key."""

import time
from collections.abc import Iterable, Mapping
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, Row, bindparam, insert, select, update

from batonpass.store.database import upsert
from batonpass.store.tables import observations, profiles, reads

COLUMNS = observations.c.keys()

_STAMP = select(profiles.c.stamp).where(profiles.c.user_id == bindparam("user"))
_OF = select(observations).where(observations.c.user_id == bindparam("user"))


def add(connection: Connection, user: str, rows: Iterable[Mapping[str, Any]]) -> None:
    """One whose id is there already is left as it was."""
    upsert(connection, profiles, {"user_id": user, "stamp": uuid4().hex})
    for row in rows:
        upsert(connection, observations, {**row, "user_id": user}, overwrite=False)


def stamp(connection: Connection, user: str) -> str | None:
    found: str | None = connection.scalar(_STAMP, {"user": user})
    return found


def of(connection: Connection, user: str, keys: list[str] | None = None) -> list[Row[Any]]:
    return list(connection.execute(_OF if keys is None else _OF.where(observations.c.key.in_(keys)), {"user": user}))


def keep_vectors(connection: Connection, user: str, embedder: str, vectors: Mapping[str, bytes]) -> None:
    for id, vector in vectors.items():
        mine = update(observations).where(observations.c.user_id == user, observations.c.id == id)
        connection.execute(mine.values(embedder=embedder, vector=vector))


def log_reads(connection: Connection, user: str, keys: Iterable[str], reader: str, run: str | None) -> None:
    if stamp(connection, user):  # Otherwise the user has just been erased.
        rows = [{"user_id": user, "key": key, "reader": reader, "run": run, "at": time.time()} for key in keys]
        connection.execute(insert(reads), rows)


def reads_of(connection: Connection, user: str, key: str, limit: int) -> list[Row[Any]]:
    query = select(reads).where(reads.c.user_id == user, reads.c.key == key)
    return list(connection.execute(query.order_by(reads.c.id.desc()).limit(limit)))
