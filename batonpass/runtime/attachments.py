"""A `File` as a model can take it: whole, or as its text."""

import asyncio

from batonpass.errors import InputError
from batonpass.machine.files import File
from batonpass.models.base import Attachment
from batonpass.reading.documents import read_text
from batonpass.runtime.code import CodeError
from batonpass.runtime.desk import Desk

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


async def open_file(desk: Desk, file: File, *, images: bool, pdfs: bool) -> Attachment | str:
    content = await desk.memory.read(desk.job.run.user, file)
    if (images and file.media_type in IMAGES) or (pdfs and file.media_type == "application/pdf"):
        return Attachment(file.media_type, content)
    if file.media_type in IMAGES:
        raise CodeError("unreadable_file", f"{file.name} is an image, and this model takes none.")
    try:
        return await asyncio.to_thread(read_text, file.name, content)
    except InputError as error:
        raise CodeError("unreadable_file", f"{file.name}: {error}") from None
