"""`Agent(tools=known.tools)`, run with `RunConfig(call_model_input_filter=known)`.

The SDK's `Session` holds only a transcript, so beliefs go in through the filter.
"""

from collections.abc import Mapping
from typing import Any

from agents import Tool, function_tool
from agents.run import CallModelData, ModelInputData

from batonpass.adapters.common import UserMemory
from batonpass.memory.api import Memory


class UserFilter:
    def __init__(
        self, memory: Memory, user: str, *, where: Mapping[str, str] | None = None
    ) -> None:
        self.known = UserMemory(memory, user, where=where)
        self.tools: list[Tool] = [function_tool(tool) for tool in self.known.tools]

    async def __call__(self, call: CallModelData[Any]) -> ModelInputData:
        instructions = "\n\n".join(
            filter(None, [call.model_data.instructions, await self.known.instructions()])
        )
        return ModelInputData(input=call.model_data.input, instructions=instructions)
