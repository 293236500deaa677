"""A model that says what a test tells it to."""

import asyncio
import inspect
import re
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from typing import Any

from pydantic_core import to_jsonable_python

from batonpass.models.base import CallError, Reply, Request, ToolCall
from batonpass.protocol.values import encode


class ScriptedModel:
    """A model for tests, which gives each state the reply that you wrote for it.

        ScriptedModel(writer={"text": "A draft"}, editor=[TimeoutError(), {"text": "Edited"}])

    Give each state's name a reply, or a list of replies whose last one repeats. A reply is one of:

    - An output, as a dict or a Pydantic model. Its confidence is 1 unless it gives one.
    - Raw text, which is streamed word by word.
    - An async generator of pieces of text, to set the pace of streaming yourself.
    - A `ToolCall`, or a tuple of them.
    - An exception, with which the request fails.
    - A function that takes the `Request` and returns any of these.
    """

    requests: list[Request]
    """Every request so far, oldest first."""

    def __init__(self, replies: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        self.replies = {**(replies or {}), **more}
        self.requests = []
        self._asked: Counter[str] = Counter()

    def prompts(self, state: str) -> list[str]:
        """The text of each request that a state has made."""
        return [request.text for request in self.requests if request.name == state]

    async def ask(self, request: Request) -> Reply:
        self.requests.append(request)
        reply = await self._next_reply(request)
        if isinstance(reply, CallError):
            raise reply
        if isinstance(reply, Exception):
            raise CallError("model_unavailable", str(reply), transient=True)
        tokens = len(request.text) // 4
        if isinstance(reply, ToolCall | tuple):
            return Reply(calls=reply if isinstance(reply, tuple) else (reply,), input_tokens=tokens)
        if isinstance(reply, Reply):
            await _stream(request, _words(reply.text))
            return reply
        text = await _text_of(request, reply)
        return Reply(text=text, input_tokens=tokens, output_tokens=len(text) // 4)

    async def _next_reply(self, request: Request) -> Any:
        if request.name not in self.replies:
            raise CallError(
                "bad_request", f"The script has no reply for {request.name!r}.", transient=False
            )
        reply = self.replies[request.name]
        if isinstance(reply, list):
            reply = reply[min(self._asked[request.name], len(reply) - 1)]
        self._asked[request.name] += 1
        if callable(reply):
            reply = reply(request)
            if inspect.isawaitable(reply):
                reply = await reply
        return reply

    async def check(self) -> None: ...

    async def prepare(self) -> None: ...

    async def close(self) -> None: ...


async def _text_of(request: Request, reply: Any) -> str:
    """The whole text of a reply, which is also streamed if the request has a listener."""
    if isinstance(reply, AsyncIterator):
        return await _stream(request, reply)
    if isinstance(reply, str):
        text = reply
    else:
        text = encode({"confidence": 1} | to_jsonable_python(reply, by_alias=True))
    if request.on_text:
        return await _stream(request, _words(text))
    return text


async def _words(text: str) -> AsyncIterator[str]:
    for word in re.findall(r"\s*\S+|\s+", text):
        yield word
        await asyncio.sleep(0)


async def _stream(request: Request, pieces: AsyncIterator[str]) -> str:
    said = []
    try:
        async for piece in pieces:
            said.append(piece)
            if request.on_text:
                request.on_text(piece)
    except CallError:
        raise
    except Exception as error:
        raise CallError("model_unavailable", str(error), transient=True) from None
    return "".join(said)
