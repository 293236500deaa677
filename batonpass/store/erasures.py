"""Erasing a user, and the record of it, which stops work that began earlier from writing them back."""

import time
from base64 import b64encode
from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, func, select, update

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


class ErasedError(RefusedError):
    """The user was erased after this work began."""


def erased_since(connection: Connection, user: str, began: float) -> bool:
    """If not, the user cannot be erased until this transaction ends."""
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
    for executions in connection.scalars(
        select(runs.c.executions).where(runs.c.user_id == user)
    ).all():
        purge_later(connection, executions)
    theirs = carriers.c.user_id == user, carriers.c.execution.is_not(None)
    purge_later(connection, connection.scalars(select(carriers.c.execution).where(*theirs)).all())
    if (
        scope := connection.scalar(select(scopes.c.id).where(scopes.c.user_id == user))
    ) is not None:
        connection.execute(
            delete(postings).where(postings.c.term.between(scope << 32, (scope + 1 << 32) - 1))
        )
        owned = select(texts.c.scope, texts.c.number).where(texts.c.scope == scope)
        connection.execute(removals.insert().from_select(["scope", "number"], owned))
        connection.execute(delete(texts).where(texts.c.scope == scope))
    connection.execute(
        update(effects).where(effects.c.user_id == user).values(user_id=None, result=None)
    )
    for table in metadata.sorted_tables:
        if "user_id" in table.c and table is not texts:
            connection.execute(delete(table).where(table.c.user_id == user))


class Traces(NamedTuple):
    """What leads to a user's content outside the store."""

    runs: list[str]
    letters: list[str]
    mirrors: list[str]


def traces(connection: Connection, user: str) -> Traces:
    columns = runs.c.key, letters.c.token, outbox.c.mirror
    return Traces(
        *(
            sorted(set(connection.scalars(select(c).where(c.table.c.user_id == user))))
            for c in columns
        )
    )


def knows(connection: Connection, user: str) -> bool:
    owners = user, shared_by(user)
    columns = (table.c.user_id for table in (runs, profiles, scopes, episodes, files))
    return any(
        connection.scalar(select(column).where(column.in_(owners)).limit(1)) for column in columns
    )


def purge_later(connection: Connection, executions: Iterable[str]) -> None:
    """By run id alone, since a workflow id may name the user."""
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
        if "user_id" in table.c and table is not scopes:
            columns = [
                column
                for column in table.c
                if column.name
                not in ("user_id", "vector", "terms", "stamp", "stamps", "claim", "teams")
            ]
            theirs = select(*columns).where(table.c.user_id.in_([user, shared_by(user)]))
            rows: Iterable[Any] = connection.execute(theirs) if columns else []
            rows = [row for row in rows if table is not profiles or row.parent]
            rows = [row for row in rows if table is not observations or row.only_run != MASK_ONLY]
            found[table.name.removeprefix(PREFIX)] = [
                {
                    name: b64encode(value).decode() if isinstance(value, bytes) else value
                    for name, value in row._mapping.items()
                }
                for row in rows
            ]
    return {name: rows for name, rows in found.items() if rows}
