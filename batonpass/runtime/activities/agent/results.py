"""A tool's result that is too long for the prompt: the agent is told so, and may read on."""

from pydantic import BaseModel, Field

from batonpass.memory.working import Kind, Piece
from batonpass.models.base import ToolSpec


class ReadResult(BaseModel):
    call: int = Field(ge=1)
    start: int = Field(ge=0)


READ_RESULT = ToolSpec(
    "read_result", "Read on in a result that was cut.", ReadResult.model_json_schema()
)


def result_piece(kind: Kind, tool: str, text: str, part: ReadResult) -> Piece:
    """A result's text from `part.start` on, as a piece that says how to read on if it is cut."""

    def if_cut(kept: int) -> str:
        end = part.start + kept
        return (
            f" [Cut at character {end} of {len(text)}. "
            f"To read on: read_result(call={part.call}, start={end})]"
        )

    rest = text[part.start :]
    if text and not rest:
        rest = "There is no more."
    return Piece(kind, f"{tool} #{part.call}", rest, if_cut)
