"""Small models that judge an English sentence by its meaning and its wording.

`python -m training` makes their weights.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import numpy as np

from batonpass.memory.embedding import Embedder, Vectors
from batonpass.memory.words import located

WEIGHTS = Path(__file__).with_name("weights")
BUCKETS = 2**16
# The weights were trained on this model's vectors, so it is used whatever model search uses.
EMBEDDER = Embedder("Xenova/all-MiniLM-L6-v2")


def embedded(texts: Sequence[str]) -> Vectors:
    return EMBEDDER.vectors(texts)


def nearness(vectors: Vectors, landmarks: Vectors) -> Vectors:
    """The features for meaning: how near each vector is to each landmark, a training sentence.

    Nearness fades with distance, so a text unlike every landmark gets an unsure judgement.
    """
    near: Vectors = np.exp(3 * (vectors @ landmarks.T - 1))
    return near


def wording(text: str) -> list[int]:
    """The features for wording: a text's words, word pairs and opening, hashed into buckets.

    An embedding says what a sentence is about, but little of its mood or its negations.
    """
    words = ["^", *(word for word, _, _ in located(text[:1000]) if word not in ".,!'")]
    opening = " ".join(words[:3])
    terms = [*words, *map(" ".join, pairwise(words)), opening]
    return sorted({zlib.crc32(term.encode()) % BUCKETS for term in terms})


@dataclass(frozen=True)
class Classifier:
    name: str

    @cached_property
    def _stored(self) -> dict[str, np.ndarray]:
        with np.load(WEIGHTS / f"{self.name}.npz") as stored:
            return {
                name: part if name == "labels" else part.astype(np.float32)
                for name, part in stored.items()
            }

    def judge(self, texts: Sequence[str], vectors: Vectors | None = None) -> list[dict[str, float]]:
        """For each text, the probability of each label. This blocks, so call it in a thread.

        `vectors` is `embedded(texts)`, if the caller already has it.
        """
        if not texts:
            return []
        stored = self._stored
        if vectors is None:
            vectors = embedded(texts)
        by_meaning = nearness(vectors, stored["landmarks"]) @ stored["meaning"]
        by_wording = [
            stored["wording"][terms].sum(axis=0) / np.sqrt(len(terms))
            for terms in map(wording, texts)
        ]
        log_odds = by_meaning + np.array(by_wording) + stored["bias"]
        chances = 1 / (1 + np.exp(-log_odds))
        return [dict(zip(stored["labels"].tolist(), row.tolist(), strict=True)) for row in chances]
