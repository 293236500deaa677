"""Capabilities for a Pydantic AI agent: `StepCapability` inside a Task, and `UserCapability`
anywhere.
"""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, SystemPromptPart
from pydantic_ai.toolsets import FunctionToolset

from batonpass.adapters.common import OwnAgent, UserMemory
from batonpass.memory.api import Memory


class UserCapability(AbstractCapability[Any]):
    def __init__(
        self, memory: Memory, user: str, *, where: Mapping[str, str] | None = None
    ) -> None:
        self.known = UserMemory(memory, user, where=where)

    def get_instructions(self) -> Any:
        return self.known.instructions

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset(self.known.tools, id="batonpass")


class StepCapability(AbstractCapability[Any]):
    """Briefs the agent, reports its usage, and runs the tools named in `effects` once.

    Make one for each run.
    """

    def __init__(
        self,
        *,
        effects: Collection[str] = (),
        targets: Mapping[str, Sequence[str]] | None = None,
        outside: Collection[str] = (),
    ) -> None:
        self._own = OwnAgent(effects, targets=targets, outside=outside)
        self._is_checked = False

    def get_instructions(self) -> Any:
        return self._own.briefing() or None

    async def after_model_request(
        self, ctx: Any, *, request_context: Any, response: ModelResponse
    ) -> ModelResponse:
        if not self._is_checked:
            offered = request_context.model_request_parameters.function_tools
            self._own._check_names({tool.name: tool.parameters_json_schema for tool in offered})
            self._is_checked = True
        cost = None
        with suppress(LookupError, AssertionError):  # It has no price for that model.
            cost = float(response.cost().total_price)
        self._own.used(response.usage.input_tokens, response.usage.output_tokens, cost)
        return response

    async def wrap_tool_execute(
        self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        make = self._own.once if call.tool_name in self._own.effects else self._own._read
        return await make(call.tool_name, args, lambda: handler(args), _instructions(ctx.messages))


def _instructions(messages: Sequence[ModelMessage]) -> list[str]:
    requests = [message for message in messages if isinstance(message, ModelRequest)]
    prompts = [
        part.content
        for request in requests
        for part in request.parts
        if isinstance(part, SystemPromptPart)
    ]
    return [*prompts, *(request.instructions for request in requests[-1:] if request.instructions)]
