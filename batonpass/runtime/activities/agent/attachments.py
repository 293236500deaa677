"""A `File` as a model can take it: whole, or as its text."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress

from batonpass.errors import InputError, NotFoundError
from batonpass.machine.files import File, files_in
from batonpass.memory.api import Memory
from batonpass.memory.history import result_text
from batonpass.models.base import Attachment
from batonpass.protocol.values import Json, encode
from batonpass.reading.documents import MAX_CHARACTERS
from batonpass.reading.media import IMAGES, PDF, is_intact
from batonpass.runtime.activities.code import CodeError
from batonpass.runtime.activities.context import StepContext

_RETURNED_FILES = 10


async def open_file(
    context: StepContext, file: File, *, images: bool, pdfs: bool
) -> Attachment | str:
    """A file as an attachment, if the model takes such `images` or `pdfs`, and else its text."""
    try:
        return await _open(context.memory, context.job.run.user, file, images=images, pdfs=pdfs)
    except InputError as error:
        raise CodeError("unreadable_file", str(error)) from None


async def check_opening(files: list[File], opened: Mapping[str, Attachment]) -> None:
    """Raises if an attached file of a run's first message is damaged.

    That message came as the run's input, so its files could not be refused on arrival.
    """
    try:
        for file in files:
            if file.digest in opened:
                await _require_intact(file, opened[file.digest])
    except InputError as error:
        raise CodeError("unreadable_file", str(error)) from None


async def open_earlier(
    context: StepContext, files: list[File], *, images: bool, pdfs: bool
) -> dict[str, Attachment | str]:
    """Opens the files of earlier messages, by digest.

    A file that this model cannot take is left out, so the agent has only its name.
    """
    opened = {}
    for file in files:
        with suppress(CodeError, NotFoundError):
            opened[file.digest] = await open_file(context, file, images=images, pdfs=pdfs)
    return opened


def is_from_a_server(context: StepContext, tool: str) -> bool:
    """Whether a tool is an MCP server's, which returns a file for the model to read.

    A function may return a file only for it to be handed on.
    """
    callees = (step.callee for step in context.job.tools if step.tool_name == tool)
    return any(callee and callee.kind == "mcp" for callee in callees)


async def open_result(
    context: StepContext, value: Json, *, images: bool, pdfs: bool
) -> tuple[str, tuple[Attachment, ...]]:
    """A result's text followed by its files' text, and the files that go as attachments."""
    texts = [result_text(value)]
    files = files_in(value)
    whole = []
    # Unwrap the text, so that it is shown as any other tool's is.
    if isinstance(value, dict) and value.keys() == {"text", "files"}:
        texts = [result_text(value["text"]), encode({"files": value["files"]})]
    for file in files[:_RETURNED_FILES]:
        opened = await _open_returned(context, file, images=images, pdfs=pdfs)
        if isinstance(opened, Attachment):
            whole.append(opened)
        else:
            texts.append(opened)
    if len(files) > _RETURNED_FILES:
        texts.append(f"[Only the first {_RETURNED_FILES} files are shown.]")
    return "\n".join(texts), tuple(whole)


async def _open_returned(
    context: StepContext, file: File, *, images: bool, pdfs: bool
) -> Attachment | str:
    """Opens a file that a tool returned. If that fails the agent is told why, and goes on."""
    try:
        opened = await _open(context.memory, context.job.run.user, file, images=images, pdfs=pdfs)
        if isinstance(opened, Attachment):
            await _require_intact(file, opened)
            return opened
    except (InputError, NotFoundError) as error:
        return f"[A file cannot be shown to you. {error}]"
    return f"The file {encode(file.name)}:\n{opened}"


async def _open(
    memory: Memory, user: str, file: File, *, images: bool, pdfs: bool
) -> Attachment | str:
    if (images and file.media_type in IMAGES) or (pdfs and file.media_type == PDF):
        return Attachment(file.media_type, await memory.read_file(user, file))
    if file.media_type in IMAGES:
        raise InputError(f"{file.name} is an image, and this assistant cannot see images.")
    return "\n\n".join(await memory.passages(user, file, size=MAX_CHARACTERS))


async def require_readable(memory: Memory, user: str, file: File, *, attach: bool) -> None:
    """Checks a file of a message that has just come, while its sender can still be told."""
    try:
        opened = await _open(memory, user, file, images=attach, pdfs=attach)
    except NotFoundError as error:
        raise InputError(str(error)) from None
    if isinstance(opened, Attachment):
        await _require_intact(file, opened)


async def _require_intact(file: File, opened: Attachment) -> None:
    if not await asyncio.to_thread(is_intact, opened.media_type, opened.content):
        raise InputError(f"{file.name} is damaged, or is not the kind of file that its name says")
