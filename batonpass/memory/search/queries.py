"""What a query asks for besides its words: a speaker, or a date."""

import re
from calendar import monthrange
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from batonpass.memory.search.terms import terms_of
from batonpass.memory.words import COMMON, Phrases, fold

MAX_QUERY = 2000  # Characters. The rest of a longer one is ignored.
_MAX_TERMS = 48
_MAX_PERIODS = 12
_MONTHS = [
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
]
_MONTH = "|".join(f"{month[:3]}(?:{month[3:]}|t)?" for month in _MONTHS)
_DAY = r"\d{1,2}(?!\d)"
_DATE = re.compile(
    r"\b(?:(?P<iso>\d{4}-\d\d-\d\d)"
    r"|(?P<numeric>\d\d?[./]\d\d?[./]\d{4})"
    rf"|(?:(?P<before>{_DAY})(?:st|nd|rd|th)? (?:of )?)?(?P<month>{_MONTH})\b\.?"
    rf"(?: (?P<after>{_DAY})(?:st|nd|rd|th)?)?(?:,? ?(?P<year>\d{{4}}))?"
    r"|(?<=in )(?P<only_year>(?:19|20)\d\d))",
    re.IGNORECASE,
)
_ASKS_WHEN = re.compile(
    r"\W*(when|how long|(in )?(what|which) (year|month|date|day))\b", re.IGNORECASE
)


@dataclass(frozen=True)
class Query:
    text: str  # Without speakers' names, which would draw the vector towards greetings.
    terms: list[int]
    speakers: list[str]  # In the order named.
    periods: list[tuple[float, float]]
    asks_when: bool


def _names(speakers: Iterable[str], text: str) -> list[tuple[str, str]]:
    """Each speaker, paired with each name that a query may call them by.

    That is their whole name, and also their first name if nobody shares it.
    """
    found = [(speaker, speaker) for speaker in speakers]
    first_names = Counter(fold(speaker).partition(" ")[0] for speaker, _ in found)
    for speaker, _ in list(found):
        first, space, _ = fold(speaker).partition(" ")
        # Without its capital, the start of "Support Team" is an ordinary word.
        if space and first_names[first] == 1 and first not in COMMON and first.title() in text:
            found.append((speaker, first))
    return found


def read_query(text: str, speakers: Iterable[str], now: float) -> Query:
    text = text[:MAX_QUERY]
    bare = text  # Without the speakers' names.
    named: dict[str, int] = {}  # Where each speaker is first named.
    for speaker, spelling in _names(speakers, text):
        if spelling.casefold() in text.casefold():
            name = Phrases([spelling])
            if found := next(name.spans(text), None):
                named.setdefault(speaker, found[0])
            for start, end in reversed(list(name.spans(bare))):
                bare = bare[:start] + re.sub("^['\u2019]s", "", bare[end:])
    bare = " ".join(bare.split()) if terms_of(bare) else text
    periods = [period for date in _DATE.finditer(text) for period in _periods(date, now)]
    return Query(
        text=bare,
        terms=list(dict.fromkeys(terms_of(bare)))[:_MAX_TERMS],
        speakers=sorted(named, key=named.__getitem__),
        periods=periods[:_MAX_PERIODS],
        asks_when=bool(_ASKS_WHEN.match(text)),
    )


def _whole_day(start: datetime) -> tuple[float, float]:
    return start.timestamp(), (start + timedelta(days=1)).timestamp()


def _whole_month(start: datetime) -> tuple[float, float]:
    next_month = (start + timedelta(days=32)).replace(day=1)
    return start.timestamp(), next_month.timestamp()


def _whole_year(year: int) -> tuple[float, float]:
    start = datetime(year, 1, 1, tzinfo=UTC)
    return start.timestamp(), start.replace(year=year + 1).timestamp()


def _either_day(first: int, second: int, year: int) -> list[tuple[float, float]]:
    """Both readings of a date in numbers: some people put the day first, and some the month."""
    readings = sorted({(first, second), (second, first)})
    return [
        _whole_day(datetime(year, month, day, tzinfo=UTC)) for month, day in readings if month <= 12
    ]


def _with_named_month(found: re.Match[str], now: float) -> list[tuple[float, float]]:
    day = found["before"] or found["after"]
    # "may" and "march" are words too. Alone, a month needs its capital, and must not come first.
    is_surely_a_month = found["month"] in _MONTHS and found.start() > 0
    if not (day or found["year"] or is_surely_a_month):
        return []
    month = [name[:3] for name in _MONTHS].index(found["month"][:3].title()) + 1
    this_year = datetime.fromtimestamp(now, UTC).year
    # A date without a year could be in any of the last few.
    years = [int(found["year"])] if found["year"] else [this_year - ago for ago in range(6)]
    if day:
        years = [year for year in years if int(day) <= monthrange(year, month)[1]]
        return [_whole_day(datetime(year, month, int(day), tzinfo=UTC)) for year in years]
    return [_whole_month(datetime(year, month, 1, tzinfo=UTC)) for year in years]


def _periods(found: re.Match[str], now: float) -> list[tuple[float, float]]:
    """The start and end of each period that a match of `_DATE` could mean."""
    try:
        if found["iso"]:
            return [_whole_day(datetime.fromisoformat(found["iso"]).replace(tzinfo=UTC))]
        if found["numeric"]:
            return _either_day(*map(int, re.split("[./]", found["numeric"])))
        if found["only_year"]:
            return [_whole_year(int(found["only_year"]))]
        return _with_named_month(found, now)
    except (ValueError, OverflowError):
        return []
