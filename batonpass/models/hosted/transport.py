"""Hooks into providers' HTTP clients, for what their SDKs have no setting for.

They make only one request, read only so much of the reply, and see how it ends.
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
    # The last event of a Chat Completions stream has come: `[DONE]`, or an error.
    closed: bool = False
    _tail: bytes = b"\n"  # That event may be split between two chunks.

    def add(self, chunk: bytes) -> None:
        recent = self._tail + chunk
        if _LAST_EVENT.search(recent):
            self.closed = True
        self._tail = recent[-20:]


_LAST_EVENT = re.compile(rb'[\r\n]data: ?(\[DONE\]|\{"error")')
_WIRE: ContextVar[Wire] = ContextVar("wire")


@contextmanager
def watching() -> Iterator[Wire]:
    """Yields a `Wire` that records the reply to the request made inside the block."""
    wire = Wire()
    token = _WIRE.set(wire)
    try:
        yield wire
    finally:
        _WIRE.reset(token)


def limit_client(model: Model) -> None:
    """Turns off a model's SDK's retries, and limits the size of the replies that it reads.

    The engine owns retries. An SDK's own would be invisible, and would hide failures from the
    breaker.
    """
    client: Any = getattr(model, "client", None)
    if hasattr(client, "max_retries"):
        client.max_retries = 0
    if http := getattr(model.provider, "_own_http_client", None):
        http.event_hooks["response"].append(_limit_httpx)
    botocore_meta = getattr(client, "meta", None)
    if events := getattr(botocore_meta, "events", None):
        events.register_first("needs-retry.bedrock-runtime", lambda **_: False)
        events.register("before-send", lambda request, **_: _limit_botocore(client, request))


async def _limit_httpx(response: Any) -> None:
    read = response.aiter_bytes
    wire = _WIRE.get(Wire())
    wire.is_event_stream = response.headers.get("content-type", "").startswith("text/event-stream")

    async def limited(*args: Any, **options: Any) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in read(*args, **options):
            size += len(chunk)
            if size > MAX_VALUE_BYTES:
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
            size += len(chunk)
            if size > MAX_VALUE_BYTES:
                response.raw.close()
                raise ReplyTooLargeError
            yield chunk

    response.raw.stream = limited
    return response
