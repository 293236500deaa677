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
# A person has only one home, employer and occupation at a time, and any number of other facts.
Fact = Literal["home", "employer", "occupation", "other"]
Where = dict[str, str]


@dataclass(frozen=True)
class Observation:
    """One piece of evidence for a key's value, or a withdrawal of such evidence.

    Only an operator can `set` and `unset`. A sentence is `remarked` if only a classifier took it
    for a preference. A withdrawal with no value withdraws all of the key's values, but `forgotten`
    withdraws only what its own speaker said.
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
    wish: bool | None = None  # The user said it, in a pipeline that does not trust them on the key.
    where: Where | None = None  # A withdrawal with none applies everywhere.
    expires: float | None = None
    fact: Fact | None = None  # What it tells of the user, if it is no preference.

    @property
    def speaker(self) -> Voice:
        """Whose word it is. Release 0.1.0 stored no voice, so there the context decides."""
        if self.voice:
            return self.voice
        if " of run " not in self.context:
            return "operator"
        return "reviewer" if self.context.startswith("review ") else "user"

    @property
    def imported(self) -> bool:
        """Whether the user said it in a transcript, where no pipeline decides if it is a wish."""
        return self.voice == "user" and self.wish is None

    @property
    def withdraws(self) -> bool:
        return self.kind in ("retracted", "unset", "forgotten")

    @property
    def replaces(self) -> bool:
        """Whether it takes the place of earlier values.

        A correction does, and so does a person's new fact or new requirement.
        """
        if self.fact and self.confidence >= TENTATIVE:
            return True
        if self.kind == "corrected":
            return True
        return self.firm and bool(self.quote) and self.voice in ("user", "reviewer")

    @property
    def is_the_only_such_fact(self) -> bool:
        """Whether it tells of something that a person has one of, such as a home."""
        return self.fact not in (None, "other")

    @property
    def evidence(self) -> tuple[object, ...]:
        """A key that two observations share if one merely repeats the other."""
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
    """Whether the belief was stated with `set`."""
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
    """Whether the belief rests only on transcripts.

    So it is a wish to any pipeline that does not trust the user on its key.
    """
    fact: bool = False
    """Whether this is what the user has said of themselves, and no preference."""
    remark: bool = False
    """Whether this is only a sentence that a classifier picked, and nobody has confirmed."""
    voice: Voice | None = None
    """Whose word it last was."""

    @property
    def standing(self) -> str:
        """A few words for people on the belief's kind, and on where and until when it holds."""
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
    """Phrases that say where and until when something holds, and whom it is inherited from."""
    phrases = [f"where {name} is {value}" for name, value in where.items()]
    if expires:
        phrases.append(f"until {expires:%Y-%m-%d}")
    if inherited:
        phrases.append(f"from {inherited}")
    return phrases


@dataclass(frozen=True)
class _Support:
    """All the evidence for one value."""

    name: str  # The value's `identity`.
    last: Observation
    confidences: list[float]  # One for each distinct piece of evidence.
    firm: bool
    found: list[Observation]

    @cached_property
    def total(self) -> float:
        return 1 - math.prod(1 - confidence for confidence in self.confidences)

    @property
    def arithmetic(self) -> str:
        """How `total` was worked out, for people."""
        if len(self.confidences) <= 1:
            return f"{self.total:g}"
        factors = "".join(f"(1 - {confidence:g})" for confidence in self.confidences[-6:])
        if len(self.confidences) > 6:
            factors = f"...{factors}"
        return f"1 - {factors} = {self.total:.3g}"


def identity(value: Json) -> str:
    """One spelling for values that count as the same."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return fold(value) if isinstance(value, str) else canonical(value)


def in_force(
    spec: KeySpec, observations: Iterable[Observation], *, free: bool = False
) -> dict[str, list[Observation]]:
    """One key's observations that nothing has withdrawn or replaced, by value.

    Among `free` preferences, rewordings count as one value, and a preference replaces its opposite.
    """
    live, _ = _apply_in_order(spec, observations, free)
    return live


def endings(
    spec: KeySpec, observations: Iterable[Observation], *, free: bool = False
) -> dict[str, float]:
    """When each of one key's observations was withdrawn or replaced, if it was, by its id."""
    _, ended = _apply_in_order(spec, observations, free)
    return ended


def _apply_in_order(
    spec: KeySpec, observations: Iterable[Observation], free: bool
) -> tuple[dict[str, list[Observation]], dict[str, float]]:
    """Goes through observations, oldest first, and returns both `in_force` and `endings`."""
    distinct = {observation.id: observation for observation in observations}.values()
    # At one instant, withdrawals come first, so that a replacement written with them stands.
    ordered = sorted(distinct, key=lambda o: (o.at, not o.withdraws, o.id))
    latest_rule = max((o.at for o in ordered if o.kind == "set"), default=None)
    live: dict[str, list[Observation]] = {}
    ended: dict[str, float] = {}
    for observation in ordered:
        name = identity(observation.value)
        opposite = ""
        if free and isinstance(observation.value, str):
            name, opposite = sides(name)
        for other, earlier in _challenged(spec, live, observation, name, opposite):
            if not _outlasts(earlier, observation):
                ended[earlier.id] = observation.at
                live[other].remove(earlier)
                if not live[other]:
                    del live[other]
        is_old_rule = observation.kind == "set" and observation.at != latest_rule
        if not observation.withdraws and not is_old_rule:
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
        for other, observed in live.items():
            if other not in (name, opposite):
                found += [(other, earlier) for earlier in observed if earlier.fact == new.fact]
    return found


def amended(
    spec: KeySpec, was: Json, stored: Iterable[Observation], new: Observation
) -> list[Observation]:
    """The observations to store for a new rule that replaces the rule `was`, and keeps the rest.

    A key's rules are those that were set last, together. So the rules that stay are stated again
    beside the new one.
    """
    in_context = [o for o in stored if (o.where or {}) == (new.where or {})]
    unexpired = [o for o in in_context if (o.expires or math.inf) > new.at]
    rules = {}
    for name, found in in_force(spec, unexpired).items():
        for observation in found:
            if observation.kind == "set":
                rules[name] = observation
    if was is not None:
        replaced = rules.pop(identity(was), None)
        if replaced:
            new = replace(new, expires=replaced.expires)
    rules.pop(identity(new.value), None)
    kept = [replace(rule, id=f"{new.id}-{n}", at=new.at) for n, rule in enumerate(rules.values())]
    return [*kept, new] if spec.many else [new]


def _outlasts(earlier: Observation, later: Observation) -> bool:
    """Whether an observation stays in force when a later one challenges it."""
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
    # A remark stays a guess however often a classifier picks it, so remarks do not add up.
    if all(observation.kind == "remarked" for observation in found):
        return _Support(name, found[-1], [found[-1].confidence], False, found)
    found = [observation for observation in found if observation.kind != "remarked"]
    firm = [observation for observation in found if observation.firm]
    decisive = firm or found
    last = decisive[-1]
    if spec.merge == "latest":
        return _Support(name, last, [last.confidence], bool(firm), decisive)
    confidences: dict[object, float] = {}
    for observation in found:
        evidence = observation.evidence
        confidences[evidence] = max(observation.confidence, confidences.get(evidence, 0))
    return _Support(name, last, sorted(confidences.values()), bool(firm), decisive)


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
        arithmetic="set as a rule" if last.kind == "set" else f"support {support.arithmetic}",
        wish=not is_fact and all(o.wish for o in support.found),
        where=last.where or {},
        expires=None if ends == math.inf else datetime.fromtimestamp(ends, UTC),
        imported=all(o.imported for o in support.found),
        fact=is_fact,
        remark=last.kind == "remarked",
        voice=last.speaker,
    )


def _weighed(supports: list[_Support]) -> Belief:
    """The belief in the best supported value. Unless it is firm, rivals lower its confidence."""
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
        how = (
            f"{belief.arithmetic}; against {against}, a share of {share:.3g}; "
            f"{winner.total:.3g} x {share:.3g}"
        )
        belief = replace(belief, confidence=round(winner.total * share, 6), arithmetic=how)
    rival = max(rest, key=lambda support: support.total)
    rival_is_a_person = rival.last.voice in ("user", "reviewer")
    is_contradicted_since = winner.firm and rival_is_a_person and rival.last.at > winner.last.at
    is_near_tie = rival.total >= NEAR_TIE * winner.total
    if is_near_tie or is_contradicted_since:
        return replace(belief, contested=True, rival=rival.last.value)
    return belief


def _latest(supports: list[_Support]) -> Belief:
    """The belief in the latest firm value, or else in the latest value."""
    winner, *rest = sorted(supports, key=lambda s: (not s.firm, -s.last.at, -s.total, s.name))
    which = "the latest firm one" if winner.firm else "the latest"
    belief = replace(_belief(winner), arithmetic=f"{which}, at {winner.total:g}")
    if rivals := [support for support in rest if support.last.at >= winner.last.at]:
        return replace(belief, contested=True, rival=rivals[0].last.value)
    return belief


def faded(belief: Belief, spec: KeySpec, now: float) -> Belief:
    """A belief as of `now`. Under `latest`, its confidence halves each half-life, unless firm."""
    age = now - belief.at.timestamp()
    if belief.firm or spec.merge != "latest" or age < 60:
        return belief
    how = f"{belief.arithmetic}; x 0.5^({age / 86400:.3g} days / {spec.half_life / 86400:g})"
    return replace(
        belief,
        confidence=round(belief.confidence * 0.5 ** (age / spec.half_life), 6),
        arithmetic=how,
    )
