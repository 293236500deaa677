"""The adapter for the OpenAI Agents SDK.

The SDK's `Session` holds only a transcript, so beliefs go in through a filter.
"""

from collections.abc import Mapping
from typing import Any

from agents import Tool, function_tool
from agents.run import CallModelData, ModelInputData

from batonpass.adapters.common import UserMemory
from batonpass.memory.api import Memory


class UserFilter:
    """Adds one user's beliefs to the instructions of each model call.

        known = UserFilter(memory, user)
        agent = Agent(..., tools=known.tools)
        await Runner.run(agent, text, run_config=RunConfig(call_model_input_filter=known))

    `memory` comes from `Memory.as_agent`. `where` is the context in which beliefs are read, such
    as `{"channel": "email"}`.
    """

    def __init__(
        self, memory: Memory, user: str, *, where: Mapping[str, str] | None = None
    ) -> None:
        self.known = UserMemory(memory, user, where=where)
        self.tools: list[Tool] = [function_tool(tool) for tool in self.known.tools]

    async def __call__(self, call: CallModelData[Any]) -> ModelInputData:
        parts = [call.model_data.instructions, await self.known.instructions()]
        instructions = "\n\n".join(part for part in parts if part)
        return ModelInputData(input=call.model_data.input, instructions=instructions)
