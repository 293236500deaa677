"""`AssistantAgent(..., memory=[known], tools=known.tools)`"""

from collections.abc import Mapping
from typing import Any

from autogen_core import CancellationToken, memory as theirs
from autogen_core.model_context import ChatCompletionContext
from autogen_core.models import SystemMessage, UserMessage

from batonpass.adapters.common import UserMemory
from batonpass.errors import RefusedError
from batonpass.memory.api import Memory


def _as_content(text: str, **metadata: Any) -> theirs.MemoryContent:
    return theirs.MemoryContent(
        content=text, mime_type=theirs.MemoryMimeType.TEXT, metadata=metadata
    )


class AutoGenMemory(theirs.Memory):
    def __init__(
        self, memory: Memory, user: str, *, where: Mapping[str, str] | None = None
    ) -> None:
        self.known, self._told = UserMemory(memory, user, where=where), ""
        self.tools = self.known.tools

    async def update_context(
        self, model_context: ChatCompletionContext
    ) -> theirs.UpdateContextResult:
        """Takes the place of what it said before, so that a retracted belief does not linger."""
        state, told = await model_context.save_state(), await self.known.instructions()
        kept = [
            message
            for message in state.get("messages", [])
            if not self._told or message.get("content") != self._told
        ]
        # First, since Claude's client refuses a system message that comes after any other kind.
        first = [SystemMessage(content=told).model_dump()] * bool(told)
        await model_context.load_state({**state, "messages": first + kept})
        if told and all(message.content != told for message in await model_context.get_messages()):
            # This context keeps only the latest.
            await model_context.load_state({**state, "messages": kept})
            await model_context.add_message(UserMessage(content=told, source="memory"))
        self._told = told
        return theirs.UpdateContextResult(
            memories=theirs.MemoryQueryResult(results=[_as_content(told)] * bool(told))
        )

    async def query(
        self,
        query: str | theirs.MemoryContent,
        cancellation_token: CancellationToken | None = None,
        **kwargs: Any,
    ) -> theirs.MemoryQueryResult:
        hits = await self.known.memory.search(
            self.known.user, query if isinstance(query, str) else str(query.content)
        )
        return theirs.MemoryQueryResult(
            results=[_as_content(hit.text, id=hit.id, score=hit.score) for hit in hits]
        )

    async def add(
        self, content: theirs.MemoryContent, cancellation_token: CancellationToken | None = None
    ) -> None:
        """With a `key` in its metadata it is an observation, and otherwise a text to search."""
        about = content.metadata or {}
        if key := about.get("key"):
            limits = {name: about[name] for name in ("where", "expires") if name in about}
            await self.known.memory.observe(self.known.user, key, content.content, **limits)
        else:
            await self.known.memory.remember(self.known.user, str(content.content))

    async def clear(self) -> None:
        raise RefusedError("An agent cannot erase a user. Use `Memory.forget`.")

    async def close(self) -> None:
        """Whoever opened the `Memory` closes it."""
