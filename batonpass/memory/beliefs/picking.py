"""Reading a sentence with no language model: whether it states a lasting preference, and how.

It is for English.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from batonpass.memory.beliefs.derivation import Fact
from batonpass.memory.classifier import Classifier, embedded

Strength: TypeAlias = Literal["tentative", "plain", "firm"]
# What a user asks us to forget.
Forgetting: TypeAlias = Literal["named", "last", "all", "home", "employer"]

_PREFERENCES, _FACTS, _FORGETTING = (
    Classifier("preferences"),
    Classifier("facts"),
    Classifier("forgetting"),
)
_LIKELY = 0.6  # A wrong pick is only a remark, so it takes little more than even odds.
_SURE = 0.8  # For whatever replaces or withdraws something.
_SUBJECTS: tuple[Fact, ...] = ("home", "employer", "occupation")
_EXTENTS: tuple[Forgetting, ...] = ("last", "home", "employer", "all")


@dataclass(frozen=True)
class Reading:
    chance: float  # That it states a lasting preference or a fact.
    strength: Strength
    corrects: bool
    once: bool
    fact: Fact | None
    forgets: Forgetting | None

    def is_lasting(self, *, in_long_message: bool = False) -> bool:
        """A long message is mostly pasted text, in which some sentence will read like a preference
        by chance.
        """
        return not self.forgets and self.chance >= (_SURE if in_long_message else _LIKELY)


def readings(sentences: Sequence[str]) -> list[Reading]:
    """It blocks."""
    if not sentences:
        return []
    vectors = embedded(sentences)
    judged = (
        classifier.judge(sentences, vectors) for classifier in (_PREFERENCES, _FACTS, _FORGETTING)
    )
    return [
        _reading(preference | fact, forgetting)
        for preference, fact, forgetting in zip(*judged, strict=True)
    ]


def _reading(chances: Mapping[str, float], forgetting: Mapping[str, float]) -> Reading:
    return Reading(
        chance=chances["preference"],
        strength=_strength(chances),
        corrects=chances["corrects"] > 0.5,
        once=chances["once"] > 0.5,
        fact=_fact(chances),
        forgets=_forgetting(forgetting),
    )


def _strength(chances: Mapping[str, float]) -> Strength:
    if chances["tentative"] > max(chances["firm"], 0.5):
        return "tentative"
    return "firm" if chances["firm"] > 0.5 else "plain"


def _fact(chances: Mapping[str, float]) -> Fact | None:
    if chances["fact"] <= 0.5:
        return None
    subject = max(_SUBJECTS, key=chances.__getitem__)
    return subject if chances[subject] >= _SURE else "other"


def _forgetting(chances: Mapping[str, float]) -> Forgetting | None:
    if chances["forget"] < _SURE:
        return None
    extent = max(_EXTENTS, key=chances.__getitem__)
    return extent if chances[extent] >= _SURE else "named"
