"""The adapter for CrewAI."""

import asyncio
import threading
from collections.abc import Mapping
from typing import Any

from cachetools import LRUCache
from crewai.memory.types import MemoryRecord, ScopeInfo
from crewai.memory.unified_memory import Memory as CrewMemory

from batonpass.adapters.common import UserMemory, blocking
from batonpass.errors import RefusedError
from batonpass.memory.api import Memory
from batonpass.memory.search.queries import MAX_QUERY

_PROFILE = "batonpass-profile"
_CACHE_BYTES = 20_000_000
_KEY_BYTES = 15_000  # A vector, as a tuple of floats.


def crew_memory(
    memory: Memory, user: str, llm: Any, *, where: Mapping[str, str] | None = None
) -> Any:
    """One user's memory, for a crew: `Crew(memory=crew_memory(memory, user, llm))`.

    `memory` comes from `Memory.as_agent`. `where` is the context in which beliefs are read, such as
    `{"channel": "email"}`. `llm` is the model with which CrewAI sorts its memories. By default
    CrewAI would use OpenAI's, both for that and for embedding.
    """
    storage = UserStorage(memory, user, where=where)
    # Consolidating would have CrewAI's model rewrite and delete what other agents have learned.
    return CrewMemory(storage=storage, embedder=storage.embed, llm=llm, consolidation_threshold=1)


class UserStorage:
    """CrewAI's `StorageBackend` over one user's memory, with a single scope.

    What a crew saves becomes searchable text, and never a belief. Nothing can be deleted.
    """

    def __init__(
        self, memory: Memory, user: str, *, where: Mapping[str, str] | None = None
    ) -> None:
        self._known = UserMemory(memory, user, where=where).apart
        self._queries = LRUCache[tuple[float, ...], str](
            _CACHE_BYTES, getsizeof=lambda text: _KEY_BYTES + len(text)
        )
        self._lock = threading.Lock()  # CrewAI calls from several threads.

    def embed(self, texts: list[str]) -> list[list[float]]:
        """Embeds texts, and remembers which text each vector came from.

        CrewAI hands `search` only the vector, and a search by keywords needs the text.
        """
        vectors: list[list[float]] = blocking(self._known.memory.embedder.embed(texts)).tolist()
        with self._lock:
            for vector, text in zip(vectors, texts, strict=True):
                self._queries[tuple(vector)] = text[:MAX_QUERY]
        return vectors

    def save(self, records: list[Any]) -> None:
        for record in records:
            blocking(self._known.memory.remember(self._known.user, record.content, id=record.id))

    def update(self, record: Any) -> None:
        self.save([record])

    def search(
        self,
        query_embedding: list[float],
        *_: Any,
        limit: int = 10,
        min_score: float = 0,
        **__: Any,
    ) -> list[tuple[Any, float]]:
        """The user's beliefs as one record, followed by the search's hits, each with a score."""
        known = self._known
        with self._lock:
            query = self._queries.get(tuple(query_embedding), "")
        hits = blocking(known.memory.search(known.user, query, limit=limit))
        found = [
            (MemoryRecord(id=hit.id, content=hit.text), 0.8 * hit.score)
            for hit in hits
            if hit.score >= min_score
        ]
        beliefs = [(record, 0.99) for record in self.list_records()]
        return [*beliefs, *found][:limit]

    def list_records(self, *_: Any, **__: Any) -> list[Any]:
        """The beliefs, as one record that outranks every other."""
        briefing = blocking(self._known.briefing())
        return [MemoryRecord(id=_PROFILE, content=briefing, importance=1)] if briefing else []

    def get_record(self, record_id: str) -> Any:
        return next((record for record in self.list_records() if record.id == record_id), None)

    def count(self, scope_prefix: str | None = None) -> int:
        return len(self.list_records())

    def get_scope_info(self, scope: str) -> Any:
        return ScopeInfo(path=scope, record_count=self.count())

    def list_scopes(self, parent: str = "/") -> list[str]:
        return []

    def list_categories(self, scope_prefix: str | None = None) -> dict[str, int]:
        return {}

    def delete(self, *_: Any, **__: Any) -> int:
        raise RefusedError("An agent cannot erase a user's memory. Use `Memory.forget`.")

    def reset(self, scope_prefix: str | None = None) -> None:
        self.delete()

    async def asave(self, records: list[Any]) -> None:
        await asyncio.to_thread(self.save, records)

    async def asearch(self, *given: Any, **options: Any) -> list[tuple[Any, float]]:
        return await asyncio.to_thread(self.search, *given, **options)

    async def adelete(self, *_: Any, **__: Any) -> int:
        return self.delete()
