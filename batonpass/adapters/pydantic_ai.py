"""`Agent(model, capabilities=[UserCapability(memory, user)])`"""

from typing import Any

from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.toolsets import FunctionToolset

from batonpass.adapters.common import UserMemory
from batonpass.memory.api import Memory


class UserCapability(AbstractCapability[Any]):
    def __init__(self, memory: Memory, user: str) -> None:
        self.known = UserMemory(memory, user)

    def get_instructions(self) -> Any:
        return self.known.instructions

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset(self.known.tools, id="batonpass")
