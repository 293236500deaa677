"""Writing texts, with the keyword index that is kept in the same transaction."""

import time
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import numpy as np
from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    bindparam,
    delete,
    func,
    insert,
    select,
    update,
)

from batonpass.protocol.values import MAX_NAME, digest
from batonpass.store import teams
from batonpass.store.database import lock
from batonpass.store.tables import postings, removals, scopes, texts

TEAM = ""  # The owner of the documents that are searched for everybody.
EPISODE = "episode"  # A kind of text, which is named after its run.
_SPEAKERS = 500
_SCOPE = select(scopes).where(scopes.c.user_id == bindparam("user"))
_CHANGE = update(scopes).where(scopes.c.id == bindparam("scope"))
_LAST_IN_THREAD = select(func.max(texts.c.position)).where(
    texts.c.scope == bindparam("scope"), texts.c.thread == bindparam("thread")
)
_POSTING = delete(postings).where(
    postings.c.term == bindparam("t"), postings.c.number == bindparam("n")
)
_SLICE = 5000  # Of a list of values in one statement.


@dataclass(frozen=True)
class Text:
    name: str
    kind: str
    text: str
    terms: bytes  # Unsigned 32-bit hashes.
    vector: bytes
    at: float
    thread: str = ""
    speaker: str | None = None
    expires: float | None = None
    offset: int | None = None
    run: str | None = None


def shared_by(team: str) -> str:
    """The owner of the documents that a team shares with its members.

    It is too long to be any user's name.
    """
    return digest(team).rjust(MAX_NAME + 1, "-")


def scope_of(connection: Connection, user: str) -> Row[Any] | None:
    return connection.execute(_SCOPE, {"user": user}).first()


def locked_scope(connection: Connection, user: str) -> Row[Any] | None:
    """Under this lock numbers are given out in the order of commit, so the index can follow them by
    a mark.
    """
    lock(connection, "scope", user)
    return scope_of(connection, user)


def _terms(scope: int, terms: bytes) -> list[int]:
    return [scope << 32 | term for term in set(np.frombuffer(terms, np.uint32).tolist())]


def put(connection: Connection, user: str, embedder: str, new: Sequence[Text]) -> None:
    """A text replaces any of its name, and takes that one's place in its thread."""
    if (scope := locked_scope(connection, user)) is None:
        empty = dict.fromkeys(("size", "length", "last", "indexed"), 0)
        connection.execute(
            insert(scopes),
            empty | {"user_id": user, "stamp": uuid4().hex, "embedder": "", "speakers": []},
        )
    places: dict[tuple[str, str], int] = {}
    for start in range(0, len(new) if scope else 0, _SLICE):
        names = [text.name for text in new[start : start + _SLICE]]
        places |= {
            (row.name, row.thread): row.position
            for row in remove(connection, user, texts.c.name.in_(names))
        }
    scope = scope_of(connection, user)
    assert scope is not None
    ends = {
        thread: connection.scalar(_LAST_IN_THREAD, {"scope": scope.id, "thread": thread}) or 0
        for thread in {text.thread for text in new}
    }
    rows, posted = [], []
    for number, text in enumerate(new, scope.last + 1):
        position = places.get((text.name, text.thread), ends[text.thread] + 1)
        ends[text.thread] = max(ends[text.thread], position)
        rows.append(
            vars(text)
            | {"scope": scope.id, "number": number, "user_id": user, "position": position}
        )
        rows[-1]["embedder"] = embedder
        posted += [{"term": term, "number": number} for term in _terms(scope.id, text.terms)]
    connection.execute(insert(texts), rows)
    if posted:
        connection.execute(insert(postings), posted)
    speakers = dict.fromkeys([*scope.speakers, *filter(None, (text.speaker for text in new))])
    changes = {
        "size": scope.size + len(new),
        "length": scope.length + sum(len(text.terms) // 4 for text in new),
        "last": scope.last + len(new),
        "embedder": embedder if scope.embedder == embedder or not scope.size else "",
        "speakers": list(speakers)[-_SPEAKERS:],
    }
    connection.execute(_CHANGE, {"scope": scope.id} | changes)


def remove(connection: Connection, user: str, *conditions: ColumnElement[bool]) -> list[Row[Any]]:
    if (scope := locked_scope(connection, user)) is None:
        return []
    kept = (texts.c[name] for name in ("number", "name", "thread", "position", "terms"))
    gone = list(
        connection.execute(
            delete(texts).where(texts.c.scope == scope.id, *conditions).returning(*kept)
        )
    )
    if posted := [
        {"t": term, "n": row.number} for row in gone for term in _terms(scope.id, row.terms)
    ]:
        connection.execute(_POSTING, posted)
    if gone:
        if indexed := [
            {"scope": scope.id, "number": row.number} for row in gone if scope.collection
        ]:
            connection.execute(insert(removals), indexed)
        length = scope.length - sum(len(row.terms) // 4 for row in gone)
        connection.execute(
            _CHANGE,
            {
                "scope": scope.id,
                "size": scope.size - len(gone),
                "length": length,
                "stamp": uuid4().hex,
            },
        )
    return gone


def replace_terms(
    connection: Connection, user: str, scope_id: int, new: Mapping[int, bytes]
) -> None:
    """Of those among some texts that are still there."""
    if (scope := locked_scope(connection, user)) is None or scope.id != scope_id:
        return
    mine, length = texts.c.scope == scope.id, scope.length
    for row in connection.execute(
        select(texts.c.number, texts.c.terms).where(mine, texts.c.number.in_(new))
    ).all():
        was, now = set(_terms(scope.id, row.terms)), set(_terms(scope.id, new[row.number]))
        if gone := [{"t": term, "n": row.number} for term in was - now]:
            connection.execute(_POSTING, gone)
        if added := [{"term": term, "number": row.number} for term in now - was]:
            connection.execute(insert(postings), added)
        connection.execute(
            update(texts).where(mine, texts.c.number == row.number).values(terms=new[row.number])
        )
        length += (len(new[row.number]) - len(row.terms)) // 4
    connection.execute(_CHANGE, {"scope": scope.id, "length": length})


def remove_expired(connection: Connection, now: float) -> None:
    for user in expiring(connection, now):
        remove(connection, user, texts.c.expires <= now)


def expiring(connection: Connection, now: float) -> list[str]:
    return sorted(set(connection.scalars(select(texts.c.user_id).where(texts.c.expires <= now))))


def owners_for(connection: Connection, user: str, run: str | None = None) -> list[str]:
    """Whose texts are searched for a user."""
    return [user, *map(shared_by, teams.sharing_with(connection, user, run)), TEAM]


def present(
    connection: Connection, user: str, names: Sequence[str], closed: Collection[str] = ()
) -> dict[str, str]:
    """Those of some texts that a user can still be shown, by name, unless they come from a `closed`
    run.
    """
    if not names:
        return {}
    mine = select(scopes.c.id).where(scopes.c.user_id.in_(owners_for(connection, user)))
    found = select(*texts.c["name", "text", "kind", "run"]).where(
        texts.c.scope.in_(mine), texts.c.name.in_(names)
    )
    found = found.where(texts.c.expires.is_(None) | (texts.c.expires > time.time()))
    by_name = defaultdict[str, list[str]](list)  # Two owners may each have a document of one name.
    for row in connection.execute(found.order_by(texts.c.scope)):
        if run_of(row) not in closed:
            by_name[row.name].append(row.text)
    return {name: "\n\n".join(alike) for name, alike in by_name.items()}


def run_of(text: Row[Any]) -> str | None:
    """The run that a text comes from, if it comes from one."""
    run: str | None = text.name.removeprefix(f"{EPISODE}-") if text.kind == EPISODE else text.run
    return run
