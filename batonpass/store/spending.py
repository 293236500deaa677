"""What each run has spent on each day and model. It is quick to add up, and it outlasts a prune.

A commit writes none of it. A run's rows are made again whenever its count of events differs from
`runs.counted`, the count that they were made from.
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
    """Works out the rows of `spending` for some runs."""
    theirs = among(connection, runs.c.key, keys)
    columns = runs.c["key", "events", "user_id", "pipeline", "audience", "teams"]
    found = connection.execute(select(*columns).where(theirs)).all()
    counted = {run.key: Counted(run, []) for run in found}
    spent = defaultdict[tuple[str, str, str], Usage](Usage)
    for run, charge in charges.of_runs(connection, theirs):
        if charge.model_name or charge.usage.cost:
            day = datetime.fromtimestamp(charge.at, UTC).date().isoformat()
            spent[run.key, day, charge.model_name or charges.UNKNOWN] += charge.usage
    for (key, day, model), used in spent.items():
        run, rows = counted[key]
        rows.append(_row(run, day, model, used))
    return list(counted.values())


def _row(run: Any, day: str, model: str, used: Usage) -> dict[str, Any]:
    return {
        "user_id": run.user_id,
        "pipeline": run.pipeline,
        "audience": run.audience,
        "teams": run.teams,
        "run": run.key,
        "day": day,
        "model": model,
        **{name: getattr(used, name) for name in AMOUNTS},
    }


def keep(connection: Connection, counted: Sequence[Counted]) -> None:
    """Replaces the rows of the runs that were counted, unless they are pruned or gone by now."""
    for run, rows in sorted(counted, key=lambda one: (one.run.user_id, one.run.key)):
        lock(connection, "user", run.user_id, shared=True)
        unless_pruned = update(runs).where(runs.c.key == run.key, runs.c.events > 0)
        updated = connection.execute(unless_pruned.values(counted=run.events))
        if updated.rowcount:
            connection.execute(delete(spending).where(spending.c.run == run.key))
            if rows:
                connection.execute(insert(spending), rows)


def uncounted(connection: Connection, before: float, limit: int) -> Sequence[str]:
    """The keys of runs that need counting, and last changed `before` some time.

    A run of release 0.2.0 waits until it has an audience.
    """
    # Adding 0 or "" keeps the database off a column's index, so it uses that of uncounted runs.
    query = select(runs.c.key).where(
        text(UNCOUNTED),
        runs.c.updated_at + 0 < before,
        (runs.c.audience + "").is_not(None),
        runs.c.events > 0,
    )
    return connection.scalars(query.limit(limit)).all()


async def catch_up(database: Database, before: float) -> bool:
    """Counts a batch, and returns whether there may be more."""
    if keys := await database.read(uncounted, before, _BATCH):
        counted = await database.read(count, keys)
        await database.write(keep, counted)
    return len(keys) == _BATCH


def _usage(row: Any) -> Usage:
    return Usage(cost=row.cost, **{name: int(getattr(row, name)) for name in AMOUNTS[1:]})


def dearest_users(
    connection: Connection, account: Account, days: Sequence[str], limit: int
) -> dict[str, Usage]:
    # Adding "" keeps SQLite off the day's index, so that it follows the one in order of users.
    day = spending.c.day + ""
    cost, input_tokens = _SUMS[:2]
    query = (
        select(spending.c.user_id, *_SUMS)
        .where(day.between(days[0], days[-1]), access.to_run(account, spending))
        .group_by(spending.c.user_id)
        .order_by(cost.desc(), input_tokens.desc(), spending.c.user_id)
    )
    return {row.user_id: _usage(row) for row in connection.execute(query.limit(limit))}


def daily(
    connection: Connection,
    account: Account,
    by: By,
    days: Sequence[str],
    only: Collection[str] | None = None,
) -> dict[tuple[str, str], Usage]:
    """What was spent, by day and by the name of each pipeline, model or user."""
    query = select(spending.c.day, _NAMES[by].label("name"), *_SUMS).group_by(spending.c.day)
    query = query.where(spending.c.day.between(days[0], days[-1]), access.to_run(account, spending))
    if by != "day":
        query = query.group_by(_NAMES[by])
    if only is not None:
        query = query.where(_NAMES[by].in_(only))
    return {(row.day, row.name): _usage(row) for row in connection.execute(query)}
