"""The content of `File`s. One opens only for the user whom it was stored for."""

import hashlib
import time

from sqlalchemy import Connection, select

from batonpass.errors import NotFoundError
from batonpass.machine.files import File, map_files
from batonpass.protocol.values import Json
from batonpass.store.database import Database, upsert
from batonpass.store.erasures import require_present
from batonpass.store.tables import files


async def store_files(database: Database, user: str, began: float, value: Json) -> Json:
    """The value, with a reference in place of each file's content."""
    contents: dict[str, bytes] = {}

    def by_reference(file: File) -> File:
        if file.base64 is None:
            return file
        content = file.content
        digest = hashlib.sha256(content).hexdigest()[:32]
        contents[digest] = content
        return file.model_copy(update={"digest": digest, "base64": None})

    def save(connection: Connection) -> None:
        require_present(connection, user, began)
        for digest, content in contents.items():
            row = {"user_id": user, "digest": digest, "content": content, "at": time.time()}
            upsert(connection, files, row)

    value = map_files(value, by_reference)
    if contents:
        await database.write(save)
    return value


def content_of(connection: Connection, user: str, file: File) -> bytes:
    content = connection.scalar(
        select(files.c.content).where(files.c.user_id == user, files.c.digest == file.digest)
    )
    if content is None:
        raise NotFoundError(f"The file {file.name!r} is not stored for this user.")
    return bytes(content)
