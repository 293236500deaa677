"""Keeps the vector index in step with SQL. Any number of workers may do this at once."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any
from uuid import uuid4

import numpy as np
import structlog
from sqlalchemy import Connection

from batonpass.chores import ReportProgress
from batonpass.memory.embedding import Embedder
from batonpass.memory.search import terms
from batonpass.memory.search.index import SMALL, IndexDamagedError, Layout, VectorIndex, vector_id
from batonpass.store import facts, indexing, lookup, texts
from batonpass.store.database import Database, lock

log = structlog.get_logger(__name__)

_BATCH = 1000
_EMBED_BATCH = 64
_SAMPLES = 5
_FACT = "database"
_TERMS_FACT = "terms version"


def _database_id(connection: Connection) -> str:
    lock(connection, "fact", _FACT)
    if (found := facts.get(connection, _FACT)) is None:
        facts.put(connection, _FACT, found := uuid4().hex[:12])
    return str(found)


class Indexer:
    def __init__(self, database: Database, embedder: Embedder, index: VectorIndex | None) -> None:
        self._database, self._embedder, self.index = database, embedder, index
        self._layout: Layout | None = None
        self._has_current_terms = False

    async def layout(self) -> Layout:
        if self._layout is None:
            known = await self._database.read(facts.get, _FACT)
            self._layout = Layout(
                known or await self._database.write(_database_id), self._embedder.name
            )
        return self._layout

    async def catch_up(self, count: Callable[[int], object] = lambda _: None) -> None:
        """Drops expired texts, makes again what an earlier release or another model made, and feeds
        the index.
        """
        if (
            not self._has_current_terms
            and await self._database.read(facts.get, _TERMS_FACT) != terms.VERSION
        ):
            await self._renew_terms()
        self._has_current_terms = True
        if await self._database.read(texts.expiring, time.time()):
            await self._database.write(texts.remove_expired, time.time())
        for scope in await self._database.read(indexing.all_scopes):
            if scope.size and scope.embedder != self._embedder.name:
                await self.embed_again(scope, count)
        if self.index and self.index.expected():
            await self._remove(self.index)
            layout = await self.layout()
            for scope in await self._database.read(indexing.all_scopes):
                if (
                    scope.embedder == layout.embedder
                    and layout.indexed_so_far(scope)[1] < scope.last
                ):
                    await self._follow(self.index, scope, count)

    async def _renew_terms(self) -> None:
        def outdated(rows: Sequence[Any]) -> dict[int, bytes]:
            made = {
                row.number: (row.terms, terms.packed_terms(row.text))
                for row in rows
                if not row.text.isascii()
            }
            return {number: new for number, (old, new) in made.items() if new != old}

        for scope in await self._database.read(indexing.all_scopes):
            after = 0
            while rows := await self._database.read(lookup.worded, scope.id, after, _BATCH):
                if changes := await asyncio.to_thread(outdated, rows):
                    await self._database.write(
                        texts.replace_terms, scope.user_id, scope.id, changes
                    )
                after = rows[-1].number
        await self._database.write(facts.put, _TERMS_FACT, terms.VERSION)

    async def embed_again(
        self, scope: Any, count: Callable[[int], object] = lambda _: None
    ) -> None:
        name, after = self._embedder.name, 0
        while rows := await self._database.read(
            indexing.embedded_otherwise, scope.id, name, after, _EMBED_BATCH
        ):
            made = await self._embedder.embed([row.text for row in rows])
            vectors = {row.number: vector.tobytes() for row, vector in zip(rows, made, strict=True)}
            await self._database.write(indexing.replace_vectors, scope.user_id, name, vectors)
            after = rows[-1].number
            count(len(rows))
        await self._database.write(indexing.replace_vectors, scope.user_id, name, {})

    async def _follow(self, index: VectorIndex, scope: Any, count: Callable[[int], object]) -> None:
        layout = await self.layout()
        name, (marked, at) = layout.collection(scope), layout.indexed_so_far(scope)
        identity = await index.open(name)
        at = at if identity == marked else 0
        while at < scope.last:
            rows = await self._database.read(lookup.vectors, scope.id, layout.embedder, at, _BATCH)
            if rows:
                vectors = np.array([np.frombuffer(row.vector, np.float32) for row in rows])
                try:
                    await index.upsert(
                        name, identity, [vector_id(scope.id, row.number) for row in rows], vectors
                    )
                except IndexDamagedError as error:
                    return await self.condemn(name, identity, str(error))
            end = rows[-1].number if rows else scope.last
            if not await self._database.write(
                indexing.advance, scope, f"{name} {identity}", at, end
            ):
                return None
            at = end
            count(len(rows))
        return None

    async def _remove(self, index: VectorIndex) -> None:
        layout = await self.layout()
        while rows := await self._database.read(indexing.to_remove, _BATCH):
            existing, ids = set(await index.names()), defaultdict(list)
            for row in rows:
                for name in existing & {layout.shard(row.scope), layout.own(row.scope)}:
                    ids[name].append(vector_id(row.scope, row.number))
            for name in ids:
                await index.delete(name, ids[name])
            await self._database.write(indexing.removed, rows)

    async def condemn(self, name: str, identity: str, reason: str) -> None:
        """Has a collection built again.

        One that another worker has made anew already is left alone.
        """
        assert self.index is not None
        log.warning("rebuilding part of the index", reason=reason)
        await self._database.write(indexing.reset, f"{name} {identity}")
        if await self.index.open(name) == identity:
            await self.index.drop(name)

    async def inspect(self) -> None:
        """A damaged collection can still count its vectors, so a few are looked for."""
        if not (self.index and self.index.expected()):
            return
        layout, names = await self.layout(), await self.index.names()
        marked = [
            scope
            for scope in await self._database.read(indexing.all_scopes)
            if layout.indexed_so_far(scope)[1]
        ]
        for scope in {
            layout.collection(scope): scope for scope in random.sample(marked, len(marked))
        }.values():
            name, (identity, indexed) = layout.collection(scope), layout.indexed_so_far(scope)
            try:
                await self._sample(self.index, scope, name, identity, indexed)
            except IndexDamagedError as error:
                await self.condemn(name, identity, str(error))
        for name in names:
            if name.startswith(layout.family) and not name.startswith(layout.prefix) and marked:
                await self.index.drop(name)  # Another embedding model's.

    async def _sample(
        self, index: VectorIndex, scope: Any, name: str, identity: str, indexed: int
    ) -> None:
        missed = 0
        for after in random.sample(range(indexed), min(_SAMPLES, indexed)):
            for row in await self._database.read(
                lookup.vectors, scope.id, self._embedder.name, after, 1
            ):
                vector, id = np.frombuffer(row.vector, np.float32), vector_id(scope.id, row.number)
                if row.number <= indexed and id not in await index.query(
                    name, identity, vector, 50, None
                ):
                    # It may be one of many equal texts, or an approximate search may just have
                    # missed it.
                    found = await index.query(
                        name, identity, vector, 1, [id] if scope.last <= SMALL else None
                    )
                    missed += not found or not await self._as_near(scope, found[0], vector)
        if missed >= min(2, indexed):
            raise IndexDamagedError("vectors that it was given cannot be found")

    async def _as_near(self, scope: Any, id: str, vector: Any) -> bool:
        rows = await self._database.read(lookup.rows, scope.id, [int(id.partition("-")[2])])
        return bool(rows) and float(np.frombuffer(rows[0].vector, np.float32) @ vector) > 0.95

    async def rebuild(self, progress: ReportProgress) -> int:
        """Returns the number of texts."""
        total, done = sum(scope.size for scope in await self._database.read(indexing.all_scopes)), 0

        def count(more: int) -> None:
            nonlocal done
            progress("indexing", (done := done + more) / max(total, done, 1))

        await self._renew_terms()
        await self._database.write(indexing.reset)
        if self.index and self.index.expected():
            family = (await self.layout()).family
            for name in await self.index.names():
                if name.startswith(family):
                    await self.index.drop(name)
        await self.catch_up(count)
        return total
