"""How far the vector index has followed each scope, and which vectors are out of date."""

from collections.abc import Mapping, Sequence
from typing import Any
from uuid import uuid4

from sqlalchemy import Connection, Row, bindparam, delete, func, select, update

from batonpass.store.tables import removals, scopes, texts
from batonpass.store.texts import locked_scope


def all_scopes(connection: Connection) -> Sequence[Row[Any]]:
    return connection.execute(
        select(*(column for column in scopes.c if column.name != "speakers"))
    ).all()


def advance(connection: Connection, scope: Row[Any], collection: str, start: int, end: int) -> bool:
    """Moves a mark from `start`, unless another worker has moved or reset it, or the vectors have
    changed.
    """
    now = locked_scope(connection, scope.user_id)
    if now is None or (now.id, now.embedder) != (scope.id, scope.embedder):
        return False
    if (now.indexed if now.collection == collection else 0) != start:
        return False
    connection.execute(
        update(scopes).where(scopes.c.id == scope.id).values(collection=collection, indexed=end)
    )
    return True


def reset(connection: Connection, collection: str | None = None) -> None:
    """Forgets what one collection, or every one, was thought to hold."""
    which = [scopes.c.collection == collection] if collection else []
    connection.execute(update(scopes).where(*which).values(collection=None, indexed=0))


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
    """With none left to replace, the scope is whole again."""
    if (scope := locked_scope(connection, user)) is None:
        return
    mine = texts.c.scope == scope.id
    for number, vector in vectors.items():
        connection.execute(
            update(texts)
            .where(mine, texts.c.number == number)
            .values(embedder=embedder, vector=vector)
        )
    whole = not vectors and not connection.scalar(
        select(func.count()).where(mine, texts.c.embedder != embedder)
    )
    changes = {
        "embedder": embedder if whole else "",
        "stamp": uuid4().hex,
        "collection": None,
        "indexed": 0,
    }
    connection.execute(update(scopes).where(scopes.c.id == scope.id).values(changes))
