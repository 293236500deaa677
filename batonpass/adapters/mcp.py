"""Memory as an MCP server, within one agent's grants."""

import inspect
from functools import partial
from typing import Any

from mcp.server import MCPServer

from batonpass.adapters.common import UserMemory
from batonpass.memory.api import Memory


def mcp_server(memory: Memory, user: str | None = None) -> MCPServer:
    """With a `user`, the server is for them alone. Without, each call names one."""
    server = MCPServer("batonpass", instructions="Call get_preferences before you write anything for a user.")

    async def get_preferences(user: str, where: dict[str, str] | None = None) -> str:
        """What is known of a user, and the keys under which more can be noted. `where` is like {"channel": "email"}."""
        return await UserMemory(memory, user, where=where).instructions() or "Nothing is known."

    async def search_memory(user: str, query: str) -> str:
        """Search what is known of a user, their earlier work, and the team's documents."""
        return await UserMemory(memory, user).search_memory(query)

    async def note_preference(
        user: str, key: str, value: str, quote: str, where: dict[str, str] | None = None, days: int = 0
    ) -> str:
        """Keep a preference that a user has stated. `quote` is their own words. `where` and `days` limit it."""
        return await UserMemory(memory, user, where=where).note_preference(key, value, quote, True, days)

    may_write = len(UserMemory(memory, "").tools) > 1
    tools: list[Any] = [get_preferences, search_memory, *[note_preference] * may_write]
    for tool in tools:
        server.add_tool(_for(user, tool) if user else tool, tool.__name__, description=tool.__doc__)
    return server


def _for(user: str, tool: Any) -> Any:
    async def bound(**arguments: Any) -> Any:
        return await tool(user, **arguments)

    vars(bound)["__signature__"] = inspect.signature(partial(tool, user))
    return bound
