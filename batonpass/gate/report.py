"""How a gate has done, from its cases."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from sqlalchemy import Connection

from batonpass.gate.policy import Case
from batonpass.gate.recording import StoredCaseLog
from batonpass.gate.statistics import Gate
from batonpass.store import cases

_ENOUGH_AUDITS = 10
_PERIODS = 12
_RECENT = 50_000


@dataclass(frozen=True)
class Period:
    up_to: int
    reviewed: float
    error: float | None  # From the start to the end of this period.
    threshold: float | None


@dataclass(frozen=True)
class GateReport:
    state: str
    max_error: float
    probability: float
    outputs: int
    decided: int
    reviewed: float
    audits: int
    error: float | None
    interval: tuple[float, float] | None
    threshold: float | None
    standing: str
    periods: list[Period]


def _is_decided_audit(case: Case) -> bool:
    return case.chance < 1 and case.wrong is not None


def measured(found: Sequence[Case]) -> tuple[float, tuple[float, float]] | None:
    """The error among unreviewed outputs, with its 95% interval, or None if audits are too few.

    Each audit is weighted by the number of outputs like it that passed unreviewed.
    """
    audits = [case for case in found if _is_decided_audit(case)]
    if len(audits) < _ENOUGH_AUDITS:
        return None
    weights = [(1 - case.chance) / case.chance for case in audits]
    total = sum(weights)
    wrong = sum(weight for weight, case in zip(weights, audits, strict=True) if case.wrong)
    share = wrong / total
    effective_count = total**2 / sum(weight**2 for weight in weights)
    return share, _wilson_interval(share, effective_count)


def _wilson_interval(share: float, count: float) -> tuple[float, float]:
    correction = 1.96**2 / count
    centre = share + correction / 2
    half_width = math.sqrt(correction * share * (1 - share) + correction**2 / 4)
    low = (centre - half_width) / (1 + correction)
    high = (centre + half_width) / (1 + correction)
    return max(0, low), high


def _periods(gate: Gate, found: Sequence[Case]) -> list[Period]:
    size = max(math.ceil(len(found) / _PERIODS), 1)
    earlier_outputs = gate.arrivals - len(found)
    periods = []
    for start in range(0, len(found), size):
        part = found[start : start + size]
        so_far = measured(found[: start + size])
        periods.append(
            Period(
                up_to=earlier_outputs + start + len(part),
                reviewed=sum(case.reviewed for case in part) / len(part),
                error=so_far[0] if so_far else None,
                threshold=part[-1].threshold,
            )
        )
    return periods


def report(state: str, gate: Gate, found: Sequence[Case]) -> GateReport:
    overall = measured(found)
    cautious = f"; cautious since output {gate.since:,}, because {gate.why}" if gate.why else ""
    return GateReport(
        state=state,
        max_error=gate.max_error,
        probability=gate.probability,
        outputs=gate.arrivals,
        decided=gate.decisions,
        reviewed=sum(case.reviewed for case in found) / max(len(found), 1),
        audits=sum(map(_is_decided_audit, found)),
        error=overall[0] if overall else None,
        interval=overall[1] if overall else None,
        threshold=gate.threshold,
        standing="passing" if gate.threshold is not None else f"not enough evidence yet{cautious}",
        periods=_periods(gate, found),
    )


def reports(connection: Connection) -> list[GateReport]:
    made = []
    for row in cases.current_gates(connection):
        gate = Gate.model_validate(row.statistics)
        log = StoredCaseLog(connection, row.name, row.version)
        recent = log.cases_after(max(gate.arrivals - _RECENT, 0))
        made.append(report(row.name, gate, [logged.case for logged in recent]))
    return made


def panels(found: GateReport) -> list[tuple[str, list[str], dict[str, list[float | None]]]]:
    """A report's two charts, each as its title, its labels for the x axis, and its series."""
    labels = [f"{period.up_to:,}" for period in found.periods]
    work: dict[str, list[float | None]] = {
        "share reviewed": [period.reviewed for period in found.periods],
        "threshold of risk": [period.threshold for period in found.periods],
    }
    errors: dict[str, list[float | None]] = {
        "measured so far": [period.error for period in found.periods],
        "max_error": [found.max_error for _ in labels],
    }
    return [
        (f"{found.state}: review, by output", labels, work),
        (f"{found.state}: error among unreviewed", labels, errors),
    ]
