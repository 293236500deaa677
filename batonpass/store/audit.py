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
    }
    connection.execute(insert(actions), row | {"detail": detail} | more)


def about_run(
    connection: Connection, /, action: str, key: str, detail: str = "", **more: object
) -> None:
    if run := connection.execute(
        select(runs.c.id, runs.c.user_id, runs.c.teams).where(runs.c.key == key)
    ).first():
        _add(
            connection,
            "run",
            action,
            run.id,
            detail,
            user_id=run.user_id,
            run=key,
            teams=run.teams or "",
            **more,
        )


def about_user(
    connection: Connection, action: str, user: str, detail: str = "", kind: Kind = "user"
) -> None:
    _add(
        connection, kind, action, user, detail, user_id=user, teams=teams.of_user(connection, user)
    )


def about_hold(connection: Connection, action: str, entry: str, address: str, user: str) -> None:
    """With no user there is nobody whose erasure would take the address away, so only its digest is
    kept.
    """
    subject = address if user else entry
    _add(
        connection,
        "hold",
        action,
        subject,
        "",
        user_id=user or None,
        teams=teams.of_user(connection, user),
    )


def about_account(
    connection: Connection, action: str, name: str, team: str | None, detail: str = ""
) -> None:
    above = teams.lineage(connection, team) if team else []
    _add(connection, "account", action, name, detail, teams=" ".join(map(digest, above)))


def about_changes(connection: Connection, key: str, changes: list[Change]) -> None:
    """What people do inside a run is taken from its events, so that a signal or a mail is recorded
    like a click.
    """
    for change in changes:
        match event := change.event:
            case Decided():
                by, action, detail = event.by, _DECIDED[event.decision], event.review
            case Handed(by=str(by)) if event.kind in _HANDED:
                action, detail = _HANDED[event.kind], ""
            case Spoke(role="staff"):
                by, action, detail = event.author, "wrote in", ""
            case Withdrawn():
                by, action, detail = event.by, "withdrew a call of", event.call
            case _:
                continue
        about_run(connection, action, key, detail, actor=by, at=change.at)


def forget(connection: Connection, user: str) -> None:
    """Who did what, and when, is kept. A run's id may name its user, so that goes too."""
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
