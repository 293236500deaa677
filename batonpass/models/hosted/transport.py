"""What no provider's SDK has a setting for: making only one request, reading only so much, and
seeing how it ends.
"""

import re
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from pydantic_ai.models import Model

from batonpass.protocol.values import MAX_VALUE_BYTES


class ReplyTooLargeError(Exception):
    def __init__(self) -> None:
        super().__init__(f"the reply was cut off at the limit of {MAX_VALUE_BYTES:,} bytes")


@dataclass
class Wire:
    """What came over the wire for one request, which the SDKs do not pass on."""

    is_event_stream: bool = False
    closed: bool = False  # By the last event of a Chat Completions stream: `[DONE]`, or an error.
    _tail: bytes = b"\n"

    def add(self, chunk: bytes) -> None:
        recent = self._tail + chunk
        if _LAST_EVENT.search(recent):
            self.closed = True
        self._tail = recent[-20:]


_LAST_EVENT = re.compile(rb'[\r\n]data: ?(\[DONE\]|\{"error")')
_WIRE: ContextVar[Wire] = ContextVar("wire")


@contextmanager
def watching() -> Iterator[Wire]:
    token = _WIRE.set(wire := Wire())
    try:
        yield wire
    finally:
        _WIRE.reset(token)


def restrain(model: Model) -> None:
    """Temporal owns retries.

    An SDK's own would be invisible, and would hide failures from the breaker.
    """
    client: Any = getattr(model, "client", None)
    if hasattr(client, "max_retries"):
        client.max_retries = 0
    if http := getattr(model.provider, "_own_http_client", None):
        http.event_hooks["response"].append(_limit_httpx)
    if events := getattr(getattr(client, "meta", None), "events", None):
        events.register_first("needs-retry.bedrock-runtime", lambda **_: False)
        events.register("before-send", lambda request, **_: _limit_botocore(client, request))


async def _limit_httpx(response: Any) -> None:
    read, wire = response.aiter_bytes, _WIRE.get(Wire())
    wire.is_event_stream = response.headers.get("content-type", "").startswith("text/event-stream")

    async def limited(*args: Any, **options: Any) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in read(*args, **options):
            if (size := size + len(chunk)) > MAX_VALUE_BYTES:
                await response.aclose()
                raise ReplyTooLargeError
            wire.add(chunk)
            yield chunk

    response.aiter_bytes = limited


def _limit_botocore(client: Any, request: Any) -> Any:
    request.stream_output = True
    response = client._endpoint.http_session.send(request)
    read = response.raw.stream

    def limited(*args: Any, **options: Any) -> Iterator[bytes]:
        size = 0
        for chunk in read(*args, **options):
            if (size := size + len(chunk)) > MAX_VALUE_BYTES:
                response.raw.close()
                raise ReplyTooLargeError
            yield chunk

    response.raw.stream = limited
    return response
