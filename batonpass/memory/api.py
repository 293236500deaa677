"""`Memory`: what is known of each user. It needs no Temporal."""

import asyncio
import importlib
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, Self
from uuid import uuid4

from pydantic import BaseModel
from sqlalchemy import Connection, delete, insert, select

from batonpass.errors import SetupError
from batonpass.machine.values import digest
from batonpass.memory.embedding import embed
from batonpass.settings import Settings
from batonpass.stack.discovery import chroma_url
from batonpass.step import current_step
from batonpass.store.database import Database, upsert
from batonpass.store.tables import episodes, texts


class Hit(BaseModel):
    id: str
    text: str
    score: float


class Memory:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings, self._database = settings, database

    @classmethod
    @asynccontextmanager
    async def open(cls, settings: Settings | None = None) -> AsyncIterator[Self]:
        settings = settings or Settings.load()
        async with Database.open(settings) as database:
            yield cls(settings, database)

    async def _collection(self, user: str) -> Any:
        if (url := chroma_url(self._settings)) is None:
            raise SetupError("Chroma is not running. Start it with `batonpass up`, or set BATONPASS_CHROMA_URL.")
        chromadb = await asyncio.to_thread(importlib.import_module, "chromadb")
        client = await chromadb.AsyncHttpClient(url, settings=chromadb.Settings(anonymized_telemetry=False))
        return await client.get_or_create_collection(
            f"batonpass-{digest(user)}", embedding_function=None, configuration={"hnsw": {"space": "cosine"}}
        )

    async def remember(self, user: str, text: str, *, id: str | None = None) -> str:
        """Keeps a text for searching. The same id again replaces it."""
        name, vectors = id or uuid4().hex, await embed([text])

        def save(connection: Connection) -> None:
            connection.execute(delete(texts).where(texts.c.user_id == user, texts.c.name == name))
            connection.execute(insert(texts).values(user_id=user, name=name, text=text, vector=vectors.tobytes()))

        await self._database.write(save)
        await (await self._collection(user)).upsert(ids=[name], embeddings=vectors)
        return name

    async def search(self, user: str, query: str, *, limit: int = 10) -> list[Hit]:
        found = await (await self._collection(user)).query(await embed([query]), n_results=limit)
        scores = {name: 1 - distance for name, distance in zip(found["ids"][0], found["distances"][0], strict=True)}
        wanted = select(texts).where(texts.c.user_id == user, texts.c.name.in_(scores))
        rows = await self._database.read(lambda connection: connection.execute(wanted).all())
        return sorted((Hit(id=r.name, text=r.text, score=scores[r.name]) for r in rows), key=lambda hit: -hit.score)

    async def summarise(self, summary: str) -> None:
        """Gives the current run's episode its summary."""
        step = current_step()
        row = {"run": step.run, "user_id": step.user, "at": time.time(), "summary": summary}
        await self._database.write(upsert, episodes, row)

    async def look_back(self, user: str, *, limit: int = 5) -> list[str]:
        """Summaries of a user's latest runs, newest first."""
        query = select(episodes.c.summary).where(episodes.c.user_id == user).order_by(episodes.c.at.desc())
        return await self._database.read(lambda connection: list(connection.scalars(query.limit(limit))))
