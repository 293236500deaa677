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
from batonpass.memory.search.index import (
    SMALL,
    IndexDamagedError,
    Layout,
    VectorIndex,
    text_number,
    vector_id,
)
from batonpass.store import facts, indexing, lookup, texts
from batonpass.store.database import Database, lock

log = structlog.get_logger(__name__)

_BATCH = 1000
_EMBED_BATCH = 64
_SAMPLES = 5
_DATABASE_ID_FACT = "database"
_TERMS_FACT = "terms version"


def _database_id(connection: Connection) -> str:
    lock(connection, "fact", _DATABASE_ID_FACT)
    found = facts.get(connection, _DATABASE_ID_FACT)
    if found is None:
        found = uuid4().hex[:12]
        facts.put(connection, _DATABASE_ID_FACT, found)
    return str(found)


class Indexer:
    def __init__(self, database: Database, embedder: Embedder, index: VectorIndex | None) -> None:
        self._database = database
        self._embedder = embedder
        self.index = index
        self._layout: Layout | None = None
        self._has_current_terms = False

    async def layout(self) -> Layout:
        if self._layout is None:
            known = await self._database.read(facts.get, _DATABASE_ID_FACT)
            database_id = known or await self._database.write(_database_id)
            self._layout = Layout(database_id, self._embedder.name)
        return self._layout

    async def catch_up(self, count: Callable[[int], object] = lambda _: None) -> None:
        """Brings the stored terms, the stored vectors and the index up to date.

        Expired texts are dropped, and what an earlier release or another model made is made again.
        `count` is called with the number of texts in each batch that is done.
        """
        if not self._has_current_terms:
            if await self._database.read(facts.get, _TERMS_FACT) != terms.VERSION:
                await self._renew_terms()
            self._has_current_terms = True
        if await self._database.read(texts.expiring, time.time()):
            await self._database.write(texts.remove_expired, time.time())
        for scope in await self._database.read(indexing.all_scopes):
            if scope.size and scope.embedder != self._embedder.name:
                await self.embed_again(scope, count)
        if self.index and self.index.expected():
            await self._delete_removed(self.index)
            layout = await self.layout()
            for scope in await self._database.read(indexing.all_scopes):
                is_behind = layout.indexed_so_far(scope).last < scope.last
                if is_behind and scope.embedder == layout.embedder:
                    await self._upsert_new(self.index, scope, count)

    async def _renew_terms(self) -> None:
        def outdated(rows: Sequence[Any]) -> dict[int, bytes]:
            changes = {}
            for row in rows:
                if not row.text.isascii():  # The terms of ASCII text are the same in every version.
                    new = terms.packed_terms(row.text)
                    if new != row.terms:
                        changes[row.number] = new
            return changes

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
        """Replaces those of a scope's vectors that another model made."""
        name = self._embedder.name
        after = 0
        while rows := await self._database.read(
            indexing.embedded_otherwise, scope.id, name, after, _EMBED_BATCH
        ):
            made = await self._embedder.embed([row.text for row in rows])
            vectors = {row.number: vector.tobytes() for row, vector in zip(rows, made, strict=True)}
            await self._database.write(indexing.replace_vectors, scope.user_id, name, vectors)
            after = rows[-1].number
            count(len(rows))
        # With no vectors, this records that the whole scope has the new model's.
        await self._database.write(indexing.replace_vectors, scope.user_id, name, {})

    async def _upsert_new(
        self, index: VectorIndex, scope: Any, count: Callable[[int], object]
    ) -> None:
        """Gives the index those of a scope's vectors that it does not have yet."""
        layout = await self.layout()
        name = layout.collection(scope)
        so_far = layout.indexed_so_far(scope)
        identity = await index.open(name)
        at = so_far.last if identity == so_far.identity else 0
        collection = f"{name} {identity}"
        while at < scope.last:
            rows = await self._database.read(lookup.vectors, scope.id, layout.embedder, at, _BATCH)
            if rows:
                ids = [vector_id(scope.id, row.number) for row in rows]
                vectors = np.array([np.frombuffer(row.vector, np.float32) for row in rows])
                try:
                    await index.upsert(name, identity, ids, vectors)
                except IndexDamagedError as error:
                    await self.reset_collection(name, identity, str(error))
                    return
            end = rows[-1].number if rows else scope.last
            if not await self._database.write(indexing.advance, scope, collection, at, end):
                return  # Another worker got there first, or the scope has changed.
            at = end
            count(len(rows))

    async def _delete_removed(self, index: VectorIndex) -> None:
        """Deletes the vectors of texts that have been removed from SQL."""
        layout = await self.layout()
        while rows := await self._database.read(indexing.to_remove, _BATCH):
            existing = set(await index.names())
            ids = defaultdict(list)
            for row in rows:
                for name in existing & {layout.shard(row.scope), layout.own(row.scope)}:
                    ids[name].append(vector_id(row.scope, row.number))
            for name in ids:
                await index.delete(name, ids[name])
            await self._database.write(indexing.removed, rows)

    async def reset_collection(self, name: str, identity: str, reason: str) -> None:
        """Drops a damaged collection, so that it is built again.

        One that another worker has already made anew is left alone.
        """
        assert self.index is not None
        log.warning("rebuilding part of the index", reason=reason)
        await self._database.write(indexing.reset, f"{name} {identity}")
        if await self.index.open(name) == identity:
            await self.index.drop(name)

    async def inspect(self) -> None:
        """Checks each collection for damage, and drops those of other embedding models."""
        if not (self.index and self.index.expected()):
            return
        layout = await self.layout()
        names = await self.index.names()
        scopes = await self._database.read(indexing.all_scopes)
        indexed = [scope for scope in scopes if layout.indexed_so_far(scope).last]
        shuffled = random.sample(indexed, len(indexed))
        one_scope_each = {layout.collection(scope): scope for scope in shuffled}
        for name, scope in one_scope_each.items():
            identity, last = layout.indexed_so_far(scope)
            try:
                await self._sample(self.index, scope, name, identity, last)
            except IndexDamagedError as error:
                await self.reset_collection(name, identity, str(error))
        if indexed:
            for name in names:
                if name.startswith(layout.family) and not name.startswith(layout.prefix):
                    await self.index.drop(name)

    async def _sample(
        self, index: VectorIndex, scope: Any, name: str, identity: str, indexed: int
    ) -> None:
        """Searches for a few of a scope's vectors, and raises `IndexDamagedError` if they are lost.

        Counting would not do, since a damaged collection can still count its vectors.
        """
        missed = 0
        for after in random.sample(range(indexed), min(_SAMPLES, indexed)):
            rows = await self._database.read(
                lookup.vectors, scope.id, self._embedder.name, after, 1
            )
            for row in rows:
                if row.number > indexed:
                    continue
                if not await self._finds(index, scope, name, identity, row):
                    missed += 1
        if missed >= min(2, indexed):
            raise IndexDamagedError("vectors that it was given cannot be found")

    async def _finds(
        self, index: VectorIndex, scope: Any, name: str, identity: str, row: Any
    ) -> bool:
        """Whether a search for a text's own vector finds it, or finds one that is nearly equal."""
        vector = np.frombuffer(row.vector, np.float32)
        id = vector_id(scope.id, row.number)
        if id in await index.query(name, identity, vector, 50, None):
            return True
        # The text may be one of many equal ones, or an approximate search may just have missed it.
        among = [id] if scope.last <= SMALL else None
        found = await index.query(name, identity, vector, 1, among)
        if not found:
            return False
        rows = await self._database.read(lookup.rows, scope.id, [text_number(found[0])])
        return bool(rows) and float(np.frombuffer(rows[0].vector, np.float32) @ vector) > 0.95

    async def rebuild(self, progress: ReportProgress) -> int:
        """Builds the whole index again from SQL, and returns the number of texts."""
        total = sum(scope.size for scope in await self._database.read(indexing.all_scopes))
        done = 0

        def count(more: int) -> None:
            nonlocal done
            done += more
            progress("indexing", done / max(total, done, 1))

        await self._renew_terms()
        await self._database.write(indexing.reset)
        if self.index and self.index.expected():
            family = (await self.layout()).family
            for name in await self.index.names():
                if name.startswith(family):
                    await self.index.drop(name)
        await self.catch_up(count)
        return total
