"""Observations, and the beliefs that follow from them.

`derive` sorts what it is given and counts each piece of evidence once, so neither the order of
arrival nor a repeat can change its answer.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from typing import Literal

from batonpass.memory.beliefs.paraphrases import sides
from batonpass.memory.words import fold, words
from batonpass.protocol.keys import KeySpec
from batonpass.protocol.values import Json, canonical, encode

FIRM = 0.9
TENTATIVE = 0.6
NEAR_TIE = 0.8  # A rival with this share of the winner's support contests it.

Kind = Literal["stated", "corrected", "retracted", "set", "unset", "remarked", "forgotten"]
Voice = Literal["operator", "reviewer", "user"]
# A person has one of each at a time, but for "other".
Fact = Literal["home", "employer", "occupation", "other"]
Where = dict[str, str]


@dataclass(frozen=True)
class Observation:
    """Only an operator can `set` and `unset`. With no value, a withdrawal takes all.

    A sentence is `remarked` if only a classifier took it for a preference. `forgotten` takes only
    its speaker's own.
    """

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
    voice: Voice | None = None  # Whose word it is. Release 0.1.0 did not record that.
    wish: bool | None = None  # The user's, in a pipeline that does not trust them on this key.
    where: Where | None = None  # A withdrawal with none applies everywhere.
    expires: float | None = None
    fact: Fact | None = None  # What it tells of the user, if it is no preference.

    @property
    def speaker(self) -> Voice:
        """Its voice.

        For an observation of release 0.1.0, the context shows where it was learned.
        """
        if self.voice:
            return self.voice
        if " of run " not in self.context:
            return "operator"
        return "reviewer" if self.context.startswith("review ") else "user"

    @property
    def imported(self) -> bool:
        """Whether it is the user's word from a transcript, so that no pipeline has said whether it
        is a wish.
        """
        return self.voice == "user" and self.wish is None

    @property
    def withdraws(self) -> bool:
        return self.kind in ("retracted", "unset", "forgotten")

    @property
    def replaces(self) -> bool:
        """A person's new requirement or new fact takes the place of the last, as a correction does."""
        if self.fact and self.confidence >= TENTATIVE:
            return True
        return self.kind == "corrected" or (
            self.firm and bool(self.quote) and self.voice in ("user", "reviewer")
        )

    @property
    def is_the_only_such_fact(self) -> bool:
        """Whether it tells of something that a person has one of, such as a home."""
        return self.fact not in (None, "other")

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
    wish: bool = False
    """The user asked for it where their word is not trusted, so it is never enforced."""
    where: Where = field(default_factory=dict, hash=False)
    expires: datetime | None = None
    inherited: str | None = None
    """The team or brand that it comes from."""
    imported: bool = False
    """It rests only on transcripts, so it is a wish to any pipeline that does not trust the user on
    its key.
    """
    fact: bool = False
    """It is what the user has said of themselves, and no preference."""
    remark: bool = False
    """It is only a sentence that was once said, which a classifier picked and nobody has confirmed.
    """
    voice: Voice | None = None
    """Whose word it last was."""

    @property
    def standing(self) -> str:
        """In a word or two, for people."""
        notes = []
        if self.remark:
            notes.append("once said")
        elif self.fact:
            notes.append("said of themselves")
        elif self.wish:
            notes.append("wish")
        if self.rule:
            notes.append("rule")
        elif self.firm:
            notes.append("firm")
        elif self.confidence < TENTATIVE:
            notes.append("tentative")
        if self.contested:
            notes.append(f"contested by {encode(self.rival)}")
        return ", ".join(notes + limits(self.where, self.expires, self.inherited))


def limits(where: Where, expires: datetime | None, inherited: str | None) -> list[str]:
    places = [f"where {name} is {value}" for name, value in where.items()]
    return (
        places
        + ([f"until {expires:%Y-%m-%d}"] if expires else [])
        + ([f"from {inherited}"] if inherited else [])
    )


@dataclass(frozen=True)
class _Support:
    """All that speaks for one value."""

    name: str
    last: Observation
    pieces: list[float]
    firm: bool
    found: list[Observation]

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


def in_force(
    spec: KeySpec, observations: Iterable[Observation], *, free: bool = False
) -> dict[str, list[Observation]]:
    """One key's observations that nothing has withdrawn or replaced, by value.

    Among `free` preferences, rewordings are joined, and the other side of the same matter replaces
    the first.
    """
    return _in_order(spec, observations, free)[0]


def endings(
    spec: KeySpec, observations: Iterable[Observation], *, free: bool = False
) -> dict[str, float]:
    """When each of the others was withdrawn or replaced, by its id."""
    return _in_order(spec, observations, free)[1]


def _in_order(
    spec: KeySpec, observations: Iterable[Observation], free: bool
) -> tuple[dict[str, list[Observation]], dict[str, float]]:
    # At one instant, withdrawals come first, so that a replacement written with them stands.
    ordered = sorted(set_of(observations), key=lambda o: (o.at, not o.withdraws, o.id))
    latest_rule = max((o.at for o in ordered if o.kind == "set"), default=None)
    live: dict[str, list[Observation]] = {}
    ended: dict[str, float] = {}
    for observation in ordered:
        name = identity(observation.value)
        name, opposite = sides(name) if free and isinstance(observation.value, str) else (name, "")
        for other, earlier in _challenged(spec, live, observation, name, opposite):
            if not _outlasts(earlier, observation):
                ended[earlier.id] = observation.at
                live[other].remove(earlier)
                if not live[other]:
                    del live[other]
        if not observation.withdraws and (
            observation.kind != "set" or observation.at == latest_rule
        ):
            live.setdefault(name, []).append(observation)
    return live, ended


def _challenged(
    spec: KeySpec, live: dict[str, list[Observation]], new: Observation, name: str, opposite: str
) -> list[tuple[str, Observation]]:
    """The observations that a new one would end, each with the name of its value."""
    if new.withdraws:
        names = list(live) if new.value is None else [name]
    elif new.replaces and not spec.many:
        names = [other for other in live if other != name]
    else:
        names = [opposite]
    found = [(other, earlier) for other in names for earlier in live.get(other, [])]
    if spec.many and not new.withdraws and new.is_the_only_such_fact:
        rest = (other for other in live if other not in (name, opposite))
        found += [
            (other, earlier)
            for other in rest
            for earlier in live[other]
            if earlier.fact == new.fact
        ]
    return found


def amended(
    spec: KeySpec, was: Json, stored: Iterable[Observation], new: Observation
) -> list[Observation]:
    """A key's rules are those that were set last, together.

    So those that stay are stated again beside a new one.
    """
    alike = [
        o
        for o in stored
        if (o.where or {}) == (new.where or {}) and (o.expires or math.inf) > new.at
    ]
    rules = {
        name: o for name, found in in_force(spec, alike).items() for o in found if o.kind == "set"
    }
    if was is not None and (replaced := rules.pop(identity(was), None)):
        new = replace(new, expires=replaced.expires)
    rules.pop(identity(new.value), None)
    kept = [replace(rule, id=f"{new.id}-{n}", at=new.at) for n, rule in enumerate(rules.values())]
    return [*kept, new] if spec.many else [new]


def _outlasts(earlier: Observation, later: Observation) -> bool:
    if earlier.kind == "set":
        return later.kind != "unset"
    if later.kind == "remarked":
        is_newer_fact = later.fact == earlier.fact and later.is_the_only_such_fact
        return earlier.kind != "remarked" and not is_newer_fact
    if later.kind == "forgotten":
        is_enforced = earlier.firm and not earlier.imported
        return earlier.speaker != later.speaker or (is_enforced and bool(later.wish))
    if later.fact and earlier.speaker == later.speaker and not earlier.firm:
        # People know best what has changed in their own lives, however little else they are trusted
        # on.
        return False
    if later.wish and not earlier.wish:
        return True
    if not earlier.firm:
        return False
    if later.imported and earlier.voice in ("operator", "reviewer"):
        return True
    return later.kind == "stated" and later.confidence < TENTATIVE


def set_of(observations: Iterable[Observation]) -> list[Observation]:
    return list({observation.id: observation for observation in observations}.values())


def derive(
    spec: KeySpec, observations: Iterable[Observation], *, free: bool = False
) -> list[Belief]:
    """One key's beliefs, as of their last observation. `faded` brings one up to date."""
    live = in_force(spec, observations, free=free)
    supports = [_support(spec, name, found) for name, found in sorted(live.items())]
    if spec.many:
        return sorted(map(_belief, supports), key=lambda belief: identity(belief.value))
    rules = [support for support in supports if support.last.kind == "set"]
    if rules or not supports:
        return [_belief(rule) for rule in rules[:1]]
    return [_latest(supports) if spec.merge == "latest" else _weighed(supports)]


def _support(spec: KeySpec, name: str, found: list[Observation]) -> _Support:
    if rules := [observation for observation in found if observation.kind == "set"]:
        return _Support(name, rules[-1], [1], True, rules[-1:])
    # However often it is picked, it is a guess.
    if all(observation.kind == "remarked" for observation in found):
        return _Support(name, found[-1], [found[-1].confidence], False, found)
    found = [observation for observation in found if observation.kind != "remarked"]
    firm = [observation for observation in found if observation.firm]
    if spec.merge == "latest":
        last = (firm or found)[-1]
        return _Support(name, last, [last.confidence], bool(firm), firm or found)
    pieces: dict[object, float] = {}
    for observation in found:
        evidence = observation.evidence
        pieces[evidence] = max(observation.confidence, pieces.get(evidence, 0))
    return _Support(name, (firm or found)[-1], sorted(pieces.values()), bool(firm), firm or found)


def _belief(support: _Support) -> Belief:
    last = support.last
    ends = max(math.inf if o.expires is None else o.expires for o in support.found)
    is_fact = all(o.fact for o in support.found)
    return Belief(
        last.key,
        last.value,
        confidence=round(support.total, 6),
        firm=support.firm,
        at=datetime.fromtimestamp(last.at, UTC),
        rule=last.kind == "set",
        arithmetic="set as a rule" if last.kind == "set" else f"support {support.working}",
        wish=not is_fact and all(o.wish for o in support.found),
        where=last.where or {},
        expires=None if ends == math.inf else datetime.fromtimestamp(ends, UTC),
        imported=all(o.imported for o in support.found),
        fact=is_fact,
        remark=last.kind == "remarked",
        voice=last.speaker,
    )


def _weighed(supports: list[_Support]) -> Belief:
    winner, *rest = sorted(
        supports, key=lambda support: (not support.firm, -round(support.total, 9), support.name)
    )
    belief = _belief(winner)
    if not rest:
        return belief
    against = ", ".join(
        f"{support.total:.3g} for {encode(support.last.value)}" for support in rest[:5]
    )
    if winner.firm:
        belief = replace(
            belief, arithmetic=f"{belief.arithmetic}; firm, so not lowered by {against}"
        )
    else:
        share = winner.total / (sum(support.total for support in supports) or 1)
        how = f"{belief.arithmetic}; against {against}, a share of {share:.3g}; {winner.total:.3g} x {share:.3g}"
        belief = replace(belief, confidence=round(winner.total * share, 6), arithmetic=how)
    rival = max(rest, key=lambda support: support.total)
    doubted = (
        winner.firm and rival.last.voice in ("user", "reviewer") and rival.last.at > winner.last.at
    )
    close = rival.total >= NEAR_TIE * winner.total
    return replace(belief, contested=True, rival=rival.last.value) if close or doubted else belief


def _latest(supports: list[_Support]) -> Belief:
    winner, *rest = sorted(supports, key=lambda s: (not s.firm, -s.last.at, -s.total, s.name))
    belief = replace(
        _belief(winner), arithmetic=f"the latest{' firm one' * winner.firm}, at {winner.total:g}"
    )
    if rivals := [support for support in rest if support.last.at >= winner.last.at]:
        return replace(belief, contested=True, rival=rivals[0].last.value)
    return belief


def faded(belief: Belief, spec: KeySpec, now: float) -> Belief:
    """Under `latest`, confidence halves with each half-life. What is firm never fades."""
    age = now - belief.at.timestamp()
    if belief.firm or spec.merge != "latest" or age < 60:
        return belief
    how = f"{belief.arithmetic}; x 0.5^({age / 86400:.3g} days / {spec.half_life / 86400:g})"
    return replace(
        belief,
        confidence=round(belief.confidence * 0.5 ** (age / spec.half_life), 6),
        arithmetic=how,
    )
