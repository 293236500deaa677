"""Noticing that the database was restored from a copy, whose ledger lacks later effects.

A run that began before that was noticed may have gone further than the database says, so its
effects are in doubt.
"""

import time

from sqlalchemy import Connection, bindparam, select

from batonpass.protocol.checkpoint import OPEN
from batonpass.protocol.jobs import RunRef
from batonpass.store import facts
from batonpass.store.erasures import erased_since
from batonpass.store.tables import runs

_FACT = "restored"
_RESUMED_FACT = "resumed after restore"
_PROGRESS = select(runs.c.events, runs.c.status).where(runs.c.key == bindparam("run"))


def note_restore(connection: Connection) -> None:
    """Puts in doubt every run that has begun by now."""
    facts.put(connection, _FACT, time.time())


def notice(connection: Connection, began: float) -> None:
    """Takes one run that is ahead of the database as a sign that all are."""
    if not _began_before_restore(connection, began):
        note_restore(connection)
        resume(connection)


def resume(connection: Connection) -> None:
    """Notes when work first began again on a restored copy.

    The original may have been at work until then.
    """
    restored = facts.get(connection, _FACT)
    if restored is not None and (facts.get(connection, _RESUMED_FACT) or 0) < restored:
        facts.put(connection, _RESUMED_FACT, time.time())


def may_be_repeat(connection: Connection, due: float) -> bool:
    """Whether the original may have started a run for a schedule's slot or a mail of that time."""
    resumed = facts.get(connection, _RESUMED_FACT)
    return resumed is not None and due <= resumed


def may_lack_effects(connection: Connection, run: RunRef) -> bool:
    return _began_before_restore(connection, run.began) or is_behind(connection, run)


def restored_at(connection: Connection) -> float:
    """The time of the last restore, or -1 if there was none. What began by then is in doubt."""
    return float(facts.get(connection, _FACT) or -1)


def _began_before_restore(connection: Connection, began: float) -> bool:
    return began <= restored_at(connection)


def is_behind(connection: Connection, run: RunRef) -> bool:
    """Whether the database has lost events that it once told the run it had stored."""
    if not run.stored_events:
        return False
    row = connection.execute(_PROGRESS, {"run": run.key}).first()
    if row is None:
        return not erased_since(connection, run.user, run.began)
    was_pruned = row.events == 0 and row.status not in OPEN
    return row.events < run.stored_events and not was_pruned
