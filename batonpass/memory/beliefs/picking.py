"""Reading a sentence with no language model: whether it states a lasting preference, and how.

The classifiers know only English.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from batonpass.memory.beliefs.derivation import Fact
from batonpass.memory.classifier import Classifier, embedded

Strength: TypeAlias = Literal["tentative", "plain", "firm"]
# What a user asks us to forget.
Forgetting: TypeAlias = Literal["named", "last", "all", "home", "employer"]

_PREFERENCES = Classifier("preferences")
_FACTS = Classifier("facts")
_FORGETTING = Classifier("forgetting")
_LIKELY = 0.6  # A wrong pick is only a remark, so it takes little more than even odds.
_SURE = 0.8  # For whatever replaces or withdraws something.
_SUBJECTS: tuple[Fact, ...] = ("home", "employer", "occupation")
_EXTENTS: tuple[Forgetting, ...] = ("last", "home", "employer", "all")


@dataclass(frozen=True)
class Reading:
    chance: float  # That the sentence states a lasting preference or a fact.
    strength: Strength
    corrects: bool
    once: bool
    fact: Fact | None
    forgets: Forgetting | None

    def is_lasting(self, *, in_long_message: bool = False) -> bool:
        """Whether the sentence is likely enough to state a lasting preference or a fact.

        A long message needs more certainty. It is mostly pasted text, in which some sentence will
        read like a preference by chance.
        """
        return not self.forgets and self.chance >= (_SURE if in_long_message else _LIKELY)


def readings(sentences: Sequence[str]) -> list[Reading]:
    """What the classifiers make of each sentence. This blocks, so call it in a thread."""
    if not sentences:
        return []
    vectors = embedded(sentences)
    preferences = _PREFERENCES.judge(sentences, vectors)
    facts = _FACTS.judge(sentences, vectors)
    forgettings = _FORGETTING.judge(sentences, vectors)
    return [
        _reading(preference | fact, forgetting)
        for preference, fact, forgetting in zip(preferences, facts, forgettings, strict=True)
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
