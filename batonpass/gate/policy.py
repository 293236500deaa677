"""Which outputs may pass without a review, and the evidence that allows it.

There is a ladder of policies, called rungs, and each passes more than the one below. On every
output that a rung would pass, we bet against the hypothesis that the rung lets more than
`max_error` through. If the hypothesis is true, the stake cannot be expected to grow. So the chance
that it ever reaches `1 / (1 - probability)` is at most `1 - probability`, however often we look
(Ville's inequality). Rungs are earned in order, so having many costs nothing.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from batonpass.gate.calibration import Calibration, Numbers
from batonpass.gate.precedents import Signals
from batonpass.protocol.values import Record

# The error that each rung aims at, as a share of `max_error`.
RUNGS = (0.3, 0.4, 0.5, 0.58, 0.66, 0.72, 0.78, 0.84, 0.9)
NO_RUNG = len(RUNGS)
LEAST_AUDIT = 0.03
_AUDIT_SLOPE = 1.0
_EARLY_AUDITS = 100
_BOLDEST_BET = 0.75  # The share of the stake that one error may cost.
# Wealth beyond what is needed is capped at this, so that a rung that goes bad is soon lost.
_RESERVE = math.log(30)


class Case(Record):
    """One output at the gate. Every field but `wrong` is fixed before anybody sees the output."""

    signals: Signals = {}
    risk: float | None = None
    threshold: float | None = None
    rung: int = NO_RUNG  # The most cautious rung that would pass the output.
    chance: float = 1  # The probability with which the output was to be reviewed.
    bets: list[float] = []  # One for each rung.
    reviewed: bool = True
    wrong: bool | None = None


def audit_chance(risk: Numbers) -> Numbers:
    """The chance of an audit at each risk. It rises with the risk, to find the errors."""
    return np.minimum(LEAST_AUDIT + _AUDIT_SLOPE * risk, 1)


def _passed_by_each_rung(risks: Numbers, unaudited: Numbers, max_error: float) -> list[int]:
    """How many of the outputs each rung can pass within its error. `risks` are in rising order."""
    errors = np.cumsum(risks * unaudited) / np.maximum(np.cumsum(unaudited), 1e-9)
    most = np.searchsorted(errors, np.array(RUNGS) * max_error, side="right")
    # A limit cannot separate outputs of equal risk, so those that tie with the first one left out
    # are left out too.
    return [int(np.searchsorted(risks, risks[n])) if n < len(risks) else len(risks) for n in most]


def _least_audit(max_error: float, earned: int, seen: int) -> float:
    """The lowest chance of an audit. It starts high, since the first audits are worth most."""
    if not earned:
        return 1
    early = _EARLY_AUDITS * 0.05 / max_error / max(seen, 1)
    return min(1, max(LEAST_AUDIT, early))


class Policy(Record):
    calibration: Calibration
    limits: list[float]  # For each rung, the highest risk that it passes.
    bets: list[float]
    earned: int  # The number of rungs with enough evidence.
    least_audit: float

    @classmethod
    def make(
        cls,
        calibration: Calibration,
        traffic: Sequence[Signals],
        max_error: float,
        earned: int,
        seen: int,
    ) -> Self:
        """Sets each rung's limit and bet from the signals of recent outputs.

        `seen` counts the outputs since the gate last started again.
        """
        risks = np.sort(calibration.risks(traffic))
        unaudited = 1 - audit_chance(risks)
        counts = _passed_by_each_rung(risks, unaudited, max_error)
        least = _least_audit(max_error, earned, seen)
        passed_now = counts[earned - 1] if earned else 0
        chances = np.maximum(audit_chance(risks), least)
        chances[passed_now:] = 1
        bets = []
        for count in counts:
            # Close to the Kelly bet: the expected gain over its expected square.
            gain = np.sum(unaudited[:count] * (max_error - risks[:count]))
            squared_margins = risks[:count] / chances[:count] + max_error**2
            second_moment = np.sum(unaudited[:count] ** 2 * squared_margins)
            bet = min(gain / max(second_moment, 1e-9), _BOLDEST_BET * least)
            bets.append(round(float(bet), 5))
        limits = [float(risks[count - 1]) if count else 0 for count in counts]
        return cls(
            calibration=calibration, limits=limits, bets=bets, earned=earned, least_audit=least
        )

    @property
    def threshold(self) -> float | None:
        return self.limits[self.earned - 1] if self.earned else None

    def place(self, signals: Signals, draw: float) -> Case:
        """Decides whether an output is reviewed. `draw` is uniform on 0 to 1."""
        risks = self.calibration.risks([signals])
        passing = (rung for rung, limit in enumerate(self.limits) if risks[0] <= limit + 1e-12)
        rung = next(passing, NO_RUNG)
        chance = max(float(audit_chance(risks)[0]), self.least_audit) if rung < self.earned else 1
        bets = self.bets if rung < NO_RUNG else []
        return Case(
            signals=signals,
            risk=float(risks[0]),
            threshold=self.threshold,
            rung=rung,
            chance=chance,
            bets=bets,
            reviewed=draw < chance,
        )


def settle(wealth: list[float], case: Case, max_error: float, probability: float) -> list[float]:
    """The log of each rung's stake after one more case.

    An audit that nobody decided counts against the gate.
    """
    is_undecided_review = case.wrong is None and case.chance == 1
    if case.risk is None or case.rung == NO_RUNG or is_undecided_review:
        return wealth
    # An error is weighted by one over its chance of review, which makes the estimate unbiased.
    counts_as_error = case.reviewed and case.wrong is not False
    seen_error = 1 / case.chance if counts_as_error else 0.0
    margin = (1 - float(audit_chance(np.array(case.risk)))) * (max_error - seen_error)
    most = _RESERVE - math.log(1 - probability)
    return [
        min(before + math.log1p(case.bets[rung] * margin), most) if rung >= case.rung else before
        for rung, before in enumerate(wealth)
    ]


def rungs_earned(wealth: Sequence[float], earned: int, probability: float) -> int:
    """How many rungs the gate may use, given that it had `earned` so far.

    A rung is earned when its stake reaches `1 / (1 - probability)`, and lost when the stake falls
    below where it began.
    """
    to_earn = -math.log(1 - probability)
    for rung, log_stake in enumerate(wealth):
        needed = 0 if rung < earned else to_earn
        if log_stake < needed:
            return rung
    return NO_RUNG
