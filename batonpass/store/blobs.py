"""Values too large for Temporal's history.

A reference opens only for the user whom it was made for.
"""

import json
import time
from dataclasses import dataclass

from sqlalchemy import Connection, select

from batonpass.errors import InputError, NotFoundError
from batonpass.machine.files import FILE
from batonpass.protocol.values import (
    MAX_VALUE_BYTES,
    REF,
    SECRET,
    Json,
    clip,
    digest,
    encode,
    hide,
    is_ref,
    printable,
)
from batonpass.store.database import Database, upsert
from batonpass.store.erasures import require_present
from batonpass.store.files import store_files
from batonpass.store.tables import blobs

_PAGE = 200_000  # Characters.


def load(connection: Connection, user: str, value: Json, *, secrets: bool = False) -> Json:
    """The value itself, whether or not it went by reference.

    Its secrets are hidden unless asked for.
    """
    if not is_ref(value):
        return value
    query = select(blobs.c.value).where(blobs.c.user_id == user, blobs.c.digest == value[REF])
    text = connection.scalar(query)
    if text is None:
        raise NotFoundError(f"The stored value {value[REF]} is not in this database.")
    return decoded(text, secrets=secrets)


def decoded(text: str, *, secrets: bool) -> Json:
    value = json.loads(text)
    if secrets or SECRET not in text:
        return value
    return hide(value)


def _save(connection: Connection, user: str, began: float, texts: dict[str, str]) -> None:
    require_present(connection, user, began)
    for key, text in texts.items():
        row = {"user_id": user, "digest": key, "value": text, "at": time.time()}
        upsert(connection, blobs, row)


@dataclass(frozen=True)
class BlobStore:
    """One run's access to stored values."""

    database: Database
    user: str
    began: float

    async def load(self, value: Json, *, secrets: bool = False) -> Json:
        if not is_ref(value):
            return value
        return await self.database.read(load, self.user, value, secrets=secrets)

    async def stash(self, value: Json, allowance: int, limit: int = MAX_VALUE_BYTES) -> Json:
        return (await self.stash_all([value], allowance, limit))[0]

    async def stash_all(
        self, values: list[Json], allowance: int, limit: int = MAX_VALUE_BYTES
    ) -> list[Json]:
        """The values, with a reference for each that exceeds the allowance or holds a secret."""
        stashed = []
        texts = {}
        for value in values:
            text = encode(value)
            if FILE in text:
                value = await self._with_files_stored(value)
                text = encode(value)
            size = len(text.encode())
            if size > limit:
                raise InputError(f"the value takes {size:,} bytes, and the limit is {limit:,}")
            shown = hide(value) if SECRET in text else value
            has_secret = shown != value
            # A value that looks like a reference is stored too, so that it is not taken for one.
            if size <= allowance and not is_ref(value) and not has_secret:
                stashed.append(value)
                continue
            key = digest(text)
            texts[key] = text
            reference = {REF: key, "bytes": size}
            if size <= allowance and has_secret:
                reference["shown"] = shown
            elif allowance >= 2000:
                reference["preview"] = clip(text if shown is value else encode(shown), 200)
            stashed.append(reference)
        if texts:
            await self._keep(texts)
        return stashed

    async def _with_files_stored(self, value: Json) -> Json:
        return await store_files(self.database, self.user, self.began, value)

    async def _keep(self, texts: dict[str, str]) -> None:
        await self.database.write(_save, self.user, self.began, texts)

    async def stash_pages(self, payload: Json) -> list[Json]:
        """References to the pieces of a payload's text, each of which Temporal can carry."""
        text = printable(encode(payload))
        pages = [text[at : at + _PAGE] for at in range(0, len(text), _PAGE)]
        return await self.stash_all(pages, 0)

    async def load_pages(self, pages: list[Json]) -> Json:
        return json.loads("".join([await self.load(page) for page in pages]))
