"""Ranking candidates by a weighted sum of their features.

`python -m benchmarks.locomo --fit` finds the weights.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from batonpass.memory.embedding import Vectors
from batonpass.memory.search.queries import Query
from batonpass.memory.search.surroundings import FAR, NEAR, Scores, Surroundings

WEIGHTS = {
    "meaning": 1.8,  # The text's vector is near the query's.
    "words": 0.9,  # BM25.
    "meaning_nearby": 1.4,  # Its vector is near, when blended with its neighbours'.
    "continues": 0.6,  # It closely follows a match by the same speaker.
    "answers": 1.5,  # It closely follows somebody else's question that matches.
    "leads": 0.3,  # A match closely follows it.
    "topic": 1.2,  # The best match in a wider stretch of its thread.
    "thread": 1.3,  # The best match in all its thread.
    "words_nearby": 1.6,  # The share of the query's words that are in it or close by.
    "words_in_topic": 1.6,  # The same, in a wider stretch.
    "other_speaker": -2.5,  # The query names speakers, but not this one.
    "later_speaker": -0.9,  # The query names its speaker, but not first.
    "during": 3.3,  # It is from a period that the query names.
    "soon_after": 0.9,
    "tells_when": 2.2,  # The query asks when, and the text mentions a time.
    "short": -1.1,
    "asks": -0.8,  # It ends in a question.
    "names": 0.5,  # It has a proper name or a quotation.
    "opens": 0.2,  # It is at the start of its thread.
}
LATE = 7 * 86400  # People tell of a thing in the days after it.
_K1, _B = 1.2, 0.5  # BM25's parameters.
_NAME = re.compile(r'[a-z] [A-Z]\w|"\w')
_TIME = re.compile(
    r"\b(yesterday|today|tonight|tomorrow|ago|since|recently|(last|next|this) \w+"
    r"|years?|months?|weeks?|(19|20)\d\d)\b",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Collection:
    """What BM25 needs to know of all that is being searched."""

    size: int
    length: int
    frequencies: Mapping[int, int]

    def rarity(self, term: int) -> float:
        """A term's inverse document frequency."""
        count = self.frequencies.get(term, 0)
        return math.log(1 + (self.size - count + 0.5) / (count + 0.5)) if count else 0


def _scaled(scores: Scores) -> Scores:
    """Scores from 0 to 1, as shares of the best."""
    return np.clip(scores / max(scores.max(), 1e-9), 0, 1)


def _counts(rows: Sequence[Any], terms: Sequence[int]) -> tuple[Scores, Scores]:
    """How often each text has each term, and how long each is."""
    lengths = np.array([len(row.terms) // 4 for row in rows])
    all_terms = np.frombuffer(b"".join(row.terms for row in rows), np.uint32)
    row_of_term = np.repeat(np.arange(len(rows)), lengths)
    counts = [np.bincount(row_of_term[all_terms == term], minlength=len(rows)) for term in terms]
    return np.array(counts, float).reshape(len(terms), len(rows)).T, lengths.astype(float)


def features(
    query: Query, vector: Vectors | None, rows: Sequence[Any], collection: Collection
) -> dict[str, Scores]:
    """Each feature in `WEIGHTS`, for every row. With no `vector`, meaning counts for nothing."""
    counts, lengths = _counts(rows, query.terms)
    rarity = np.array([collection.rarity(term) for term in query.terms])
    damping = _K1 * (1 - _B + _B * lengths / max(collection.length / collection.size, 1))
    words = _scaled((counts / (counts + damping[:, None])) @ rarity)
    surroundings = Surroundings(rows, lengths)
    meaning = meaning_nearby = np.zeros(len(rows))
    if vector is not None:
        packed = b"".join(row.vector for row in rows)
        vectors = np.frombuffer(packed, np.float32).reshape(len(rows), -1)
        meaning = _similarity(vectors, vector)
        meaning_nearby = _similarity(surroundings.blended(vectors), vector)
    found = {"meaning": meaning, "words": words, "meaning_nearby": meaning_nearby}
    found |= _matches_around(rows, surroundings, (meaning**2 + words) / 2)
    found |= _words_around(surroundings, counts > 0, rarity)
    return found | _circumstances(query, rows, lengths)


def _similarity(vectors: Vectors, vector: Vectors) -> Scores:
    return _scaled(np.einsum("ij,j->i", vectors, vector).astype(float))


def _only_where(condition: Any, scores: Scores) -> Scores:
    return np.where(condition, scores, 0.0)


def _matches_around(
    rows: Sequence[Any], surroundings: Surroundings, matches: Scores
) -> dict[str, Scores]:
    """The features that say how well the texts around each one match.

    An answer often shares no word with the query, but follows a question or a message that does.
    """
    # A text without a thread stands in for its own neighbours, so that it is not outranked for
    # having none.
    alone = _only_where([not row.thread for row in rows], matches) / 2
    asks = np.array(["?" in row.text for row in rows])
    continues = alone.copy()
    answers = np.zeros(len(rows))
    for speaker in {row.speaker for row in rows}:
        theirs = np.array([row.speaker == speaker for row in rows])
        others = ~theirs if speaker else np.ones(len(rows), bool)
        own_matches = _only_where(theirs, matches)
        others_questions = _only_where(asks & others, matches)
        continues += _only_where(theirs, surroundings.before(own_matches, NEAR))
        answers += _only_where(theirs, surroundings.before(others_questions, NEAR))
    return {
        "continues": continues,
        "answers": answers,
        "leads": alone + surroundings.after(matches, NEAR),
        "topic": surroundings.around(matches, FAR),
        "thread": _best_in_thread(rows, matches),
    }


def _best_in_thread(rows: Sequence[Any], matches: Scores) -> Scores:
    """For each text, the best match in its thread. A text without one is a thread by itself."""
    threads = [(row.scope, row.thread or row.number) for row in rows]
    numbers = {thread: number for number, thread in enumerate(dict.fromkeys(threads))}
    thread_of_row = np.array([numbers[thread] for thread in threads])
    best = np.zeros(len(numbers))
    np.maximum.at(best, thread_of_row, matches)
    return np.asarray(best[thread_of_row])


def _words_around(surroundings: Surroundings, has_term: Any, rarity: Scores) -> dict[str, Scores]:
    """The features that say how much of the query is found in and around each text."""
    nearby = np.zeros(len(has_term))
    in_topic = np.zeros(len(has_term))
    shares = rarity / max(rarity.sum(), 1e-9)
    for has_this_term, share in zip(has_term.T.astype(float), shares, strict=True):
        nearby += share * surroundings.around(has_this_term, NEAR)
        in_topic += share * surroundings.around(has_this_term, FAR)
    return {"words_nearby": nearby, "words_in_topic": in_topic}


def _circumstances(query: Query, rows: Sequence[Any], lengths: Scores) -> dict[str, Scores]:
    """The features of who said each text, when, and in what form."""
    local_time = np.array([row.at + (row.offset or 0) for row in rows])
    during = np.zeros(len(rows), bool)
    soon_after = np.zeros(len(rows), bool)
    for start, end in query.periods:
        during |= (start <= local_time) & (local_time < end)
        soon_after |= (end <= local_time) & (local_time < end + LATE)

    def each(test: Callable[[Any], object]) -> Scores:
        return np.array([bool(test(row)) for row in rows], float)

    is_unnamed = each(lambda row: query.speakers and row.speaker not in query.speakers)
    shortness = 1 - np.minimum(np.log1p(lengths) / math.log(40), 1)
    # A text with no speaker is neither helped nor harmed by the features that are about turns.
    is_turn = np.array([row.speaker is not None for row in rows])
    return {
        "other_speaker": _only_where(is_turn, is_unnamed),
        "later_speaker": each(lambda row: row.speaker in query.speakers[1:]),
        "during": during.astype(float),
        "soon_after": (soon_after & ~during).astype(float),
        "tells_when": each(lambda row: query.asks_when and _TIME.search(row.text)),
        "short": _only_where(is_turn, shortness),
        "asks": _only_where(is_turn, each(lambda row: row.text.rstrip().endswith("?"))),
        "names": each(lambda row: row.speaker and _NAME.search(row.text)),
        "opens": _only_where(is_turn, each(lambda row: row.position <= 2)),
    }


def score(found: Mapping[str, Scores]) -> Scores:
    """Each candidate's score, from 0 to 1. Scores of different searches cannot be compared."""
    total = np.zeros(len(found["words"]))
    for name, weight in WEIGHTS.items():
        total += weight * found[name]
    return np.asarray(np.exp((total - total.max()) / 4))
