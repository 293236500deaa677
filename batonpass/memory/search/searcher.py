"""One search over turns, episodes, documents and finished work: gather candidates, then rank them."""

import asyncio
import time
from collections import Counter
from collections.abc import Container, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Any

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
_WITH_NEIGHBOURS = 20
# Read for one query, rarest words first. Commoner words still count in the ranking.
_POSTINGS = 8000
_DATED = 80
_EAST = 14 * 3600  # How much earlier a date can begin for a speaker.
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


class Searcher:
    def __init__(
        self, database: Database, embedder: Embedder, indexer: Indexer, reranker: Reranker | None
    ) -> None:
        self._database, self._embedder, self._indexer, self._reranker = (
            database,
            embedder,
            indexer,
            reranker,
        )
        self.nearest = Nearest(database, indexer)

    async def search(
        self, users: Sequence[str], text: str, limit: int, closed: Container[str] = ()
    ) -> Hits:
        """Only the scopes of `users` are looked at, and nothing that comes from a `closed` run is
        ranked.
        """
        found, hits = await self.candidates(users, text, max(limit, _CANDIDATES), closed), Hits()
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
        self, reranker: Reranker, text: str, rows: list[Any], order: Any, first: Scores
    ) -> Scores:
        said = [
            f"{rows[at].speaker}: {rows[at].text}" if rows[at].speaker else rows[at].text
            for at in order
        ]
        total = 4 * np.log(first) + await reranker.score(text, said) / 3
        return np.asarray(np.exp((total - total.max()) / 4))

    async def candidates(
        self, users: Sequence[str], text: str, each: int = _CANDIDATES, closed: Container[str] = ()
    ) -> Candidates:
        scopes = await self._scopes(users) if text.strip() else []
        if not scopes:
            return Candidates([], {}, None)
        as_of = AS_OF.get()
        query = read_query(
            text, {speaker for scope in scopes for speaker in scope.speakers}, as_of or time.time()
        )
        (collection, worded), (vector, near, degraded) = await asyncio.gather(
            self._database.read(_by_words, scopes, query, each),
            self._by_meaning(scopes, query, each),
        )

        def gather(connection: Connection) -> Candidates:
            lists = {scope.id: [*near.get(scope.id, []), worded[scope.id]] for scope in scopes}
            rows = [
                r
                for r in _gather(connection, query, lists)
                if vector is None or r.embedder == self._embedder.name
            ]
            rows = [
                row for row in rows if texts.run_of(row) not in closed and _was_there(row, as_of)
            ]
            return Candidates(
                rows, ranking.features(query, vector, rows, collection) if rows else {}, degraded
            )

        return await self._database.read(gather)

    async def _by_meaning(
        self, scopes: Sequence[Any], query: Query, each: int
    ) -> tuple[Vectors | None, dict[int, list[list[int]]], str | None]:
        """The query's vector, each scope's nearest texts, and what had to be done without."""
        if any(scope.embedder != self._embedder.name for scope in scopes):
            return None, {}, "texts are being embedded with a new model, so only keywords were used"
        [vector], near, degraded = await self._embedder.embed([query.text]), {}, None
        for scope in scopes:
            near[scope.id], trouble = await self.nearest.find(scope, vector, each)
            degraded = degraded or (trouble and f"{trouble}, so vectors were read from SQL")
        return vector, near, degraded

    async def _scopes(self, users: Sequence[str]) -> list[Any]:
        scopes = await self._database.read(lookup.scopes_of, users)
        if stale := [
            s for s in scopes if s.embedder != self._embedder.name and s.size <= _EMBED_AT_ONCE
        ]:
            for scope in stale:
                await self._indexer.embed_again(scope)
            return await self._database.read(lookup.scopes_of, users)
        return scopes


def _by_words(
    connection: Connection, scopes: Sequence[Any], query: Query, each: int
) -> tuple[Collection, dict[int, list[int]]]:
    counted = {scope.id: lookup.frequencies(connection, scope.id, query.terms) for scope in scopes}
    overall = sum(map(Counter, counted.values()), Counter[int]())
    collection = Collection(
        sum(scope.size for scope in scopes), sum(scope.length for scope in scopes), overall
    )
    return collection, {
        id: _best_worded(connection, id, counts, collection, each) for id, counts in counted.items()
    }


def _gather(
    connection: Connection, query: Query, by_scope: dict[int, list[list[int]]]
) -> list[Any]:
    """The texts in each scope's lists, those beside the best of them, and those from when the query
    asks about.
    """
    rows: list[Any] = []
    for scope, lists in by_scope.items():
        numbers = {number for found in lists for number in found}
        numbers.update(
            lookup.neighbours(
                connection, scope, {n for found in lists for n in found[:_WITH_NEIGHBOURS]}
            )
        )
        for start, end in query.periods:
            numbers.update(lookup.dated(connection, scope, start, end + LATE, _DATED))
            numbers.update(
                lookup.dated(connection, scope, start - _EAST, start, _DATED, zoned=True)
            )
        rows += sorted(lookup.rows(connection, scope, numbers), key=lambda row: row.number)
    now = time.time()
    return [row for row in rows if row.expires is None or row.expires > now]


def _best_worded(
    connection: Connection, scope: int, counts: dict[int, int], collection: Collection, limit: int
) -> list[int]:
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
    return list(distinct[np.lexsort((-distinct, -totals))[:limit]].tolist())


def _was_there(row: Any, as_of: float | None) -> bool:
    """Documents that people add are today's, since their earlier versions are not kept."""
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
