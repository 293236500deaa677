"""Small models that judge a sentence by its meaning and its wording. `python -m training` makes their weights."""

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
_BUCKETS = 2048


def embedded(texts: Sequence[str]) -> Vectors:
    return _EMBEDDER.vectors(texts)


def nearness(vectors: Vectors, landmarks: Vectors) -> Vectors:
    """To some of the training sentences. It fades with distance, so a text unlike them all is judged unsurely."""
    near: Vectors = np.exp(3 * (vectors @ landmarks.T - 1))
    return near


def wording(texts: Sequence[str]) -> Vectors:
    """An embedding says what a sentence is about, but little of its mood or its negations. Its word pairs do."""
    terms = np.zeros((len(texts), _BUCKETS), np.float32)
    for row, text in zip(terms, texts, strict=True):
        words = ["^", *(word for word, _, _ in located(text[:1000]) if word not in ".,!'")]
        for term in (*words, *map(" ".join, pairwise(words))):
            row[zlib.crc32(term.encode()) % _BUCKETS] = 1
        row /= np.sqrt(row.sum())
    return np.hstack([terms, np.ones((len(texts), 1), np.float32)])


@cache
def _weights(name: str) -> dict[str, Vectors]:
    with np.load(WEIGHTS / f"{name}.npz") as stored:
        return {label: stored[label].astype(np.float32) for label in stored}


@dataclass(frozen=True)
class Classifier:
    name: str

    def judge(self, texts: Sequence[str]) -> list[dict[str, float]]:
        """For each text, the probability of each label. It blocks."""
        if not texts:
            return []
        weights = dict(_weights(self.name))
        features = np.hstack([nearness(embedded(texts), weights.pop("landmarks")), wording(texts)])
        chances = 1 / (1 + np.exp(-features @ np.array(list(weights.values())).T))
        return [dict(zip(weights, map(float, row), strict=True)) for row in chances]
