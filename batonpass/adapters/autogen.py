"""The adapter for AutoGen."""

from collections.abc import Mapping
from typing import Any

from autogen_core import CancellationToken, memory as autogen_memory
from autogen_core.model_context import ChatCompletionContext
from autogen_core.models import SystemMessage, UserMessage

from batonpass.adapters.common import UserMemory
from batonpass.errors import RefusedError
from batonpass.memory.api import Memory


def _as_content(text: str, **metadata: Any) -> autogen_memory.MemoryContent:
    return autogen_memory.MemoryContent(
        content=text, mime_type=autogen_memory.MemoryMimeType.TEXT, metadata=metadata
    )


async def _load_with_instructions(
    context: ChatCompletionContext, state: Mapping[str, Any], messages: list[Any], instructions: str
) -> None:
    # The system message goes first, since Claude's client refuses one after any other kind.
    first = SystemMessage(content=instructions).model_dump()
    await context.load_state({**state, "messages": [first, *messages]})
    if all(message.content != instructions for message in await context.get_messages()):
        # This kind of context shows only its latest messages, so the instructions must go last.
        await context.load_state({**state, "messages": messages})
        await context.add_message(UserMessage(content=instructions, source="memory"))


class AutoGenMemory(autogen_memory.Memory):
    """One user's memory, for an AutoGen agent.

        known = AutoGenMemory(memory, user)
        agent = AssistantAgent(..., memory=[known], tools=known.tools)

    `memory` comes from `Memory.as_agent`. `where` is the context in which beliefs are read, such
    as `{"channel": "email"}`.
    """

    def __init__(
        self, memory: Memory, user: str, *, where: Mapping[str, str] | None = None
    ) -> None:
        self.known = UserMemory(memory, user, where=where)
        self._last_instructions = ""
        self.tools = self.known.tools

    async def update_context(
        self, model_context: ChatCompletionContext
    ) -> autogen_memory.UpdateContextResult:
        """Puts the user's beliefs into the context.

        The message replaces the one from the last call, so that a retracted belief does not linger.
        """
        state = await model_context.save_state()
        instructions = await self.known.instructions()
        messages = list(state.get("messages", []))
        if self._last_instructions:
            messages = [m for m in messages if m.get("content") != self._last_instructions]
        results = []
        if instructions:
            await _load_with_instructions(model_context, state, messages, instructions)
            results.append(_as_content(instructions))
        else:
            await model_context.load_state({**state, "messages": messages})
        self._last_instructions = instructions
        return autogen_memory.UpdateContextResult(
            memories=autogen_memory.MemoryQueryResult(results=results)
        )

    async def query(
        self,
        query: str | autogen_memory.MemoryContent,
        cancellation_token: CancellationToken | None = None,
        **kwargs: Any,
    ) -> autogen_memory.MemoryQueryResult:
        """Searches the user's memory, as `Memory.search` does."""
        text = query if isinstance(query, str) else str(query.content)
        hits = await self.known.memory.search(self.known.user, text)
        return autogen_memory.MemoryQueryResult(
            results=[_as_content(hit.text, id=hit.id, score=hit.score) for hit in hits]
        )

    async def add(
        self,
        content: autogen_memory.MemoryContent,
        cancellation_token: CancellationToken | None = None,
    ) -> None:
        """Stores content: as an observation if its metadata has a `key`, or else as text to search.

        An observation's metadata may also have `where` and `expires`, as for `Memory.observe`.
        """
        about = content.metadata or {}
        if key := about.get("key"):
            limits = {name: about[name] for name in ("where", "expires") if name in about}
            await self.known.memory.observe(self.known.user, key, content.content, **limits)
        else:
            await self.known.memory.remember(self.known.user, str(content.content))

    async def clear(self) -> None:
        """Always raises `RefusedError`, since an agent may not erase a user."""
        raise RefusedError("An agent cannot erase a user. Use `Memory.forget`.")

    async def close(self) -> None:
        """Does nothing. Whoever opened the `Memory` closes it."""
