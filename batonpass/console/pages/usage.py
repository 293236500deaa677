"""What runs have used and cost."""

from datetime import UTC, date, datetime, timedelta
from typing import Literal

from fastapi import APIRouter, HTTPException, Response
from markupsafe import Markup

from batonpass.console.days import day_in, start_of
from batonpass.console.session import SignedIn
from batonpass.insight import charts, usage
from batonpass.protocol.outcomes import Usage

router = APIRouter(prefix="/usage")

MAX_DAYS = 366
_ROWS, _CHARTED = 100, 4


@router.get("")
async def show(
    session: SignedIn, by: Literal["pipeline", "model", "user", "day"] = "pipeline", since: str = "", until: str = ""
) -> Response:
    """Both days are included. By default they are the last seven."""
    last = day_in(until) if until else datetime.now(UTC).date()
    first = day_in(since) if since else date.fromordinal(max(last.toordinal() - 6, 1))
    if not 0 <= (last - first).days < MAX_DAYS:
        raise HTTPException(400, f"Choose a first day that is not after the last, and up to {MAX_DAYS} days.")
    days = [(first + timedelta(days=n)).isoformat() for n in range((last - first).days + 1)]
    report = await session.database.read(
        usage.report, by, start_of(first), start_of(last) + 86400, zone=UTC, account=session.account
    )
    is_priced = report.total.usage.cost > 0
    stacks = _stacks(report, by, days, is_priced=is_priced)
    title, unit = ("Cost by day", "${:,.4g}") if is_priced else ("Tokens by day", "{:,.0f}")
    return session.page(
        "usage.html",
        report=report,
        rows=report.rows if by == "day" else report.rows[:_ROWS],
        by=by,
        first=first,
        last=last,
        title=title,
        chart=Markup(charts.bars(title, [day[5:] for day in days], stacks, unit.format)),  # `bars` escapes its text.
        legend=list(zip(stacks, charts.bar_colours(stacks), strict=True)),
    )


def _stacks(report: usage.Report, by: str, days: list[str], *, is_priced: bool) -> dict[str, list[float]]:
    """The dearest few rows, and then all the rest as one."""

    def amount(used: Usage) -> float:
        return used.cost if is_priced else used.input_tokens + used.output_tokens

    named = [] if by == "day" else [row.name for row in report.rows[:_CHARTED] if amount(row.usage)]
    stacks, places = {name: [0.0] * len(days) for name in named}, {day: at for at, day in enumerate(days)}
    for (day, name), used in report.daily.items():
        if amount(used):
            stack = name if name in named else "All runs" if by == "day" else "All the rest"
            stacks.setdefault(stack, [0.0] * len(days))[places[day]] += amount(used)
    return stacks
