"""An MCP server that can die, hang and change: `python mcp_server.py FOLDER [PORT]`."""

import os
import sys
from pathlib import Path

import anyio
from mcp.server import MCPServer

server = MCPServer("crm")


def find(name: str) -> dict[str, str]:
    """Finds a customer."""
    return {"name": name}


def find_changed(name: str, region: int) -> dict[str, str]: ...


@server.tool()
async def die() -> None:
    os._exit(1)


@server.tool()
async def hang() -> None:
    await anyio.sleep(600)


@server.tool()
async def charge(order: str) -> str:
    with Path(sys.argv[1], "charged").open("a") as log:
        print(order, file=log)
    raise TimeoutError("the gateway did not answer")


server.add_tool(find_changed if Path(sys.argv[1], "changed").exists() else find, "find")
server.run("streamable-http", port=int(sys.argv[2])) if sys.argv[2:] else server.run()
