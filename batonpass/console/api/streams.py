"""Server-sent events that end when their token does, or when their reader stops reading."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, suppress
from typing import Any

from fastapi import HTTPException
from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import SendTimeoutError
from starlette.types import Receive, Scope, Send

from batonpass.console.api.addresses import NO_THREAD
from batonpass.console.api.callers import Caller
from batonpass.errors import BatonpassError, NotFoundError, SetupError
from batonpass.protocol.values import Json, encode

SEND_SECONDS = 20
EVENT_STREAM: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}
# For end users, since the real reason names servers.
UNAVAILABLE = "The service is not available. Try again soon."
_LAPSED = "The token has been revoked, has expired, or could not be checked."


def server_event(kind: str, data: Json, id: int | None = None) -> ServerSentEvent:
    return ServerSentEvent(encode(data), event=kind, id=None if id is None else str(id), sep="\n")


def _error(message: str) -> ServerSentEvent:
    return server_event("error", {"error": message})


class Stream(EventSourceResponse):
    """A response of events, which ends when the caller's token does.

    If the stream cannot go on, `failed` makes its last event from the error's message.
    """

    def __init__(
        self,
        caller: Caller,
        events: AsyncGenerator[ServerSentEvent, None],
        failed: Callable[[str], ServerSentEvent] = _error,
    ) -> None:
        caller.streams.require_room(caller.token)
        super().__init__(_guarded(caller, events, failed), sep="\n", send_timeout=SEND_SECONDS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(SendTimeoutError):
            await super().__call__(scope, receive, send)


async def _guarded(
    caller: Caller,
    events: AsyncGenerator[ServerSentEvent, None],
    failed: Callable[[str], ServerSentEvent],
) -> AsyncIterator[ServerSentEvent]:
    """Yields the events. A task of its own reads them, so that a lapsed token can interrupt it."""
    # After the last event comes None, or the exception that ended them.
    ready: asyncio.Queue[ServerSentEvent | Exception | None] = asyncio.Queue(1)

    async def pump() -> None:
        try:
            async with asyncio.timeout(None) as deadline, aclosing(events):
                with caller.streams.watching(caller.token, lambda: deadline.reschedule(0)):
                    async for event in events:
                        await ready.put(event)
        except Exception as error:
            await ready.put(error)
        else:
            await ready.put(None)

    pumping = asyncio.create_task(pump())
    try:
        # A proxy may hold the headers back until something follows.
        yield ServerSentEvent(comment="open", sep="\n")
        item = await ready.get()
        while isinstance(item, ServerSentEvent):
            yield item
            item = await ready.get()
        if item is not None:
            yield failed(_explained(caller, item))
    finally:
        pumping.cancel()


def _explained(caller: Caller, error: Exception) -> str:
    match error:
        case TimeoutError():
            return _LAPSED
        case HTTPException():
            return error.detail
        case SetupError() if caller.is_end_user:
            return UNAVAILABLE
        case NotFoundError() if caller.is_end_user:
            return NO_THREAD
        case BatonpassError():
            return str(error)
    raise error
