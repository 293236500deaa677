"""Chroma as an index. It is given opaque ids and vectors, and nothing else."""

import asyncio
import importlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from batonpass.memory.embedding import Vectors
from batonpass.memory.search.index import IndexAwayError, IndexDamagedError
from batonpass.settings import Settings
from batonpass.stack.discovery import chroma_url

_SECONDS = {"read": 3, "write": 120}  # Chroma's client has no timeout of its own.
_TUNING = {
    "hnsw": {"space": "cosine", "ef_search": 200, "ef_construction": 200, "max_neighbors": 32}
}


class Chroma:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._url: str | None = None
        self._client: Any = None
        self._collections: dict[str, Any] = {}

    def expected(self) -> bool:
        return chroma_url(self._settings) is not None

    @asynccontextmanager
    async def _connected(self, purpose: str) -> AsyncIterator[Any]:
        """A client, under a timeout, with its errors turned into `IndexAwayError` or a subclass."""
        if (url := chroma_url(self._settings)) is None:
            raise IndexAwayError("Chroma is not running")
        chromadb = await asyncio.to_thread(importlib.import_module, "chromadb")
        try:
            async with asyncio.timeout(_SECONDS[purpose]):
                if url != self._url:
                    options = chromadb.Settings(
                        anonymized_telemetry=False, chroma_server_ssl_verify=True
                    )
                    self._client = await chromadb.AsyncHttpClient(url, settings=options)
                    self._url = url
                    self._collections.clear()
                yield self._client
        except chromadb.errors.ChromaError as error:
            self._collections.clear()
            raise IndexDamagedError(f"Chroma failed with {type(error).__name__}") from None
        except IndexDamagedError:
            raise
        except Exception as error:
            # The client raises plain ValueError and Exception when it cannot connect.
            raise IndexAwayError(f"Chroma did not answer ({type(error).__name__})") from None

    async def _collection(self, client: Any, name: str, identity: str) -> Any:
        if name not in self._collections or str(self._collections[name].id) != identity:
            self._collections[name] = await client.get_collection(name, embedding_function=None)
        if str(self._collections[name].id) != identity:
            raise IndexDamagedError("Chroma has lost a collection")
        return self._collections[name]

    async def open(self, name: str) -> str:
        async with self._connected("write") as client:
            found = await client.get_or_create_collection(
                name, embedding_function=None, configuration=_TUNING
            )
        self._collections[name] = found
        return str(found.id)

    async def upsert(self, name: str, identity: str, ids: Sequence[str], vectors: Vectors) -> None:
        async with self._connected("write") as client:
            collection = await self._collection(client, name, identity)
            await collection.upsert(ids=list(ids), embeddings=vectors)

    async def query(
        self, name: str, identity: str, vector: Vectors, limit: int, among: Sequence[str] | None
    ) -> list[str]:
        async with self._connected("read") as client:
            collection = await self._collection(client, name, identity)
            found = await collection.query(
                [vector], ids=among and list(among), n_results=limit, include=[]
            )
        return list(found["ids"][0])

    async def delete(self, name: str, ids: Sequence[str]) -> None:
        async with self._connected("write") as client:
            collection = await client.get_collection(name, embedding_function=None)
            await collection.delete(ids=list(ids))

    async def names(self) -> list[str]:
        async with self._connected("write") as client:
            return [collection.name for collection in await client.list_collections()]

    async def drop(self, name: str) -> None:
        self._collections.pop(name, None)
        with suppress(IndexDamagedError):
            async with self._connected("write") as client:
                await client.delete_collection(name)
