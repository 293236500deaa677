"""The gate's statistics, on simulated outputs whose truth is known."""

import numpy as np
import pytest

from batonpass.gate.reasons import reason
from batonpass.gate.replay import Backtest
from batonpass.gate.report import report
from batonpass.gate.statistics import Gate


def play(count, wrong_chance, *, seed=0, familiar=lambda n, chance: chance.uniform(0.6, 1), decides=lambda n: True):
    """Returns the replay, and for each output that passed, whether it was wrong."""
    chance, played, passed = np.random.default_rng(seed), Backtest(Gate(max_error=0.05, seed=str(seed))), {}
    for number in range(count):
        stated = chance.uniform()
        wrong = bool(chance.uniform() < wrong_chance(number, stated))
        played.cases.append(case := played.gate.place({"stated": stated, "familiar": familiar(number, chance)}, "x"))
        played.gate.arrived(case, played)
        if not case.reviewed:
            passed[number] = wrong
        elif decides(number):
            case.wrong = wrong
            played.gate.decided(number + 1, case, played)
    return played, passed


def informative(_number, stated):
    return 0.005 + 0.7 * (1 - stated) ** 6


@pytest.mark.parametrize("seed", range(3))
def test_the_gate_earns_its_way_to_passing_most_within_the_error(seed):
    played, passed = play(4000, informative, seed=seed)
    error, found = np.mean(list(passed.values())), report("s", played.gate, played.cases)
    assert min(passed) > 60
    assert len(passed) > 1800
    assert error <= 0.05
    assert found.interval[0] <= error <= found.interval[1]
    assert found.standing == "passing"
    said = " ".join(reason(played.gate, case) for case in played.cases[-20:] + played.cases[-400:] if case.reviewed)
    assert "random audit" in said
    assert "the model's own confidence is" in said


@pytest.mark.parametrize("rate", [0.07, 0.5])
def test_a_confidence_that_means_nothing_passes_nothing(rate):
    played, passed = play(3000, lambda *_: rate)
    assert not passed
    assert report("s", played.gate, played.cases).standing == "not enough evidence yet"


def test_outputs_that_passed_are_no_evidence_while_their_audits_wait():
    played, _ = play(1500, informative, decides=lambda number: number < 700)
    assert played.gate.settled < 760


def test_a_rise_in_errors_makes_the_gate_cautious_again():
    played, passed = play(3200, lambda number, stated: informative(number, stated) if number < 2500 else 0.5)
    assert "more errors than expected" in played.gate.why
    assert max(passed) < 2800


def test_strange_inputs_make_it_cautious_before_anybody_has_decided_one():
    def familiar(number, chance):
        return chance.uniform(0.6, 1) if number < 1500 else 0.3

    played, _ = play(1550, informative, familiar=familiar, decides=lambda number: number < 1500)
    assert "unlike any" in played.gate.why
    assert played.gate.threshold is None
