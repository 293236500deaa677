"""A worker's view of decided cases: precedents for the gate, and a user's own corrections for
prompts.
"""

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
from batonpass.store import access, cases
from batonpass.store.database import Database

WRONG = "wrong"
_CORRECTIONS = 200  # A user's latest, among which the most similar are found.
_RELATED = 0.3


@dataclass
class _Followed:
    erasure: float | None = None
    decided: int = 0
    precedents: Precedents = field(default_factory=Precedents)


class DecidedCases:
    def __init__(self, database: Database, embedder: Embedder) -> None:
        self._database, self.embedder = database, embedder
        self._followed: dict[str, _Followed] = {}
        self._following = asyncio.Lock()
        self._names: dict[tuple[str, ...], Vectors] = {}

    async def names(self, described: Sequence[str]) -> Vectors:
        if (key := tuple(described)) not in self._names:
            self._names[key] = await self.embedder.embed(described)
        return self._names[key]

    async def current(
        self, gate: str, version: str, *, classifies: bool
    ) -> tuple[Json, Precedents]:
        """A gate's statistics, and its precedents as of the same moment."""

        def read(connection: Connection) -> tuple[Json, _Followed, Sequence[Any]]:
            followed, erasure = self._followed.get(gate), cases.last_erasure(connection)
            if followed is None or followed.erasure != erasure:
                followed = _Followed(erasure)
            return (
                cases.gate_statistics(connection, gate, version),
                followed,
                cases.decided(connection, gate, followed.decided, KEPT),
            )

        async with self._following:
            statistics, followed, rows = await self._database.read(read)
            for row, vector in zip(rows, await self._vectors(rows), strict=True):
                if label := row.label if classifies else WRONG if row.wrong else "right":
                    followed.precedents.add(vector, label)
                followed.decided = row.decided
            self._followed[gate] = followed
        return statistics, followed.precedents

    async def corrections(
        self, user: str, gate: str, text: str, count: int, *, run: str
    ) -> list[Any]:
        """Only this user's, from those of their other runs that `run` may recall."""
        if not await self._database.peek(cases.has_corrected, user, gate):
            return []
        besides = {run} | await self._database.read(access.closed_to_run, user, run, in_prompt=True)
        corrected = await self._database.read(
            cases.corrected, user, gate, _CORRECTIONS, AS_OF.get()
        )
        rows = [row for row in corrected if row.run not in besides]
        if not rows:
            return []
        similarity = np.array(await self._vectors(rows)) @ (await self.embedder.embed([text]))[0]
        return [
            rows[at]
            for at in np.argsort(-similarity, kind="stable")[:count]
            if similarity[at] >= _RELATED
        ]

    async def _vectors(self, rows: Sequence[Any]) -> list[Vectors]:
        """A case is embedded when it is first needed, and again when the model has changed."""
        name = self.embedder.name
        stored = {row.id: row.vector for row in rows if row.embedder == name}
        if missing := [row for row in rows if row.id not in stored]:
            made = await self.embedder.embed([row.text for row in missing])
            new = {row.id: vector.tobytes() for row, vector in zip(missing, made, strict=True)}
            await self._database.write(cases.keep_vectors, name, new)
            stored |= new
        return [np.frombuffer(stored[row.id], np.float32) for row in rows]
