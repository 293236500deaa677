"""The texts nearest to a vector: from the index as far as it has got, and from SQL for the rest."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from cachetools import LRUCache

from batonpass.memory.embedding import Vectors
from batonpass.memory.search.index import (
    SMALL,
    IndexAwayError,
    IndexDamagedError,
    text_number,
    vector_id,
)
from batonpass.memory.search.indexer import Indexer
from batonpass.store import lookup
from batonpass.store.database import Database

_BLOCK = 5000
_CACHE_BYTES = 250_000_000
# An approximate index can miss one unusual text among many similar ones. So a scope of up to this
# many texts is also scanned exactly, which is still cheap.
_EXACT = 20_000
_LAG = 2000  # Texts that the index may be behind by before that counts as degraded.
_REST_SECONDS = 5  # How long an index that did not answer is left alone.


@dataclass
class _Scan:
    """A scope's vectors after some number, in blocks."""

    version: tuple[str, int]  # The scope's stamp, and the number after which the scan begins.
    last: int
    blocks: list[tuple[Any, Vectors]] = field(default_factory=list)  # Numbers and their vectors.

    @property
    def size(self) -> int:
        return sum(vectors.nbytes for _, vectors in self.blocks)

    def extend(self, rows: Any) -> None:
        numbers = np.array([row.number for row in rows])
        packed = b"".join(row.vector for row in rows)
        vectors = np.frombuffer(packed, np.float32).reshape(len(rows), -1)
        if self.blocks and len(self.blocks[-1][0]) + len(rows) <= _BLOCK:
            earlier_numbers, earlier_vectors = self.blocks.pop()
            numbers = np.concatenate([earlier_numbers, numbers])
            vectors = np.concatenate([earlier_vectors, vectors])
        self.blocks.append((numbers, vectors))
        self.last = int(numbers[-1])

    def nearest(self, vector: Vectors, limit: int) -> list[int]:
        if not self.blocks:
            return []
        scores = np.concatenate(
            [np.einsum("ij,j->i", vectors, vector) for _, vectors in self.blocks]
        )
        best = np.argpartition(-scores, min(limit, len(scores)) - 1)[:limit]
        nearest_first = best[np.argsort(-scores[best])]
        all_numbers = np.concatenate([numbers for numbers, _ in self.blocks])
        return list(all_numbers[nearest_first].tolist())


class Nearest:
    def __init__(self, database: Database, indexer: Indexer) -> None:
        self._database = database
        self._indexer = indexer
        self._scans = LRUCache[int, _Scan](_CACHE_BYTES, getsizeof=lambda scan: scan.size)
        self._scanning = asyncio.Lock()
        self._resting_until = 0.0

    async def find(
        self, scope: Any, vector: Vectors, limit: int
    ) -> tuple[list[list[int]], str | None]:
        """The numbers of a scope's nearest texts, and what is wrong with the index, if anything.

        There is a list from the index, and another from SQL if that was read. Each is nearest
        first.
        """
        index = self._indexer.index
        found: list[int] = []
        covered = 0  # The last number that the index answers for.
        trouble = None
        if index and (scope.collection or index.expected()):
            try:
                found, covered = await self._from_index(scope, vector, limit)
                trouble = "the index is being built" if scope.last - covered > _LAG else None
            except IndexAwayError as error:
                trouble = str(error)
        if scope.last > SMALL and scope.size <= _EXACT:
            covered = 0  # Scan all of it.
        if covered >= scope.last:
            self._scans.pop(scope.id, None)
            return [found], trouble
        return [found, await self._from_sql(scope, covered, vector, limit)], trouble

    async def _from_index(self, scope: Any, vector: Vectors, limit: int) -> tuple[list[int], int]:
        """The nearest texts' numbers, and the last number that the index has."""
        layout = await self._indexer.layout()
        index = self._indexer.index
        name = layout.collection(scope)
        identity, covered = layout.indexed_so_far(scope)
        assert index is not None
        if time.monotonic() < self._resting_until:
            raise IndexAwayError("the index did not answer")
        if not covered:
            return [], 0
        among = None
        indexed_count = scope.size - (scope.last - covered)
        if scope.last <= SMALL:  # The collection is shared, so pick out this scope's vectors.
            numbers = await self._database.read(lookup.numbers_in, scope.id, covered)
            among = [vector_id(scope.id, number) for number in numbers]
            if not among:
                return [], covered
            indexed_count = len(among)
        try:
            ids = await index.query(name, identity, vector, limit, among)
            if 2 * len(ids) < min(limit, indexed_count):
                raise IndexDamagedError("the index has lost vectors")
        except IndexDamagedError as error:
            with suppress(IndexAwayError):
                await self._indexer.reset_collection(name, identity, str(error))
            raise
        except IndexAwayError:
            rest = _REST_SECONDS if index.expected() else 0
            self._resting_until = time.monotonic() + rest
            raise
        return [text_number(id) for id in ids], covered

    async def _from_sql(self, scope: Any, after: int, vector: Vectors, limit: int) -> list[int]:
        async with self._scanning:
            scan = self._scans.pop(scope.id, None)
            if scan is None or scan.version != (scope.stamp, after):
                scan = _Scan((scope.stamp, after), after)
            from_dropped_blocks = []
            while scan.last < scope.last:
                rows = await self._database.read(
                    lookup.vectors, scope.id, scope.embedder, scan.last, _BLOCK
                )
                if not rows:
                    break
                scan.extend(rows)
                if scan.size > _CACHE_BYTES:  # Too large to keep, so it is read through each time.
                    from_dropped_blocks += scan.nearest(vector, limit)
                    scan = _Scan(("", -1), scan.last)
            if scope.last - after > SMALL:  # A small scope is read again in a millisecond or two.
                self._scans[scope.id] = scan
            return scan.nearest(vector, limit) + from_dropped_blocks

    def clear(self) -> None:
        self._scans.clear()
