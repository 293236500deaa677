"""`File`: a field of an input or an output whose content stays in SQL, and out of history."""

import mimetypes
from base64 import b64decode, b64encode
from collections.abc import Callable
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from batonpass.protocol.values import Json

FILE = "$file"
MAX_FILE_BYTES = 50_000_000


# This docstring is part of stored schemas and of gates' versions, so it stays as it is.
class File(BaseModel):
    """Make one with `File.of`, or as JSON with `name` and either `base64` or `text`. \
`Memory.read` opens it."""

    model_config = ConfigDict(extra="forbid", serialize_by_alias=True, validate_by_name=True)

    digest: str = Field("", alias=FILE, description="set once the content is stored")
    name: str = Field(min_length=1, max_length=255)
    media_type: str = ""
    size: int = 0
    base64: str | None = Field(None, repr=False, exclude_if=lambda content: content is None)

    @classmethod
    def of(cls, name: str, content: bytes) -> Self:
        return cls.model_validate({"name": name, "base64": b64encode(content).decode()})

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        if isinstance(given, dict) and isinstance(given.get("text"), str):
            given = dict(given)
            given["base64"] = b64encode(given.pop("text").encode()).decode()
        return given

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.base64 is None and not self.digest:
            raise ValueError("a file needs its content, as `base64` or `text`")
        if self.base64 is not None:
            self.size = len(self.content)
        if self.size > MAX_FILE_BYTES:
            raise ValueError(
                f"the file takes {self.size:,} bytes, and the limit is {MAX_FILE_BYTES:,}"
            )
        if not self.media_type:
            self.media_type = mimetypes.guess_type(self.name)[0] or "application/octet-stream"
        return self

    @property
    def content(self) -> bytes:
        """The bytes of a file that has not been stored yet. After that, use `Memory.read`."""
        return b64decode("".join((self.base64 or "").split()), validate=True)


def map_files(value: Json, change: Callable[[File], File]) -> Json:
    """A copy of a JSON value, with `change` applied to every file in it."""
    if isinstance(value, list):
        return [map_files(item, change) for item in value]
    if not isinstance(value, dict):
        return value
    if FILE in value and "name" in value:
        try:
            file = File.model_validate(value)
        except ValueError:
            return value  # It has a file's keys, but is not one.
        return change(file).model_dump()
    return {name: map_files(item, change) for name, item in value.items()}


def files_in(value: Json) -> list[File]:
    found: list[File] = []

    def note(file: File) -> File:
        found.append(file)
        return file

    map_files(value, note)
    return found
