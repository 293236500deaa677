"""One session with a server, and the classifying of all that can go wrong in it."""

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
from batonpass.runtime.activities.mcp.http import LAST_REQUEST, Endpoint, LastRequest
from batonpass.runtime.activities.mcp.results import MAX_MESSAGE_BYTES, TOO_LARGE, ToolFailure
from batonpass.runtime.activities.mcp.stdio import Process
from batonpass.runtime.activities.mcp.tools import ServerTool
from batonpass.telemetry import spans

_MAX_PAGES = 100
_CLOSE_SECONDS = 6
_REFUSAL_CODES = (types.METHOD_NOT_FOUND, types.INVALID_PARAMS)
_SHORTEST_SECRET = 8


class ServerError(CallError):
    """The server's own error, in answer to a request that it had begun on."""


class McpSession:
    """A session with one server.

    The SDK's client must be opened and closed by the same task, so one task holds it for all calls.
    """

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
        """Whether the session is unfit for new calls."""
        has_ended = isinstance(self._link, Process) and self._link.has_ended
        return self._is_lost or has_ended or self._holder.done()

    @property
    def is_open(self) -> bool:
        return self._opened.done() and isinstance(self._opened.result(), Client)

    @property
    def keeps_state(self) -> bool:
        """Whether the server can keep state for this session. Over HTTP that takes a session id."""
        return isinstance(self._link, Process) or self._link.has_session

    async def _hold(self) -> None:
        last = LastRequest()
        LAST_REQUEST.set(last)
        try:
            async with Client(
                self._link.transport(), validate_tool_results=False, middleware=[_repair_result]
            ) as client:
                self._opened.set_result(client)
                await self._closing.wait()
        except Exception as error:
            if not self._opened.done():
                self._is_lost = True
                self._opened.set_result(self._classify(error, last, acting=False))

    async def close(self) -> None:
        self._closing.set()
        if self._opened.done():
            await asyncio.wait([self._holder], timeout=_CLOSE_SECONDS)
        else:
            self._opened.set_result(
                CallError("service_unavailable", self._message("was shut down."), transient=True)
            )
        self._holder.cancel()
        await asyncio.gather(self._holder, return_exceptions=True)

    async def tools(self, timeout: float | None) -> dict[str, ServerTool]:
        found: dict[str, ServerTool] = {}
        cursor = None
        async with self._asking(timeout, acting=False) as client:
            for _ in range(_MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                for tool in page.tools:
                    # `_wrapped` put the tool there, as the server listed it.
                    found[tool.name] = ServerTool.read((tool.meta or {})["listed"])
                cursor = page.next_cursor
                if not cursor:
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
            return ToolFailure(str(error), transient=error.transient)
        finally:
            self._calls -= 1
        return result.model_dump(mode="json", by_alias=True, exclude_none=True)

    @asynccontextmanager
    async def _asking(self, timeout: float | None, *, acting: bool) -> AsyncIterator[Client]:
        """Yields the client under a timeout, and turns every error into a `CallError`.

        A request is `acting` if it may have an effect, which a failure then leaves in doubt.
        """
        last = LastRequest()
        token = LAST_REQUEST.set(last)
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
            # With calls under way the server may only be busy, since some do one thing at a time.
            if not self._calls:
                self._is_lost = True
            diagnostics = "" if acting else self._diagnostics
            message = self._message(f"did not answer within {timeout:g} s. {diagnostics}")
            raise CallError("timeout", message, transient=True, in_doubt=acting) from None
        except Exception as error:
            raise self._classify(error, last, acting=acting) from None
        finally:
            LAST_REQUEST.reset(token)

    def _classify(self, error: BaseException, last: LastRequest, *, acting: bool) -> CallError:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if last.unsent:
            message = self._message(f"was not asked: {last.unsent}")
            return CallError("key_refused", message, transient=True)
        if last.is_too_large or _is_too_large(error):
            return ServerError("too_large", self._message(f"{TOO_LARGE}."), transient=False)
        is_about_the_request = self._is_about_the_request(error, last)
        if is_about_the_request and isinstance(error, MCPError) and error.code in _REFUSAL_CODES:
            message = self._message(f"turned it down: {error}")
            return CallError("task_refused", message, transient=False)
        if last.status and not is_about_the_request:
            return self._classify_status(last, last.status, acting=acting)
        if isinstance(error, ValidationError):
            message = self._message(f"sent what is not MCP: {explain(error)}")
            return ServerError("task_failed", message, transient=False)
        if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError):
            message = self._message(f"gave error {error.code}: {error}")
            return ServerError("task_failed", message, transient=error.code != types.PARSE_ERROR)
        cause = error.__cause__ or error
        was_sent = not isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout)
        message = self._message(f"is away ({describe(cause)}). {self._diagnostics}")
        return CallError(
            "service_unavailable", message, transient=True, in_doubt=acting and was_sent
        )

    def _is_about_the_request(self, error: BaseException, last: LastRequest) -> bool:
        """Whether an error is about the request itself, and not about HTTP or the session.

        Servers without sessions give such errors an HTTP status too.
        """
        if last.status is None or last.status < 400:
            return True
        is_json_rpc = isinstance(error, MCPError) and '"jsonrpc"' in last.error_body
        return is_json_rpc and last.status in (400, 404, 500) and not self.keeps_state

    def _classify_status(self, last: LastRequest, status: int, *, acting: bool) -> CallError:
        phrase = httpx2.codes.get_reason_phrase(status)
        message = self._message(f"answered {status} {phrase}. {last.error_body}")
        if status in (401, 403):
            return CallError("key_refused", message, transient=False)
        if status == 429:
            return CallError(
                "rate_limited", message, transient=True, pause=pause_asked(last.retry_after)
            )
        # The server has lost the session. The specification says 404 for that, but some send 400.
        if status in (400, 404) and self.keeps_state:
            self._is_lost = True
            return CallError("service_unavailable", message, transient=True)
        if status < 500:
            return CallError("task_refused", message, transient=False)
        return CallError("service_unavailable", message, transient=True, in_doubt=acting)

    @property
    def _diagnostics(self) -> str:
        return self._link.diagnostics if isinstance(self._link, Process) else ""

    def _message(self, what: str) -> str:
        """An error message about the server, with its secrets hidden.

        A server may quote the token that it refused.
        """
        headers = self._link.headers.values() if isinstance(self._link, Endpoint) else ()
        for value in [*headers, *self._server.env.values()]:
            for word in str(value).split():
                if len(word) >= _SHORTEST_SECRET:
                    what = what.replace(word, "***")
        words = f"The MCP server {self._server.name!r} {what}".split()
        return clip(" ".join(words), 900)


async def _repair_result(message: Any, send: Any) -> Any:
    """Middleware that repairs the results which the SDK would refuse.

    The SDK refuses a whole list for one malformed tool, and a call's result with no `content`.
    """
    result = await send(message)
    if message.method == "tools/list" and isinstance(result.get("tools"), list):
        named = [tool for tool in result["tools"] if isinstance(pick(tool, ["name"]), str)]
        return result | {"tools": list(map(_wrapped, named))}
    if message.method == "tools/call" and result.keys() & {"task", "structuredContent", "isError"}:
        return {"content": []} | result
    return result


def _wrapped(tool: dict[str, Json]) -> dict[str, Json]:
    """A tool in a form that the SDK accepts, with the original in its `_meta`.

    All that the SDK needs to know is which arguments also go in headers.
    """
    properties = pick(tool, ["inputSchema", "properties"])
    schema: dict[str, Json] = {"type": "object"}
    if isinstance(properties, dict) and "x-mcp-header" in str(properties):
        schema["properties"] = properties
    return {"name": tool["name"], "inputSchema": schema, "_meta": {"listed": tool}}


def _is_too_large(error: BaseException) -> bool:
    """Whether an answer was too large. Over a stream, only the error's text shows that."""
    endings = (f"{TOO_LARGE}.", f"{MAX_MESSAGE_BYTES} byte limit.")
    return isinstance(error, MCPError) and error.message.endswith(endings)


async def _call_as_task(client: Client, name: str, arguments: Json) -> types.CallToolResult:
    """Calls a tool that the server runs only as one of MCP's own tasks, and awaits its result."""
    asked = types.CallToolRequestParams(name=name, arguments=arguments, task=types.TaskMetadata())
    started = await client.session.send_request(
        types.CallToolRequest(params=asked), types.CreateTaskResult
    )
    its_result = types.GetTaskPayloadRequest(
        params=types.GetTaskPayloadRequestParams(task_id=started.task.task_id)
    )
    return await client.session.send_request(its_result, types.CallToolResult)
