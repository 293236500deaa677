"""Linear models that judge a sentence by its meaning and its wording. `python -m training` makes their weights."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from pathlib import Path

import numpy as np

from batonpass.memory.embedding import Embedder, Vectors
from batonpass.memory.words import located

WEIGHTS = Path(__file__).with_name("weights")
_EMBEDDER = Embedder("Xenova/all-MiniLM-L6-v2")  # The weights fit only this one, whichever search uses.
MEANING, _BUCKETS = 384, 2048  # How many features there are of each kind.


def features(texts: Sequence[str]) -> Vectors:
    """An embedding says what a sentence is about, but little of its mood or its negations. Its word pairs do."""
    wording = np.zeros((len(texts), _BUCKETS), np.float32)
    for row, text in zip(wording, texts, strict=True):
        words = ["^", *(word for word, _, _ in located(text[:1000]) if word not in ".,!'")]
        for term in (*words, *map(" ".join, pairwise(words))):
            row[zlib.crc32(term.encode()) % _BUCKETS] = 1
        row /= np.sqrt(row.sum())
    return np.hstack([_EMBEDDER.vectors(texts), wording, np.ones((len(texts), 1), np.float32)])


@cache
def _weights(name: str) -> dict[str, Vectors]:
    with np.load(WEIGHTS / f"{name}.npz") as stored:
        return {label: stored[label].astype(np.float32) for label in stored}


@dataclass(frozen=True)
class Classifier:
    name: str

    def judge(self, texts: Sequence[str]) -> list[dict[str, float]]:
        """For each text, the probability of each label. It blocks."""
        weights = _weights(self.name)
        chances = 1 / (1 + np.exp(-features(texts) @ np.array(list(weights.values())).T)) if texts else []
        return [dict(zip(weights, map(float, row), strict=True)) for row in chances]
