"""Reading and exporting the record of who did what."""

import csv
import io
import math
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select

from batonpass.reading.tables import inert
from batonpass.store import teams
from batonpass.store.tables import actions

COLUMNS = ("at", "actor", "kind", "action", "subject", "detail", "user", "run")


@dataclass(frozen=True)
class Action:
    at: datetime
    actor: str
    kind: str
    action: str
    subject: str
    detail: str
    user: str | None
    run: str | None


@dataclass(frozen=True)
class ActionFilter:
    actor: str = ""  # Matches any part of the actor.
    subject: str = ""  # Matches any part of the subject, or a whole run key or user id.
    kind: str = ""
    since: float = 0
    until: float = math.inf
    team: str | None = None

    def conditions(self) -> list[ColumnElement[bool]]:
        found = []
        if self.since or self.until < math.inf:
            found += [actions.c.at >= self.since, actions.c.at < self.until]
        if self.kind:
            found.append(actions.c.kind == self.kind)
        if self.actor:
            found.append(actions.c.actor.icontains(self.actor, autoescape=True))
        if self.subject:
            is_named = (actions.c.run == self.subject) | (actions.c.user_id == self.subject)
            found.append(is_named | actions.c.subject.icontains(self.subject, autoescape=True))
        if self.team:
            found.append(teams.includes(actions.c.teams, self.team))
        return found


def _action(row: Any) -> Action:
    return Action(
        at=datetime.fromtimestamp(row.at, UTC),
        actor=row.actor,
        kind=row.kind,
        action=row.action,
        subject=row.subject,
        detail=row.detail,
        user=row.user_id,
        run=row.run,
    )


def latest(
    connection: Connection, chosen: ActionFilter, limit: int | None, offset: int = 0
) -> list[Action]:
    query = select(actions).where(*chosen.conditions()).order_by(actions.c.id.desc())
    return list(map(_action, connection.execute(query.limit(limit).offset(offset))))


def count(connection: Connection, chosen: ActionFilter) -> int:
    query = select(func.count()).select_from(actions).where(*chosen.conditions())
    return connection.scalar(query) or 0


def of_run(connection: Connection, key: str, among: Iterable[str]) -> list[Action]:
    query = (
        select(actions)
        .where(actions.c.run == key, actions.c.action.in_(among))
        .order_by(actions.c.id)
    )
    return list(map(_action, connection.execute(query)))


def as_csv(found: Iterable[Action]) -> str:
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    writer.writerow(COLUMNS)
    for action in found:
        cells = vars(action) | {"at": action.at.isoformat(timespec="seconds")}
        writer.writerow(inert(cells[name]) for name in COLUMNS)
    return buffer.getvalue()
