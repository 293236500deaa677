"""What a query asks for besides its words: a speaker, or a date."""

import re
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from batonpass.memory.words import Phrases, stems

MAX_QUERY = 2000  # Characters. The rest of a longer one is ignored.
_MAX_TERMS = 48
_MONTHS = "January February March April May June July August September October November December".split()  # noqa: SIM905
_MONTH = "|".join(f"{month[:3]}(?:{month[3:]}|t)?" for month in _MONTHS)
_DAY = r"\d{1,2}(?!\d)"
_DATE = re.compile(
    r"\b(?:(?P<iso>\d{4}-\d\d-\d\d)"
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


def terms_of(text: str) -> list[int]:
    return [zlib.crc32(stem.encode()) for stem in stems(text)]


def read_query(text: str, speakers: Iterable[str], now: float) -> Query:
    text = bare = text[:MAX_QUERY]
    named = {}
    for speaker in speakers:
        if speaker.casefold() in text.casefold():
            name = Phrases([speaker])
            if found := next(name.spans(text), None):
                named[speaker] = found[0]
            for start, end in reversed(list(name.spans(bare))):
                bare = bare[:start] + re.sub("^['\u2019]s", "", bare[end:])
    bare = " ".join(bare.split()) if terms_of(bare) else text
    return Query(
        text=bare,
        terms=list(dict.fromkeys(terms_of(bare)))[:_MAX_TERMS],
        speakers=sorted(named, key=named.__getitem__),
        periods=[period for found in _DATE.finditer(text) for period in _periods(found, now)][:12],
        asks_when=bool(re.match(r"\W*(when|how long|(in )?(what|which) (year|month|date|day))\b", text, re.IGNORECASE)),
    )


def _periods(found: re.Match[str], now: float) -> list[tuple[float, float]]:
    """A date without a year could be in any of the last few."""
    try:
        if found["iso"]:
            start = datetime.fromisoformat(found["iso"]).replace(tzinfo=UTC)
            return [(start.timestamp(), (start + timedelta(days=1)).timestamp())]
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
        ends = [start + timedelta(days=1) if day else (start + timedelta(days=32)).replace(day=1) for start in starts]
        return [(start.timestamp(), end.timestamp()) for start, end in zip(starts, ends, strict=True)]
    except (ValueError, OverflowError):
        return []
