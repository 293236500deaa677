"""Text that a model is still writing. It is kept only until its step commits."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import Connection, Text, bindparam, cast, delete, func, select, update

from batonpass.store.database import among, upsert
from batonpass.store.erasures import erased_since
from batonpass.store.tables import drafts, events, runs

_RUNS: Any = bindparam("runs", expanding=True)
_OF = select(*drafts.c["run", "visit", "state", "stream", "text"]).where(drafts.c.run.in_(_RUNS))
_EVENT_COUNTS = select(runs.c.key, runs.c.events).where(runs.c.key.in_(_RUNS))
_VERSION = runs.c.key + " " + runs.c.status + cast(runs.c.events, Text)
# Keys and versions in one string, since one row is far quicker to fetch than a thousand.
_VERSIONS = select(func.aggregate_strings(_VERSION, " "))
_LENGTHS = select(drafts.c.run, drafts.c.stream, func.length(drafts.c.text)).order_by(
    drafts.c.run, drafts.c.visit
)
_STOPS = select(events.c.kind, events.c.details).where(
    events.c.run == bindparam("key"),
    events.c.number > bindparam("since"),
    events.c.kind.in_(["stopped", "ended"]),
)
_EXTEND = update(drafts).where(
    drafts.c.run == bindparam("key"), drafts.c.stream == bindparam("own")
)
_TAKE = (
    delete(drafts)
    .where(drafts.c.run == bindparam("key"), drafts.c.visit == bindparam("own"))
    .returning(drafts.c.text)
)
_DROP = delete(drafts).where(
    drafts.c.run == bindparam("key"), drafts.c.visit.not_in(bindparam("kept", expanding=True))
)


class Draft(NamedTuple):
    run: str
    visit: str
    state: str
    stream: str
    text: str


def begin(connection: Connection, draft: Draft, user: str, began: float, since: int) -> None:
    """Stores a new draft, unless its user has been erased or its reply stopped.

    `since` is how many events the run had when the request was set off.
    """
    if erased_since(connection, user, began):
        return
    if not was_stopped(connection, draft.run, draft.visit, since):
        upsert(connection, drafts, draft._asdict() | {"user_id": user})


def extend(connection: Connection, draft: Draft) -> None:
    """Updates a draft's text. An attempt that was given up on finds no row, and writes nothing."""
    connection.execute(_EXTEND, {"key": draft.run, "own": draft.stream, "text": draft.text})


def take(connection: Connection, run: str, visit: str) -> str | None:
    """Deletes a draft, and returns all that any follower can have been sent of it."""
    text: str | None = connection.scalar(_TAKE, {"key": run, "own": visit})
    return text


def was_stopped(connection: Connection, run: str, visit: str, since: int) -> bool:
    """Whether the run has stopped a visit's reply, or has ended, after its first `since` events."""
    # If the job gave no count, a stop might be an earlier timeline's, of a visit with this name.
    if not since:
        return False
    found = connection.execute(_STOPS, {"key": run, "since": since})
    return any(row.kind == "ended" or row.details["visit"] == visit for row in found)


def event_counts(connection: Connection, keys: Collection[str]) -> dict[str, int]:
    return {row.key: row.events for row in connection.execute(_EVENT_COUNTS, {"runs": list(keys)})}


def event_count(connection: Connection, key: str) -> int:
    return event_counts(connection, [key]).get(key, 0)


def keep_only(connection: Connection, run: str, visits: list[str]) -> None:
    connection.execute(_DROP, {"key": run, "kept": visits})


def of(connection: Connection, keys: Collection[str]) -> list[Draft]:
    return [Draft(*row) for row in connection.execute(_OF, {"runs": list(keys)})]


def versions(connection: Connection, keys: Sequence[str]) -> dict[str, str]:
    """For each run, a value that changes whenever a follower has something new to read."""
    joined = connection.scalar(_VERSIONS.where(among(connection, runs.c.key, keys))) or ""
    words = joined.split()
    found = dict(zip(words[::2], words[1::2], strict=True))
    # There are few drafts, so it is quicker to read them all.
    for key, stream, length in connection.execute(_LENGTHS):
        if key in found:
            found[key] += f" {stream} {length}"
    return found
