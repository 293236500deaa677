"""A worker's connections to MCP servers. Each is opened when it is first needed, and again after any trouble."""

import asyncio
import subprocess
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, cast

from batonpass.errors import SetupError
from batonpass.machine.callees import Mcp
from batonpass.models.base import CallError
from batonpass.protocol.plan import Step
from batonpass.protocol.values import Json, clip, printable
from batonpass.runtime.activities.code import CodeError, describe

_MAX_PAGES = 100


@dataclass(frozen=True)
class ToolFailure:
    """A tool ran, and reported an error. It may have acted first."""

    text: str


@dataclass
class _Connection:
    """The SDK's client must be opened and closed by one task, which holds it for every step."""

    server: Mcp
    opened: asyncio.Future[Any] = field(default_factory=asyncio.Future)

    def __post_init__(self) -> None:
        self.holder = asyncio.create_task(self._hold())

    async def _hold(self) -> None:
        try:
            async with AsyncExitStack() as stack:
                self.opened.set_result(await _open(self.server, stack))
                await asyncio.Event().wait()
        except Exception as error:
            if not self.opened.done():
                self.opened.set_exception(error)


async def _open(server: Mcp, stack: AsyncExitStack) -> Any:
    import httpx2
    from mcp import Client, StdioServerParameters, stdio_client
    from mcp.client.streamable_http import streamable_http_client

    if server.command:
        command = StdioServerParameters(
            command=str(server.command[0]), args=list(map(str, server.command[1:])), env=dict(server.env)
        )
        return await stack.enter_async_context(Client(stdio_client(command, cast("Any", subprocess.DEVNULL))))
    http = await stack.enter_async_context(httpx2.AsyncClient(headers=dict(server.headers), timeout=None))
    return await stack.enter_async_context(Client(streamable_http_client(server.url or "", http_client=http)))


@dataclass(frozen=True)
class Servers:
    known: Mapping[str, Mcp]
    _connections: dict[str, _Connection] = field(default_factory=dict)

    @asynccontextmanager
    async def _client(self, step: Step, *, acting: bool) -> AsyncIterator[Any]:
        name = step.callee.place if step.callee else None
        if name is None or name not in self.known:
            raise CodeError("code_missing", f"This run needs the MCP server {name!r}, which the worker lacks.")
        if name not in self._connections or self._connections[name].holder.done():
            self._connections[name] = _Connection(self.known[name])
        connection = self._connections[name]
        try:
            async with asyncio.timeout(step.timeout):
                yield await asyncio.shield(connection.opened)
        except ModuleNotFoundError:
            raise SetupError("MCP tools need batonpass's `mcp` extra.") from None
        except Exception as error:
            while isinstance(error, ExceptionGroup):
                error = error.exceptions[0]
            if getattr(error, "code", None) in (-32601, -32602):  # It turned the request down.
                raise CallError(
                    "task_refused", f"The MCP server {name!r}: {describe(error)}", transient=False
                ) from None
            hung = isinstance(error, TimeoutError)
            if not (hung and acting):  # One slow call must not end the others.
                if self._connections.get(name) is connection:
                    del self._connections[name]
                connection.holder.cancel()
            how = f"did not answer within {step.timeout:g} s" if hung else f"is away ({describe(error)})"
            cause, message = "timeout" if hung else "service_unavailable", f"The MCP server {name!r} {how}."
            raise CallError(cause, message, transient=acting or not hung, in_doubt=acting) from None

    async def tools(self, step: Step) -> dict[str, Any]:
        """Those of a step's server, by name."""
        found, cursor = dict[str, Any](), None
        async with self._client(step, acting=False) as client:
            for _ in range(_MAX_PAGES):
                page = await client.list_tools(cursor=cursor, cache_mode="bypass")
                found |= {tool.name: tool for tool in page.tools}
                if not (cursor := page.next_cursor):
                    break
        return found

    async def require_unchanged(self, step: Step) -> None:
        assert step.calling
        assert step.callee
        tool = (await self.tools(step)).get(step.callee.name)
        if tool is None or tool.input_schema != step.calling.parameters:
            what = "has changed what it takes" if tool else "is gone"
            raise CodeError(
                "code_changed", f"The tool {step.callee.name!r} of the MCP server {step.callee.place!r} {what}."
            )

    async def call(self, step: Step, arguments: dict[str, Json]) -> Json | ToolFailure:
        assert step.callee is not None
        async with self._client(step, acting=True) as client:
            result = await client.call_tool(step.callee.name, arguments)
        text = "\n".join(
            getattr(part, "text", None) or f"[{part.type} content is not shown]" for part in result.content
        )
        if result.is_error:
            return ToolFailure(printable(clip(text, 1000)))
        structured = result.structured_content
        if isinstance(structured, dict) and structured.keys() == {"result"}:  # How servers wrap what is no object.
            return structured["result"]
        return text if structured is None else structured

    async def close(self) -> None:
        holders = [connection.holder for connection in self._connections.values()]
        for holder in holders:
            holder.cancel()
        await asyncio.gather(*holders, return_exceptions=True)
