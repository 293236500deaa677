"""`Message`, and reading the text and the files of any value that is a message."""

from functools import cache
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    Field,
    GetJsonSchemaHandler,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import PydanticOmit

from batonpass.machine.files import FILE, File, files_in
from batonpass.protocol.plan import CONVERSATION
from batonpass.protocol.threads import Paths
from batonpass.protocol.values import Json, encode, pick

MAX_FILES = 10


class _AsSent(GenerateJsonSchema):
    """Generates the schema of what people send, in which a `Message` has `files`.

    Other schemas leave that field out, since they may be shown to a model or be part of a gate.
    """

    def model_schema(self, schema: Any) -> dict[str, Any]:
        found = super().model_schema(schema)
        files = schema["cls"].model_fields.get("files")
        if files is None or _SentOnly not in files.metadata:
            return found
        # The text may be empty only if there are files.
        non_empty = {"minLength": found["properties"]["text"].pop("minLength", 1)}
        return found | {"if": {"required": ["files"]}, "else": {"properties": {"text": non_empty}}}


class _SentOnly:
    """Annotates a field that only `_AsSent` puts in a schema."""

    @classmethod
    def __get_pydantic_json_schema__(
        cls, schema: Any, handler: GetJsonSchemaHandler
    ) -> dict[str, Any]:
        if not isinstance(getattr(handler, "generate_json_schema", None), _AsSent):
            raise PydanticOmit
        return handler(schema)


class Message(BaseModel):
    """The plainest message that a `Wait` can take."""

    files: Annotated[list[File], _SentOnly] = Field(
        [], max_length=MAX_FILES, exclude_if=lambda files: not files
    )
    text: str = Field(json_schema_extra={"minLength": 1})

    @model_validator(mode="before")
    @classmethod
    def _files_need_no_text(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("files"):
            return {"text": ""} | given
        return given

    @field_validator("text")
    @classmethod
    def _says_something(cls, text: str, info: ValidationInfo) -> str:
        if not text and info.data.get("files") == []:
            raise ValueError("it is empty, and there is no file")
        return text


@cache
def sent_schema(model: type[BaseModel]) -> dict[str, Json]:
    """The JSON schema of a run's input or of a message, as people send it."""
    return model.model_json_schema(schema_generator=_AsSent)


def files_at(value: Json, paths: Paths) -> list[File]:
    """The distinct files at some paths of a value. A message's `text` brings its `files` along."""
    parts = [pick(value, path) for path in paths]
    if ["text"] in paths:
        parts.append(pick(value, ["files"]))
    distinct = {file.digest or file.name: file for file in files_in(parts)}
    return list(distinct.values())


def text_at(value: Json, paths: Paths) -> str:
    """The text at some paths of a value. The field `conversation` is left out."""
    if isinstance(value, dict):
        value = {name: item for name, item in value.items() if name != CONVERSATION}
    parts = [pick(value, path) for path in paths]
    return "\n\n".join(as_words(part) for part in parts if part not in (None, ""))


def as_words(value: Json) -> str:
    """Text as it is, and anything else as JSON in which a file is only its name."""
    return value if isinstance(value, str) else encode(_with_names(value))


def _with_names(value: Json) -> Json:
    if isinstance(value, list):
        return [_with_names(item) for item in value]
    if not isinstance(value, dict):
        return value
    if FILE in value:
        return {"file": value.get("name")}
    return {name: _with_names(item) for name, item in value.items()}
