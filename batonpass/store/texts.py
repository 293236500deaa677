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
_SPEAKERS = 500  # The most that a scope remembers.
_TERM_BYTES = 4
_SCOPE = select(scopes).where(scopes.c.user_id == bindparam("user"))
_CHANGE = update(scopes).where(scopes.c.id == bindparam("scope"))
_LAST_IN_THREAD = select(func.max(texts.c.position)).where(
    texts.c.scope == bindparam("scope"), texts.c.thread == bindparam("thread")
)
_DELETE_POSTING = delete(postings).where(
    postings.c.term == bindparam("t"), postings.c.number == bindparam("n")
)
_SLICE = 5000  # The most values to list in one statement.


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
    """A user's scope, locked.

    Under this lock, texts are numbered in the order of commit, so the index need only remember the
    last number that it has.
    """
    lock(connection, "scope", user)
    return scope_of(connection, user)


def _terms(scope: int, terms: bytes) -> list[int]:
    """A text's distinct terms as `postings` has them, with the scope in the high 32 bits."""
    return [scope << 32 | term for term in set(np.frombuffer(terms, np.uint32).tolist())]


def put(connection: Connection, user: str, embedder: str, new: Sequence[Text]) -> None:
    """Stores texts. Each replaces any of its name, and takes that one's place in its thread."""
    if locked_scope(connection, user) is None:
        _create_scope(connection, user)
        places = {}
    else:
        places = _remove_replaced(connection, user, new)
    scope = scope_of(connection, user)
    assert scope is not None
    ends = {}
    for thread in {text.thread for text in new}:
        last = connection.scalar(_LAST_IN_THREAD, {"scope": scope.id, "thread": thread})
        ends[thread] = last or 0
    rows = []
    posted = []
    for number, text in enumerate(new, scope.last + 1):
        position = places.get((text.name, text.thread), ends[text.thread] + 1)
        ends[text.thread] = max(ends[text.thread], position)
        row = vars(text) | {
            "scope": scope.id,
            "number": number,
            "user_id": user,
            "position": position,
            "embedder": embedder,
        }
        rows.append(row)
        posted += [{"term": term, "number": number} for term in _terms(scope.id, text.terms)]
    connection.execute(insert(texts), rows)
    if posted:
        connection.execute(insert(postings), posted)
    _count_in_scope(connection, scope, embedder, new)


def _create_scope(connection: Connection, user: str) -> None:
    row = {
        "user_id": user,
        "stamp": uuid4().hex,
        "size": 0,
        "length": 0,
        "last": 0,
        "indexed": 0,
        "embedder": "",
        "speakers": [],
    }
    connection.execute(insert(scopes), row)


def _remove_replaced(
    connection: Connection, user: str, new: Sequence[Text]
) -> dict[tuple[str, str], int]:
    """Removes the texts that `new` replaces, and returns their positions by name and thread."""
    places = {}
    for start in range(0, len(new), _SLICE):
        names = [text.name for text in new[start : start + _SLICE]]
        for row in remove(connection, user, texts.c.name.in_(names)):
            places[row.name, row.thread] = row.position
    return places


def _count_in_scope(
    connection: Connection, scope: Row[Any], embedder: str, new: Sequence[Text]
) -> None:
    new_speakers = [text.speaker for text in new if text.speaker]
    speakers = list(dict.fromkeys([*scope.speakers, *new_speakers]))
    has_one_embedder = scope.embedder == embedder or not scope.size
    changes = {
        "size": scope.size + len(new),
        "length": scope.length + sum(len(text.terms) // _TERM_BYTES for text in new),
        "last": scope.last + len(new),
        "embedder": embedder if has_one_embedder else "",
        "speakers": speakers[-_SPEAKERS:],
    }
    connection.execute(_CHANGE, {"scope": scope.id} | changes)


def remove(connection: Connection, user: str, *conditions: ColumnElement[bool]) -> list[Row[Any]]:
    """Removes a user's texts that meet some conditions, and returns them."""
    scope = locked_scope(connection, user)
    if scope is None:
        return []
    columns = texts.c["number", "name", "thread", "position", "terms"]
    statement = delete(texts).where(texts.c.scope == scope.id, *conditions).returning(*columns)
    gone = list(connection.execute(statement))
    if not gone:
        return []
    posted = []
    for row in gone:
        posted += [{"t": term, "n": row.number} for term in _terms(scope.id, row.terms)]
    if posted:
        connection.execute(_DELETE_POSTING, posted)
    if scope.collection:
        indexed = [{"scope": scope.id, "number": row.number} for row in gone]
        connection.execute(insert(removals), indexed)
    changes = {
        "size": scope.size - len(gone),
        "length": scope.length - sum(len(row.terms) // _TERM_BYTES for row in gone),
        "stamp": uuid4().hex,
    }
    connection.execute(_CHANGE, {"scope": scope.id} | changes)
    return gone


def replace_terms(
    connection: Connection, user: str, scope_id: int, new: Mapping[int, bytes]
) -> None:
    """Replaces the terms of some texts, by their numbers. A text that is gone is skipped."""
    scope = locked_scope(connection, user)
    if scope is None or scope.id != scope_id:
        return
    in_scope = texts.c.scope == scope.id
    length = scope.length
    query = select(texts.c.number, texts.c.terms).where(in_scope, texts.c.number.in_(new))
    for number, old_terms in connection.execute(query).all():
        new_terms = new[number]
        before = set(_terms(scope.id, old_terms))
        after = set(_terms(scope.id, new_terms))
        gone = [{"t": term, "n": number} for term in before - after]
        if gone:
            connection.execute(_DELETE_POSTING, gone)
        added = [{"term": term, "number": number} for term in after - before]
        if added:
            connection.execute(insert(postings), added)
        connection.execute(
            update(texts).where(in_scope, texts.c.number == number).values(terms=new_terms)
        )
        length += (len(new_terms) - len(old_terms)) // _TERM_BYTES
    connection.execute(_CHANGE, {"scope": scope.id, "length": length})


def remove_expired(connection: Connection, now: float) -> None:
    for user in expiring(connection, now):
        remove(connection, user, texts.c.expires <= now)


def expiring(connection: Connection, now: float) -> list[str]:
    """The users who have texts that have expired."""
    return sorted(set(connection.scalars(select(texts.c.user_id).where(texts.c.expires <= now))))


def owners_for(connection: Connection, user: str, run: str | None = None) -> list[str]:
    """Whose texts are searched for a user."""
    return [user, *map(shared_by, teams.sharing_with(connection, user, run)), TEAM]


def present(
    connection: Connection, user: str, names: Sequence[str], closed: Collection[str] = ()
) -> dict[str, str]:
    """The named texts that a user can still be shown, by name, except those from `closed` runs."""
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
