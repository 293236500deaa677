"""The local activities that keep an oversized payload in SQL, and read it back a page at a time."""

from batonpass.protocol.jobs import Stashing
from batonpass.protocol.values import Json
from batonpass.runtime.activities.services import Services
from batonpass.store.blobs import BlobStore


async def stash(services: Services, whole: Stashing) -> list[Json]:
    return await BlobStore(services.database, whole.run.user, whole.run.began).stash_pages(
        whole.value
    )


async def fetch(services: Services, page: Stashing) -> Json:
    return await BlobStore(services.database, page.run.user, page.run.began).load(page.value)
