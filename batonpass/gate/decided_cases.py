"""A worker's view of decided cases: precedents for the gate, and corrections for prompts."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sqlalchemy import Connection

from batonpass.gate.precedents import KEPT, Precedents
from batonpass.memory.embedding import Embedder, Vectors
from batonpass.protocol.values import Json
from batonpass.step import AS_OF
from batonpass.store import access, cases, erasures
from batonpass.store.database import Database

WRONG = "wrong"
_CORRECTIONS = 200  # A user's latest, among which the most similar are found.
_MIN_SIMILARITY = 0.3  # Of a correction that is worth showing.


@dataclass
class _CachedPrecedents:
    erasure: float | None = None  # The latest erasure when the cache was begun. Another voids it.
    decided: int = 0  # The number of the last decision that has been read.
    precedents: Precedents = field(default_factory=Precedents)


def _precedent_label(row: Any, *, classifies: bool) -> str | None:
    """A classifier's case has the label that a person gave it. Any other is right or wrong."""
    if classifies:
        label: str | None = row.label
        return label
    return WRONG if row.wrong else "right"


class DecidedCases:
    def __init__(self, database: Database, embedder: Embedder) -> None:
        self._database = database
        self.embedder = embedder
        self._cache: dict[str, _CachedPrecedents] = {}  # By gate.
        self._cache_lock = asyncio.Lock()
        self._names: dict[tuple[str, ...], Vectors] = {}

    async def names(self, described: Sequence[str]) -> Vectors:
        """The vectors of a classifier's labels, from their descriptions."""
        key = tuple(described)
        if key not in self._names:
            self._names[key] = await self.embedder.embed(described)
        return self._names[key]

    async def current(
        self, gate: str, version: str, *, classifies: bool
    ) -> tuple[Json, Precedents]:
        """A gate's statistics, and its precedents as of the same moment."""

        def read(connection: Connection) -> tuple[Json, _CachedPrecedents, Sequence[Any]]:
            cached = self._cache.get(gate)
            erasure = erasures.last_erasure(connection)
            if cached is None or cached.erasure != erasure:
                cached = _CachedPrecedents(erasure)
            statistics = cases.gate_statistics(connection, gate, version)
            new_rows = cases.decided(connection, gate, cached.decided, KEPT)
            return statistics, cached, new_rows

        async with self._cache_lock:
            statistics, cached, rows = await self._database.read(read)
            for row, vector in zip(rows, await self._vectors(rows), strict=True):
                if label := _precedent_label(row, classifies=classifies):
                    cached.precedents.add(vector, label)
                cached.decided = row.decided
            self._cache[gate] = cached
        return statistics, cached.precedents

    async def corrections(
        self, user: str, gate: str, text: str, count: int, *, run: str
    ) -> list[Any]:
        """A user's corrected cases that are most like `text`, up to `count` of them.

        They come only from those of the user's other runs that `run` may recall.
        """
        if not await self._database.peek(cases.has_corrected, user, gate):
            return []
        besides = {run} | await self._database.read(access.closed_to_run, user, run, in_prompt=True)
        corrected = await self._database.read(
            cases.corrected, user, gate, _CORRECTIONS, AS_OF.get()
        )
        rows = [row for row in corrected if row.run not in besides]
        if not rows:
            return []
        vectors = np.array(await self._vectors(rows))
        [wanted] = await self.embedder.embed([text])
        similarity = vectors @ wanted
        best = np.argsort(-similarity, kind="stable")[:count]
        return [rows[at] for at in best if similarity[at] >= _MIN_SIMILARITY]

    async def _vectors(self, rows: Sequence[Any]) -> list[Vectors]:
        """Each case's vector, made when it is first needed and again if the model has changed."""
        name = self.embedder.name
        stored = {row.id: row.vector for row in rows if row.embedder == name}
        if missing := [row for row in rows if row.id not in stored]:
            made = await self.embedder.embed([row.text for row in missing])
            new = {row.id: vector.tobytes() for row, vector in zip(missing, made, strict=True)}
            await self._database.write(cases.keep_vectors, name, new)
            stored |= new
        return [np.frombuffer(stored[row.id], np.float32) for row in rows]
