"""Documents: named sequences of passages, each replaced or removed as a whole."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, Row, delete, select

from batonpass.store import texts
from batonpass.store.database import upsert
from batonpass.store.tables import documents, scopes, texts as passages

KIND = "document"


def of(connection: Connection, user: str, name: str | None = None) -> Sequence[Row[Any]]:
    query = select(documents).where(documents.c.user_id == user)
    if name:
        query = query.where(documents.c.name == name)
    return connection.execute(query.order_by(documents.c.name)).all()


def passages_of(connection: Connection, user: str, name: str) -> list[str]:
    scope = select(scopes.c.id).where(scopes.c.user_id == user).scalar_subquery()
    found = select(passages.c.text).where(
        passages.c.scope == scope, passages.c.thread == name, passages.c.kind == KIND
    )
    return list(connection.scalars(found.order_by(passages.c.position)))


def put(
    connection: Connection,
    user: str,
    embedder: str,
    document: dict[str, Any],
    new: Sequence[texts.Text],
) -> None:
    remove(connection, user, document["name"])
    texts.put(connection, user, embedder, new)
    upsert(connection, documents, document | {"user_id": user, "passages": len(new)})


def remove(connection: Connection, user: str, name: str) -> None:
    texts.remove(connection, user, passages.c.thread == name, passages.c.kind == KIND)
    connection.execute(
        delete(documents).where(documents.c.user_id == user, documents.c.name == name)
    )
