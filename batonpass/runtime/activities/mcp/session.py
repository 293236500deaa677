"""One session with a server, and the sorting of all that can go wrong in it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx2
import mcp_types as types
from mcp import Client, ConnectionClosedError, MCPError
from pydantic import ValidationError

from batonpass.admission.http import pause_asked
from batonpass.machine.callees import Mcp
from batonpass.models.base import CallError
from batonpass.protocol.values import Json, clip, explain, pick
from batonpass.runtime.activities.code import describe
from batonpass.runtime.activities.mcp.http import EXCHANGE, Endpoint, LastRequest
from batonpass.runtime.activities.mcp.results import MAX_MESSAGE_BYTES, TOO_LARGE, ToolFailure
from batonpass.runtime.activities.mcp.stdio import Process
from batonpass.runtime.activities.mcp.tools import ServerTool
from batonpass.telemetry import spans

_MAX_PAGES = 100
_CLOSE_SECONDS = 6
_TURNED_DOWN = (types.METHOD_NOT_FOUND, types.INVALID_PARAMS)
_SHORTEST_SECRET = 8


class ServerError(CallError):
    """The server's own error, in answer to a request that it had begun on."""


class McpSession:
    """The SDK's client must be opened and closed by one task, which holds it for every call."""

    def __init__(self, server: Mcp) -> None:
        self._server = server
        self._link = Process(server) if server.command else Endpoint(server)
        self._opened: asyncio.Future[Client | CallError] = asyncio.Future()
        self._closing = asyncio.Event()
        with spans.muted():
            self._holder = asyncio.create_task(self._hold())
        self._is_lost = False
        self._calls = 0  # Under way.

    @property
    def is_lost(self) -> bool:
        """Whether no new call should be made in it."""
        has_ended = isinstance(self._link, Process) and self._link.has_ended
        return self._is_lost or has_ended or self._holder.done()

    @property
    def is_open(self) -> bool:
        return self._opened.done() and isinstance(self._opened.result(), Client)

    @property
    def keeps_state(self) -> bool:
        """A server behind a URL can keep something for a session only if it has given it an id."""
        return isinstance(self._link, Process) or self._link.has_session

    async def _hold(self) -> None:
        EXCHANGE.set(exchange := LastRequest())
        try:
            async with Client(
                self._link.transport(), validate_tool_results=False, middleware=[_mend]
            ) as client:
                self._opened.set_result(client)
                await self._closing.wait()
        except Exception as error:
            if not self._opened.done():
                self._is_lost = True
                self._opened.set_result(self._sorted(error, exchange, acting=False))

    async def close(self) -> None:
        self._closing.set()
        if self._opened.done():
            await asyncio.wait([self._holder], timeout=_CLOSE_SECONDS)
        else:
            self._opened.set_result(
                CallError("service_unavailable", self._saying("was shut down."), transient=True)
            )
        self._holder.cancel()
        await asyncio.gather(self._holder, return_exceptions=True)

    async def tools(self, timeout: float | None) -> dict[str, ServerTool]:
        found: dict[str, ServerTool] = {}
        cursor = None
        async with self._asking(timeout, acting=False) as client:
            for _ in range(_MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                found |= {
                    tool.name: ServerTool.read((tool.meta or {})["listed"]) for tool in page.tools
                }
                if not (cursor := page.next_cursor):
                    break
        return found

    async def call(
        self, tool: ServerTool, arguments: Json, timeout: float | None
    ) -> dict[str, Json] | ToolFailure:
        self._calls += 1
        try:
            async with self._asking(timeout, acting=True) as client:
                call = _call_as_task if tool.needs_task else Client.call_tool
                result = await call(client, tool.name, arguments)
        except ServerError as error:
            return ToolFailure(str(error), may_pass=error.transient)
        finally:
            self._calls -= 1
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)

    @asynccontextmanager
    async def _asking(self, timeout: float | None, *, acting: bool) -> AsyncIterator[Client]:
        token = EXCHANGE.set(exchange := LastRequest())
        try:
            async with asyncio.timeout(timeout):
                opened = await asyncio.shield(self._opened)
                if isinstance(opened, CallError):
                    raise opened
                with spans.muted():
                    yield opened
        except CallError:
            raise
        except TimeoutError:
            # Or it may only be busy, since some servers do one thing at a time.
            if not self._calls:
                self._is_lost = True
            message = self._saying(
                f"did not answer within {timeout:g} s. {'' if acting else self._last_words}"
            )
            raise CallError("timeout", message, transient=True, in_doubt=acting) from None
        except Exception as error:
            raise self._sorted(error, exchange, acting=acting) from None
        finally:
            EXCHANGE.reset(token)

    def _sorted(self, error: BaseException, exchange: LastRequest, *, acting: bool) -> CallError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if exchange.unsent:
            return CallError(
                "key_refused", self._saying(f"was not asked: {exchange.unsent}"), transient=True
            )
        if exchange.is_too_large or _is_too_large(error):
            return ServerError("too_large", self._saying(f"{TOO_LARGE}."), transient=False)
        if (
            isinstance(error, MCPError)
            and error.code in _TURNED_DOWN
            and self._is_its_own(error, exchange)
        ):
            return CallError(
                "task_refused", self._saying(f"turned it down: {error}"), transient=False
            )
        if exchange.status and not self._is_its_own(error, exchange):
            return self._sorted_status(exchange, exchange.status, acting=acting)
        if isinstance(error, ValidationError):
            return ServerError(
                "task_failed",
                self._saying(f"sent what is not MCP: {explain(error)}"),
                transient=False,
            )
        if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
            may_pass = error.code != types.PARSE_ERROR
            return ServerError(
                "task_failed", self._saying(f"gave error {error.code}: {error}"), transient=may_pass
            )
        cause = error.__cause__ or error
        was_sent = not isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
        message = self._saying(f"is away ({describe(cause)}). {self._last_words}")
        return CallError(
            "service_unavailable", message, transient=True, in_doubt=acting and was_sent
        )

    def _is_its_own(self, error: BaseException, exchange: LastRequest) -> bool:
        """Whether an error is about the request.

        Servers without sessions give such errors an HTTP status too.
        """
        if exchange.status is None or exchange.status < 400:
            return True
        is_json_rpc = isinstance(error, MCPError) and '"jsonrpc"' in exchange.words
        return is_json_rpc and exchange.status in (400, 404, 500) and not self.keeps_state

    def _sorted_status(self, exchange: LastRequest, status: int, *, acting: bool) -> CallError:
        message = self._saying(
            f"answered {status} {httpx2.codes.get_reason_phrase(status)}. {exchange.words}"
        )
        if status in (401, 403):
            return CallError("key_refused", message, transient=False)
        if status == 429:
            return CallError(
                "rate_limited", message, transient=True, pause=pause_asked(exchange.retry_after)
            )
        # For a session that it has lost. The specification says 404.
        if status in (400, 404) and self.keeps_state:
            self._is_lost = True
            return CallError("service_unavailable", message, transient=True)
        if status < 500:
            return CallError("task_refused", message, transient=False)
        return CallError("service_unavailable", message, transient=True, in_doubt=acting)

    @property
    def _last_words(self) -> str:
        return self._link.last_words if isinstance(self._link, Process) else ""

    def _saying(self, what: str) -> str:
        """A server may quote the token that it did not take."""
        headers = self._link.headers.values() if isinstance(self._link, Endpoint) else ()
        for word in " ".join(map(str, [*headers, *self._server.env.values()])).split():
            if len(word) >= _SHORTEST_SECRET:
                what = what.replace(word, "***")
        return clip(" ".join(f"The MCP server {self._server.name!r} {what}".split()), 900)


async def _mend(message: Any, send: Any) -> Any:
    """The SDK would refuse a whole list for one malformed tool, and a result that has no `content`."""
    result = await send(message)
    if message.method == "tools/list" and isinstance(result.get("tools"), list):
        named = [tool for tool in result["tools"] if isinstance(pick(tool, ["name"]), str)]
        return result | {"tools": list(map(_wrapped, named))}
    if message.method == "tools/call" and result.keys() & {"task", "structuredContent", "isError"}:
        return {"content": []} | result
    return result


def _wrapped(tool: dict[str, Json]) -> dict[str, Json]:
    """All that the SDK needs to know is which arguments also go in headers."""
    properties = pick(tool, ["inputSchema", "properties"])
    schema: dict[str, Json] = {"type": "object"}
    if isinstance(properties, dict) and "x-mcp-header" in str(properties):
        schema["properties"] = properties
    return {"name": tool["name"], "inputSchema": schema, "_meta": {"listed": tool}}


def _is_too_large(error: BaseException) -> bool:
    """Over a stream of events, only the SDK's words tell this from a lost connection."""
    return isinstance(error, MCPError) and error.message.endswith(
        (f"{TOO_LARGE}.", f"{MAX_MESSAGE_BYTES} byte limit.")
    )


async def _call_as_task(client: Client, name: str, arguments: Json) -> types.CallToolResult:
    asked = types.CallToolRequestParams(name=name, arguments=arguments, task=types.TaskMetadata())
    started = await client.session.send_request(
        types.CallToolRequest(params=asked), types.CreateTaskResult
    )
    its_result = types.GetTaskPayloadRequest(
        params=types.GetTaskPayloadRequestParams(task_id=started.task.task_id)
    )
    return await client.session.send_request(its_result, types.CallToolResult)
