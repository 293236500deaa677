"""What runs have used and cost."""

import asyncio
import math
from collections import defaultdict
from collections.abc import Callable
from datetime import UTC, date, datetime, timedelta
from typing import NamedTuple

from fastapi import APIRouter, HTTPException, Response
from markupsafe import Markup

from batonpass.console.days import day_in
from batonpass.console.session import Session, SignedIn
from batonpass.insight import charts
from batonpass.protocol.outcomes import NO_USAGE, Usage
from batonpass.store import spending

router = APIRouter(prefix="/usage")

MAX_DAYS = 366
_CHARTED = 4  # Rows that get a colour of their own in the chart.
_LISTED = 100  # Users in the table.
_BATCHES = 5  # Batches of runs that the page adds up itself. It leaves the rest to a worker.


class _Sums(NamedTuple):
    rows: dict[str, Usage]  # The dearest first.
    daily: dict[tuple[str, str], Usage]  # By day and row.
    totals: dict[str, Usage]  # By day.


@router.get("")
async def show(
    session: SignedIn, by: spending.By = "pipeline", since: str = "", until: str = ""
) -> Response:
    days = _days(since, until)
    is_whole = await _bring_up_to_date(session)
    if by == "user":
        sums = await _sums_by_user(session, days)
    else:
        sums = await _sums_by(session, by, days)
    named = [] if by == "day" else list(sums.rows)[:_CHARTED]
    total = sum(sums.totals.values(), NO_USAGE)
    if total.cost:
        title = "Cost by day"
        unit = "${:,.4g}"
        stacks = _stacks(sums, days, named, _cost)
    else:
        title = "Tokens by day"
        unit = "{:,.0f}"
        stacks = _stacks(sums, days, named, _tokens)
    return session.page(
        "usage.html",
        rows=dict(sorted(sums.rows.items())) if by == "day" else sums.rows,
        is_cut=by == "user" and len(sums.rows) == _LISTED,
        total=total,
        is_whole=is_whole,
        by=by,
        days=days,
        title=title,
        # `bars` escapes its text.
        chart=Markup(charts.bars(title, [day[5:] for day in days], stacks, unit.format)),
        legend=list(zip(stacks, charts.bar_colours(stacks), strict=True)),
    )


async def _sums_by(session: Session, by: spending.By, days: list[str]) -> _Sums:
    daily = await session.database.read(spending.daily, session.account, by, days)
    rows: defaultdict[str, Usage] = defaultdict(Usage)
    totals: defaultdict[str, Usage] = defaultdict(Usage)
    for (day, name), used in daily.items():
        rows[name] += used
        totals[day] += used
    dearest = sorted(rows.items(), key=lambda row: (-_cost(row[1]), -_tokens(row[1]), row[0]))
    return _Sums(dict(dearest), daily, totals)


async def _sums_by_user(session: Session, days: list[str]) -> _Sums:
    """Sums only the dearest users, since there may be very many. The totals are of all."""
    read = session.database.read
    rows, by_day = await asyncio.gather(
        read(spending.dearest_users, session.account, days, _LISTED), _sums_by(session, "day", days)
    )
    daily = await read(spending.daily, session.account, "user", days, list(rows)[:_CHARTED])
    return _Sums(rows, daily, by_day.totals)


def _days(since: str, until: str) -> list[str]:
    """Returns the days from `since` to `until`, both included. By default, the last seven."""
    last = day_in(until) if until else datetime.now(UTC).date()
    first = day_in(since) if since else date.fromordinal(max(last.toordinal() - 6, 1))
    if not 0 <= (last - first).days < MAX_DAYS:
        raise HTTPException(
            400, f"Choose a first day that is not after the last, and up to {MAX_DAYS} days."
        )
    return [(first + timedelta(days=n)).isoformat() for n in range((last - first).days + 1)]


async def _bring_up_to_date(session: Session) -> bool:
    """Adds up runs that are not counted yet, and returns whether that was all of them."""
    for _ in range(_BATCHES):
        if not await spending.catch_up(session.database, math.inf):
            return True
    return False


def _cost(used: Usage) -> float:
    return used.cost


def _tokens(used: Usage) -> float:
    return used.input_tokens + used.output_tokens


def _stacks(
    sums: _Sums, days: list[str], named: list[str], amount: Callable[[Usage], float]
) -> dict[str, list[float]]:
    """Returns the chart's series: daily amounts for each `named` row, and one for the rest."""
    stacks = {
        name or "(erased)": [amount(sums.daily.get((day, name), NO_USAGE)) for day in days]
        for name in named
    }
    rest = []
    for at, day in enumerate(days):
        charted = sum(amounts[at] for amounts in stacks.values())
        rest.append(round(amount(sums.totals.get(day, NO_USAGE)) - charted, 6))
    stacks["All the rest" if named else "All runs"] = rest
    return {name: amounts for name, amounts in stacks.items() if any(amounts)}
