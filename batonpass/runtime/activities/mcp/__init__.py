"""The worker as a client of MCP servers.

Only `session`, `stdio` and `http` need the `mcp` extra.
"""
