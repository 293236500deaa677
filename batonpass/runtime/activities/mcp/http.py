"""A server behind a URL: its headers, a limit on what it sends, and the statuses that the SDK does
not pass on.
"""

import asyncio
import inspect
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any

import httpx2
from mcp.client.streamable_http import MCP_SESSION_ID, streamable_http_client

from batonpass.machine.callees import Mcp
from batonpass.runtime.activities.code import describe
from batonpass.runtime.activities.mcp.results import MAX_MESSAGE_BYTES, TOO_LARGE

_CONNECT_SECONDS = 10


@dataclass
class LastRequest:
    """How the latest request of one call fared. The SDK sends it in the caller's context."""

    status: int | None = None
    words: str = ""  # Of an error.
    retry_after: str = ""
    unsent: str | None = None  # Why the user's function gave no headers.
    is_too_large: bool = False


EXCHANGE: ContextVar[LastRequest] = ContextVar("exchange")


class Endpoint(httpx2.Auth):
    def __init__(self, server: Mcp) -> None:
        self._server = server
        self.headers: Mapping[str, str] = {}  # The latest.
        self.has_session = False

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        """Each session has a client of its own, since a cookie may tell a server who is asking."""
        timeout = httpx2.Timeout(None, connect=_CONNECT_SECONDS)
        async with (
            httpx2.AsyncClient(auth=self, timeout=timeout, verify=_certificates()) as client,
            streamable_http_client(
                self._server.url or "",
                http_client=client,
                max_sse_event_size=MAX_MESSAGE_BYTES,
                keep_open_on_network_error=True,
            ) as streams,
        ):
            yield streams

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        exchange = EXCHANGE.get(LastRequest()) if request.method == "POST" else LastRequest()
        exchange.status = None
        headers = await self._add_headers(request, exchange)
        response = yield request
        if response.status_code == 401 and await self._add_headers(request, exchange) != headers:
            response = yield request  # The token ran out on the way.
        _limit(response, exchange)
        exchange.status = response.status_code
        self.has_session = self.has_session or MCP_SESSION_ID in response.headers
        if response.is_error:
            exchange.retry_after = response.headers.get("retry-after", "")
            with suppress(httpx2.RequestError):
                exchange.words = (await response.aread())[:2000].decode(errors="replace")

    async def _add_headers(
        self, request: httpx2.Request, exchange: LastRequest
    ) -> Mapping[str, str]:
        given: Any = self._server.headers
        try:
            if callable(given):
                given = await asyncio.to_thread(given)
            self.headers = dict(await given if inspect.isawaitable(given) else given)
            request.headers.update(self.headers)
        except Exception as error:
            exchange.unsent = f"its `headers` raised {describe(error)}"
            raise httpx2.ConnectError("no headers") from None
        # This class takes the place of that rule.
        if request.url.userinfo and "authorization" not in request.headers:
            next(httpx2.BasicAuth(request.url.username, request.url.password).auth_flow(request))
        return self.headers


@cache
def _certificates() -> ssl.SSLContext:
    """Loading them for each session would take longer than opening it."""
    return httpx2.create_ssl_context()


def _limit(response: Any, exchange: LastRequest) -> None:
    """The SDK limits each event of a stream, but not a whole answer."""
    read = response.aiter_bytes
    is_stream = response.is_success and response.headers.get("content-type", "").startswith(
        "text/event-stream"
    )

    async def limited(*arguments: Any, **options: Any) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in read(*arguments, **options):
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES:
                exchange.is_too_large = True
                raise httpx2.ReadError(TOO_LARGE)
            yield chunk

    if not is_stream:
        response.aiter_bytes = limited
