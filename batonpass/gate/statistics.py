"""A gate's statistics, and how each case moves it.

Live runs and replays differ only in their `CaseLog`.
"""

from collections.abc import Sequence
from typing import Protocol

from batonpass.gate.calibration import Calibration
from batonpass.gate.drift import Drift
from batonpass.gate.policy import NO_RUNG, Case, Policy, rungs_earned, settle
from batonpass.gate.precedents import Signals
from batonpass.protocol.values import Record, digest

_FIRST_FIT = 20  # Decided cases.
_REFIT_EVERY = 50
_CALIBRATED_ON = 1500
_TRAFFIC = 1000
_OVERDUE = 2000  # Later arrivals after which an open review no longer holds the evidence up.


class CaseLog(Protocol):
    """One gate's cases, numbered from 1 as they arrived."""

    def signals_after(self, number: int) -> Sequence[Signals]: ...

    def decided_after(self, number: int, limit: int) -> Sequence[tuple[Signals, bool]]:
        """The latest decided cases, oldest first, each with whether it was wrong."""

    def cases_after(self, number: int) -> Sequence[tuple[int, Case, bool]]:
        """Each with its number, and whether its review is still open."""


class Gate(Record):
    max_error: float
    probability: float = 0.95
    seed: str
    arrivals: int = 0
    decisions: int = 0
    since: int = 0  # The last arrival before the gate was made cautious.
    why: str = ""  # What made it so.
    settled: int = 0  # The last arrival that is in `wealth`.
    wealth: list[float] = [0] * NO_RUNG
    unfitted: int = 0  # Arrivals and decisions since the last fit.
    policy: Policy | None = None
    drift: Drift = Drift()

    @property
    def threshold(self) -> float | None:
        return self.policy.threshold if self.policy else None

    def place(self, signals: Signals, text: str) -> Case:
        """Changes nothing.

        The draw is fixed by the seed, which nobody who writes an input can know.
        """
        draw = int(digest(self.seed, self.arrivals, text)[:13], 16) / 16**13
        return self.policy.place(signals, draw) if self.policy else Case(signals=signals)

    def arrived(self, case: Case, log: CaseLog) -> None:
        """The case is in the log already, under the next number."""
        self.arrivals += 1
        self._moved(self.drift.arrived(case), log)

    def decided(self, number: int, case: Case, log: CaseLog) -> None:
        self.decisions += 1
        self._moved(self.drift.decided(case, self.max_error) if number > self.since else None, log)

    def _moved(self, alarm: str | None, log: CaseLog) -> None:
        self.unfitted += 1
        if alarm:
            self.start_again(alarm)
        elif self.unfitted >= _REFIT_EVERY:
            self._refit(log)

    def start_again(self, why: str) -> None:
        self.since = self.settled = self.arrivals
        self.why, self.wealth, self.policy, self.drift = why, [0] * NO_RUNG, None, Drift()

    def _refit(self, log: CaseLog) -> None:
        self.unfitted, earned = 0, self.policy.earned if self.policy else 0
        # In the order of arrival: outputs that passed are known at once, and would otherwise outrun
        # their audits.
        for number, case, is_open in log.cases_after(self.settled):
            if is_open and self.arrivals - number < _OVERDUE:
                break
            self.wealth, self.settled = (
                settle(self.wealth, case, self.max_error, self.probability),
                number,
            )
            earned = rungs_earned(self.wealth, earned, self.probability)
        decided = log.decided_after(self.since, _CALIBRATED_ON)
        if len(decided) >= _FIRST_FIT:
            traffic = log.signals_after(max(self.since, self.arrivals - _TRAFFIC))
            calibration = Calibration.fit(*zip(*decided, strict=True))
            self.policy = Policy.make(
                calibration, traffic, self.max_error, earned, self.arrivals - self.since
            )
            self.drift.learn(traffic)
