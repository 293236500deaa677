"""HTTP for every connector: a timeout, the service's limits and breaker, and classified errors.

Nothing is retried here.
"""

import asyncio
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from batonpass.admission.limiter import Limiter
from batonpass.models.base import CallError
from batonpass.protocol.values import Json, clip, printable

TIMEOUT = 30
_DEFAULT_PAUSE = 10.0
_RATE_LIMITED = (423, 429, 477, 529)
_UNSENT = (
    httpx.ConnectError,
    httpx.ConnectTimeout,
    httpx.PoolTimeout,
    httpx.UnsupportedProtocol,
    httpx.LocalProtocolError,
)


class HttpApi:
    """A client for one service. Errors never quote the address, which is a webhook's secret."""

    def __init__(
        self,
        name: str,
        url: str,
        limiter: Limiter,
        headers: Mapping[str, str] | None = None,
        *,
        key: str | None = None,
        timeout: float = TIMEOUT,
    ) -> None:
        self.name = name
        self._url = url
        self._limiter = limiter
        self._timeout = timeout
        self._headers = dict(headers or {})
        if key:
            self._headers["Authorization"] = f"Bearer {key}"
        self._client: httpx.AsyncClient | None = None

    async def json(
        self,
        method: str,
        path: str = "",
        body: Json = None,
        *,
        allow: Collection[int] = (),
        **options: Any,
    ) -> Json:
        """The answer, or None for a status in `allow`."""
        response = await self.request(method, path, json=body, allow=allow, **options)
        if response.status_code in allow or not response.content:
            return None
        try:
            return response.json()
        except ValueError:
            raise CallError(
                "service_unavailable",
                f"{self.name} did not answer in JSON.",
                transient=True,
                in_doubt=True,
            ) from None

    async def request(
        self,
        method: str,
        path: str = "",
        *,
        allow: Collection[int] = (),
        target: str | None = None,
        **options: Any,
    ) -> httpx.Response:
        if self._client is None:
            self._client = httpx.AsyncClient(headers=self._headers, timeout=self._timeout)
        url = self._url.rstrip("/") + path if path else self._url
        async with self._limiter.calling(target or self.name):
            try:
                # An answer that trickles in keeps resetting httpx's own timeout.
                async with asyncio.timeout(2 * self._timeout):
                    response = await self._client.request(method, url, **options)
            except (httpx.HTTPError, TimeoutError) as error:
                message = f"{self.name} did not answer ({type(error).__name__})."
                raise CallError(
                    "service_unavailable",
                    message,
                    transient=True,
                    in_doubt=not isinstance(error, _UNSENT),
                ) from None
            # With 207, Multi-Status, some of the request may have failed.
            has_failed = not response.is_success or response.status_code == 207
            if has_failed and response.status_code not in allow:
                raise _error_for(self.name, response)
            return response


def _error_for(service: str, response: httpx.Response) -> CallError:
    status = response.status_code
    text = printable(clip(" ".join(response.text.split()), 300))
    message = f"{service} answered {status}: {text}"
    if status in _RATE_LIMITED:
        pause = pause_asked(response.headers.get("Retry-After", ""), _usual_pause(response))
        return CallError("rate_limited", message, transient=True, pause=pause)
    if status == 402:
        return CallError("quota_exceeded", message, transient=False)
    if status in (401, 403):
        return CallError("key_refused", message, transient=False)
    if status >= 500 or status in (207, 408, 409):
        return CallError("service_unavailable", message, transient=True, in_doubt=True)
    return CallError("bad_request", message, transient=False)


def _usual_pause(response: httpx.Response) -> float:
    """The seconds to wait after a rate limit that names no time."""
    if '"DAILY"' in response.text:  # A day's quota is used up.
        return 3600
    if response.status_code == 423:  # Locked.
        return 2
    return _DEFAULT_PAUSE


def pause_asked(retry_after: str, usual: float = _DEFAULT_PAUSE) -> float:
    """The seconds that a `Retry-After` header asks for, or else `usual`."""
    return max(_seconds_until(retry_after) or usual, 0.1)


def _seconds_until(given: str) -> float | None:
    with suppress(ValueError):
        return min(86400, float(given))
    with suppress(ValueError):
        return min(86400, parsedate_to_datetime(given).timestamp() - time.time())
    return None
