"""Text with a name before each turn: WhatsApp's export, and what people type or paste."""

import re
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from datetime import UTC, datetime

from batonpass.reading.chats.captions import read_captions
from batonpass.reading.chats.turns import OTHER_ROLES, ROLES, Utterance
from batonpass.reading.text import Warn

_DATE = r"\d{1,4}[/.-] ?\d\d?[/.-] ?\d{1,4}"
_CLOCK = r"\d{1,2}[:.]\d\d(?::\d\d)?(?:\.\d+)?"
# Any language's words may stand beside the clock, such as "a. m.". A line with no name is a notice.
_WHATSAPP = re.compile(
    rf"^ *(?P<open>\[)?(?P<clock>{_CLOCK}[^\d\n]{{0,8}}, )?(?P<date>{_DATE})"
    rf"(?(clock)|[^\d\n]{{1,16}}{_CLOCK}[^\d\n\]]{{0,16}}?)"
    r"(?(open)\] +| +[-\u2013] +)(?:(?P<name>[^:\n]{1,100}):(?= |$))?",
    re.MULTILINE,
)
_TIME = rf"{_CLOCK}(?: *[ap]\.? ?m\.?|z)?"
_LABEL = re.compile(
    rf"^[ >#*-]*(?P<stamp>[\[(]?(?:(?P<date>{_DATE}),?(?: +|T))?{_TIME}[\])]?(?: +-)? *)?[*\[]*"
    r"(?P<name>\d{0,4}[^\s\d:*\[][^:\uff1a!?\n]{0,100}?|\+\d[\d ()-]{5,20})"
    rf"(?: {{1,9}}said)?(?P<later> {{1,9}}[\[(]{_TIME}[\])])?"
    r"[*\]]{0,9} {0,9}(?:\uff1a|(?<!\d):(?!/)|:(?![/\d]))[* ]*",
    re.IGNORECASE | re.MULTILINE,
)
_INLINE = re.compile(r"(?<=[.!?]) (?=(?:User|Assistant):)")
# Unusual spaces, and the invisible codes that set a text's direction.
_SPACE = re.compile(r"[^\S\n ]|[\u200e\u200f\u202a-\u202e\u2066-\u2069]")
# These are roles in an API, but in text more often the user's own fields.
_FIELDS = {"model", "developer", "function"}
_NOBODY = "(a notice)"
_TOP_LINES = 5  # An export begins within these, after any title.


def read_labelled(text: str, names: Collection[str], warn: Warn) -> list[Utterance]:
    """The turns in a text. `names` are those that the user may have.

    What comes before the first label has no speaker.
    """
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if captions := read_captions(text):
        return captions
    stamped = list(_WHATSAPP.finditer(_SPACE.sub(" ", text)))
    if _is_whatsapp(text, stamped):
        labels = _LABEL.finditer(_SPACE.sub(" ", text))
        ours = [
            label
            for label in labels
            if _name(label) in OTHER_ROLES - _FIELDS and not label["stamp"]
        ]
        return _split_at(text, sorted(stamped + ours, key=re.Match.start), warn)
    text = _INLINE.sub("\n", text)
    return _split_at(text, _labels(text, {name.casefold() for name in names}), warn)


def _is_whatsapp(text: str, stamped: list[re.Match[str]]) -> bool:
    if not any(line["name"] for line in stamped):
        return False
    title = text[: stamped[0].start()].strip()
    return len(title.splitlines()) < _TOP_LINES


def _labels(text: str, names: set[str]) -> list[re.Match[str]]:
    """Each `Name:` that begins a turn, because it is a role, has a time or takes turns.

    Any other is a field in somebody's message.
    """
    found = list(_LABEL.finditer(_SPACE.sub(" ", text)))
    counts = Counter(_name(label) for label in found)
    has_roles = bool(counts.keys() & (ROLES - _FIELDS))
    takes_turns = len(counts) > 1 and max(counts.values()) > 1
    if not has_roles and (takes_turns or counts.keys() & names):
        return found

    def begins_a_turn(label: re.Match[str]) -> bool:
        if _name(label) in ROLES - _FIELDS or label["stamp"] or label["later"]:
            return True
        # What follows the user's turn is a reply if it is a sentence or recurs, and otherwise their
        # own field.
        is_like_a_name = len(re.findall(r"\w+", label["name"])) < 4
        if not is_like_a_name or not (len(counts) > 1 or has_roles):
            return False
        return counts[_name(label)] > 1 or _is_a_sentence(text, label.end())

    return list(filter(begins_a_turn, found))


def _name(label: re.Match[str]) -> str:
    return " ".join(label["name"].casefold().split())


def _is_a_sentence(text: str, start: int) -> bool:
    line = text[start : start + 2000].lstrip().partition("\n")[0].rstrip()
    return line.endswith((".", "!", "?")) or len(line.split()) > 6


def _split_at(text: str, labels: list[re.Match[str]], warn: Warn) -> list[Utterance]:
    ends = [label.start() for label in labels] + [len(text)]
    dates = _dates([label["date"] for label in labels], warn)
    spoken = [
        Utterance((label["name"] or _NOBODY).strip(), text[label.end() : end], at)
        for label, end, at in zip(labels, ends[1:], dates, strict=True)
    ]
    return [Utterance(None, text[: ends[0]]), *spoken]


def _dates(written: list[str | None], warn: Warn) -> list[float | None]:
    """Timestamps for dates. The day comes first, unless one of them shows that it cannot."""
    dates = [list(map(int, re.findall(r"\d+", date or ""))) for date in written]
    pairs = [date[:2] for date in dates if date and date[0] < 32]  # Of those with the year last.
    is_month_first = any(second > 12 for _, second in pairs)
    is_either = all(max(pair) <= 12 for pair in pairs)
    if is_either and any(first != second for first, second in pairs):
        warn("its dates could be read two ways, and are read with the day first")
    return [_timestamp(date, is_month_first) for date in dates]


def _timestamp(numbers: list[int], is_month_first: bool) -> float | None:
    with suppress(ValueError):
        day, month, year = numbers
        if day > 31:
            day, year = year, day
        elif is_month_first:
            day, month = month, day
        if year < 100:
            year += 2000
        return datetime(year, month, day, tzinfo=UTC).timestamp()
    return None
