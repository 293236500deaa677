"""Hiding known values wherever they appear in text or JSON. A paraphrase is not recognised."""

import re
from collections.abc import Iterable
from decimal import Decimal

from batonpass.memory.words import phrase_pattern
from batonpass.protocol.values import Json, leaves

MASK = "[withheld]"
_GROUPED = r"\d{1,3}(?:[,.'\u00a0\u202f ]\d{3})+(?!\d)"
_SCALES = {"k": 10**3, "thousand": 10**3, "m": 10**6, "million": 10**6}
_NUMBER = re.compile(rf"(?<!\d)(?:({_GROUPED})|(\d+))(?:[.,](\d+))?(?: ?(k|m|thousand|million)\b)?", re.IGNORECASE)
_TELLING = 100  # A smaller number inside a text, such as "12 months", gives nothing away by itself.


def _readings(match: re.Match[str]) -> set[Decimal]:
    whole = re.sub(r"\D", "", match[1] or match[2])
    if len(whole) > 30:
        return set()
    number = Decimal(f"{whole}.{(match[3] or '0')[:30]}")
    found = {number, number * _SCALES.get((match[4] or "").lower(), 1)}
    # "2024 5000" is two numbers, and "1.250" may be a decimal.
    found |= {Decimal(part) for part in (match[1] or "").split(" ")[1:] if part.isdigit() and part[0] != "0"}
    return found | ({Decimal(match[1])} if re.fullmatch(r"\d+\.\d+", match[1] or "") else set())


def numbers(text: str) -> set[Decimal]:
    """Every number in a text, however it is grouped or abbreviated."""
    return {reading for match in _NUMBER.finditer(text) for reading in _readings(match)}


class Mask:
    def __init__(self, values: Iterable[Json] = ()) -> None:
        found = list(leaves(list(values)))
        texts = sorted(
            {text.strip() for text in found if isinstance(text, str) and text.strip()}, key=len, reverse=True
        )
        self._phrases = re.compile("|".join(map(phrase_pattern, texts)), re.IGNORECASE) if texts else None
        self._numbers = {abs(Decimal(str(number))) for number in found if not isinstance(number, str)}
        self._numbers |= {number for text in texts for number in numbers(text) if number >= _TELLING}

    def __bool__(self) -> bool:
        return bool(self._phrases or self._numbers)

    def text(self, text: str) -> str:
        text = self._phrases.sub(MASK, text) if self._phrases else text
        if not self._numbers:
            return text
        return _NUMBER.sub(lambda match: MASK if _readings(match) & self._numbers else match[0], text)

    def value(self, value: Json) -> Json:
        if not self or value is None or isinstance(value, bool):
            return value
        if isinstance(value, dict):
            return {self.text(key): self.value(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return [self.value(inner) for inner in value]
        if isinstance(value, str):
            return self.text(value)
        return MASK if abs(Decimal(str(value))) in self._numbers else value
