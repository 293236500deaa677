"""One search over turns, episodes and documents: gather candidates, then rank them."""

import asyncio
import time
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel
from sqlalchemy import Connection

from batonpass.memory.embedding import Embedder, Reranker, Vectors
from batonpass.memory.search import ranking
from batonpass.memory.search.indexer import Indexer
from batonpass.memory.search.nearest import Nearest
from batonpass.memory.search.queries import Query, read_query
from batonpass.memory.search.ranking import LATE, Collection
from batonpass.memory.search.surroundings import Scores
from batonpass.step import AS_OF
from batonpass.store import documents, lookup, texts
from batonpass.store.database import Database

_CANDIDATES = 50  # From vectors and from keywords, in each scope.
_WITH_NEIGHBOURS = 20  # The best candidates of each list, whose neighbours are added.
# The keyword index's entries that are read for one query, rarest words first. Commoner words still
# count in the ranking.
_POSTINGS = 8000
_DATED = 80  # Candidates from each period that a query names.
_MAX_UTC_OFFSET = 14 * 3600  # How much earlier than in UTC a speaker's day can begin.
_EMBED_AT_ONCE = 100  # A scope this small is embedded again on the spot when the model has changed.
_RERANKED = 40


class Hit(BaseModel):
    id: str
    text: str
    score: float = 0
    kind: str = "turn"
    speaker: str | None = None
    thread: str | None = None
    at: datetime | None = None


class Hits(list[Hit]):
    degraded: str | None = None
    """What was wrong, if the search had to do without the index or without vectors."""


@dataclass(frozen=True)
class Candidates:
    rows: list[Any]
    features: dict[str, Scores]
    degraded: str | None


class _VectorMatches(NamedTuple):
    vector: Vectors | None  # The query's.
    nearest: dict[int, list[list[int]]]  # By scope, as `Nearest.find` gives them.
    degraded: str | None


class Searcher:
    def __init__(
        self, database: Database, embedder: Embedder, indexer: Indexer, reranker: Reranker | None
    ) -> None:
        self._database = database
        self._embedder = embedder
        self._indexer = indexer
        self._reranker = reranker
        self.nearest = Nearest(database, indexer)

    async def search(
        self, users: Sequence[str], text: str, limit: int, closed: Container[str] = ()
    ) -> Hits:
        """The best hits among the texts of `users`, leaving out those from `closed` runs."""
        found = await self.candidates(users, text, max(limit, _CANDIDATES), closed)
        hits = Hits()
        hits.degraded = found.degraded
        if not found.rows:
            return hits
        scores = ranking.score(found.features)
        order = np.argsort(-scores, kind="stable")
        if self._reranker:
            order = order[: max(_RERANKED, limit)]
            scores[order] = await self._rerank(
                self._reranker, text, found.rows, order, scores[order]
            )
            order = order[np.argsort(-scores[order], kind="stable")]
        hits += [_hit(found.rows[at], float(scores[at])) for at in order[:limit]]
        return hits

    async def _rerank(
        self, reranker: Reranker, text: str, rows: list[Any], order: Any, first_scores: Scores
    ) -> Scores:
        """Adds the reranker's scores to the weighted sums that `ranking.score` began from."""
        best = [rows[at] for at in order]
        said = [f"{row.speaker}: {row.text}" if row.speaker else row.text for row in best]
        total = 4 * np.log(first_scores) + await reranker.score(text, said) / 3
        return np.asarray(np.exp((total - total.max()) / 4))

    async def candidates(
        self, users: Sequence[str], text: str, each: int = _CANDIDATES, closed: Container[str] = ()
    ) -> Candidates:
        """The texts worth ranking, with their features. Each scope gives `each` by each method."""
        scopes = await self._scopes(users) if text.strip() else []
        if not scopes:
            return Candidates([], {}, None)
        as_of = AS_OF.get()
        speakers = {speaker for scope in scopes for speaker in scope.speakers}
        query = read_query(text, speakers, as_of or time.time())
        (collection, by_words), by_meaning = await asyncio.gather(
            self._database.read(_by_words, scopes, query, each),
            self._by_meaning(scopes, query, each),
        )
        vector = by_meaning.vector

        def is_usable(row: Any) -> bool:
            if vector is not None and row.embedder != self._embedder.name:
                return False
            return texts.run_of(row) not in closed and _was_there(row, as_of)

        def gather(connection: Connection) -> Candidates:
            lists = {
                scope.id: [*by_meaning.nearest.get(scope.id, []), by_words[scope.id]]
                for scope in scopes
            }
            rows = [row for row in _gather(connection, query, lists) if is_usable(row)]
            features = ranking.features(query, vector, rows, collection) if rows else {}
            return Candidates(rows, features, by_meaning.degraded)

        return await self._database.read(gather)

    async def _by_meaning(self, scopes: Sequence[Any], query: Query, each: int) -> _VectorMatches:
        if any(scope.embedder != self._embedder.name for scope in scopes):
            why = "texts are being embedded with a new model, so only keywords were used"
            return _VectorMatches(None, {}, why)
        [vector] = await self._embedder.embed([query.text])
        nearest = {}
        degraded = None
        for scope in scopes:
            nearest[scope.id], trouble = await self.nearest.find(scope, vector, each)
            if trouble and not degraded:
                degraded = f"{trouble}, so vectors were read from SQL"
        return _VectorMatches(vector, nearest, degraded)

    async def _scopes(self, users: Sequence[str]) -> list[Any]:
        """The users' scopes. Small ones that another model embedded are embedded again first."""
        scopes = await self._database.read(lookup.scopes_of, users)
        stale = [
            scope
            for scope in scopes
            if scope.embedder != self._embedder.name and scope.size <= _EMBED_AT_ONCE
        ]
        if not stale:
            return scopes
        for scope in stale:
            await self._indexer.embed_again(scope)
        return await self._database.read(lookup.scopes_of, users)


def _by_words(
    connection: Connection, scopes: Sequence[Any], query: Query, each: int
) -> tuple[Collection, dict[int, list[int]]]:
    """The statistics for BM25, and the numbers of each scope's best matches by keyword."""
    counted = {scope.id: lookup.frequencies(connection, scope.id, query.terms) for scope in scopes}
    collection = Collection(
        size=sum(scope.size for scope in scopes),
        length=sum(scope.length for scope in scopes),
        frequencies=sum(map(Counter, counted.values()), Counter[int]()),
    )
    best = {
        scope: _best_by_words(connection, scope, counts, collection, each)
        for scope, counts in counted.items()
    }
    return collection, best


def _gather(
    connection: Connection, query: Query, by_scope: dict[int, list[list[int]]]
) -> list[Any]:
    """The rows of the texts in each scope's lists, unless they have expired.

    The neighbours of the best texts are added, and so are texts from the periods that the query
    names.
    """
    rows: list[Any] = []
    for scope, lists in by_scope.items():
        numbers = {number for found in lists for number in found}
        best = {number for found in lists for number in found[:_WITH_NEIGHBOURS]}
        numbers.update(lookup.neighbours(connection, scope, best))
        for start, end in query.periods:
            numbers.update(lookup.dated(connection, scope, start, end + LATE, _DATED))
            earliest = start - _MAX_UTC_OFFSET
            numbers.update(lookup.dated(connection, scope, earliest, start, _DATED, zoned=True))
        rows += sorted(lookup.rows(connection, scope, numbers), key=lambda row: row.number)
    now = time.time()
    return [row for row in rows if row.expires is None or row.expires > now]


def _best_by_words(
    connection: Connection, scope: int, counts: dict[int, int], collection: Collection, limit: int
) -> list[int]:
    """The texts whose matching terms are rarest in total. The newer wins a tie."""
    numbers: list[int] = []
    weights: list[float] = []
    for term in sorted(counts, key=lambda term: (counts[term], term)):
        if numbers and len(numbers) + counts[term] > _POSTINGS:
            break
        posted = lookup.posted(connection, scope, term, _POSTINGS)
        numbers += posted
        weights += [collection.rarity(term)] * len(posted)
    distinct, places = np.unique(np.array(numbers, np.int64), return_inverse=True)
    totals = np.bincount(places, weights, len(distinct))
    best = np.lexsort((-distinct, -totals))[:limit]
    return list(distinct[best].tolist())


def _was_there(row: Any, as_of: float | None) -> bool:
    """Whether a text existed at an earlier time.

    A document that a person added always counts, since its earlier versions are not kept.
    """
    return as_of is None or row.at <= as_of or (row.kind == documents.KIND and row.run is None)


def _hit(row: Any, score: float) -> Hit:
    return Hit(
        id=row.name,
        text=row.text,
        score=round(score, 4),
        kind=row.kind,
        speaker=row.speaker,
        thread=row.thread or None,
        at=datetime.fromtimestamp(row.at, timezone(timedelta(seconds=row.offset or 0))),
    )
