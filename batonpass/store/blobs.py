"""Values too large for Temporal's history. A reference opens only for the user whom it was made for."""

import json
import time
from dataclasses import dataclass

from sqlalchemy import Connection, select

from batonpass.errors import InputError, NotFoundError
from batonpass.machine.files import FILE
from batonpass.protocol.values import MAX_VALUE_BYTES, REF, Json, clip, digest, encode, is_ref
from batonpass.store.database import Database, upsert
from batonpass.store.erasures import require_present
from batonpass.store.files import store_files
from batonpass.store.tables import blobs


def load(connection: Connection, user: str, value: Json) -> Json:
    """The value itself, whether or not it went by reference."""
    if not is_ref(value):
        return value
    query = select(blobs.c.value).where(blobs.c.user_id == user, blobs.c.digest == value[REF])
    if (text := connection.scalar(query)) is None:
        raise NotFoundError(f"The stored value {value[REF]} is not in this database.")
    return json.loads(text)


def _save(connection: Connection, user: str, began: float, texts: dict[str, str]) -> None:
    require_present(connection, user, began)
    for key, text in texts.items():
        upsert(connection, blobs, {"user_id": user, "digest": key, "value": text, "at": time.time()})


@dataclass(frozen=True)
class BlobStore:
    """One run's access to stored values."""

    database: Database
    user: str
    began: float

    async def load(self, value: Json) -> Json:
        return await self.database.read(load, self.user, value) if is_ref(value) else value

    async def stash(self, value: Json, allowance: int) -> Json:
        return (await self.stash_all([value], allowance))[0]

    async def stash_all(self, values: list[Json], allowance: int) -> list[Json]:
        """Each value as it is if it fits the allowance, and otherwise a reference to it."""
        stashed, texts = [], {}
        for value in values:
            text = encode(value)
            if FILE in text:
                text = encode(value := await store_files(self.database, self.user, self.began, value))
            if (size := len(text.encode())) > MAX_VALUE_BYTES:
                raise InputError(f"the value takes {size:,} bytes, and the limit is {MAX_VALUE_BYTES:,}")
            # Temporal's converter escapes all but ASCII, and a value that looks like a reference must not
            # be taken for one.
            if len(json.dumps(value, separators=(",", ":"))) > allowance or is_ref(value):
                texts[key := digest(text)] = text
                value = {REF: key, "bytes": size}
                if allowance >= 2000:
                    value["preview"] = clip(text, 200)
            stashed.append(value)
        if texts:
            await self.database.write(_save, self.user, self.began, texts)
        return stashed
