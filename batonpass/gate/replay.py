"""Playing a labelled history through the gate, with the labels standing in for people."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from batonpass.gate.policy import Case
from batonpass.gate.precedents import Precedents, Signals, classify
from batonpass.gate.statistics import Gate, LoggedCase
from batonpass.memory.embedding import Vectors
from batonpass.protocol.values import digest


@dataclass
class Backtest:
    """The result of a replay. While the replay runs, this is also the gate's `CaseLog`."""

    gate: Gate
    cases: list[Case] = field(default_factory=list)
    predicted: list[str] = field(default_factory=list)
    alarms: dict[int, str] = field(default_factory=dict)

    def signals_after(self, number: int) -> Sequence[Signals]:
        return [case.signals for case in self.cases[number:]]

    def decided_after(self, number: int, limit: int) -> Sequence[tuple[Signals, bool]]:
        later = self.cases[number:]
        decided = [(case.signals, case.wrong) for case in later if case.wrong is not None]
        return decided[-limit:]

    def cases_after(self, number: int) -> Sequence[LoggedCase]:
        return [
            LoggedCase(n, case, is_open=case.reviewed and case.wrong is None)
            for n, case in enumerate(self.cases[number:], number + 1)
        ]


def replay(
    rows: Sequence[tuple[str, str]],
    vectors: Vectors,
    labels: Sequence[str],
    names: Vectors,
    gate: Gate,
    progress: Callable[[float], object] = lambda _share: None,
) -> Backtest:
    """Classifies each text in turn and puts it through the gate.

    `rows` are texts with their right labels. The gate learns a label only if it sends that text to
    review.
    """
    played = Backtest(gate)
    precedents = Precedents()
    for (text, label), vector in zip(rows, vectors, strict=True):
        vote = classify(vector, precedents, labels, names)
        case = gate.place(vote.signals, text)
        played.cases.append(case)
        played.predicted.append(vote.label)
        gate.arrived(case, played)
        if case.reviewed:
            case.wrong = vote.label != label
            precedents.add(vector, label)
            gate.decided(gate.arrivals, case, played)
        if gate.why:
            played.alarms[gate.since] = gate.why
        progress(gate.arrivals / len(rows))
    return played


def seeded(seed: int) -> str:
    return digest("seed", seed)
