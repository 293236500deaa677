"""What a server's answer to a call comes to: a value, or the tool's own error."""

import mimetypes
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePosixPath

from batonpass.machine.files import File
from batonpass.protocol.json_schema import JsonSchema, problems_with
from batonpass.protocol.portable import portable
from batonpass.protocol.values import (
    MAX_VALUE_BYTES,
    Json,
    clip,
    encode,
    field_error,
    leaves,
    printable,
    why_unstorable,
)

# Servers send a result twice: as text, and as structured content.
MAX_MESSAGE_BYTES = 2 * MAX_VALUE_BYTES
TOO_LARGE = f"sent an answer of over {MAX_MESSAGE_BYTES:,} bytes"
_MAX_FILES = 100


@dataclass(frozen=True)
class ToolFailure:
    """The server reported an error. The tool may have acted first."""

    text: str
    transient: bool = False  # The error is the server's own, so another attempt may fare better.


def read_result(
    result: dict[str, Json], output_schema: JsonSchema | None, *, for_code: bool
) -> Json | ToolFailure:
    """A call's structured content, or else its text, with `files` if it has pictures or the like.

    A Task's result is `for_code`, which needs nothing beside structured content.
    """
    parts = result.get("content", [])
    structured = result.get("structuredContent")
    text, files = _text_and_files(parts)
    if result.get("isError"):
        reason = text or printable(encode(structured or "It gave no reason."))
        return ToolFailure(clip(reason, 1000))
    problem = None if structured is None else why_unstorable(structured)
    if problem:
        return ToolFailure(f"It ran, but its result cannot be kept: {problem}.")
    problem = _why_not_as_promised(structured, output_schema) if output_schema else None
    if problem:
        reason = f"It ran, but its result breaks its own output schema: {problem}."
        return ToolFailure(f"{reason} {clip(text, 700)}".strip())
    others = [part for part in parts if part["type"] != "text"]
    if structured is not None and (for_code or not others):
        # SDKs wrap a result that is not an object in one that has only `result`.
        is_wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
        return structured["result"] if is_wrapped else structured
    if structured is not None and not _repeats(structured, others):
        text = f"{text}\n{printable(encode(structured))}"
    return {"text": text, "files": files} if files else text


def _why_not_as_promised(structured: Json, schema: JsonSchema) -> str | None:
    if structured is None:
        return "it has no structured content"
    with suppress(ValueError):  # A broken schema is no fault of the result.
        portable(schema)  # Raises if the schema is broken.
        return str(field_error(problems_with(structured, schema))) or None
    return None


def _repeats(structured: Json, parts: list[dict[str, Json]]) -> bool:
    """Whether the structured content repeats a file or a link that is among the parts."""
    contents = {part.get("data") or part.get("uri") or part["resource"]["uri"] for part in parts}
    return not contents.isdisjoint(leaves(structured))


def _text_and_files(parts: list[dict[str, Json]]) -> tuple[str, list[Json]]:
    lines: list[str] = []
    files: list[Json] = []
    for part in parts:
        inner = part.get("resource", part)
        about = {
            name: inner[name]
            for name in ("uri", "name", "description", "mimeType")
            if inner.get(name)
        }
        if part["type"] == "text":
            lines.append(part["text"])
        elif part["type"] == "resource_link":
            lines.append(f"[Link: {encode(about)}]")
        elif "text" in inner:
            lines.append(f"[Resource: {encode(about)}]\n{inner['text']}")
        else:
            file = None
            if len(files) < _MAX_FILES:
                file = _file(inner, f"{part['type']}-{len(files) + 1}")
            if file:
                files.append(file.model_dump())
                lines.append(f"[File: {encode({'name': file.name} | about)}]")
            else:
                lines.append(f"[A file that could not be kept: {encode(about)}]")
    return printable("\n".join(lines)), files


def _file(part: dict[str, Json], default_name: str) -> File | None:
    """A part as a `File`, or None if it is not a valid one."""
    media_type = printable(part.get("mimeType") or "").partition(";")[0][:100]
    name = PurePosixPath(printable(part.get("uri") or "")).name[-200:] or default_name
    if not PurePosixPath(name).suffix:  # A file is read according to its suffix.
        name += mimetypes.guess_extension(media_type) or ""
    try:
        return File.model_validate(
            {"name": name, "media_type": media_type, "base64": part.get("data", part.get("blob"))}
        )
    except ValueError:
        return None
