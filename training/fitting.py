"""Logistic regression on what a sentence is near to, and on how it is worded."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from sklearn.linear_model import LogisticRegression

from batonpass.memory.classifier import BUCKETS, embedded, nearness, wording


@dataclass(frozen=True)
class Options:
    penalty: float
    # The scale of the embedding beside the wording. The higher, the more the subject counts.
    meaning: float
    landmarks: int = 800
    is_balanced: bool = False  # Whether both classes weigh alike, however few one has.
    # Whether details (see `train`) depend on the subject too, and not only on the wording.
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
    has_label = [label in example.labels for example in examples]
    model.fit(features, has_label, sample_weight=[example.weight for example in examples])
    return model.coef_[0], model.intercept_[0]


def train(examples, options, path):
    """Fits one regression for each label, and saves them all to `path`.

    An example's first label is its main one. Any that follow are details, which say how that thing
    is said. A detail is learned only from the detailed examples that have its main label.
    """
    texts = [example.text for example in examples]
    vectors = embedded(texts)
    shuffled = np.random.default_rng(0).permutation(vectors)
    landmarks = shuffled[: options.landmarks].astype(np.float16)
    eigenvalues, axes = np.linalg.eigh(nearness(landmarks.astype(float), landmarks.astype(float)))
    # Nystrom's approximation of a kernel.
    whiten = options.meaning * axes / np.sqrt(np.maximum(eigenvalues, 0.01))
    worded = _wordings(texts)
    both = sparse.hstack([sparse.csr_matrix(nearness(vectors, landmarks) @ whiten), worded]).tocsr()
    only_worded = sparse.hstack([sparse.csr_matrix((len(texts), len(landmarks))), worded]).tocsr()

    main_labels = {label: example.labels[0] for example in examples for label in example.labels}
    by_meaning, by_wording, biases = [], [], []
    for label, main in main_labels.items():
        used = list(range(len(examples)))
        label_options = options
        features = both
        if label != main:
            used = [at for at in used if examples[at].is_detailed and main in examples[at].labels]
            label_options = replace(options, penalty=0.02, is_balanced=True)
            features = both if options.details_have_meaning else only_worded
        weights, bias = _fit(features[used], [examples[at] for at in used], label, label_options)
        by_meaning.append(whiten @ weights[: len(landmarks)])
        by_wording.append(weights[-BUCKETS:])
        biases.append(bias)

    np.savez_compressed(
        path,
        labels=list(main_labels),
        landmarks=landmarks,
        meaning=np.array(by_meaning, np.float32).T,
        wording=np.array(by_wording, np.float16).T,
        bias=np.array(biases, np.float32),
    )
