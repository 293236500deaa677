"""Noticing that a gate's traffic has changed, with two cumulative sum (CUSUM) tests.

One watches for unfamiliar inputs, and the other for more errors than were predicted. Each sums the
log-likelihood ratio of a change against no change.
"""

import math
from collections.abc import Sequence

import numpy as np

from batonpass.gate.policy import Case
from batonpass.gate.precedents import Signals
from batonpass.protocol.values import Record

# Without a change, a false alarm takes at least 100,000 cases on average.
ALARM = math.log(100_000)
# The share of inputs that are unfamiliar, normally and after the change that is watched for.
_USUAL_STRANGE_SHARE = 0.05
_SHIFTED_STRANGE_SHARE = 0.2
_WORSE_ODDS = 4  # The change that is watched for multiplies the odds of an error by this.
_MIN_BASELINE_CASES = 200


class Drift(Record):
    # The similarity to any decided case under which one input in twenty falls.
    strange_below: float | None = None
    strangeness: float = 0  # The sum for unfamiliar inputs.
    surprise: float = 0  # The sum for errors.

    def learn(self, traffic: Sequence[Signals]) -> None:
        """Sets the baseline for unfamiliar inputs from recent traffic.

        The baseline is held while the sum is rising, or it would follow the very shift that it
        should catch.
        """
        familiar = [signals["familiar"] for signals in traffic if "familiar" in signals]
        if len(familiar) >= _MIN_BASELINE_CASES and self.strangeness < ALARM / 4:
            self.strange_below = min(float(np.quantile(familiar, _USUAL_STRANGE_SHARE)), 0.9)

    def arrived(self, case: Case) -> str | None:
        """Counts a new input, and returns the reason for an alarm, if there is one.

        This test needs no label, so it notices a change early.
        """
        if self.strange_below is not None and "familiar" in case.signals:
            if case.signals["familiar"] < self.strange_below:
                ratio = _SHIFTED_STRANGE_SHARE / _USUAL_STRANGE_SHARE
            else:
                ratio = (1 - _SHIFTED_STRANGE_SHARE) / (1 - _USUAL_STRANGE_SHARE)
            self.strangeness = max(0, self.strangeness + math.log(ratio))
        if self.strangeness >= ALARM:
            return "many inputs are unlike any that people have decided"
        return None

    def decided(self, case: Case, max_error: float) -> str | None:
        """Counts a person's decision, and returns the reason for an alarm, if there is one."""
        if case.risk is not None:
            expected = max(case.risk, max_error / 2)
            ratio = (_WORSE_ODDS if case.wrong else 1) / (1 + (_WORSE_ODDS - 1) * expected)
            self.surprise = max(0, self.surprise + math.log(ratio))
        if self.surprise >= ALARM:
            return "people found more errors than expected"
        return None
