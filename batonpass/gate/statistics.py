"""A gate's statistics, and how each case changes them.

Live runs and replays differ only in their `CaseLog`.
"""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from batonpass.gate.calibration import Calibration
from batonpass.gate.drift import Drift
from batonpass.gate.policy import NO_RUNG, Case, Policy, rungs_earned, settle
from batonpass.gate.precedents import Signals
from batonpass.protocol.values import Record, digest

_FIRST_FIT = 20  # Decided cases that the first fit needs.
_REFIT_EVERY = 50  # Arrivals and decisions.
_CALIBRATED_ON = 1500  # The latest decided cases.
_TRAFFIC = 1000  # The latest arrivals, from which the limits and bets are set.
_OVERDUE = 2000  # After this many later arrivals, the evidence stops waiting for an open review.


class LoggedCase(NamedTuple):
    number: int
    case: Case
    is_open: bool  # Its review still waits for a decision.


class CaseLog(Protocol):
    """One gate's cases, numbered from 1 as they arrived."""

    def signals_after(self, number: int) -> Sequence[Signals]: ...

    def decided_after(self, number: int, limit: int) -> Sequence[tuple[Signals, bool]]:
        """The latest decided cases, oldest first, each with whether it was wrong."""

    def cases_after(self, number: int) -> Sequence[LoggedCase]: ...


class Gate(Record):
    max_error: float
    probability: float = 0.95
    seed: str
    arrivals: int = 0
    decisions: int = 0
    since: int = 0  # The last arrival before the gate was made cautious.
    why: str = ""  # What made the gate cautious.
    settled: int = 0  # The last arrival that is in `wealth`.
    wealth: list[float] = [0] * NO_RUNG  # The log of each rung's stake.
    unfitted: int = 0  # Arrivals and decisions since the last fit.
    policy: Policy | None = None
    drift: Drift = Drift()

    @property
    def threshold(self) -> float | None:
        return self.policy.threshold if self.policy else None

    def place(self, signals: Signals, text: str) -> Case:
        """Decides whether an output is reviewed, without changing the gate.

        The random draw is fixed by the seed, which nobody who writes an input can know.
        """
        draw = int(digest(self.seed, self.arrivals, text)[:13], 16) / 16**13
        return self.policy.place(signals, draw) if self.policy else Case(signals=signals)

    def arrived(self, case: Case, log: CaseLog) -> None:
        """Counts a new case, which must be in the log already, under the next number."""
        self.arrivals += 1
        self._after_event(self.drift.arrived(case), log)

    def decided(self, number: int, case: Case, log: CaseLog) -> None:
        self.decisions += 1
        alarm = self.drift.decided(case, self.max_error) if number > self.since else None
        self._after_event(alarm, log)

    def _after_event(self, alarm: str | None, log: CaseLog) -> None:
        self.unfitted += 1
        if alarm:
            self.start_again(alarm)
        elif self.unfitted >= _REFIT_EVERY:
            self._refit(log)

    def start_again(self, why: str) -> None:
        """Drops the evidence so far, so that every output is reviewed until rungs are earned."""
        self.since = self.settled = self.arrivals
        self.why = why
        self.wealth = [0] * NO_RUNG
        self.policy = None
        self.drift = Drift()

    def _settle_bets(self, log: CaseLog) -> int:
        """Brings `wealth` up to the first open review, and returns the number of rungs earned.

        Bets are settled in the order of arrival. Outputs that passed are known at once, and would
        otherwise be counted ahead of the audits among them.
        """
        earned = self.policy.earned if self.policy else 0
        for number, case, is_open in log.cases_after(self.settled):
            if is_open and self.arrivals - number < _OVERDUE:
                break
            self.wealth = settle(self.wealth, case, self.max_error, self.probability)
            self.settled = number
            earned = rungs_earned(self.wealth, earned, self.probability)
        return earned

    def _refit(self, log: CaseLog) -> None:
        self.unfitted = 0
        earned = self._settle_bets(log)
        decided = log.decided_after(self.since, _CALIBRATED_ON)
        if len(decided) >= _FIRST_FIT:
            traffic = log.signals_after(max(self.since, self.arrivals - _TRAFFIC))
            signals, wrong = zip(*decided, strict=True)
            calibration = Calibration.fit(signals, wrong)
            self.policy = Policy.make(
                calibration, traffic, self.max_error, earned, self.arrivals - self.since
            )
            self.drift.learn(traffic)
