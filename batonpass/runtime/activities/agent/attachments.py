"""A `File` as a model can take it: whole, or as its text."""

from batonpass.errors import InputError
from batonpass.machine.files import File
from batonpass.models.base import Attachment
from batonpass.reading.documents import MAX_CHARACTERS
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import StepContext

IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


async def open_file(context: StepContext, file: File, *, images: bool, pdfs: bool) -> Attachment | str:
    user = context.job.run.user
    if (images and file.media_type in IMAGES) or (pdfs and file.media_type == "application/pdf"):
        return Attachment(file.media_type, await context.memory.read_file(user, file))
    if file.media_type in IMAGES:
        raise CodeError("unreadable_file", f"{file.name} is an image, and this model takes none.")
    try:
        return "\n\n".join(await context.memory.passages(user, file, size=MAX_CHARACTERS))
    except InputError as error:
        raise CodeError("unreadable_file", str(error)) from None
