"""What each run has spent on each day and model. It is quick to add up, and it outlasts a prune.

A commit writes none of it. A run's rows are made again whenever its count of events is not the one
that they have.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from sqlalchemy import Connection, delete, func, insert, select, text, update

from batonpass.protocol.outcomes import Usage
from batonpass.store import access, charges
from batonpass.store.accounts import Account
from batonpass.store.database import Database, among, lock
from batonpass.store.tables import AMOUNTS, UNCOUNTED, runs, spending

By = Literal["pipeline", "model", "user", "day"]
_BATCH = 100
_NAMES = {
    "pipeline": spending.c.pipeline,
    "model": spending.c.model,
    "user": spending.c.user_id,
    "day": spending.c.day,
}
_SUMS = [func.coalesce(func.sum(spending.c[name]), 0).label(name) for name in AMOUNTS]


class Counted(NamedTuple):
    run: Any
    rows: list[dict[str, Any]]


def count(connection: Connection, keys: Collection[str]) -> list[Counted]:
    theirs = among(connection, runs.c.key, keys)
    found = connection.execute(
        select(*runs.c["key", "events", "user_id", "pipeline", "audience", "teams"]).where(theirs)
    )
    counted = {run.key: Counted(run, []) for run in found.all()}
    spent = defaultdict[tuple[str, str, str], Usage](Usage)
    for run, charge in charges.of_runs(connection, theirs):
        if charge.model_name or charge.usage.cost:
            day = datetime.fromtimestamp(charge.at, UTC).date().isoformat()
            spent[run.key, day, charge.model_name or charges.UNKNOWN] += charge.usage
    for (key, day, model), used in spent.items():
        row = {
            name: getattr(counted[key].run, name)
            for name in ("user_id", "pipeline", "audience", "teams")
        }
        row |= {"run": key, "day": day, "model": model} | {
            name: getattr(used, name) for name in AMOUNTS
        }
        counted[key].rows.append(row)
    return list(counted.values())


def keep(connection: Connection, counted: Sequence[Counted]) -> None:
    for run, rows in sorted(counted, key=lambda one: (one.run.user_id, one.run.key)):
        lock(connection, "user", run.user_id, shared=True)
        is_not_pruned = runs.c.key == run.key, runs.c.events > 0
        if connection.execute(
            update(runs).where(*is_not_pruned).values(counted=run.events)
        ).rowcount:
            connection.execute(delete(spending).where(spending.c.run == run.key))
            if rows:
                connection.execute(insert(spending), rows)


def uncounted(connection: Connection, before: float, limit: int) -> Sequence[str]:
    """The keys of runs that last changed `before` some time.

    One of 0.2.0 waits until it has an audience.
    """
    ready = runs.c.updated_at + 0 < before, (runs.c.audience + "").is_not(None), runs.c.events > 0
    return connection.scalars(select(runs.c.key).where(text(UNCOUNTED), *ready).limit(limit)).all()


async def catch_up(database: Database, before: float) -> bool:
    """Counts a batch, and returns whether there may be more."""
    if keys := await database.read(uncounted, before, _BATCH):
        await database.write(keep, await database.read(count, keys))
    return len(keys) == _BATCH


def _usage(row: Any) -> Usage:
    return Usage(cost=row.cost, **{name: int(getattr(row, name)) for name in AMOUNTS[1:]})


def dearest_users(
    connection: Connection, account: Account, days: Sequence[str], limit: int
) -> dict[str, Usage]:
    # As an expression, so that SQLite follows the index that is in order of users.
    day = spending.c.day + ""
    query = select(spending.c.user_id, *_SUMS).where(
        day.between(days[0], days[-1]), access.to_run(account, spending)
    )
    query = query.group_by(spending.c.user_id).order_by(
        _SUMS[0].desc(), _SUMS[1].desc(), spending.c.user_id
    )
    return {row.user_id: _usage(row) for row in connection.execute(query.limit(limit))}


def daily(
    connection: Connection,
    account: Account,
    by: By,
    days: Sequence[str],
    only: Collection[str] | None = None,
) -> dict[tuple[str, str], Usage]:
    """By day and name."""
    query = select(spending.c.day, _NAMES[by].label("name"), *_SUMS).group_by(spending.c.day)
    query = query.where(spending.c.day.between(days[0], days[-1]), access.to_run(account, spending))
    if by != "day":
        query = query.group_by(_NAMES[by])
    if only is not None:
        query = query.where(_NAMES[by].in_(only))
    return {(row.day, row.name): _usage(row) for row in connection.execute(query)}
