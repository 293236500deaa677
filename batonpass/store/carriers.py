"""Carriers: the workflows that call a `Remote` or an ordinary workflow for a run.

A carrier is `sent` with its claim, has `begun` once it has seen that the call is still wanted, has
`ended` with the call, and is `read` when its run has taken that ending. The row then stays only so
that erasure can find the workflow.
"""

import time
from collections.abc import Collection
from dataclasses import asdict
from typing import Any

from sqlalchemy import Connection, Row, bindparam, insert, select, update

from batonpass.protocol.carrying import NOT_MADE
from batonpass.protocol.checkpoint import OPEN
from batonpass.protocol.jobs import RunRef
from batonpass.protocol.outcomes import Failed, failed
from batonpass.protocol.results import Kept, from_stored, to_stored
from batonpass.store import family, ledger, restores
from batonpass.store.database import lock
from batonpass.store.erasures import purge_later, require_present
from batonpass.store.ledger import Claim
from batonpass.store.tables import carriers, runs

UNDER_WAY = ("sent", "begun")
_UNDER_WAY = select(carriers).where(
    carriers.c.run.in_(bindparam("runs", expanding=True)), carriers.c.status.in_(UNDER_WAY)
)
_LOST = failed("worker_lost", "The workflow that was making the call was stopped.", "attempt")


def add(
    connection: Connection, id: str, run: RunRef, visit: str, call: str, claim: Claim | None
) -> None:
    require_present(connection, run.user, run.began)
    row = {
        "id": id,
        "user_id": run.user,
        "run": run.key,
        "visit": visit,
        "call": call,
        "status": "sent",
        "at": time.time(),
        "claim": asdict(claim) if claim else None,
    }
    connection.execute(insert(carriers), row)


def get(connection: Connection, id: str) -> Row[Any] | None:
    return connection.execute(select(carriers).where(carriers.c.id == id)).first()


def unread(connection: Connection, run: str, call: str) -> str | None:
    """The id of a call's oldest carrier whose ending the run has not read."""
    theirs = carriers.c.run == run, carriers.c.call == call, carriers.c.status != "read"
    id: str | None = connection.scalar(select(carriers.c.id).where(*theirs).order_by(carriers.c.at))
    return id


def under_way(
    connection: Connection, runs: Collection[str], visits: Collection[str] | None = None
) -> list[Row[Any]]:
    rows = connection.execute(_UNDER_WAY, {"runs": list(runs)})
    return [row for row in rows if visits is None or row.visit in visits]


def unwanted(connection: Connection, task_queue: str) -> list[Row[Any]]:
    """The carriers that are under way and should be stopped.

    Either the run has ended for good, or the database is a restored copy whose original may have
    seen the call through.
    """
    has_ended = runs.c.status.not_in(OPEN) & runs.c.cause.is_(None)
    predates_restore = carriers.c.at <= restores.restored_at(connection)
    query = (
        select(carriers)
        .join(runs, runs.c.key == carriers.c.run)
        .where(carriers.c.status.in_(UNDER_WAY), runs.c.task_queue == task_queue)
        .where(has_ended | predates_restore)
    )
    return list(connection.execute(query))


def _locked(connection: Connection, id: str) -> Row[Any] | None:
    """A carrier's row, locked. Its user cannot be erased until the transaction ends."""
    if row := get(connection, id):
        lock(connection, "user", row.user_id, shared=True)
        lock(connection, "carrier", id)
    return get(connection, id)


def _change(connection: Connection, id: str, **columns: Any) -> None:
    connection.execute(update(carriers).where(carriers.c.id == id).values(columns))


def begin(connection: Connection, id: str, execution: str, *, is_cancelled: bool) -> bool:
    """Whether the carrier may make its call. `is_cancelled` is what Temporal says of the run."""
    row = _locked(connection, id)
    if row is None:  # The run's user has been erased.
        purge_later(connection, [execution])
        return False
    _change(connection, id, execution=execution)
    if row.status not in UNDER_WAY:
        return False
    if (
        is_cancelled
        or family.is_called_off(connection, row.run)
        or row.at <= restores.restored_at(connection)
    ):
        end(connection, id, NOT_MADE)
        return False
    _change(connection, id, status="begun")
    return True


def end(connection: Connection, id: str, ending: Kept | Failed) -> None:
    """Records how a call ended, here and in the ledger. Only the first ending counts."""
    row = _locked(connection, id)
    if row is None or row.status not in UNDER_WAY:
        return
    if isinstance(ending, Failed):
        stored = {"failure": ending.data()}
    else:
        stored = {"result": to_stored(ending)}
    _change(connection, id, status="ended", ending=stored, claim=None)
    if row.claim is None:
        return
    claim = Claim(**row.claim)
    if not isinstance(ending, Failed):
        ledger.finish(connection, claim, ending)
    elif ending.in_doubt:
        ledger.abandon(connection, claim, time.time() + ledger.SETTLE_SECONDS)
    else:
        ledger.release(connection, claim)


def withdraw(connection: Connection, id: str) -> bool:
    """Ends a call as not made, unless its carrier has begun. Returns whether that was in time."""
    row = _locked(connection, id)
    if row is None or row.status != "sent":
        return False
    end(connection, id, NOT_MADE)
    return True


def write_off(connection: Connection, id: str, *, may_have_acted: bool) -> None:
    """Ends the call of a carrier that has stopped running, and so will report nothing."""
    if get(connection, id) is None:
        ledger.abandon_all(connection, id)
    elif not withdraw(connection, id):
        ending = _LOST.model_copy(update={"in_doubt": True}) if may_have_acted else NOT_MADE
        end(connection, id, ending)


def read(connection: Connection, id: str) -> Kept | Failed | None:
    """Takes a carrier's ending, which can be read only once.

    If the reader is then lost, the ledger still has what matters.
    """
    row = _locked(connection, id)
    if row is None or row.status != "ended":
        return None
    _change(connection, id, status="read", ending=None)
    if "failure" in row.ending:
        return Failed(**row.ending["failure"])
    return from_stored(row.ending["result"])
