"""Ranking candidates: a weighted sum of what speaks for each. `python -m benchmarks.locomo --fit` finds the weights."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from batonpass.memory.embedding import Vectors
from batonpass.memory.search.queries import Query

Scores = NDArray[np.float64]

WEIGHTS = {
    "meaning": 2.1,
    "words": 1.5,
    "theme": 0.4,
    "before": 0.1,
    "answers": 1.6,
    "after": 0.3,
    "two_before": 0.6,
    "words_nearby": 2.6,
    "thread": 2.4,
    "other_speaker": -2.6,
    "later_speaker": -0.8,
    "during": 3.4,
    "soon_after": 0.8,
    "tells_when": 2.1,
    "short": -0.7,
    "asks": -0.5,
    "names": 0.4,
    "opens": 0.4,
}
LATE = 7 * 86400  # People tell of a thing in the days after it.
_K1, _B = 1.2, 0.5
_NAME = re.compile(r'[a-z] [A-Z]\w|"\w')
_TIME = re.compile(
    r"\b(yesterday|today|tonight|tomorrow|ago|since|recently|(last|next|this) \w+|years?|months?|weeks?|(19|20)\d\d)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Collection:
    """What BM25 needs to know of all that is being searched."""

    size: int
    length: int
    frequencies: Mapping[int, int]

    def rarity(self, term: int) -> float:
        count = self.frequencies.get(term, 0)
        return math.log(1 + (self.size - count + 0.5) / (count + 0.5)) if count else 0


def _scaled(scores: Scores, floor: float = 0) -> Scores:
    return np.clip((scores - floor) / max(scores.max() - floor, 1e-9), 0, 1)


def _counts(rows: Sequence[Any], terms: Sequence[int]) -> tuple[Scores, Scores]:
    """How often each text has each term, and how long each is."""
    lengths = np.array([len(row.terms) // 4 for row in rows])
    every, owner = (
        np.frombuffer(b"".join(row.terms for row in rows), np.uint32),
        np.repeat(np.arange(len(rows)), lengths),
    )
    counts = [np.bincount(owner[every == term], minlength=len(rows)) for term in terms]
    return np.array(counts, float).reshape(len(terms), len(rows)).T, lengths.astype(float)


def features(query: Query, vector: Vectors | None, rows: Sequence[Any], collection: Collection) -> dict[str, Scores]:
    """With no `vector`, meaning counts for nothing."""
    counts, lengths = _counts(rows, query.terms)
    rarity = np.array([collection.rarity(term) for term in query.terms])
    damping = _K1 * (1 - _B + _B * lengths / max(collection.length / collection.size, 1))
    words = _scaled((counts / (counts + damping[:, None])) @ rarity)
    meaning = theme = np.zeros(len(rows))
    if vector is not None:
        vectors = np.frombuffer(b"".join(row.vector for row in rows), np.float32).reshape(len(rows), -1)
        meaning = _scaled(np.einsum("ij,j->i", vectors, vector).astype(float))
        best = np.argsort(-(meaning + words / 2), kind="stable")[:5]
        theme = _scaled(np.einsum("ij,j->i", vectors, vectors[best].mean(axis=0)).astype(float))
    found = {"meaning": meaning, "words": words, "theme": theme}
    return found | _surroundings(rows, meaning, words, counts > 0, rarity) | _circumstances(query, rows, lengths)


def _surroundings(rows: Sequence[Any], meaning: Scores, words: Scores, has: Any, rarity: Scores) -> dict[str, Scores]:
    """An answer often shares no word with the question, and stands next to a turn that does."""
    places = {(row.scope, row.thread, row.position): at for at, row in enumerate(rows) if row.thread}
    alone = np.array([not row.thread for row in rows])
    fused, share = (meaning**2 + words) / 2, rarity / max(rarity.sum(), 1e-9)
    found, window = {}, has.copy()
    for offset, name in ((-1, "before"), (1, "after"), (-2, "two_before")):
        near = np.array([places.get((row.scope, row.thread, row.position + offset), -1) for row in rows])
        # A text without a thread stands in for its own neighbours, so that it is not outranked for having none.
        found[name] = np.where(near >= 0, fused[near], alone * fused / 2)
        window |= has[near] & (near >= 0)[:, None]
        if offset == -1:
            found["answers"] = found[name] * np.array([at >= 0 and "?" in rows[at].text for at in near])
    threads: dict[object, int] = {}
    thread = np.array([threads.setdefault((row.scope, row.thread or row.number), len(threads)) for row in rows])
    best = np.zeros(len(threads))
    np.maximum.at(best, thread, fused)
    return found | {"words_nearby": window @ share, "thread": best[thread]}


def _circumstances(query: Query, rows: Sequence[Any], lengths: Scores) -> dict[str, Scores]:
    at, spoken = (
        np.array([row.at + (row.offset or 0) for row in rows]),
        np.array([row.speaker is not None for row in rows]),
    )
    during, soon_after = np.zeros(len(rows), bool), np.zeros(len(rows), bool)
    for start, end in query.periods:
        during |= (start <= at) & (at < end)
        soon_after |= (end <= at) & (at < end + LATE)

    def each(test: Any) -> Scores:
        return np.array([bool(test(row)) for row in rows], float)

    # What has no speaker is neither helped nor harmed by what is known of turns.
    return {
        "other_speaker": spoken * each(lambda row: query.speakers and row.speaker not in query.speakers),
        "later_speaker": each(lambda row: row.speaker in query.speakers[1:]),
        "during": during.astype(float),
        "soon_after": (soon_after & ~during).astype(float),
        "tells_when": each(lambda row: query.asks_when and _TIME.search(row.text)),
        "short": spoken * (1 - np.minimum(np.log1p(lengths) / math.log(40), 1)),
        "asks": spoken * each(lambda row: row.text.rstrip().endswith("?")),
        "names": each(lambda row: row.speaker and _NAME.search(row.text)),
        "opens": spoken * each(lambda row: row.position <= 2),
    }


def score(found: Mapping[str, Scores]) -> Scores:
    """From 0 to 1. It orders one search's hits, and means nothing across searches."""
    total = sum((weight * found[name] for name, weight in WEIGHTS.items()), np.zeros(len(found["words"])))
    return np.asarray(np.exp((total - total.max()) / 4))
