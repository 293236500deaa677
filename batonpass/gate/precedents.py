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
_SHARPNESS, _RIDGE = 2.5, 0.1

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
        if count >= KEPT:
            count = KEPT * 9 // 10
            self._vectors[:count], self.labels = (
                self._vectors[KEPT - count : KEPT].copy(),
                self.labels[-count:],
            )
        if count == len(self._vectors):
            self._vectors = np.resize(self._vectors, (max(2 * count, 64), len(vector)))
        self._vectors[count] = vector
        self.labels.append(label)

    def nearest(self, vector: Vectors) -> tuple[Vectors, list[str]]:
        if not self.labels:
            return np.empty((0, len(vector)), np.float32), []
        similarity = np.einsum("ij,j->i", self._vectors[: len(self.labels)], vector)
        near = np.sort(
            np.argpartition(-similarity, min(_NEIGHBOURS, len(similarity)) - 1)[:_NEIGHBOURS]
        )
        return self._vectors[near], [self.labels[at] for at in near]


def _weights(near: Vectors, vector: Vectors) -> NDArray[np.float64]:
    kernel = np.exp(
        _SHARPNESS * (np.einsum("ik,jk->ij", near, near).astype(float) - 1)
    ) + _RIDGE * np.eye(len(near))
    return np.asarray(
        np.linalg.solve(kernel, np.exp(_SHARPNESS * ((near @ vector).astype(float) - 1)))
    )


def classify(
    vector: Vectors, precedents: Precedents, labels: Sequence[str], names: Vectors
) -> Vote:
    """Each label's name stands as one case of it, which is all there is to go on at first."""
    cases, given = precedents.nearest(vector)
    places = {label: at for at, label in enumerate(labels)}
    current = [at for at, label in enumerate(given) if label in places]
    named = np.argsort(-(names @ vector), kind="stable")[:12]
    near, owners = (
        np.vstack([cases[current], names[named]]),
        np.array([*(places[given[at]] for at in current), *named]),
    )
    scores = np.bincount(owners, _weights(near, vector), len(labels))
    best, second = np.argsort(-scores, kind="stable")[[0, min(1, len(labels) - 1)]]
    similarity = near @ vector
    signals = {
        "margin": scores[best] - scores[second],
        "support": scores[best],
        "lead": similarity[owners == best].max(initial=0)
        - similarity[owners != best].max(initial=0),
        "familiar": similarity.max(),
    }
    return Vote(
        labels[best],
        labels[second],
        {name: round(float(value), 4) for name, value in signals.items()},
    )


def resemblance(vector: Vectors, precedents: Precedents, wrong: str) -> Signals:
    """For an agent's output: how like any decided case its input is, and how often those near it
    were wrong.
    """
    near, verdicts = precedents.nearest(vector)
    if not verdicts:
        return {"familiar": 0, "like_wrong": 0}
    share = _weights(near, vector) @ np.array([verdict == wrong for verdict in verdicts])
    return {
        "familiar": round(float((near @ vector).max()), 4),
        "like_wrong": round(float(np.clip(share, 0, 1)), 4),
    }
