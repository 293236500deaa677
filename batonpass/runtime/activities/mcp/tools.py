"""A tool as its server lists it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

from batonpass.protocol.json_schema import JsonSchema
from batonpass.protocol.portable import portable
from batonpass.protocol.values import MAX_NAME, Json, clip, pick, printable, size, why_unstorable

MAX_SCHEMA_BYTES = 100_000


@dataclass(frozen=True)
class ServerTool:
    name: str
    description: str
    input_schema: Json
    output_schema: JsonSchema | None
    needs_task: bool  # The server runs it only as one of MCP's own tasks.

    @classmethod
    def read(cls, listed: dict[str, Json]) -> Self:
        output_schema = listed.get("outputSchema")
        return cls(
            name=listed["name"],
            description=printable(str(listed.get("description") or "")),
            input_schema=listed.get("inputSchema"),
            output_schema=output_schema if isinstance(output_schema, dict) else None,
            needs_task=pick(listed, ["execution", "taskSupport"]) == "required",
        )

    @property
    def takes(self) -> JsonSchema:
        return portable(self.input_schema)

    def takes_the_same_as(self, schema: JsonSchema) -> bool:
        """Whether the tool has these parameters, however the server has reworded their prose."""
        return bool(_without_prose(self.input_schema) == _without_prose(schema))

    @cached_property
    def problem(self) -> str | None:
        """Why no agent can be given this tool, or None if it is usable."""
        if not self.name or len(self.name) > MAX_NAME or why_unstorable(self.name):
            return f"its name must be text of 1 to {MAX_NAME} characters"
        if not isinstance(self.input_schema, dict):
            return "it has no `inputSchema`"
        if problem := why_unstorable(self.input_schema):
            return f"in its schema, {problem}"
        if size(self.input_schema) > MAX_SCHEMA_BYTES:
            return f"its schema takes over {MAX_SCHEMA_BYTES:,} bytes"
        try:
            portable(self.input_schema)
        except ValueError as error:
            return clip(str(error), 300)
        return None


def _without_prose(part: Json) -> Json:
    """A schema without its titles and descriptions.

    A parameter that is itself named `title` stays, since its value is a schema and not a text.
    """
    if isinstance(part, list):
        return [_without_prose(inner) for inner in part]
    if not isinstance(part, dict):
        return part
    prose = [keyword for keyword in ("title", "description") if isinstance(part.get(keyword), str)]
    return {name: _without_prose(inner) for name, inner in part.items() if name not in prose}
