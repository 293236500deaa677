"""Hiding known values wherever they appear in text or JSON. A paraphrase is not recognised."""

import json
import re
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterable
from decimal import Decimal

from batonpass.memory.words import Phrases, located, stems
from batonpass.protocol.values import Json, leaves

MASK = "[withheld]"
_GROUPED = r"\d{1,3}(?:[,.'\u2019\u00a0\u202f _-]\d{3})+(?!\d)"
_SCALES = {"k": 10**3, "thousand": 10**3, "m": 10**6, "million": 10**6}
_NUMBER = re.compile(
    rf"(?<!\d)(?:({_GROUPED})|(\d+))(?:[.,](\d+))?(?: ?(k|m|thousand|million)\b)?", re.IGNORECASE
)
_TELLING = 100  # A smaller number inside a text, such as "12 months", gives nothing away by itself.
_NEAR = 60  # Characters on each side of such a number, in which something must say what it is.
_NUMBER_TOKENS = 12  # The most tokens that one number is taken to span.
# A JSON escape, however many times its text was encoded.
_ESCAPE = re.compile(r'(?<!\\)\\++(?:u(?![dD][89a-fA-F])([0-9a-fA-F]{4})|([nrt"/]))')


def _readings(match: re.Match[str]) -> set[Decimal]:
    """Every number that a match of `_NUMBER` could mean."""
    grouped, plain, fraction, scale = match.groups("")
    whole = re.sub(r"\D", "", grouped or plain)
    if len(whole) > 30:
        return set()
    number = Decimal(f"{whole}.{fraction[:30] or '0'}")
    found = {number, number * _SCALES.get(scale.lower(), 1)}
    # "5 500" and "200-500" may be two numbers.
    parts = re.split("[-_]", grouped) + grouped.split(" ")[1:]
    found |= {Decimal(part) for part in parts if part.isdigit() and part[0] != "0"}
    if re.fullmatch(r"\d+\.\d+", grouped):  # "1.250" may be a decimal.
        found.add(Decimal(grouped))
    return found


def numbers(text: str) -> set[Decimal]:
    """Every number in a text, however it is grouped or abbreviated."""
    return {reading for match in _NUMBER.finditer(text) for reading in _readings(match)}


class Mask:
    """Replaces some values with `MASK` wherever they appear. It is false if it hides nothing.

    `about` has words for what the values are, such as their keys' names. A small number is hidden
    only near one of those, or where it is money or stands alone.
    """

    def __init__(self, values: Iterable[Json] = (), about: str = "") -> None:
        found = list(leaves(list(values)))
        texts = {text.strip() for text in found if isinstance(text, str)}
        small_numbers = {
            text for text in texts if text.isascii() and text.isdigit() and len(text) < 3
        }
        self._phrases = Phrases(texts - small_numbers)
        self._about = set(stems(about))
        self._numbers = {abs(Decimal(str(leaf))) for leaf in found if not isinstance(leaf, str)}
        for text in texts:
            self._numbers |= {n for n in numbers(text) if n >= _TELLING or text in small_numbers}

    def __bool__(self) -> bool:
        return bool(self._phrases.longest or self._numbers)

    def _spans(self, text: str, field: str = "") -> list[tuple[int, int]]:
        """The start and end of each part of a text to hide, in order.

        The text may be JSON, in which a value's line breaks, quotes and accents are escaped.
        """
        spans = self._plain_spans(text, field)
        if _ESCAPE.search(text):
            plain, place_in_text = _unescaped(text)
            spans += [
                (place_in_text(start), place_in_text(end))
                for start, end in self._plain_spans(plain, field)
            ]
        return sorted(spans)

    def _plain_spans(self, text: str, field: str) -> list[tuple[int, int]]:
        spans = list(self._phrases.spans(text))
        if not self._numbers:
            return spans
        for match in _NUMBER.finditer(text):
            hidden = _readings(match) & self._numbers
            if hidden and (max(hidden) >= _TELLING or self._is_meant(match, field)):
                spans.append(match.span())
        return spans

    def _is_meant(self, number: re.Match[str], field: str) -> bool:
        """Whether a small number is likely to be the hidden value.

        That is so if it stands alone, is money, or is near a word for what the value is.
        """
        before = number.string[max(number.start() - _NEAR, 0) : number.start()]
        after = number.string[number.end() : number.end() + _NEAR]
        is_money = any(
            unicodedata.category(character) == "Sc" for character in before[-2:] + after[:2]
        )
        context = f"{field} {before} {after}"
        return is_money or not context.strip() or not self._about.isdisjoint(stems(context))

    def text(self, text: str, field: str = "") -> str:
        """A text with the values hidden. `field` is the name of the field that holds it, if any."""
        return _covered(text, self._spans(text, field)) if self else text

    def so_far(self, text: str) -> str:
        """The start of an unfinished text, masked, as far as more text could not change it."""
        if not self:
            return text
        # The last few tokens are held back, since they may be the start of a value.
        longest = self._phrases.longest
        if self._numbers:
            longest = max(longest, _NUMBER_TOKENS)
        held_back = longest + 1
        starts = [start for _, start, _ in located(text)]
        end = starts[-held_back] if len(starts) >= held_back else 0
        if any(number < _TELLING for number in self._numbers):
            # Words that are yet to come may show what a small number is.
            limit = min(end, len(text) - 2 * _NEAR)
            end = max((start for start in starts if start <= limit), default=0)
        spans = self._spans(text)
        for start, stop in reversed(spans):
            if start < end < stop:
                end = start
        return _covered(text[:end], [(start, stop) for start, stop in spans if stop <= end])

    def value(self, value: Json, field: str = "") -> Json:
        """A JSON value with the values hidden, in its keys too."""
        if not self or value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict):
            return {self.text(key): self.value(inner, key) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.value(inner, field) for inner in value]
        if isinstance(value, str):
            return self.text(value, field)
        if abs(Decimal(str(value))) in self._numbers and MASK in self.text(f"{value:f}", field):
            return MASK
        return value


def _unescaped(text: str) -> tuple[str, Callable[[int], int]]:
    """A text without its JSON escapes, and a function that maps an index in that back to `text`."""
    # For each escape: where it ends in the result, and how many characters are gone by then.
    ends = [0]
    removed = [0]

    def character(escape: re.Match[str]) -> str:
        removed.append(removed[-1] + len(escape[0]) - 1)
        ends.append(escape.end() - removed[-1])
        return chr(int(escape[1], 16)) if escape[1] else str(json.loads(f'"\\{escape[2]}"'))

    def place_in_text(place: int) -> int:
        return place + removed[bisect_right(ends, place) - 1]

    return _ESCAPE.sub(character, text), place_in_text


def _covered(text: str, spans: list[tuple[int, int]]) -> str:
    """Replaces sorted spans with `MASK`. Spans that overlap share one."""
    parts = []
    at = 0
    for start, end in spans:
        if start >= at:
            parts += [text[at:start], MASK]
        at = max(at, end)
    return "".join([*parts, text[at:]])
