"""Memory as an MCP server, within one agent's grants."""

from typing import Any

from mcp.server import MCPServer

from batonpass.adapters.common import UserMemory
from batonpass.memory.api import Memory


def mcp_server(memory: Memory, user: str | None = None) -> MCPServer:
    """With a `user`, the server is for them alone. Without, each call names one."""
    server = MCPServer("batonpass", instructions="Call get_preferences before you write anything for a user.")

    async def get_preferences(user: str) -> str:
        """What is known of a user, and the keys under which more can be noted."""
        return await UserMemory(memory, user).instructions() or "Nothing is known."

    async def search_memory(user: str, query: str) -> str:
        """Search what is known of a user, their earlier work, and the team's documents."""
        return await UserMemory(memory, user).search_memory(query)

    async def note_preference(user: str, key: str, value: str, quote: str) -> str:
        """Keep a lasting preference that a user has stated. `quote` is their own words."""
        return await UserMemory(memory, user).note_preference(key, value, quote)

    known = UserMemory(memory, user or "")
    tools: dict[Any, Any] = {
        known.instructions: get_preferences,
        known.search_memory: search_memory,
        known.note_preference: note_preference,
    }
    for bound in (known.instructions, *known.tools):
        server.add_tool(bound if user else tools[bound], tools[bound].__name__, description=tools[bound].__doc__)
    return server
