"""Comparing two versions on the same cases."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

_Z = 1.96
_FEWEST_CHANGED = 6  # With fewer, even all of them going one way is likelier than 5% by chance.
_CLOSE = 0.05


@dataclass(frozen=True)
class Paired:
    """The change in the share of cases that are right, with its 95% interval."""

    cases: int
    fixed: int
    broken: int
    change: float
    low: float
    high: float
    verdict: Literal["better", "worse", "about the same", "too few cases to tell"]


def compare(pairs: Sequence[tuple[bool, bool]]) -> Paired:
    """Compares two versions, given for each case whether it was right before and is right now.

    The interval is Bonett and Price's, which suits few cases.
    """
    count = len(pairs)
    fixed = sum(now and not was for was, now in pairs)
    broken = sum(was and not now for was, now in pairs)
    gained = (fixed + 1) / (count + 2)
    lost = (broken + 1) / (count + 2)
    margin = _Z * math.sqrt((gained + lost - (gained - lost) ** 2) / (count + 2))
    low = max(gained - lost - margin, -1)
    high = min(gained - lost + margin, 1)
    change = (fixed - broken) / count if count else 0
    if fixed + broken >= _FEWEST_CHANGED and (low > 0 or high < 0):
        return Paired(count, fixed, broken, change, low, high, "better" if low > 0 else "worse")
    if low >= -_CLOSE and high <= _CLOSE:
        return Paired(count, fixed, broken, change, low, high, "about the same")
    return Paired(count, fixed, broken, change, low, high, "too few cases to tell")
