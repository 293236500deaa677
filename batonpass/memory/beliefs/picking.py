"""Reading a sentence with no language model: whether it states a lasting preference, and how. It is for English."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from batonpass.memory.classifier import Classifier

Strength: TypeAlias = Literal["tentative", "plain", "firm"]

_CLASSIFIER = Classifier("preferences")
_SURE = 0.8  # A wrong belief follows the user into every later prompt, so it takes more than even odds.


@dataclass(frozen=True)
class Reading:
    lasting: bool
    strength: Strength
    corrects: bool
    once: bool


def readings(sentences: Sequence[str]) -> list[Reading]:
    """It blocks."""
    return [
        Reading(
            lasting=said["preference"] >= _SURE,
            strength="tentative"
            if said["tentative"] > max(said["firm"], 0.5)
            else "firm"
            if said["firm"] > 0.5
            else "plain",
            corrects=said["corrects"] > 0.5,
            once=said["once"] > 0.5,
        )
        for said in _CLASSIFIER.judge(sentences)
    ]
