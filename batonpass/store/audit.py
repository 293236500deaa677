"""The record of who did what to a run, a belief, a user, a hold or an account.

It holds no values and no notes.
"""

import time
from typing import Literal

from sqlalchemy import Connection, insert, select, update

from batonpass.protocol.commits import Change
from batonpass.protocol.events import Decided, Handed, Spoke, Withdrawn
from batonpass.protocol.values import digest
from batonpass.store import teams
from batonpass.store.acting import ACTOR
from batonpass.store.tables import actions, runs

Kind = Literal["run", "belief", "user", "hold", "account"]

RETRIED = "retried"
_ERASED = "(erased)"
_DECIDED = {"approve": "approved", "edit": "edited", "reject": "rejected"}
_HANDED = {"taken_over": "took over", "handed_back": "handed back"}


def _add(
    connection: Connection, kind: Kind, action: str, subject: str, detail: str, **more: object
) -> None:
    row = {
        "at": time.time(),
        "actor": ACTOR.get(),
        "kind": kind,
        "action": action,
        "subject": subject,
        "detail": detail,
    }
    connection.execute(insert(actions), row | more)


def about_run(
    connection: Connection, /, action: str, key: str, detail: str = "", **more: object
) -> None:
    query = select(runs.c.id, runs.c.user_id, runs.c.teams).where(runs.c.key == key)
    run = connection.execute(query).first()
    if run is None:
        return
    whose = {"user_id": run.user_id, "run": key, "teams": run.teams or ""}
    _add(connection, "run", action, run.id, detail, **whose, **more)


def about_user(
    connection: Connection, action: str, user: str, detail: str = "", kind: Kind = "user"
) -> None:
    their_teams = teams.of_user(connection, user)
    _add(connection, kind, action, user, detail, user_id=user, teams=their_teams)


def about_hold(connection: Connection, action: str, entry: str, address: str, user: str) -> None:
    # With no user, no erasure would ever remove the address, so only its digest is kept.
    subject = address if user else entry
    their_teams = teams.of_user(connection, user)
    _add(connection, "hold", action, subject, "", user_id=user or None, teams=their_teams)


def about_account(
    connection: Connection, action: str, name: str, team: str | None, detail: str = ""
) -> None:
    above = teams.lineage(connection, team) if team else []
    _add(connection, "account", action, name, detail, teams=" ".join(map(digest, above)))


def about_changes(connection: Connection, key: str, changes: list[Change]) -> None:
    """Records what people did inside a run.

    That is taken from the run's events, so that a signal or a mail is recorded like a click.
    """
    for change in changes:
        event = change.event
        match event:
            case Decided():
                action = _DECIDED[event.decision]
                about_run(connection, action, key, event.review, actor=event.by, at=change.at)
            case Handed(by=str(by)) if event.kind in _HANDED:
                about_run(connection, _HANDED[event.kind], key, actor=by, at=change.at)
            case Spoke(role="staff"):
                about_run(connection, "wrote in", key, actor=event.author, at=change.at)
            case Withdrawn():
                action = "withdrew a call of"
                about_run(connection, action, key, event.call, actor=event.by, at=change.at)


def forget(connection: Connection, user: str) -> None:
    """Takes a user's name out of the record, which keeps who did what and when.

    A run's id may name its user, so that goes too.
    """
    connection.execute(
        update(actions)
        .where(actions.c.user_id == user)
        .values(user_id=None, subject=_ERASED, detail="")
    )
    connection.execute(
        update(actions)
        .where(actions.c.kind == "user", actions.c.detail == user)
        .values(detail=_ERASED)
    )
