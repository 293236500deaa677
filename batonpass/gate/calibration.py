"""A logistic regression from an output's signals to the chance that a person finds it wrong."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from batonpass.gate.precedents import Signals
from batonpass.protocol.values import Record

Numbers = NDArray[np.float64]

# L2 penalties, on each slope and on the intercept.
_SLOPE_PENALTY = 2.0
_INTERCEPT_PENALTY = 0.1
_NEWTON_STEPS = 25


class Calibration(Record):
    names: list[str] = []
    centre: list[float] = []
    slopes: list[float] = []
    base: float = 0

    @classmethod
    def fit(cls, signals: Sequence[Signals], wrong: Sequence[bool]) -> Self:
        """Fits the regression to decided cases.

        Cases were chosen for review by their signals alone, so they need no sample weights.
        """
        names = sorted({name for case in signals for name in case})
        rows = [[case.get(name, np.nan) for name in names] for case in signals]
        raw = np.array(rows).reshape(len(signals), -1)
        centre = np.nanmean(raw, axis=0)
        spread = np.nanstd(raw, axis=0) + 1e-3
        standardised = np.nan_to_num((raw - centre) / spread)
        inputs = np.column_stack([standardised, np.ones(len(raw))])
        weights = _fit_weights(inputs, np.array(wrong, float))
        return cls(
            names=names,
            centre=centre.tolist(),
            slopes=(weights[:-1] / spread).tolist(),
            base=float(weights[-1]),
        )

    def contributions(self, signals: Signals) -> dict[str, float]:
        """How far each signal raises the log-odds of an error. A missing one counts as average."""
        known = zip(self.names, self.centre, self.slopes, strict=True)
        return {name: slope * (signals.get(name, centre) - centre) for name, centre, slope in known}

    def risks(self, signals: Sequence[Signals]) -> Numbers:
        """For each output, the chance that it is wrong."""
        known = list(zip(self.names, self.centre, strict=True))
        rows = [[case.get(name, centre) - centre for name, centre in known] for case in signals]
        centred = np.array(rows).reshape(len(signals), -1)
        return _sigmoid(self.base + np.einsum("ij,j->i", centred, np.array(self.slopes)))


def _fit_weights(inputs: Numbers, outcomes: Numbers) -> Numbers:
    """Newton's method, with damped steps. The last column of `inputs` is the intercept's."""
    weights = np.zeros(inputs.shape[1])
    penalty = np.full(inputs.shape[1], _SLOPE_PENALTY)
    penalty[-1] = _INTERCEPT_PENALTY
    for _ in range(_NEWTON_STEPS):
        chance = _sigmoid(np.einsum("ij,j->i", inputs, weights))
        variance = chance * (1 - chance)
        hessian = np.einsum("ij,ik->jk", inputs * variance[:, None], inputs) + np.diag(penalty)
        gradient = np.einsum("ij,i->j", inputs, outcomes - chance) - penalty * weights
        step = np.linalg.solve(hessian, gradient)
        weights += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-4:
            break
    return weights


def _sigmoid(log_odds: Numbers) -> Numbers:
    return np.asarray(1 / (1 + np.exp(-np.clip(log_odds, -30, 30))))
