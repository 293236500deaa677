"""A `File` as a model can take it: whole, or as its text."""

import asyncio
import re
from collections.abc import Mapping
from contextlib import suppress
from io import BytesIO

from batonpass.errors import InputError, NotFoundError
from batonpass.machine.files import File
from batonpass.memory.api import Memory
from batonpass.models.base import Attachment
from batonpass.reading.documents import MAX_CHARACTERS
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import StepContext

# Each with how its content begins.
IMAGES = {"image/png": rb"\x89PNG", "image/jpeg": rb"\xff\xd8", "image/gif": rb"GIF8", "image/webp": rb"RIFF.{4}WEBP"}


async def open_file(context: StepContext, file: File, *, images: bool, pdfs: bool) -> Attachment | str:
    try:
        return await _open(context.memory, context.job.run.user, file, images=images, pdfs=pdfs)
    except InputError as error:
        raise CodeError("unreadable_file", str(error)) from None


async def check_opening(files: list[File], opened: Mapping[str, Attachment]) -> None:
    """The files of a run's first message, which came as its input and could not be refused on arrival."""
    try:
        for file in files:
            if file.digest in opened:
                await _require_intact(file, opened[file.digest])
    except InputError as error:
        raise CodeError("unreadable_file", str(error)) from None


async def open_earlier(
    context: StepContext, files: list[File], *, images: bool, pdfs: bool
) -> dict[str, Attachment | str]:
    """By digest. Of one that this model cannot take, the agent has the name."""
    opened = {}
    for file in files:
        with suppress(CodeError, NotFoundError):
            opened[file.digest] = await open_file(context, file, images=images, pdfs=pdfs)
    return opened


async def _open(memory: Memory, user: str, file: File, *, images: bool, pdfs: bool) -> Attachment | str:
    if (images and file.media_type in IMAGES) or (pdfs and file.media_type == "application/pdf"):
        return Attachment(file.media_type, await memory.read_file(user, file))
    if file.media_type in IMAGES:
        raise InputError(f"{file.name} is an image, and this model takes none.")
    return "\n\n".join(await memory.passages(user, file, size=MAX_CHARACTERS))


async def require_readable(memory: Memory, user: str, file: File, *, attach: bool) -> None:
    """For a message that has just come, whose sender can still be told."""
    try:
        opened = await _open(memory, user, file, images=attach, pdfs=attach)
    except NotFoundError as error:
        raise InputError(str(error)) from None
    if isinstance(opened, Attachment):
        await _require_intact(file, opened)


async def _require_intact(file: File, opened: Attachment) -> None:
    if not await asyncio.to_thread(_is_what_it_says, opened):
        raise InputError(f"{file.name} is damaged, or is not the kind of file that its name says")


def _is_what_it_says(file: Attachment) -> bool:
    """A scan has no text that we could read, so a PDF need only open."""
    from pypdf import PdfReader

    if file.media_type in IMAGES:
        return bool(re.match(IMAGES[file.media_type], file.content, re.DOTALL))
    try:
        return bool(PdfReader(BytesIO(file.content)).pages)
    except Exception:  # A damaged file can make it raise anything.
        return False
