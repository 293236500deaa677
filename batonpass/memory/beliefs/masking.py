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
_NUMBER_TOKENS = 12
# However often it was encoded.
_ESCAPE = re.compile(r'(?<!\\)\\++(?:u(?![dD][89a-fA-F])([0-9a-fA-F]{4})|([nrt"/]))')


def _readings(match: re.Match[str]) -> set[Decimal]:
    whole = re.sub(r"\D", "", match[1] or match[2])
    if len(whole) > 30:
        return set()
    number = Decimal(f"{whole}.{(match[3] or '0')[:30]}")
    found = {number, number * _SCALES.get((match[4] or "").lower(), 1)}
    # "5 500" and "200-500" may be two numbers, and "1.250" may be a decimal.
    parts = re.split("[-_]", match[1] or "") + (match[1] or "").split(" ")[1:]
    found |= {Decimal(part) for part in parts if part.isdigit() and part[0] != "0"}
    return found | ({Decimal(match[1])} if re.fullmatch(r"\d+\.\d+", match[1] or "") else set())


def numbers(text: str) -> set[Decimal]:
    """Every number in a text, however it is grouped or abbreviated."""
    return {reading for match in _NUMBER.finditer(text) for reading in _readings(match)}


class Mask:
    """`about` are words for what the values are, such as their keys' names."""

    def __init__(self, values: Iterable[Json] = (), about: str = "") -> None:
        found = list(leaves(list(values)))
        texts = {text.strip() for text in found if isinstance(text, str)}
        bare = {text for text in texts if text.isascii() and text.isdigit() and len(text) < 3}
        self._phrases, self._about = Phrases(texts - bare), set(stems(about))
        self._numbers = {
            abs(Decimal(str(number))) for number in found if not isinstance(number, str)
        }
        self._numbers |= {
            number
            for text in texts
            for number in numbers(text)
            if number >= _TELLING or text in bare
        }

    def __bool__(self) -> bool:
        return bool(self._phrases.longest or self._numbers)

    def _spans(self, text: str, field: str = "") -> list[tuple[int, int]]:
        """A text may be JSON, in which a value's line breaks, quotes and accents are escaped."""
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
        for match in _NUMBER.finditer(text) if self._numbers else ():
            if (hit := _readings(match) & self._numbers) and (
                max(hit) >= _TELLING or self._is_meant(match, field)
            ):
                spans.append(match.span())
        return spans

    def _is_meant(self, number: re.Match[str], field: str) -> bool:
        """Whether a short number is likely to be the value: it stands alone, is money, or is said
        to be.
        """
        before = number.string[max(number.start() - _NEAR, 0) : number.start()]
        after = number.string[number.end() : number.end() + _NEAR]
        is_money = any(unicodedata.category(mark) == "Sc" for mark in before[-2:] + after[:2])
        context = f"{field} {before} {after}"
        return is_money or not context.strip() or not self._about.isdisjoint(stems(context))

    def text(self, text: str, field: str = "") -> str:
        return _covered(text, self._spans(text, field)) if self else text

    def so_far(self, text: str) -> str:
        """As much of an unfinished text, masked, as no more of it could change."""
        if not self:
            return text
        held = max(self._phrases.longest, _NUMBER_TOKENS * bool(self._numbers)) + 1
        starts = [start for _, start, _ in located(text)]
        end = starts[-held] if len(starts) >= held else 0
        if any(number < _TELLING for number in self._numbers):
            end = max(
                (start for start in starts if start <= min(end, len(text) - 2 * _NEAR)), default=0
            )
        spans = self._spans(text)
        for start, stop in reversed(spans):
            end = start if start < end < stop else end
        return _covered(text[:end], [span for span in spans if span[1] <= end])

    def value(self, value: Json, field: str = "") -> Json:
        if not self or value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict):
            return {self.text(key): self.value(inner, key) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.value(inner, field) for inner in value]
        if isinstance(value, str):
            return self.text(value, field)
        return (
            MASK
            if abs(Decimal(str(value))) in self._numbers and MASK in self.text(f"{value:f}", field)
            else value
        )


def _unescaped(text: str) -> tuple[str, Callable[[int], int]]:
    """The text without JSON's escapes, and a function from a place in that to the same place in the
    text.
    """
    ends, removed = [0], [0]

    def character(escape: re.Match[str]) -> str:
        removed.append(removed[-1] + len(escape[0]) - 1)
        ends.append(escape.end() - removed[-1])
        return chr(int(escape[1], 16)) if escape[1] else str(json.loads(f'"\\{escape[2]}"'))

    return _ESCAPE.sub(
        character, text
    ), lambda place: place + removed[bisect_right(ends, place) - 1]


def _covered(text: str, spans: list[tuple[int, int]]) -> str:
    parts, at = [], 0
    for start, end in spans:
        parts += [text[at:start], MASK] if start >= at else []
        at = max(at, end)
    return "".join([*parts, text[at:]])
