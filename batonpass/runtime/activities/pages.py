"""The local activities that keep an oversized payload in SQL, and read it back a page at a time."""

from batonpass.protocol.jobs import Stashing
from batonpass.protocol.values import Json
from batonpass.runtime.activities.services import Services
from batonpass.store.blobs import BlobStore


async def stash(services: Services, whole: Stashing) -> list[Json]:
    blobs = BlobStore(services.database, whole.run.user, whole.run.began)
    return await blobs.stash_pages(whole.value)


async def fetch(services: Services, page: Stashing) -> Json:
    blobs = BlobStore(services.database, page.run.user, page.run.began)
    return await blobs.load(page.value)
