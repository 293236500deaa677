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
_CHARTED, _LISTED = 4, 100
_BATCHES = 5  # That the page counts by itself, before it leaves the rest to a worker.


class _Sums(NamedTuple):
    rows: dict[str, Usage]  # The dearest first.
    daily: dict[tuple[str, str], Usage]  # By day and row.
    totals: dict[str, Usage]  # By day.


@router.get("")
async def show(
    session: SignedIn, by: spending.By = "pipeline", since: str = "", until: str = ""
) -> Response:
    days, is_whole = _days(since, until), await _bring_up_to_date(session)
    sums = await (_by_user(session, days) if by == "user" else _by_few(session, by, days))
    named = [] if by == "day" else list(sums.rows)[:_CHARTED]
    total = sum(sums.totals.values(), NO_USAGE)
    title, unit, amount = (
        ("Cost by day", "${:,.4g}", _cost) if total.cost else ("Tokens by day", "{:,.0f}", _tokens)
    )
    stacks = _stacks(sums, days, named, amount)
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


async def _by_few(session: Session, by: spending.By, days: list[str]) -> _Sums:
    daily = await session.database.read(spending.daily, session.account, by, days)
    rows, totals = defaultdict[str, Usage](Usage), defaultdict[str, Usage](Usage)
    for (day, name), used in daily.items():
        rows[name] += used
        totals[day] += used
    dearest = sorted(rows.items(), key=lambda row: (-_cost(row[1]), -_tokens(row[1]), row[0]))
    return _Sums(dict(dearest), daily, totals)


async def _by_user(session: Session, days: list[str]) -> _Sums:
    """There may be very many, so only the dearest are fetched."""
    read, account = session.database.read, session.account
    rows, by_day = await asyncio.gather(
        read(spending.dearest_users, account, days, _LISTED), _by_few(session, "day", days)
    )
    return _Sums(
        rows,
        await read(spending.daily, account, "user", days, list(rows)[:_CHARTED]),
        by_day.totals,
    )


def _days(since: str, until: str) -> list[str]:
    """Both are included. By default they are the last seven."""
    last = day_in(until) if until else datetime.now(UTC).date()
    first = day_in(since) if since else date.fromordinal(max(last.toordinal() - 6, 1))
    if not 0 <= (last - first).days < MAX_DAYS:
        raise HTTPException(
            400, f"Choose a first day that is not after the last, and up to {MAX_DAYS} days."
        )
    return [(first + timedelta(days=n)).isoformat() for n in range((last - first).days + 1)]


async def _bring_up_to_date(session: Session) -> bool:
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
    stacks = {
        name or "(erased)": [amount(sums.daily.get((day, name), NO_USAGE)) for day in days]
        for name in named
    }
    rest = [
        amount(sums.totals.get(day, NO_USAGE)) - sum(one[at] for one in stacks.values())
        for at, day in enumerate(days)
    ]
    stacks["All the rest" if named else "All runs"] = [round(left, 6) for left in rest]
    return {name: amounts for name, amounts in stacks.items() if any(amounts)}
