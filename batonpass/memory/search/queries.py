"""What a query asks for besides its words: a speaker, or a date."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from batonpass.memory.search.terms import terms_of
from batonpass.memory.words import COMMON, Phrases, fold

MAX_QUERY = 2000  # Characters. The rest of a longer one is ignored.
_MAX_TERMS = 48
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


@dataclass(frozen=True)
class Query:
    text: str  # Without speakers' names, which would draw the vector towards greetings.
    terms: list[int]
    speakers: list[str]  # In the order named.
    periods: list[tuple[float, float]]
    asks_when: bool


def _names(speakers: Iterable[str], text: str) -> list[tuple[str, str]]:
    """Each speaker with what a query may call them: their whole name, and a first name that nobody
    shares.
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
    text = bare = text[:MAX_QUERY]
    named: dict[str, int] = {}
    for speaker, spelling in _names(speakers, text):
        if spelling.casefold() in text.casefold():
            name = Phrases([spelling])
            if found := next(name.spans(text), None):
                named.setdefault(speaker, found[0])
            for start, end in reversed(list(name.spans(bare))):
                bare = bare[:start] + re.sub("^['\u2019]s", "", bare[end:])
    bare = " ".join(bare.split()) if terms_of(bare) else text
    return Query(
        text=bare,
        terms=list(dict.fromkeys(terms_of(bare)))[:_MAX_TERMS],
        speakers=sorted(named, key=named.__getitem__),
        periods=[period for found in _DATE.finditer(text) for period in _periods(found, now)][:12],
        asks_when=bool(
            re.match(
                r"\W*(when|how long|(in )?(what|which) (year|month|date|day))\b",
                text,
                re.IGNORECASE,
            )
        ),
    )


def _either_day(first: int, second: int, year: int) -> list[tuple[float, float]]:
    """Some people put the day first, and some the month."""
    readings = sorted(
        {(month, day) for month, day in ((first, second), (second, first)) if month <= 12}
    )
    starts = [datetime(year, month, day, tzinfo=UTC) for month, day in readings]
    return [(start.timestamp(), (start + timedelta(days=1)).timestamp()) for start in starts]


def _periods(found: re.Match[str], now: float) -> list[tuple[float, float]]:
    """A date without a year could be in any of the last few."""
    try:
        if found["iso"]:
            start = datetime.fromisoformat(found["iso"]).replace(tzinfo=UTC)
            return [(start.timestamp(), (start + timedelta(days=1)).timestamp())]
        if found["numeric"]:
            return _either_day(*map(int, re.split("[./]", found["numeric"])))
        if year := found["only_year"]:
            return [
                (
                    datetime(int(year), 1, 1, tzinfo=UTC).timestamp(),
                    datetime(int(year) + 1, 1, 1, tzinfo=UTC).timestamp(),
                )
            ]
        day = found["before"] or found["after"]
        if not (day or found["year"] or (found["month"] in _MONTHS and found.start())):
            return []  # "may" and "march" are words too.
        month = [name[:3] for name in _MONTHS].index(found["month"][:3].title()) + 1
        this_year = datetime.fromtimestamp(now, UTC).year
        years = [int(found["year"])] if found["year"] else range(this_year, this_year - 6, -1)
        starts = [datetime(year, month, int(day or 1), tzinfo=UTC) for year in years]
        ends = [
            start + timedelta(days=1) if day else (start + timedelta(days=32)).replace(day=1)
            for start in starts
        ]
        return [
            (start.timestamp(), end.timestamp()) for start, end in zip(starts, ends, strict=True)
        ]
    except (ValueError, OverflowError):
        return []
