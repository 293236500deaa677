"""Pinecone as an index, with a namespace for each collection.

It is given opaque ids and vectors.
"""

import asyncio
import time
from collections.abc import Sequence
from itertools import count

import httpx

from batonpass.admission.http import HttpApi
from batonpass.admission.limiter import Limiter
from batonpass.errors import SetupError
from batonpass.memory.embedding import Vectors
from batonpass.memory.search.index import IndexAwayError
from batonpass.models.base import CallError
from batonpass.protocol.values import Json
from batonpass.settings import Settings
from batonpass.store.database import Database

_UPSERT_NUMBERS = 80_000  # In one request, which may take 2 MB.
_VISIBLE_SECONDS = 60
_NOT_DENSE = (
    "This Pinecone index is for documents or sparse vectors, and refuses the Vectors API. "
    "Make a dense one, with a dimension and the cosine metric."
)
# Headers that give the log sequence number (LSN) of the last write that a query could see.
_LSN_HEADERS = (
    "x-pinecone-max-indexed-lsn",
    "x-pinecone-lsn-reconciled",
    "x-pinecone-lsn-committed",
)


class Pinecone:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._settings = settings
        self._limiter = Limiter(settings, database)
        self._data: HttpApi | None = None

    def _service(self, url: str) -> HttpApi:
        headers = {
            "Api-Key": self._settings.pinecone_key or "",
            "X-Pinecone-Api-Version": "2026-04",
        }
        return HttpApi("pinecone", url, self._limiter, headers, timeout=10)

    def expected(self) -> bool:
        return True

    async def check(self) -> str:
        """Finds the index's host, and describes the index or raises `SetupError`."""
        control = self._service(self._settings.pinecone_url)
        about = await control.json("GET", f"/indexes/{self._settings.pinecone_index}")
        if not about.get("dimension") or about.get("vector_type", "dense") != "dense":
            raise SetupError(_NOT_DENSE)
        host = about["host"]
        self._data = self._service(host if "://" in host else f"https://{host}")
        response = await self._data.request("POST", "/describe_index_stats", json={}, allow=[400])
        if not response.is_success:
            self._data = None
            raise SetupError(_NOT_DENSE)
        return f"the index has {about['dimension']} dimensions, by {about.get('metric')}"

    async def _post(self, path: str, body: Json, allow: Sequence[int] = ()) -> httpx.Response:
        try:
            if self._data is None:
                await self.check()
            assert self._data is not None
            return await self._data.request("POST", path, json=body, allow=allow)
        except (CallError, SetupError) as error:
            raise IndexAwayError(f"the index did not answer ({error})") from None

    async def open(self, name: str) -> str:
        """A namespace has no identity, so a lost one is noticed by the vectors that it lacks."""
        return "namespace"

    async def upsert(self, name: str, identity: str, ids: Sequence[str], vectors: Vectors) -> None:
        """Stores vectors, and waits until a query sees them.

        Until then, search must go on reading them from SQL.
        """
        records = [
            {"id": id, "values": v.astype(float).round(6).tolist(), "metadata": {"id": id}}
            for id, v in zip(ids, vectors, strict=True)
        ]
        size = min(_UPSERT_NUMBERS // vectors.shape[1], 1000)
        for start in range(0, len(records), size):
            written = await self._post(
                "/vectors/upsert", {"namespace": name, "vectors": records[start : start + size]}
            )
        await self._until_seen(name, written, vectors[0])

    async def _until_seen(self, name: str, written: httpx.Response, vector: Vectors) -> None:
        written_lsn = int(written.headers.get("x-pinecone-request-lsn", 0))
        if not written_lsn:
            return
        deadline = time.monotonic() + _VISIBLE_SECONDS
        for tries in count():
            probe = {"namespace": name, "vector": vector.tolist(), "topK": 1}
            headers = (await self._post("/query", probe)).headers
            seen_lsn = next((int(headers[each]) for each in _LSN_HEADERS if each in headers), 0)
            if seen_lsn >= written_lsn:
                return
            if time.monotonic() > deadline:
                raise IndexAwayError("Pinecone is slow to show what was written")
            await asyncio.sleep(min(0.05 * 2**tries, 2))

    async def query(
        self, name: str, identity: str, vector: Vectors, limit: int, among: Sequence[str] | None
    ) -> list[str]:
        body: dict[str, Json] = {"namespace": name, "vector": vector.tolist(), "topK": limit}
        if among:
            body["filter"] = {"id": {"$in": list(among)}}
        found = await self._post("/query", body, [404])
        return [match["id"] for match in found.json()["matches"]] if found.is_success else []

    async def delete(self, name: str, ids: Sequence[str]) -> None:
        await self._post("/vectors/delete", {"namespace": name, "ids": list(ids)}, [404])

    async def names(self) -> list[str]:
        response = await self._post("/describe_index_stats", {})
        return list(response.json().get("namespaces", {}))

    async def drop(self, name: str) -> None:
        await self._post("/vectors/delete", {"namespace": name, "deleteAll": True}, [404])
