"""Memory as an MCP server, within one agent's grants."""

import inspect
from functools import partial
from typing import Any

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp_types import ToolAnnotations

from batonpass.adapters.common import UserMemory
from batonpass.errors import BatonpassError
from batonpass.memory.api import Memory
from batonpass.memory.beliefs.user_model import check_user

_READS = ToolAnnotations(read_only_hint=True, open_world_hint=False)
_ADDS = ToolAnnotations(
    read_only_hint=False, destructive_hint=False, idempotent_hint=False, open_world_hint=False
)


def mcp_server(memory: Memory, user: str | None = None) -> MCPServer:
    """An MCP server whose tools read, search and, if the agent may write, add to users' memory.

    `memory` comes from `Memory.as_agent`. With a `user`, the server is for that user alone. Without
    one, each call names its user, and can name any.
    """
    server = MCPServer(
        "batonpass", instructions="Call get_preferences before you write anything for a user."
    )

    async def get_preferences(user: str, where: dict[str, str] | None = None) -> str:
        """What is known of a user, and the keys under which more can be noted.

        `where` is like {"channel": "email"}.
        """
        return await UserMemory(memory, user, where=where).instructions() or "Nothing is known."

    async def search_memory(user: str, query: str) -> str:
        """Search what is known of a user, their earlier work, and the team's documents."""
        return await UserMemory(memory, user).search_memory(query)

    async def note_preference(
        user: str,
        key: str,
        value: str,
        quote: str,
        where: dict[str, str] | None = None,
        days: int = 0,
    ) -> str:
        """Keep a preference that a user has stated.

        `quote` is their own words. `where` and `days` limit it.
        """
        known = UserMemory(memory, user, where=where)
        return await known.note_preference(key, value, quote, only_here=True, days=days)

    tools: dict[Any, ToolAnnotations] = {get_preferences: _READS, search_memory: _READS}
    may_write = len(UserMemory(memory, "").tools) > 1
    if may_write:
        tools[note_preference] = _ADDS
    for tool, hints in tools.items():
        server.add_tool(
            _served(tool, user), tool.__name__, description=inspect.getdoc(tool), annotations=hints
        )
    return server


def _served(tool: Any, only_user: str | None) -> Any:
    """Wraps a tool to check its user, and to fill in and hide that argument if there is only one.

    Our errors are raised as `ToolError`, since the SDK hides the message of any other kind.
    """
    fixed = {"user": only_user} if only_user else {}

    async def served(**given: Any) -> Any:
        arguments = given | fixed
        try:
            check_user(arguments["user"])
            return await tool(**arguments)
        except BatonpassError as error:
            raise ToolError(str(error)) from None

    vars(served)["__signature__"] = inspect.signature(partial(tool, *fixed.values()))
    return served
