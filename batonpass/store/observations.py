"""Observations, which are only ever added, and the log of who read a sensitive key."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from unicodedata import normalize
from uuid import uuid4

from sqlalchemy import Connection, Row, bindparam, false, insert, select, update

from batonpass.protocol.keys import Schema
from batonpass.protocol.values import digest
from batonpass.store import facts
from batonpass.store.database import among, lock, upsert, upsert_all
from batonpass.store.tables import observations, profiles, reads

COLUMNS: tuple[str, ...] = (
    "id",
    "key",
    "value",
    "kind",
    "confidence",
    "firm",
    "at",
    "source",
    "context",
    "quote",
    "only_run",
    "voice",
    "wish",
    "where",
    "expires",
    "fact",
)
MAX_DEPTH = 10
SCHEMA_FACT = "schema"
# The `only_run` of a former team's sensitive value, which is kept only so that it stays masked.
MASK_ONLY = "no run"
ALL_KEYS = "*"  # Among a profile's stamps, the one from when it began.
_LATEST = ""  # The stamp of a profile's last change, which workers of the previous release read.
_CERTAIN = 1e-7  # Confidences are given to six places.

_PROFILE = select(profiles).where(profiles.c.user_id == bindparam("user"))
_OF = select(*(observations.c[name] for name in COLUMNS)).where(
    observations.c.user_id == bindparam("user")
)
_UNSPENT = _OF.where(observations.c.spent == false())
_CHANGE = update(observations).where(
    observations.c.user_id == bindparam("user"), observations.c.id == bindparam("one")
)


def add(connection: Connection, user: str, rows: Iterable[Mapping[str, Any]]) -> None:
    """Adds observations. One whose id is there already is left as it was."""
    lock(connection, "profile", user)
    new = [{**row, "user_id": user, "claim": _claim(row)} for row in rows]
    upsert_all(connection, observations, new, overwrite=False)
    for claim in {row["claim"] for row in new}:
        query = _UNSPENT.where(observations.c.claim == claim)
        alike = connection.execute(query, {"user": user}).all()
        spent = [{"user": user, "one": id, "spent": True} for id in _spent(alike)]
        if spent:
            connection.execute(_CHANGE, spent)
    before = profile(connection, user)
    stamp = uuid4().hex
    stamps = before.stamps if before and before.stamps else {ALL_KEYS: stamp}
    stamps[_LATEST] = stamp
    for row in new:
        stamps[row["key"]] = stamp
    upsert(connection, profiles, {"user_id": user, "stamp": stamp, "stamps": stamps})


def _claim(row: Mapping[Any, Any]) -> str:
    """A digest of what an observation says, without its evidence and its time."""
    names = ["key", "value", "kind", "firm", "only_run", "voice", "wish", "where", "expires"]
    if row.get("fact"):  # Only then, so that the claims of earlier releases still match.
        names.append("fact")
    return digest([row.get(name) for name in names])


def _spent(alike: Sequence[Any]) -> Iterator[str]:
    """The ids of the observations of one claim that add nothing to newer ones.

    Those are repeats, and all that came before enough evidence to be certain. The newest are kept,
    because a withdrawal, even one that arrives late, takes only what is older than itself.
    """
    doubt = 1.0
    strongest: dict[object, float] = {}
    counted: set[object] = set()
    for row in sorted(alike, key=lambda row: (row.at, row.id), reverse=True):
        origin = (row.source, row.context, row.confidence)
        said = row.quote or origin
        if doubt < _CERTAIN or strongest.get(said, -1) >= row.confidence:
            yield row.id
            continue
        strongest[said] = row.confidence
        gist = _letters_and_digits(row.quote) or origin
        if gist not in counted:
            doubt *= 1 - row.confidence
            counted.add(gist)


def _letters_and_digits(text: str) -> str:
    return "".join(filter(str.isalnum, normalize("NFKC", text).casefold()))


def profile(connection: Connection, user: str) -> Row[Any] | None:
    return connection.execute(_PROFILE, {"user": user}).first()


def lineage(connection: Connection, user: str) -> list[Row[Any]]:
    """The profiles of a user and of those that they belong to, nearest first."""
    found: list[Row[Any]] = []
    name = user
    while name and len(found) <= MAX_DEPTH:
        row = profile(connection, name)
        if row is None:
            break
        found.append(row)
        name = row.parent
    return found


def stored_schema(connection: Connection) -> Schema:
    return Schema(keys=facts.get(connection, SCHEMA_FACT) or {})


def with_sensitive(connection: Connection, users: list[str]) -> list[str]:
    """Which of these users, or their teams, have ever had a value for a sensitive key."""
    sensitive = stored_schema(connection).sensitive
    owner = profiles.c.user_id.label("owner")
    above = select(profiles.c.user_id, owner, profiles.c.parent).where(
        among(connection, profiles.c.user_id, users)
    )
    chain = above.cte(recursive=True)
    chain = chain.union_all(
        select(chain.c.user_id, owner, profiles.c.parent).where(owner == chain.c.parent)
    )
    has_value = select(observations.c.id).where(
        observations.c.user_id == chain.c.owner, observations.c.key.in_(sensitive)
    )
    return list(connection.scalars(select(chain.c.user_id).where(has_value.exists()).distinct()))


def of(
    connection: Connection, user: str, keys: list[str] | None = None, *, spent: bool = False
) -> list[Row[Any]]:
    """A user's observations of some keys, or of all. `spent` includes those that are spent."""
    query = _OF if spent else _UNSPENT
    if keys is not None:
        query = query.where(observations.c.key.in_(keys))
    return list(connection.execute(query, {"user": user}))


def vectors(connection: Connection, user: str, key: str) -> list[Row[Any]]:
    columns = observations.c["id", "value", "embedder", "vector"]
    query = _UNSPENT.with_only_columns(*columns).where(observations.c.key == key)
    return list(connection.execute(query, {"user": user}))


def keep_vectors(
    connection: Connection, user: str, embedder: str, vectors: Mapping[str, bytes]
) -> None:
    rows = [
        {"user": user, "one": id, "embedder": embedder, "vector": vector}
        for id, vector in vectors.items()
    ]
    connection.execute(_CHANGE, rows)


def log_reads(
    connection: Connection, user: str, keys: Iterable[str], reader: str, run: str | None
) -> None:
    if profile(connection, user):  # Otherwise the user has just been erased.
        rows = [
            {"user_id": user, "key": key, "reader": reader, "run": run, "at": time.time()}
            for key in keys
        ]
        connection.execute(insert(reads), rows)


def reads_of(connection: Connection, user: str, key: str, limit: int) -> list[Row[Any]]:
    query = select(reads).where(reads.c.user_id == user, reads.c.key == key)
    return list(connection.execute(query.order_by(reads.c.id.desc()).limit(limit)))
