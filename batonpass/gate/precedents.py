"""What decided cases say about a new one: kernel ridge regression over its nearest neighbours.

Nothing is trained, so a decision counts from the moment that it is made, and every worker agrees.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from batonpass.memory.embedding import Vectors

KEPT = 20_000  # The latest decided cases.
_NEIGHBOURS = 80
_NEAREST_NAMES = 12  # Labels whose names count as neighbours.
_SHARPNESS = 2.5
_RIDGE = 0.1

Signals = dict[str, float]


@dataclass(frozen=True)
class Vote:
    label: str
    runner_up: str | None
    signals: Signals


class Precedents:
    """Vectors, each with the label that a person gave it."""

    def __init__(self) -> None:
        self.labels: list[str] = []
        self._vectors: Vectors = np.empty((0, 0), np.float32)

    def add(self, vector: Vectors, label: str) -> None:
        count = len(self.labels)
        if count >= KEPT:  # Drop the oldest tenth.
            count = KEPT * 9 // 10
            self._vectors[:count] = self._vectors[KEPT - count : KEPT].copy()
            self.labels = self.labels[-count:]
        if count == len(self._vectors):
            self._vectors = np.resize(self._vectors, (max(2 * count, 64), len(vector)))
        self._vectors[count] = vector
        self.labels.append(label)

    def nearest(self, vector: Vectors) -> tuple[Vectors, list[str]]:
        if not self.labels:
            return np.empty((0, len(vector)), np.float32), []
        similarity = np.einsum("ij,j->i", self._vectors[: len(self.labels)], vector)
        count = min(_NEIGHBOURS, len(similarity))
        near = np.sort(np.argpartition(-similarity, count - 1)[:count])
        return self._vectors[near], [self.labels[at] for at in near]


def _kernel(similarity: Vectors) -> NDArray[np.float64]:
    return np.asarray(np.exp(_SHARPNESS * (similarity.astype(float) - 1)))


def _weights(near: Vectors, vector: Vectors) -> NDArray[np.float64]:
    """The weight of each neighbour in the prediction for `vector`."""
    gram = _kernel(np.einsum("ik,jk->ij", near, near)) + _RIDGE * np.eye(len(near))
    return np.asarray(np.linalg.solve(gram, _kernel(near @ vector)))


def classify(
    vector: Vectors, precedents: Precedents, labels: Sequence[str], names: Vectors
) -> Vote:
    """Picks one of `labels` for an input, with signals of how sure the pick is.

    `names` has a vector for each label, which counts as one case of it. At first there is nothing
    else to go on.
    """
    case_vectors, case_labels = precedents.nearest(vector)
    index_of = {label: at for at, label in enumerate(labels)}
    # A case may have a label that is not among today's.
    usable = [at for at, label in enumerate(case_labels) if label in index_of]
    nearest_names = np.argsort(-(names @ vector), kind="stable")[:_NEAREST_NAMES]
    near = np.vstack([case_vectors[usable], names[nearest_names]])
    near_labels = np.array([*(index_of[case_labels[at]] for at in usable), *nearest_names])

    scores = np.bincount(near_labels, _weights(near, vector), len(labels))
    ranked = np.argsort(-scores, kind="stable")
    best = ranked[0]
    second = ranked[1] if len(labels) > 1 else best
    similarity = near @ vector
    closest_for = similarity[near_labels == best].max(initial=0)
    closest_against = similarity[near_labels != best].max(initial=0)
    signals = {
        "margin": scores[best] - scores[second],
        "support": scores[best],
        "lead": closest_for - closest_against,
        "familiar": similarity.max(),
    }
    rounded = {name: round(float(value), 4) for name, value in signals.items()}
    return Vote(labels[best], labels[second], rounded)


def resemblance(vector: Vectors, precedents: Precedents, wrong: str) -> Signals:
    """The signals that decided cases give for an agent's output.

    `familiar` is how like its input the nearest case is. `like_wrong` is the weighted share of
    nearby cases that have the label `wrong`.
    """
    near, verdicts = precedents.nearest(vector)
    if not verdicts:
        return {"familiar": 0, "like_wrong": 0}
    share = _weights(near, vector) @ np.array([verdict == wrong for verdict in verdicts])
    return {
        "familiar": round(float((near @ vector).max()), 4),
        "like_wrong": round(float(np.clip(share, 0, 1)), 4),
    }
