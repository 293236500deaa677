"""Fits the sentence classifiers to the labelled files beside this one: `python -m training [NAME]`."""

import re
import sys
from pathlib import Path

import numpy as np

from batonpass.memory.classifier import WEIGHTS, embedded, nearness, wording
from training.labelled import read, variants

PENALTY = 0.04
LANDMARKS = 800
BORROWS = {"optouts": "preferences.txt", "preferences": "unlabelled/pasted.txt"}  # For negatives from more domains.
FOLDS = 3


def fit(x, y):
    """Logistic regression with both classes weighted alike, by Newton's method."""
    x, weights, weight = x.astype(float), np.zeros(x.shape[1]), np.where(y, 0.5 / y.mean(), 0.5 / (1 - y.mean()))
    for _ in range(8):
        chance = 1 / (1 + np.exp(-x @ weights))
        scaled = x * np.sqrt(weight * chance * (1 - chance))[:, None]
        curvature = scaled.T @ scaled + PENALTY * np.eye(len(weights))
        weights -= np.linalg.solve(curvature, x.T @ (weight * (chance - y)) + PENALTY * weights)
    return weights


def train(path):
    """A label that only ever follows another says how that thing is said.

    It is learned from the wording alone, and only from the sentences that have the other.
    """
    lines = read(path)
    if path.stem in BORROWS:
        lines += [(text, given) for text, given in read(path.parent / BORROWS[path.stem]) if not given]
    rows = [(text, given, at % FOLDS) for at, (line, given) in enumerate(lines) for text in variants(line)]
    rows += [(re.sub(r"[^\w\s]", "", text.lower()), *rest) for text, *rest in rows]  # As people type or dictate.
    texts, givens, fold = *list(zip(*rows, strict=True))[:2], np.array([row[2] for row in rows])
    vectors = embedded(texts)
    landmarks = np.random.default_rng(0).permutation(vectors[: len(rows) // 2])[:LANDMARKS].astype(np.float16)
    sizes, axes = np.linalg.eigh(nearness(landmarks.astype(float), landmarks.astype(float)))
    whiten = 2 * axes / np.sqrt(np.maximum(sizes, 0.01))  # Nystrom's approximation of a kernel.
    x, weights = np.hstack([nearness(vectors, landmarks) @ whiten, wording(texts)]), {}
    for label in dict.fromkeys(label for given in givens for label in given):
        main = next(given[0] for given in givens if label in given)
        used = np.array([label == main or main in given for given in givens])
        x[:, : len(landmarks)] *= label == main
        y, scores = np.array([label in given for given in givens]), np.zeros(len(rows))
        for held in range(FOLDS):
            scores[fold == held] = x[fold == held] @ fit(x[used & (fold != held)], y[used & (fold != held)])
        for cut in (0.2, 0.5, 0.7, 0.8, 0.9):
            picked = scores > np.log(cut / (1 - cut))
            found, wrongly = picked[used & y].mean(), picked[used & ~y].mean()
            print(f"{path.stem}, {label} at {cut}: finds {found:.0%}, wrongly {wrongly:.1%}")
        meaning, rest = np.split(fit(x[used], y[used]), [len(landmarks)])
        weights[label] = np.concatenate([whiten @ meaning, rest]).astype(np.float32)
    np.savez_compressed(WEIGHTS / f"{path.stem}.npz", landmarks=landmarks, **weights)


if __name__ == "__main__":
    for labelled in sorted(Path(__file__).parent.glob(f"{sys.argv[1] if sys.argv[1:] else '*'}.txt")):
        train(labelled)
