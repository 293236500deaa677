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
    """Maps each state's name to a reply, or to a list of them whose last one repeats.

    A reply is an output (a dict or a model; its confidence is 1 unless it gives one), raw text, a
    `ToolCall` or a tuple of them, an exception to fail with, or a function from the `Request` to
    any of these. Text is streamed word by word. To set the pace yourself, reply with an async
    generator of its pieces.
    """

    requests: list[Request]

    def __init__(self, replies: Mapping[str, Any] | None = None, /, **more: Any) -> None:
        self.replies = {**(replies or {}), **more}
        self.requests = []
        self._asked: Counter[str] = Counter()

    def prompts(self, state: str) -> list[str]:
        """The text of each request that a state has made."""
        return [request.text for request in self.requests if request.name == state]

    async def ask(self, request: Request) -> Reply:
        self.requests.append(request)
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
            reply = await reply if inspect.isawaitable(reply) else reply
        if isinstance(reply, Exception):
            raise (
                reply
                if isinstance(reply, CallError)
                else CallError("model_unavailable", str(reply), transient=True)
            )
        tokens = len(request.text) // 4
        if isinstance(reply, ToolCall | tuple):
            return Reply(calls=reply if isinstance(reply, tuple) else (reply,), input_tokens=tokens)
        if isinstance(reply, Reply):
            await _stream(request, _words(reply.text))
            return reply
        if not isinstance(reply, str | AsyncIterator):
            reply = encode({"confidence": 1} | to_jsonable_python(reply, by_alias=True))
        if isinstance(reply, AsyncIterator) or request.on_text:
            reply = await _stream(request, _words(reply) if isinstance(reply, str) else reply)
        return Reply(text=reply, input_tokens=tokens, output_tokens=len(reply) // 4)

    async def check(self) -> None: ...

    async def prepare(self) -> None: ...

    async def close(self) -> None: ...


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
