"""The files of a message that is posted to a thread. Each refusal is in words for a customer."""

import asyncio
from base64 import b64decode
from pathlib import PurePath

from fastapi import HTTPException
from pydantic import Field

from batonpass.console.api.bodies import Body
from batonpass.console.security import MAX_UPLOAD_BYTES, TOO_LARGE
from batonpass.errors import InputError
from batonpass.machine.files import File
from batonpass.machine.messages import MAX_FILES
from batonpass.reading.documents import READERS, read_text
from batonpass.reading.media import PDF, is_intact, picture_type

_PICTURES = [".jpg", ".jpeg", ".png", ".gif", ".webp"]
SUFFIXES = [*_PICTURES, *READERS, ".json", ".log"]


class Upload(Body):
    """A file's name and content. An upload cannot refer to a file that is already stored."""

    name: str = Field(min_length=1, max_length=255)
    base64: str | None = None
    text: str = Field("", description="The content, in place of `base64`.")
    media_type: str = Field("", description="Not trusted. The content and the name decide.")

    @property
    def content(self) -> bytes:
        if self.base64 is None:
            return self.text.encode()
        try:
            return b64decode("".join(self.base64.split()), validate=True)
        except ValueError:
            raise InputError(f"{self.name} did not arrive whole. Please send it again.") from None


async def accepted(uploads: list[Upload]) -> list[File]:
    if len(uploads) > MAX_FILES:
        raise InputError(f"A message can have up to {MAX_FILES} files.")
    contents = [upload.content for upload in uploads]
    if sum(map(len, contents)) > MAX_UPLOAD_BYTES:
        raise HTTPException(413, TOO_LARGE)
    return [
        await asyncio.to_thread(_file, one.name, content)
        for one, content in zip(uploads, contents, strict=True)
    ]


def _file(name: str, content: bytes) -> File:
    file = File.of(name, content)
    suffix = PurePath(name).suffix.lower()
    if picture := picture_type(content):
        return file.model_copy(update={"media_type": picture})
    if suffix not in SUFFIXES:
        raise InputError(
            f"{name} is not a kind of file that we can read. "
            "Please send a photo, a PDF or a document."
        )
    if suffix in _PICTURES or not _opens(file):
        raise InputError(
            f"{name} could not be opened. It may be empty, damaged or locked with a password."
        )
    return file


def _opens(file: File) -> bool:
    if file.media_type == PDF:
        return is_intact(PDF, file.content)
    try:
        read_text(file.name, file.content)
    except InputError:
        return False
    return True
