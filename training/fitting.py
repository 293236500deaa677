"""Logistic regression on what a sentence is near to, and on how it is worded."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from batonpass.memory.classifier import BUCKETS, embedded, nearness, wording


@dataclass(frozen=True)
class Options:
    penalty: float
    # Its scale beside the wording. The higher it is, the more a sentence's subject counts.
    meaning: float
    landmarks: int = 800
    is_balanced: bool = False  # Whether both classes weigh alike, however few one has.
    # Whether a label that follows another depends on the subject too.
    details_have_meaning: bool = False


def _wordings(texts):
    terms = [wording(text) for text in texts]
    values = np.concatenate([np.full(len(row), len(row) ** -0.5) for row in terms])
    starts = np.cumsum([0, *map(len, terms)])
    return sparse.csr_matrix((values, np.concatenate(terms), starts), shape=(len(texts), BUCKETS))


def _fit(features, examples, label, options):
    model = LogisticRegression(
        C=1 / options.penalty,
        class_weight="balanced" if options.is_balanced else None,
        max_iter=2000,
        tol=1e-6,
    )
    right = [label in example.labels for example in examples]
    model.fit(features, right, sample_weight=[example.weight for example in examples])
    return model.coef_[0], model.intercept_[0]


def train(examples, options, path):
    """A label that only ever follows another says how that thing is said.

    It is learned only from the detailed examples that have the other.
    """
    texts = [example.text for example in examples]
    vectors = embedded(texts)
    landmarks = (
        np.random.default_rng(0).permutation(vectors)[: options.landmarks].astype(np.float16)
    )
    sizes, axes = np.linalg.eigh(nearness(landmarks.astype(float), landmarks.astype(float)))
    # Nystrom's approximation of a kernel.
    whiten = options.meaning * axes / np.sqrt(np.maximum(sizes, 0.01))
    worded = _wordings(texts)
    both = sparse.hstack([sparse.csr_matrix(nearness(vectors, landmarks) @ whiten), worded]).tocsr()
    only_worded = sparse.hstack([sparse.csr_matrix((len(texts), len(landmarks))), worded]).tocsr()

    follows = {label: example.labels[0] for example in examples for label in example.labels}
    by_meaning, by_wording, biases = [], [], []
    for label, main in follows.items():
        used, fitted, features = list(range(len(examples))), options, both
        if label != main:
            used = [at for at in used if examples[at].is_detailed and main in examples[at].labels]
            fitted = replace(options, penalty=0.02, is_balanced=True)
            features = both if options.details_have_meaning else only_worded
        weights, bias = _fit(features[used], [examples[at] for at in used], label, fitted)
        by_meaning.append(whiten @ weights[: len(landmarks)])
        by_wording.append(weights[-BUCKETS:])
        biases.append(bias)

    np.savez_compressed(
        path,
        labels=list(follows),
        landmarks=landmarks,
        meaning=np.array(by_meaning, np.float32).T,
        wording=np.array(by_wording, np.float16).T,
        bias=np.array(biases, np.float32),
    )
