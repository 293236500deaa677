"""The adapters for Pydantic AI: `StepCapability` inside a Task, and `UserCapability` anywhere."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, SystemPromptPart
from pydantic_ai.toolsets import FunctionToolset

from batonpass.adapters.common import OwnAgent, UserMemory
from batonpass.memory.api import Memory


class UserCapability(AbstractCapability[Any]):
    """Gives a Pydantic AI agent one user's beliefs, and tools to search and add to their memory.

    Use it as `Agent(model, capabilities=[UserCapability(memory, user)])`. Nothing is enforced, and
    a preference that the agent notes is never firm.

    `memory` comes from `Memory.as_agent`. `where` is the context in which beliefs are read, such as
    `{"channel": "email"}`.
    """

    def __init__(
        self, memory: Memory, user: str, *, where: Mapping[str, str] | None = None
    ) -> None:
        self.known = UserMemory(memory, user, where=where)

    def get_instructions(self) -> Any:
        return self.known.instructions

    def get_toolset(self) -> FunctionToolset[Any]:
        return FunctionToolset(self.known.tools, id="batonpass")


class StepCapability(AbstractCapability[Any]):
    """Connects one run of a Pydantic AI agent to the Task that it runs in.

    Make one inside the Task for each run: `Agent(model, capabilities=[StepCapability(...)])`. It
    adds the beliefs that the Task reads to the agent's instructions, and reports the agent's tokens
    and cost.

    `effects` names the tools that change something. A call to one of them runs once, however often
    the Task is tried. `targets` gives, for each tool, the arguments that say whom or what a call
    acts on. `outside` names the tools whose results strangers write, which cannot vouch for a
    target.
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
        with suppress(LookupError, AssertionError):  # Pydantic AI has no price for the model.
            cost = float(response.cost().total_price)
        self._own.used(response.usage.input_tokens, response.usage.output_tokens, cost)
        return response

    async def wrap_tool_execute(
        self, ctx: Any, *, call: Any, tool_def: Any, args: Any, handler: Any
    ) -> Any:
        make = self._own.once if call.tool_name in self._own.effects else self._own._read
        return await make(call.tool_name, args, lambda: handler(args), _instructions(ctx.messages))


def _instructions(messages: Sequence[ModelMessage]) -> list[str]:
    """Every system prompt so far, and the instructions of the latest request."""
    requests = [message for message in messages if isinstance(message, ModelRequest)]
    found: list[str] = []
    for request in requests:
        found += [part.content for part in request.parts if isinstance(part, SystemPromptPart)]
    if requests and requests[-1].instructions:
        found.append(requests[-1].instructions)
    return found
