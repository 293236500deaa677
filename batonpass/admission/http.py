"""HTTP for every connector: a timeout, the service's target, and errors sorted.

It never retries by itself.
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
_COME_BACK = (423, 429, 477, 529)
_UNSENT = (
    httpx.ConnectError,
    httpx.ConnectTimeout,
    httpx.PoolTimeout,
    httpx.UnsupportedProtocol,
    httpx.LocalProtocolError,
)


class HttpApi:
    """Errors never quote the address, which for a webhook is the secret."""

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
        self.name, self._url, self._lanes, self._headers, self._timeout = (
            name,
            url,
            limiter,
            dict(headers or {}),
            timeout,
        )
        self._headers |= {"Authorization": f"Bearer {key}"} if key else {}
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
        try:
            return (
                None if response.status_code in allow or not response.content else response.json()
            )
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
        self._client = self._client or httpx.AsyncClient(
            headers=self._headers, timeout=self._timeout
        )
        async with self._lanes.calling(target or self.name):
            try:
                async with asyncio.timeout(2 * self._timeout):  # A trickle resets httpx's own.
                    response = await self._client.request(
                        method, self._url.rstrip("/") + path if path else self._url, **options
                    )
            except (httpx.HTTPError, TimeoutError) as error:
                message = f"{self.name} did not answer ({type(error).__name__})."
                raise CallError(
                    "service_unavailable",
                    message,
                    transient=True,
                    in_doubt=not isinstance(error, _UNSENT),
                ) from None
            if response.status_code not in allow and (
                not response.is_success or response.status_code == 207
            ):
                raise sort_response(self.name, response)
            return response


def sort_response(service: str, response: httpx.Response) -> CallError:
    status = response.status_code
    message = (
        f"{service} answered {status}: {printable(clip(' '.join(response.text.split()), 300))}"
    )
    if status in _COME_BACK:
        usual = 3600 if '"DAILY"' in response.text else 2 if status == 423 else _DEFAULT_PAUSE
        pause = pause_asked(response.headers.get("Retry-After", ""), usual)
        return CallError("rate_limited", message, transient=True, pause=pause)
    if status in (401, 402, 403):
        return CallError(
            "quota_exceeded" if status == 402 else "key_refused", message, transient=False
        )
    if status >= 500 or status in (207, 408, 409):
        return CallError("service_unavailable", message, transient=True, in_doubt=True)
    return CallError("bad_request", message, transient=False)


def pause_asked(retry_after: str, usual: float = _DEFAULT_PAUSE) -> float:
    return max(_seconds_until(retry_after) or usual, 0.1)


def _seconds_until(given: str) -> float | None:
    with suppress(ValueError):
        return min(86400, float(given))
    with suppress(ValueError):
        return min(86400, parsedate_to_datetime(given).timestamp() - time.time())
    return None
