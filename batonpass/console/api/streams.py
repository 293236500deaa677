"""Server-sent events that end when their token does, or when their reader stops reading."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing, suppress

from fastapi import HTTPException
from sse_starlette import EventSourceResponse, ServerSentEvent
from sse_starlette.sse import SendTimeoutError
from starlette.types import Receive, Scope, Send

from batonpass.console.api.callers import Caller
from batonpass.errors import BatonpassError

SEND_SECONDS = 20
_CHECK_SECONDS = 1


class Stream(EventSourceResponse):
    """`failed` makes the last event, from a message, if the stream cannot go on."""

    def __init__(
        self, caller: Caller, events: AsyncGenerator[ServerSentEvent, None], failed: Callable[[str], ServerSentEvent]
    ) -> None:
        super().__init__(_guarded(caller, events, failed), sep="\n", send_timeout=SEND_SECONDS)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with suppress(SendTimeoutError):
            await super().__call__(scope, receive, send)


async def _guarded(
    caller: Caller, events: AsyncGenerator[ServerSentEvent, None], failed: Callable[[str], ServerSentEvent]
) -> AsyncIterator[ServerSentEvent]:
    ready: asyncio.Queue[ServerSentEvent | None] = asyncio.Queue(1)

    async def pump() -> None:
        try:
            async with aclosing(events):
                async for event in events:
                    await ready.put(event)
        except (HTTPException, BatonpassError) as error:
            await ready.put(failed(getattr(error, "detail", str(error))))
        await ready.put(None)

    pumping = asyncio.create_task(pump())
    try:
        yield ServerSentEvent(comment="open", sep="\n")  # A proxy may hold the headers back until something follows.
        while not (pumping.done() and ready.empty()):
            await caller.recheck()
            try:
                async with asyncio.timeout(_CHECK_SECONDS):
                    event = await ready.get()
            except TimeoutError:
                continue
            if event is None:
                return
            yield event
        pumping.result()
    except (HTTPException, BatonpassError):
        yield failed("The token has been revoked, has expired, or could not be checked.")
    finally:
        pumping.cancel()
