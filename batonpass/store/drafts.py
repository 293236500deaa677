"""Text that a model is still writing. It is kept only until its step commits."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, bindparam, delete, select, update

from batonpass.store.database import upsert
from batonpass.store.erasures import erased_since
from batonpass.store.tables import drafts, runs

_RUNS: Any = bindparam("runs", expanding=True)
_OF = select(*(drafts.c[name] for name in ("run", "visit", "state", "stream", "text"))).where(drafts.c.run.in_(_RUNS))
_PROGRESS = select(runs.c.key, runs.c.events, runs.c.status).where(runs.c.key.in_(_RUNS))
_EXTEND = update(drafts).where(drafts.c.run == bindparam("key"), drafts.c.stream == bindparam("own"))
_DROP = delete(drafts).where(drafts.c.run == bindparam("key"), drafts.c.visit.not_in(bindparam("kept", expanding=True)))


class Draft(NamedTuple):
    run: str
    visit: str
    state: str
    stream: str
    text: str


def begin(connection: Connection, draft: Draft, user: str, began: float) -> None:
    if not erased_since(connection, user, began):
        upsert(connection, drafts, draft._asdict() | {"user_id": user})


def extend(connection: Connection, draft: Draft) -> None:
    """An attempt that has been given up on finds no row, and so writes nothing."""
    connection.execute(_EXTEND, {"key": draft.run, "own": draft.stream, "text": draft.text})


def keep_only(connection: Connection, run: str, visits: list[str]) -> None:
    connection.execute(_DROP, {"key": run, "kept": visits})


def of(connection: Connection, keys: Collection[str]) -> list[Draft]:
    return [Draft(*row) for row in connection.execute(_OF, {"runs": list(keys)})]


def marks(connection: Connection, keys: Sequence[str]) -> dict[str, Any]:
    """For each run, a value that changes whenever a follower has something new to read."""
    found: dict[str, Any] = {key: list(rest) for key, *rest in connection.execute(_PROGRESS, {"runs": keys})}
    for draft in sorted(of(connection, keys)):
        found.get(draft.run, []).append((draft.stream, len(draft.text)))
    return found
