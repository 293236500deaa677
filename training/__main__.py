"""Fits the sentence classifiers to the labelled files beside this one: `python -m training`."""

import re
from pathlib import Path

import numpy as np

from batonpass.memory.classifier import MEANING, WEIGHTS, features
from training.labelled import read

PENALTY = 0.02
FOLDS = 5


def fit(x, y):
    """Logistic regression with both classes weighted alike, by Newton's method in the span of the examples."""
    kernel, dual, weight = (x @ x.T).astype(float), np.zeros(len(y)), np.where(y, 0.5 / y.mean(), 0.5 / (1 - y.mean()))
    for _ in range(12):
        chance = 1 / (1 + np.exp(-kernel @ dual))
        curvature = (weight * chance * (1 - chance))[:, None] * kernel + PENALTY * np.eye(len(y))
        dual -= np.linalg.solve(curvature, weight * (chance - y) + PENALTY * dual)
    return x.T @ dual


def train(path):
    """The first label is learned from every sentence, and the others only from those that have the first.

    Those others are about how a thing is said, so they are learned from the wording alone.
    """
    rows = read(path)
    labels = list(dict.fromkeys(label for _, given in rows for label in given))
    rows += [(re.sub(r"[^\w\s]", "", text.lower()), given) for text, given in rows]  # As people type or dictate.
    x, fold, weights = features([text for text, _ in rows]), np.arange(len(rows)) % (len(rows) // 2) % FOLDS, {}
    for label in labels:
        used = np.array([label == labels[0] or labels[0] in given for _, given in rows])
        x[:, :MEANING] *= label == labels[0]
        y, scores = np.array([label in given for _, given in rows]), np.zeros(len(rows))
        for held in range(FOLDS):
            scores[fold == held] = x[fold == held] @ fit(x[used & (fold != held)], y[used & (fold != held)])
        for cut in (0.2, 0.5, 0.7, 0.8, 0.9):
            picked = scores > np.log(cut / (1 - cut))
            found, wrongly = picked[used & y].mean(), picked[used & ~y].mean()
            print(f"{path.stem}, {label} at {cut}: finds {found:.0%}, wrongly {wrongly:.1%}")
        weights[label] = fit(x[used], y[used]).astype(np.float16)
    np.savez_compressed(WEIGHTS / f"{path.stem}.npz", **weights)


if __name__ == "__main__":
    for labelled in sorted(Path(__file__).parent.glob("*.txt")):
        train(labelled)
