"""Observations, and the beliefs that follow from them.

`derive` sorts what it is given and counts each piece of evidence once, so neither the order of arrival nor a
repeat can change its answer.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

from batonpass.memory.words import fold, words
from batonpass.protocol.keys import KeySpec
from batonpass.protocol.values import Json, canonical, encode

FIRM = 0.9
TENTATIVE = 0.6
NEAR_TIE = 0.8  # A rival with this share of the winner's support contests it.

Kind = Literal["stated", "corrected", "retracted", "set", "unset"]


@dataclass(frozen=True)
class Observation:
    """`set` and `unset` are an operator's; the other kinds are the user's. With no value, a withdrawal takes all."""

    id: str
    key: str
    value: Json
    kind: Kind
    confidence: float
    firm: bool
    at: float
    source: str = ""
    context: str = ""
    quote: str = ""
    only_run: str | None = None

    @property
    def evidence(self) -> tuple[object, ...]:
        """What is the same in two observations when one merely repeats the other."""
        return tuple(words(self.quote)) or (self.source, self.context, self.confidence)


@dataclass(frozen=True)
class Belief:
    key: str
    value: Json
    confidence: float
    firm: bool
    at: datetime
    """When it was last observed."""
    rule: bool = False
    """It was stated with `set`."""
    contested: bool = False
    rival: Json = None
    arithmetic: str = ""

    @property
    def standing(self) -> str:
        """In a word or two, for people."""
        strength = "rule" if self.rule else "firm" if self.firm else "tentative" * (self.confidence < TENTATIVE)
        return ", ".join(filter(None, [strength, f"contested by {encode(self.rival)}" * self.contested]))


@dataclass(frozen=True)
class _Support:
    """All that speaks for one value."""

    name: str
    last: Observation
    pieces: list[float]
    firm: bool

    @cached_property
    def total(self) -> float:
        return 1 - math.prod(1 - piece for piece in self.pieces)

    @property
    def working(self) -> str:
        shown = "".join(f"(1 - {piece:g})" for piece in self.pieces[-6:])
        return (
            f"1 - {'...' * (len(self.pieces) > 6)}{shown} = {self.total:.3g}"
            if len(self.pieces) > 1
            else f"{self.total:g}"
        )


def identity(value: Json) -> str:
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return fold(value) if isinstance(value, str) else canonical(value)


def standing(
    spec: KeySpec, observations: Iterable[Observation], aliases: Mapping[str, str]
) -> dict[str, list[Observation]]:
    """One key's observations that nothing has withdrawn or replaced, by value. `aliases` joins rewordings."""
    # At one instant, withdrawals come first, so that a replacement written with them stands.
    ordered = sorted(set_of(observations), key=lambda o: (o.at, o.kind not in ("unset", "retracted"), o.id))
    latest_rule = max((o.at for o in ordered if o.kind == "set"), default=None)
    live: dict[str, list[Observation]] = {}
    for observation in ordered:
        name = aliases.get(name := identity(observation.value), name)
        if observation.kind in ("retracted", "unset"):
            hit = list(live) if observation.value is None else [name]
        else:
            hit = (
                [other for other in live if other != name] if observation.kind == "corrected" and not spec.many else []
            )
        for other in hit:
            if kept := [o for o in live.pop(other, []) if o.kind == "set" and observation.kind != "unset"]:
                live[other] = kept
        if observation.kind in ("stated", "corrected") or (observation.kind == "set" and observation.at == latest_rule):
            live.setdefault(name, []).append(observation)
    return live


def set_of(observations: Iterable[Observation]) -> list[Observation]:
    return list({observation.id: observation for observation in observations}.values())


def derive(spec: KeySpec, observations: Iterable[Observation], aliases: Mapping[str, str] = {}) -> list[Belief]:
    """One key's beliefs, as of their last observation. `faded` brings one up to date."""
    supports = [_support(spec, name, found) for name, found in sorted(standing(spec, observations, aliases).items())]
    if spec.many:
        return [_belief(support) for support in supports]
    rules = [support for support in supports if support.last.kind == "set"]
    if rules or not supports:
        return [_belief(rule) for rule in rules[:1]]
    return [_latest(supports) if spec.merge == "latest" else _weighed(supports)]


def _support(spec: KeySpec, name: str, found: list[Observation]) -> _Support:
    if rules := [observation for observation in found if observation.kind == "set"]:
        return _Support(name, rules[-1], [1], True)
    firm = [observation for observation in found if observation.firm]
    if spec.merge == "latest":
        last = (firm or found)[-1]
        return _Support(name, last, [last.confidence], bool(firm))
    pieces: dict[object, float] = {}
    for observation in found:
        evidence = observation.evidence
        pieces[evidence] = max(observation.confidence, pieces.get(evidence, 0))
    return _Support(name, (firm or found)[-1], sorted(pieces.values()), bool(firm))


def _belief(support: _Support) -> Belief:
    last = support.last
    how = "set as a rule" if last.kind == "set" else f"support {support.working}"
    at = datetime.fromtimestamp(last.at, UTC)
    return Belief(last.key, last.value, round(support.total, 6), support.firm, at, last.kind == "set", arithmetic=how)


def _weighed(supports: list[_Support]) -> Belief:
    winner, *rest = sorted(supports, key=lambda support: (not support.firm, -round(support.total, 9), support.name))
    belief = _belief(winner)
    if not rest:
        return belief
    against = ", ".join(f"{support.total:.3g} for {encode(support.last.value)}" for support in rest[:5])
    if winner.firm:
        belief = replace(belief, arithmetic=f"{belief.arithmetic}; firm, so not lowered by {against}")
    else:
        share = winner.total / (sum(support.total for support in supports) or 1)
        how = f"{belief.arithmetic}; against {against}, a share of {share:.3g}; {winner.total:.3g} x {share:.3g}"
        belief = replace(belief, confidence=round(winner.total * share, 6), arithmetic=how)
    rival = max(rest, key=lambda support: support.total)
    return replace(belief, contested=True, rival=rival.last.value) if rival.total >= NEAR_TIE * winner.total else belief


def _latest(supports: list[_Support]) -> Belief:
    winner, *rest = sorted(supports, key=lambda s: (not s.firm, -s.last.at, -s.total, s.name))
    belief = replace(_belief(winner), arithmetic=f"the latest{' firm one' * winner.firm}, at {winner.total:g}")
    if rivals := [support for support in rest if support.last.at >= winner.last.at]:
        return replace(belief, contested=True, rival=rivals[0].last.value)
    return belief


def faded(belief: Belief, spec: KeySpec, now: float) -> Belief:
    """Under `latest`, confidence halves with each half-life. What is firm never fades."""
    age = now - belief.at.timestamp()
    if belief.firm or spec.merge != "latest" or age < 60:
        return belief
    how = f"{belief.arithmetic}; x 0.5^({age / 86400:.3g} days / {spec.half_life / 86400:g})"
    return replace(belief, confidence=round(belief.confidence * 0.5 ** (age / spec.half_life), 6), arithmetic=how)
