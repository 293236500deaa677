"""Noticing that the traffic has changed: two cumulative sums, each weighing a change against none."""

import math
from collections.abc import Sequence

import numpy as np

from batonpass.gate.policy import Case
from batonpass.gate.precedents import Signals
from batonpass.protocol.values import Record

# Without a change, a false alarm takes at least 100,000 cases on average.
ALARM = math.log(100_000)
_STRANGE, _AFTER_A_SHIFT = 0.05, 0.2
_WORSE = 4  # Times the odds of an error.
_ENOUGH = 200


class Drift(Record):
    # The similarity to any decided case under which one input in twenty falls.
    strange_below: float | None = None
    strangeness: float = 0
    surprise: float = 0

    def learn(self, traffic: Sequence[Signals]) -> None:
        """The baseline is held while the sum is rising, or it would follow the shift that it is
        there to catch.
        """
        familiar = [signals["familiar"] for signals in traffic if "familiar" in signals]
        if len(familiar) >= _ENOUGH and self.strangeness < ALARM / 4:
            self.strange_below = min(float(np.quantile(familiar, _STRANGE)), 0.9)

    def arrived(self, case: Case) -> str | None:
        """Needs no label, so it is quick."""
        if self.strange_below is not None and "familiar" in case.signals:
            strange = case.signals["familiar"] < self.strange_below
            step = _AFTER_A_SHIFT / _STRANGE if strange else (1 - _AFTER_A_SHIFT) / (1 - _STRANGE)
            self.strangeness = max(0, self.strangeness + math.log(step))
        return (
            "many inputs are unlike any that people have decided"
            if self.strangeness >= ALARM
            else None
        )

    def decided(self, case: Case, max_error: float) -> str | None:
        if case.risk is not None:
            expected = max(case.risk, max_error / 2)
            step = (_WORSE if case.wrong else 1) / (1 + (_WORSE - 1) * expected)
            self.surprise = max(0, self.surprise + math.log(step))
        return "people found more errors than expected" if self.surprise >= ALARM else None
