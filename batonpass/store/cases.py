"""Cases: outputs that came to a gate or to a person, with what was decided."""

from collections.abc import Mapping, Sequence
from typing import Any

from sqlalchemy import Connection, Row, bindparam, func, select, update

from batonpass.protocol.values import Json
from batonpass.store.database import upsert
from batonpass.store.erasures import require_present
from batonpass.store.tables import cases, gates, reviews

_GATE = select(gates.c.statistics).where(
    gates.c.name == bindparam("name"), gates.c.version == bindparam("version")
)
_DECIDED = (
    select(
        cases.c.id,
        cases.c.decided,
        cases.c.wrong,
        cases.c.label,
        cases.c.text,
        cases.c.embedder,
        cases.c.vector,
    )
    .where(cases.c.gate == bindparam("gate"), cases.c.decided > bindparam("after"))
    .order_by(cases.c.decided.desc())
)
_CORRECTED = (
    select(cases)
    .where(cases.c.user_id == bindparam("user"), cases.c.gate == bindparam("gate"), cases.c.wrong)
    .order_by(cases.c.decided.desc())
)
_ANY_CORRECTED = _CORRECTED.with_only_columns(cases.c.id).order_by(None).limit(1)


def propose(connection: Connection, row: Mapping[str, Any], began: float) -> None:
    """Stores a case, which counts for nothing until its step commits or its review opens."""
    require_present(connection, row["user_id"], began)
    upsert(connection, cases, row, overwrite=False)


def get(connection: Connection, id: str) -> Row[Any] | None:
    return connection.execute(select(cases).where(cases.c.id == id)).first()


def change(connection: Connection, id: str, /, **columns: Any) -> None:
    connection.execute(update(cases).where(cases.c.id == id).values(columns))


def gate_statistics(connection: Connection, name: str, version: str) -> Json:
    return connection.scalar(_GATE, {"name": name, "version": version})


def save_gate_statistics(
    connection: Connection, name: str, version: str, data: Json, at: float
) -> None:
    upsert(connection, gates, {"name": name, "version": version, "statistics": data, "at": at})


def current_gates(connection: Connection) -> list[Row[Any]]:
    """The version of each gate that was used last."""
    rows = connection.execute(select(gates).order_by(gates.c.name, gates.c.at))
    latest = {row.name: row for row in rows}
    return list(latest.values())


def decided(connection: Connection, gate: str, after: int, limit: int) -> Sequence[Any]:
    """A gate's latest cases whose `decided` number is above `after`, oldest first."""
    return connection.execute(_DECIDED.limit(limit), {"gate": gate, "after": after}).all()[::-1]


def corrected(
    connection: Connection, user: str, gate: str, limit: int, as_of: float | None = None
) -> Sequence[Any]:
    """A user's cases that a person found wrong, newest first.

    For `as_of`, a case whose review has been pruned counts as decided when it arose.
    """
    query = _CORRECTED
    if as_of is not None:
        query = query.outerjoin(reviews, reviews.c.id == cases.c.review)
        query = query.where(func.coalesce(reviews.c.decided_at, cases.c.at) <= as_of)
    return connection.execute(query.limit(limit), {"user": user, "gate": gate}).all()


def has_corrected(connection: Connection, user: str, gate: str) -> bool:
    return connection.scalar(_ANY_CORRECTED, {"user": user, "gate": gate}) is not None


def labelled(connection: Connection, gate: str, limit: int) -> Sequence[Any]:
    """A gate's latest decided cases that have their inputs, oldest first."""
    query = select(cases).where(
        cases.c.gate == gate, cases.c.decided.is_not(None), cases.c.inputs.is_not(None)
    )
    return connection.execute(query.order_by(cases.c.decided.desc()).limit(limit)).all()[::-1]


def keep_vectors(connection: Connection, embedder: str, vectors: Mapping[str, bytes]) -> None:
    for id, vector in vectors.items():
        change(connection, id, embedder=embedder, vector=vector)
