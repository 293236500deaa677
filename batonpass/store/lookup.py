"""Reading texts for a search. No query reads more than a bounded part of a scope."""

from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import Connection, Row, Text, bindparam, cast, func, select

from batonpass.store.tables import postings, scopes, texts

_near = texts.alias("near")
_IN_SCOPE = texts.c.scope == bindparam("scope")
_NUMBERED = texts.c.number.in_(bindparam("numbers", expanding=True))
_SCOPES = select(scopes).where(
    scopes.c.user_id.in_(bindparam("users", expanding=True)), scopes.c.size > 0
)
_FREQUENCIES = (
    select(postings.c.term, func.count())
    .where(postings.c.term.in_(bindparam("terms", expanding=True)))
    .group_by(postings.c.term)
)
_HAVING = select(postings.c.number).where(postings.c.term == bindparam("term"))
_LATEST = _HAVING.order_by(postings.c.number.desc()).limit(bindparam("most")).subquery()
# The numbers in one string, since one row is far quicker to fetch than thousands.
_POSTED = select(func.aggregate_strings(cast(_LATEST.c.number, Text), " "))
_NEIGHBOURS = select(_near.c.number).where(
    _IN_SCOPE,
    _NUMBERED,
    texts.c.thread != "",
    _near.c.scope == texts.c.scope,
    _near.c.thread == texts.c.thread,
    _near.c.position.between(texts.c.position - 3, texts.c.position + 3),
)
_DATED = select(texts.c.number).where(
    _IN_SCOPE, texts.c.at.between(bindparam("start"), bindparam("end"))
)
_ROWS = select(texts).where(_IN_SCOPE, _NUMBERED)
_VECTORS = (
    select(texts.c.number, texts.c.vector)
    .where(
        _IN_SCOPE, texts.c.number > bindparam("after"), texts.c.embedder == bindparam("embedder")
    )
    .order_by(texts.c.number)
)


def scopes_of(connection: Connection, users: Sequence[str]) -> list[Row[Any]]:
    return list(connection.execute(_SCOPES, {"users": users}))


def frequencies(connection: Connection, scope: int, terms: Collection[int]) -> dict[int, int]:
    """How many of a scope's texts have each term."""
    found = connection.execute(_FREQUENCIES, {"terms": [scope << 32 | term for term in terms]})
    return {term & 0xFFFFFFFF: count for term, count in found}


def posted(connection: Connection, scope: int, term: int, limit: int) -> Sequence[int]:
    """The numbers of the latest texts that have a term."""
    numbers = connection.scalar(_POSTED, {"term": scope << 32 | term, "most": limit}) or ""
    return list(map(int, numbers.split()))


def neighbours(connection: Connection, scope: int, numbers: Collection[int]) -> Sequence[int]:
    """The numbers of the texts that are within three places of these in their threads."""
    return connection.scalars(_NEIGHBOURS, {"scope": scope, "numbers": list(numbers)}).all()


def dated(
    connection: Connection, scope: int, start: float, end: float, limit: int, *, zoned: bool = False
) -> Sequence[int]:
    """The numbers of the texts from a period. With `zoned`, only of speakers east of UTC."""
    query = _DATED.where(texts.c.offset > 0) if zoned else _DATED
    query = query.order_by(texts.c.at).limit(limit)
    return connection.scalars(query, {"scope": scope, "start": start, "end": end}).all()


def rows(connection: Connection, scope: int, numbers: Collection[int]) -> Sequence[Row[Any]]:
    return connection.execute(_ROWS, {"scope": scope, "numbers": list(numbers)}).all()


def numbers_in(connection: Connection, scope: int, up_to: int) -> Sequence[int]:
    return connection.scalars(
        select(texts.c.number).where(texts.c.scope == scope, texts.c.number <= up_to)
    ).all()


def vectors(
    connection: Connection, scope: int, embedder: str, after: int, limit: int
) -> Sequence[Any]:
    return connection.execute(
        _VECTORS.limit(limit), {"scope": scope, "embedder": embedder, "after": after}
    ).all()


def worded(connection: Connection, scope: int, after: int, limit: int) -> Sequence[Any]:
    """A page of a scope's texts, with the terms under which each is indexed."""
    found = select(*texts.c["number", "text", "terms"]).where(
        texts.c.scope == scope, texts.c.number > after
    )
    return connection.execute(found.order_by(texts.c.number).limit(limit)).all()
