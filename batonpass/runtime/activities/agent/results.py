"""A tool's result that is too long for the prompt: the agent is told that it was cut, and may read
on.
"""

from pydantic import BaseModel, Field

from batonpass.memory.working import Kind, Piece
from batonpass.models.base import ToolSpec


class ReadResult(BaseModel):
    call: int = Field(ge=1)
    start: int = Field(ge=0)


READ_RESULT = ToolSpec(
    "read_result", "Read on in a result that was cut.", ReadResult.model_json_schema()
)


def result_piece(kind: Kind, tool: str, text: str, place: ReadResult) -> Piece:
    def if_cut(kept: int) -> str:
        end = place.start + kept
        return f" [Cut at character {end} of {len(text)}. To read on: read_result(call={place.call}, start={end})]"

    return Piece(
        kind,
        f"{tool} #{place.call}",
        text[place.start :] if place.start < len(text) or not text else "There is no more.",
        if_cut,
    )
