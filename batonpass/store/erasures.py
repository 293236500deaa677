"""Erasing a user, and the record of that, which stops earlier work from writing them back."""

import time
from base64 import b64encode
from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, Row, Table, bindparam, delete, func, select, update

from batonpass.errors import RefusedError
from batonpass.protocol.values import Json, digest
from batonpass.store import audit, links
from batonpass.store.database import lock, upsert
from batonpass.store.observations import MASK_ONLY
from batonpass.store.tables import (
    PREFIX,
    carriers,
    effects,
    episodes,
    erasures,
    files,
    letters,
    metadata,
    observations,
    outbox,
    postings,
    profiles,
    purges,
    removals,
    runs,
    scopes,
    spending,
    texts,
)
from batonpass.store.texts import scope_of, shared_by

_ERASED_AT = select(erasures.c.at).where(erasures.c.user_digest == bindparam("digest"))
_NOT_EXPORTED = ("user_id", "vector", "terms", "stamp", "stamps", "claim", "teams")


class ErasedError(RefusedError):
    """The user was erased after this work began."""


def erased_since(connection: Connection, user: str, began: float) -> bool:
    """Whether a user was erased after `began`. If not, they cannot be during this transaction."""
    lock(connection, "user", user, shared=True)
    at = connection.scalar(_ERASED_AT, {"digest": digest(user)})
    return at is not None and at >= began


def last_erasure(connection: Connection) -> float | None:
    at: float | None = connection.scalar(select(func.max(erasures.c.at)))
    return at


def require_present(connection: Connection, user: str, began: float) -> None:
    if erased_since(connection, user, began):
        raise ErasedError("The user was erased after this run began.")


def erase(connection: Connection, user: str) -> None:
    """Deletes every row that names the user.

    The ledger, the audit log and spending keep theirs, without the name.
    """
    lock(connection, "user", user)
    audit.about_user(connection, "erased", user)
    audit.forget(connection, user)
    connection.execute(update(spending).where(spending.c.user_id == user).values(user_id=""))
    links.dissolve(connection, user)
    _erase_rows(connection, user)
    if scope_of(connection, shared_by(user)):
        _erase_rows(connection, shared_by(user))


def _erase_rows(connection: Connection, user: str) -> None:
    upsert(connection, erasures, {"user_digest": digest(user), "at": time.time()})
    _purge_histories_later(connection, user)
    _erase_texts(connection, user)
    connection.execute(
        update(effects).where(effects.c.user_id == user).values(user_id=None, result=None)
    )
    for table in metadata.sorted_tables:
        if "user_id" in table.c and table is not texts:
            connection.execute(delete(table).where(table.c.user_id == user))


def _purge_histories_later(connection: Connection, user: str) -> None:
    of_runs = select(runs.c.executions).where(runs.c.user_id == user)
    for executions in connection.scalars(of_runs).all():
        purge_later(connection, executions)
    of_carriers = select(carriers.c.execution).where(
        carriers.c.user_id == user, carriers.c.execution.is_not(None)
    )
    purge_later(connection, connection.scalars(of_carriers).all())


def _erase_texts(connection: Connection, user: str) -> None:
    scope = connection.scalar(select(scopes.c.id).where(scopes.c.user_id == user))
    if scope is None:
        return
    # A term has its scope in its high 32 bits.
    first_term = scope << 32
    last_term = ((scope + 1) << 32) - 1
    connection.execute(delete(postings).where(postings.c.term.between(first_term, last_term)))
    owned = select(texts.c.scope, texts.c.number).where(texts.c.scope == scope)
    connection.execute(removals.insert().from_select(["scope", "number"], owned))
    connection.execute(delete(texts).where(texts.c.scope == scope))


class Traces(NamedTuple):
    """What leads to a user's content outside the store."""

    runs: list[str]
    letters: list[str]
    mirrors: list[str]


def traces(connection: Connection, user: str) -> Traces:
    def values_of(column: Column[Any]) -> list[str]:
        query = select(column).where(column.table.c.user_id == user)
        return sorted(set(connection.scalars(query)))

    return Traces(values_of(runs.c.key), values_of(letters.c.token), values_of(outbox.c.mirror))


def knows(connection: Connection, user: str) -> bool:
    """Whether any run, profile, text, episode or file is stored under a user's name."""
    owners = user, shared_by(user)
    for table in (runs, profiles, scopes, episodes, files):
        if connection.scalar(select(table.c.user_id).where(table.c.user_id.in_(owners)).limit(1)):
            return True
    return False


def purge_later(connection: Connection, executions: Iterable[str]) -> None:
    """Queues histories for Temporal to delete.

    They are stored by Temporal's run id alone, since a workflow id may name the user.
    """
    for execution in executions:
        upsert(connection, purges, {"execution": execution, "at": time.time()}, overwrite=False)


def to_purge(connection: Connection) -> dict[str, float]:
    return {row.execution: row.at for row in connection.execute(select(purges))}


def purged(connection: Connection, execution: str) -> None:
    connection.execute(delete(purges).where(purges.c.execution == execution))


def export(connection: Connection, user: str) -> dict[str, list[dict[str, Json]]]:
    """Every row that names the user, by table, without what is derived from it."""
    found = {}
    for table in metadata.sorted_tables:
        if "user_id" not in table.c or table is scopes:
            continue
        if rows := _rows_to_export(connection, table, user):
            found[table.name.removeprefix(PREFIX)] = [_as_json(row) for row in rows]
    return found


def _rows_to_export(connection: Connection, table: Table, user: str) -> list[Row[Any]]:
    columns = [column for column in table.c if column.name not in _NOT_EXPORTED]
    if not columns:
        return []
    rows = connection.execute(select(*columns).where(table.c.user_id.in_([user, shared_by(user)])))
    if table is profiles:
        return [row for row in rows if row.parent]
    if table is observations:
        return [row for row in rows if row.only_run != MASK_ONLY]
    return list(rows)


def _as_json(row: Row[Any]) -> dict[str, Json]:
    return {
        name: b64encode(value).decode() if isinstance(value, bytes) else value
        for name, value in row._mapping.items()
    }
