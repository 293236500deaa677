"""A `File` as a model can take it: whole, or as its text."""

from batonpass.errors import InputError
from batonpass.machine.files import File
from batonpass.models.base import Attachment
from batonpass.reading.documents import MAX_CHARACTERS
from batonpass.runtime.code import CodeError
from batonpass.runtime.desk import Desk

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


async def open_file(desk: Desk, file: File, *, images: bool, pdfs: bool) -> Attachment | str:
    user = desk.job.run.user
    if (images and file.media_type in IMAGES) or (pdfs and file.media_type == "application/pdf"):
        return Attachment(file.media_type, await desk.memory.read_file(user, file))
    if file.media_type in IMAGES:
        raise CodeError("unreadable_file", f"{file.name} is an image, and this model takes none.")
    try:
        return "\n\n".join(await desk.memory.passages(user, file, size=MAX_CHARACTERS))
    except InputError as error:
        raise CodeError("unreadable_file", str(error)) from None
