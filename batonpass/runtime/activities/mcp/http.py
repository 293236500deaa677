"""A server behind a URL: its headers, a limit on its answers, and statuses that the SDK hides."""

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
    error_body: str = ""
    retry_after: str = ""
    unsent: str | None = None  # Why the user's function gave no headers.
    is_too_large: bool = False


LAST_REQUEST: ContextVar[LastRequest] = ContextVar("last_request")


class Endpoint(httpx2.Auth):
    def __init__(self, server: Mcp) -> None:
        self._server = server
        self.headers: Mapping[str, str] = {}  # Those of the latest request.
        self.has_session = False

    @asynccontextmanager
    async def transport(self) -> AsyncIterator[Any]:
        """The SDK's streams for one session.

        Each session has an HTTP client of its own, since a cookie may tell a server who is asking.
        """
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
        last = LAST_REQUEST.get(LastRequest()) if request.method == "POST" else LastRequest()
        last.status = None
        headers = await self._add_headers(request, last)
        response = yield request
        if response.status_code == 401 and await self._add_headers(request, last) != headers:
            response = yield request  # The token ran out on the way.
        _limit_size(response, last)
        last.status = response.status_code
        self.has_session = self.has_session or MCP_SESSION_ID in response.headers
        if response.is_error:
            last.retry_after = response.headers.get("retry-after", "")
            with suppress(httpx2.RequestError):
                body = await response.aread()
                last.error_body = body[:2000].decode(errors="replace")

    async def _add_headers(self, request: httpx2.Request, last: LastRequest) -> Mapping[str, str]:
        given: Any = self._server.headers
        try:
            if callable(given):
                given = await asyncio.to_thread(given)
            if inspect.isawaitable(given):
                given = await given
            self.headers = dict(given)
            request.headers.update(self.headers)
        except Exception as error:
            last.unsent = f"its `headers` raised {describe(error)}"
            raise httpx2.ConnectError("no headers") from None
        # httpx sends a URL's user and password only if the client has no `auth`, which this is.
        if request.url.userinfo and "authorization" not in request.headers:
            basic = httpx2.BasicAuth(request.url.username, request.url.password)
            next(basic.auth_flow(request))  # Sets the header.
        return self.headers


@cache
def _certificates() -> ssl.SSLContext:
    """One SSL context for all sessions, since loading it takes longer than opening a session."""
    return httpx2.create_ssl_context()


def _limit_size(response: Any, last: LastRequest) -> None:
    """Makes reading a response fail once it is too large.

    The SDK limits each event of a stream, but not a whole answer.
    """
    read = response.aiter_bytes
    content_type = response.headers.get("content-type", "")
    is_stream = response.is_success and content_type.startswith("text/event-stream")

    async def limited(*arguments: Any, **options: Any) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in read(*arguments, **options):
            size += len(chunk)
            if size > MAX_MESSAGE_BYTES:
                last.is_too_large = True
                raise httpx2.ReadError(TOO_LARGE)
            yield chunk

    if not is_stream:
        response.aiter_bytes = limited
