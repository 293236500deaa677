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


def measured(found: Sequence[Case]) -> tuple[float, tuple[float, float]] | None:
    """The error among unreviewed outputs, with a 95% Wilson interval.

    An audit stands for its like that passed.
    """
    audits = [
        ((1 - case.chance) / case.chance, case.wrong)
        for case in found
        if case.chance < 1 and case.wrong is not None
    ]
    if len(audits) < _ENOUGH_AUDITS:
        return None
    total = sum(weight for weight, _ in audits)
    share, count = (
        sum(weight * wrong for weight, wrong in audits) / total,
        total**2 / sum(w**2 for w, _ in audits),
    )
    pull = 1.96**2 / count
    half = math.sqrt(pull * share * (1 - share) + pull**2 / 4)
    return share, (
        max(0, (share + pull / 2 - half) / (1 + pull)),
        (share + pull / 2 + half) / (1 + pull),
    )


def report(state: str, gate: Gate, found: Sequence[Case]) -> GateReport:
    overall, size = measured(found), max(-(-len(found) // _PERIODS), 1)
    periods = [
        Period(
            up_to=gate.arrivals - len(found) + start + len(part),
            reviewed=sum(case.reviewed for case in part) / len(part),
            error=so_far[0] if (so_far := measured(found[: start + size])) else None,
            threshold=part[-1].threshold,
        )
        for start in range(0, len(found), size)
        if (part := found[start : start + size])
    ]
    cautious = f"; cautious since output {gate.since:,}, because {gate.why}" if gate.why else ""
    return GateReport(
        state=state,
        max_error=gate.max_error,
        probability=gate.probability,
        outputs=gate.arrivals,
        decided=gate.decisions,
        reviewed=sum(case.reviewed for case in found) / max(len(found), 1),
        audits=sum(case.chance < 1 and case.wrong is not None for case in found),
        error=overall[0] if overall else None,
        interval=overall[1] if overall else None,
        threshold=gate.threshold,
        standing="passing" if gate.threshold is not None else f"not enough evidence yet{cautious}",
        periods=periods,
    )


def reports(connection: Connection) -> list[GateReport]:
    made = []
    for row in cases.current_gates(connection):
        gate = Gate.model_validate(row.statistics)
        found = StoredCaseLog(connection, row.name, row.version).cases_after(
            max(gate.arrivals - _RECENT, 0)
        )
        made.append(report(row.name, gate, [case for _, case, _ in found]))
    return made


def panels(found: GateReport) -> list[tuple[str, list[str], dict[str, list[float | None]]]]:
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
