"""How far the vector index has followed each scope, and which vectors are out of date."""

from collections.abc import Mapping, Sequence
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, Row, bindparam, delete, func, select, update

from batonpass.store.tables import removals, scopes, texts
from batonpass.store.texts import locked_scope


def all_scopes(connection: Connection) -> Sequence[Row[Any]]:
    columns = [column for column in scopes.c if column.name != "speakers"]
    return connection.execute(select(*columns)).all()


def advance(connection: Connection, scope: Row[Any], collection: str, start: int, end: int) -> bool:
    """Moves a scope's `indexed` from `start` to `end`, and returns whether it did.

    It does not if another worker has moved or reset that, or if the vectors have changed.
    """
    current = locked_scope(connection, scope.user_id)
    if current is None or (current.id, current.embedder) != (scope.id, scope.embedder):
        return False
    indexed = current.indexed if current.collection == collection else 0
    if indexed != start:
        return False
    connection.execute(
        update(scopes).where(scopes.c.id == scope.id).values(collection=collection, indexed=end)
    )
    return True


def reset(connection: Connection, collection: str | None = None) -> None:
    """Forgets what one collection, or every one, was thought to hold."""
    statement = update(scopes).values(collection=None, indexed=0)
    if collection:
        statement = statement.where(scopes.c.collection == collection)
    connection.execute(statement)


def to_remove(connection: Connection, limit: int) -> Sequence[Row[Any]]:
    return connection.execute(select(removals).limit(limit)).all()


def removed(connection: Connection, rows: Sequence[Row[Any]]) -> None:
    one = delete(removals).where(
        removals.c.scope == bindparam("s"), removals.c.number == bindparam("n")
    )
    connection.execute(one, [{"s": row.scope, "n": row.number} for row in rows])


def embedded_otherwise(
    connection: Connection, scope: int, embedder: str, after: int, limit: int
) -> Sequence[Any]:
    stale = select(texts.c.number, texts.c.text).where(
        texts.c.scope == scope, texts.c.number > after, texts.c.embedder != embedder
    )
    return connection.execute(stale.order_by(texts.c.number).limit(limit)).all()


def replace_vectors(
    connection: Connection, user: str, embedder: str, vectors: Mapping[int, bytes]
) -> None:
    """Replaces the vectors of some texts, by their numbers.

    A last call with no vectors sets the scope's own `embedder`, if all its texts have that one.
    """
    scope = locked_scope(connection, user)
    if scope is None:
        return
    in_scope = texts.c.scope == scope.id
    for number, vector in vectors.items():
        connection.execute(
            update(texts)
            .where(in_scope, texts.c.number == number)
            .values(embedder=embedder, vector=vector)
        )
    count_stale = select(func.count()).where(in_scope, texts.c.embedder != embedder)
    is_finished = not vectors and not connection.scalar(count_stale)
    changes = {
        "embedder": embedder if is_finished else "",
        "stamp": uuid4().hex,
        "collection": None,
        "indexed": 0,
    }
    connection.execute(update(scopes).where(scopes.c.id == scope.id).values(changes))
