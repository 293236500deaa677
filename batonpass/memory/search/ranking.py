"""Ranking candidates: a weighted sum of what speaks for each.

`python -m benchmarks.locomo --fit` finds the weights.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batonpass.memory.embedding import Vectors
from batonpass.memory.search.queries import Query
from batonpass.memory.search.surroundings import FAR, NEAR, Scores, Surroundings

WEIGHTS = {
    "meaning": 1.8,
    "words": 0.9,
    "meaning_nearby": 1.4,
    "continues": 0.6,
    "answers": 1.5,
    "leads": 0.3,
    "topic": 1.2,
    "thread": 1.3,
    "words_nearby": 1.6,
    "words_in_topic": 1.6,
    "other_speaker": -2.5,
    "later_speaker": -0.9,
    "during": 3.3,
    "soon_after": 0.9,
    "tells_when": 2.2,
    "short": -1.1,
    "asks": -0.8,
    "names": 0.5,
    "opens": 0.2,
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


def features(
    query: Query, vector: Vectors | None, rows: Sequence[Any], collection: Collection
) -> dict[str, Scores]:
    """With no `vector`, meaning counts for nothing."""
    counts, lengths = _counts(rows, query.terms)
    rarity = np.array([collection.rarity(term) for term in query.terms])
    damping = _K1 * (1 - _B + _B * lengths / max(collection.length / collection.size, 1))
    words = _scaled((counts / (counts + damping[:, None])) @ rarity)
    surroundings = Surroundings(rows, lengths)
    meaning = meaning_nearby = np.zeros(len(rows))
    if vector is not None:
        vectors = np.frombuffer(b"".join(row.vector for row in rows), np.float32).reshape(
            len(rows), -1
        )
        meaning = _likeness(vectors, vector)
        meaning_nearby = _likeness(surroundings.blended(vectors), vector)
    found = {"meaning": meaning, "words": words, "meaning_nearby": meaning_nearby}
    found |= _matches_around(rows, surroundings, (meaning**2 + words) / 2)
    found |= _words_around(surroundings, counts > 0, rarity)
    return found | _circumstances(query, rows, lengths)


def _likeness(vectors: Vectors, vector: Vectors) -> Scores:
    return _scaled(np.einsum("ij,j->i", vectors, vector).astype(float))


def _matches_around(
    rows: Sequence[Any], surroundings: Surroundings, matches: Scores
) -> dict[str, Scores]:
    """An answer often shares no word with the query, and follows a question or a message that does."""
    # A text without a thread stands in for its own neighbours, so that it is not outranked for
    # having none.
    alone = np.array([not row.thread for row in rows]) * matches / 2
    asks = np.array(["?" in row.text for row in rows])
    continues, answers = alone.copy(), np.zeros(len(rows))
    for speaker in {row.speaker for row in rows}:
        theirs = np.array([row.speaker == speaker for row in rows])
        others = ~theirs if speaker else np.ones(len(rows), bool)
        continues += theirs * surroundings.before(matches * theirs, NEAR)
        answers += theirs * surroundings.before(matches * asks * others, NEAR)
    threads: dict[object, int] = {}
    thread = np.array(
        [threads.setdefault((row.scope, row.thread or row.number), len(threads)) for row in rows]
    )
    best = np.zeros(len(threads))
    np.maximum.at(best, thread, matches)
    return {
        "continues": continues,
        "answers": answers,
        "leads": alone + surroundings.after(matches, NEAR),
        "topic": surroundings.around(matches, FAR),
        "thread": best[thread],
    }


def _words_around(surroundings: Surroundings, has: Any, rarity: Scores) -> dict[str, Scores]:
    """How much of the query is found in and around each text."""
    found = {"words_nearby": np.zeros(len(has)), "words_in_topic": np.zeros(len(has))}
    for having, share in zip(has.T.astype(float), rarity / max(rarity.sum(), 1e-9), strict=True):
        found["words_nearby"] += share * surroundings.around(having, NEAR)
        found["words_in_topic"] += share * surroundings.around(having, FAR)
    return found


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
        "other_speaker": spoken
        * each(lambda row: query.speakers and row.speaker not in query.speakers),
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
    total = sum(
        (weight * found[name] for name, weight in WEIGHTS.items()), np.zeros(len(found["words"]))
    )
    return np.asarray(np.exp((total - total.max()) / 4))
