"""Blobs and pasts for a rehearsal, which read from the store and keep what is added in memory."""

from dataclasses import dataclass, field
from typing import Any

from batonpass.protocol.jobs import RunRef
from batonpass.protocol.past import Entry
from batonpass.protocol.values import REF, Json, is_ref
from batonpass.runtime.activities.past import Past, Pasts, loaded
from batonpass.runtime.activities.services import Services
from batonpass.store.blobs import BlobStore, decoded


@dataclass(frozen=True)
class ScratchBlobs(BlobStore):
    texts: dict[str, str]

    async def load(self, value: Json, *, secrets: bool = False) -> Json:
        if is_ref(value) and value[REF] in self.texts:
            return decoded(self.texts[value[REF]], secrets=secrets)
        return await super().load(value, secrets=secrets)

    async def _with_files_stored(self, value: Json) -> Json:
        return value

    async def _keep(self, texts: dict[str, str]) -> None:
        self.texts.update(texts)


class ScratchPasts(Pasts):
    """One rehearsal's past: a stored one, and then its own entries."""

    def __init__(self, stored: Pasts) -> None:
        self._stored = stored
        self._own: Past | None = None

    async def of(self, run: RunRef, last: str | None) -> Past:
        if self._own and self._own.last == last:
            return self._own
        return await self._stored.of(run, last)

    async def add(self, run: RunRef, blobs: BlobStore, entries: list[Entry]) -> None:
        if entries:
            before = await self.of(run, entries[0].parent)
            self._own = before.extended([await loaded(blobs, entry) for entry in entries])


@dataclass(frozen=True)
class ScratchServices(Services):
    pasts: ScratchPasts
    texts: dict[str, str] = field(default_factory=dict)

    @classmethod
    def over(cls, services: Services) -> "ScratchServices":
        own: dict[str, Any] = {"pasts": ScratchPasts(services.pasts), "has_followers": False}
        return cls(**vars(services) | own)

    def blobs_of(self, run: RunRef) -> BlobStore:
        return ScratchBlobs(self.database, run.user, run.began, self.texts)
