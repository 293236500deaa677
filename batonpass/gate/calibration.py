"""From an output's signals to the chance that a person would find it wrong: a logistic regression."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from batonpass.gate.precedents import Signals
from batonpass.protocol.values import Record

Numbers = NDArray[np.float64]

_PENALTY = 2.0


class Calibration(Record):
    names: list[str] = []
    centre: list[float] = []
    slopes: list[float] = []
    base: float = 0

    @classmethod
    def fit(cls, signals: Sequence[Signals], wrong: Sequence[bool]) -> Self:
        """Cases were reviewed by their signals alone, so the fit needs no weights."""
        names = sorted({name for case in signals for name in case})
        raw = np.array([[case.get(name, np.nan) for name in names] for case in signals]).reshape(
            len(signals), -1
        )
        centre, spread = np.nanmean(raw, axis=0), np.nanstd(raw, axis=0) + 1e-3
        inputs = np.column_stack([np.nan_to_num((raw - centre) / spread), np.ones(len(raw))])
        outcomes, weights = np.array(wrong, float), np.zeros(len(names) + 1)
        penalty = np.array([_PENALTY] * len(names) + [0.1])
        for _ in range(25):
            chance = _sigmoid(np.einsum("ij,j->i", inputs, weights))
            curve = np.einsum(
                "ij,ik->jk", inputs * (chance * (1 - chance))[:, None], inputs
            ) + np.diag(penalty)
            step = np.linalg.solve(
                curve, np.einsum("ij,i->j", inputs, outcomes - chance) - penalty * weights
            )
            weights += step / max(1, np.abs(step).max())
            if np.abs(step).max() < 1e-4:
                break
        return cls(
            names=names,
            centre=centre.tolist(),
            slopes=(weights[:-1] / spread).tolist(),
            base=float(weights[-1]),
        )

    def pushes(self, signals: Signals) -> dict[str, float]:
        """How far each signal raises the log-odds of an error.

        One that is missing counts as usual.
        """
        known = zip(self.names, self.centre, self.slopes, strict=True)
        return {name: slope * (signals.get(name, centre) - centre) for name, centre, slope in known}

    def risks(self, signals: Sequence[Signals]) -> Numbers:
        known = list(zip(self.names, self.centre, strict=True))
        raw = np.array(
            [[case.get(name, centre) - centre for name, centre in known] for case in signals]
        )
        return _sigmoid(
            self.base + np.einsum("ij,j->i", raw.reshape(len(signals), -1), np.array(self.slopes))
        )


def _sigmoid(odds: Numbers) -> Numbers:
    return np.asarray(1 / (1 + np.exp(-np.clip(odds, -30, 30))))
