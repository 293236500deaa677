"""Which outputs may pass, and the evidence that allows it.

There is a ladder of rungs, each bolder than the last. Against each stands the claim that it lets
more than `max_error` through, and we bet against that claim on every output that the rung would
pass. If the claim is true, the stake cannot be expected to grow, so it reaches 1 / (1 -
probability) with a chance of at most 1 - probability, however often we look (Ville's inequality).
Rungs are taken in order, so having many costs nothing.
"""

import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from batonpass.gate.calibration import Calibration, Numbers
from batonpass.gate.precedents import Signals
from batonpass.protocol.values import Record

# The error that each aims at, as a share of `max_error`.
RUNGS = (0.3, 0.4, 0.5, 0.58, 0.66, 0.72, 0.78, 0.84, 0.9)
NO_RUNG = len(RUNGS)
LEAST_AUDIT = 0.03
_AUDIT_SLOPE = 1.0
_EARLY_AUDITS = 100
_BOLDEST_BET = 0.75  # The share of the stake that one error may cost.
# Wealth beyond what is needed is capped at this, so that a rung that goes bad is soon lost.
_RESERVE = math.log(30)


class Case(Record):
    """One output at the gate. All but `wrong` was fixed before anybody saw it."""

    signals: Signals = {}
    risk: float | None = None
    threshold: float | None = None
    rung: int = NO_RUNG  # The most cautious one that would pass it.
    chance: float = 1  # With which it was to be reviewed.
    bets: list[float] = []  # One for each rung.
    reviewed: bool = True
    wrong: bool | None = None


def audit_chance(risk: Numbers) -> Numbers:
    """Riskier outputs are audited more, since that is where the errors are."""
    return np.minimum(LEAST_AUDIT + _AUDIT_SLOPE * risk, 1)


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
        """`seen` counts the outputs since the gate was last cautious.

        While they are few, audits are worth most.
        """
        risks = np.sort(calibration.risks(traffic))
        unaudited = 1 - audit_chance(risks)
        errors = np.cumsum(risks * unaudited) / np.maximum(np.cumsum(unaudited), 1e-9)
        most = np.searchsorted(errors, np.array(RUNGS) * max_error, side="right")
        # A limit cannot part outputs of equal risk, so those that tie with the first one left out
        # are left out too.
        counts = [
            int(np.searchsorted(risks, risks[n])) if n < len(risks) else len(risks) for n in most
        ]
        least = (
            min(1, max(LEAST_AUDIT, _EARLY_AUDITS * 0.05 / max_error / max(seen, 1)))
            if earned
            else 1
        )
        chances = np.maximum(audit_chance(risks), least)
        chances[counts[earned - 1] if earned else 0 :] = 1
        bets = []
        for count in counts:
            gain = np.sum(unaudited[:count] * (max_error - risks[:count]))
            swing = np.sum(
                unaudited[:count] ** 2 * (risks[:count] / chances[:count] + max_error**2)
            )
            bets.append(round(float(min(gain / max(swing, 1e-9), _BOLDEST_BET * least)), 5))
        limits = [float(risks[count - 1]) if count else 0 for count in counts]
        return cls(
            calibration=calibration, limits=limits, bets=bets, earned=earned, least_audit=least
        )

    @property
    def threshold(self) -> float | None:
        return self.limits[self.earned - 1] if self.earned else None

    def place(self, signals: Signals, draw: float) -> Case:
        """`draw` is uniform on 0 to 1."""
        risks = self.calibration.risks([signals])
        rung = next(
            (rung for rung, limit in enumerate(self.limits) if risks[0] <= limit + 1e-12), NO_RUNG
        )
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
    if case.risk is None or case.rung == NO_RUNG or (case.wrong is None and case.chance == 1):
        return wealth
    # On average, the true one.
    seen_error = (case.reviewed and case.wrong is not False) / case.chance
    margin = (1 - float(audit_chance(np.array(case.risk)))) * (max_error - seen_error)
    most = _RESERVE - math.log(1 - probability)
    return [
        min(before + math.log1p(case.bets[rung] * margin), most) if rung >= case.rung else before
        for rung, before in enumerate(wealth)
    ]


def rungs_earned(wealth: Sequence[float], earned: int, probability: float) -> int:
    """A rung is won at the full mark, and kept until its stake is back where it began."""
    needed = -math.log(1 - probability)
    return next(
        (rung for rung, stake in enumerate(wealth) if stake < (0 if rung < earned else needed)),
        NO_RUNG,
    )
