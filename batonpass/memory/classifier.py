"""Small models that judge an English sentence by its meaning and its wording.

`python -m training` makes them.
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
# The weights fit only this one, whichever search uses.
EMBEDDER = Embedder("Xenova/all-MiniLM-L6-v2")


def embedded(texts: Sequence[str]) -> Vectors:
    return EMBEDDER.vectors(texts)


def nearness(vectors: Vectors, landmarks: Vectors) -> Vectors:
    """To some of the training sentences.

    It fades with distance, so a text unlike them all is judged unsurely.
    """
    near: Vectors = np.exp(3 * (vectors @ landmarks.T - 1))
    return near


def wording(text: str) -> list[int]:
    """An embedding says what a sentence is about, but little of its mood or its negations.

    Its word pairs do.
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
        """For each text, the probability of each label.

        `vectors` are the texts `embedded`, if at hand. It blocks.
        """
        if not texts:
            return []
        stored = self._stored
        near = nearness(embedded(texts) if vectors is None else vectors, stored["landmarks"])
        worded = [
            stored["wording"][terms].sum(axis=0) / np.sqrt(len(terms))
            for terms in map(wording, texts)
        ]
        chances = 1 / (1 + np.exp(-(near @ stored["meaning"] + np.array(worded) + stored["bias"])))
        return [dict(zip(stored["labels"].tolist(), row.tolist(), strict=True)) for row in chances]
