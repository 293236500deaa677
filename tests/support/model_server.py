"""A stand-in for an OpenAI-compatible server, on loopback."""

import json
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from tests.support.content import REPLIES
from tests.support.loopback import Handler, LoopbackServer


@dataclass
class Raw:
    """A response other than a well-formed answer."""

    status: int = 200
    text: str | None = None
    headers: dict = field(default_factory=dict)
    finish_reason: str = "stop"
    tool_calls: list | None = None
    first: Iterable[str] = ()  # Pieces to stream before `text`. Each is sent as soon as it is there.


@dataclass
class Asked:
    body: dict
    at: float

    @property
    def state(self):
        return self.body["response_format"]["json_schema"]["name"]

    @property
    def model(self):
        return self.body["model"]

    @property
    def text(self):
        return "\n".join(str(message.get("content")) for message in self.body["messages"])


def usual(asked):
    return {"confidence": 0.95} | REPLIES[asked.state]


class ModelServer(LoopbackServer):
    """`answer` maps each request to an output or a `Raw`, and may block."""

    def __init__(self, answer=usual):
        super().__init__(_Handler)
        self.answer, self.asked = answer, []
        self.environment = {
            "BATONPASS_MODEL": "openai-chat:main",
            "OPENAI_BASE_URL": f"{self.url}/v1",
            "OPENAI_API_KEY": "sk-only-for-tests",
        }

    def states(self):
        return [asked.state for asked in self.asked]


class _Handler(Handler):
    def do_POST(self):
        with suppress(OSError, json.JSONDecodeError):  # The worker was killed, or gave up.
            asked = Asked(json.loads(self.content()), time.time())
            self.server.asked.append(asked)
            answer = self.server.answer(asked)
            self._send(asked, answer if isinstance(answer, Raw) else Raw(text=json.dumps(answer)))

    def _send(self, asked, raw):
        message = {"role": "assistant", "content": raw.text, "tool_calls": raw.tool_calls}
        completion = {
            "id": "completion",
            "object": "chat.completion",
            "created": 1,
            "model": asked.model,
            "choices": [{"index": 0, "message": message, "finish_reason": raw.finish_reason}],
            "usage": {"prompt_tokens": 100, "completion_tokens": 20, "total_tokens": 120},
        }
        if asked.body.get("stream") and raw.status == 200:
            message["tool_calls"] = [call | {"index": n} for n, call in enumerate(raw.tool_calls or [])] or None
            self.send_response(200)
            self.send_header("Content-Type", "text/event-stream")
            self.end_headers()
            for piece in raw.first:
                self._stream(completion, {"role": "assistant", "content": piece}, None)
            self._stream(completion, message, raw.finish_reason)
            return self.wfile.write(b"data: [DONE]\n\n")
        body = json.dumps(completion if raw.status == 200 else {"error": {"message": raw.text or "no"}}).encode()
        return self.reply(raw.status, body, raw.headers)

    def _stream(self, completion, delta, finish_reason):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason}
        chunk = completion | {"object": "chat.completion.chunk", "choices": [choice]}
        self.wfile.write(f"data: {json.dumps(chunk if finish_reason else chunk | {'usage': None})}\n\n".encode())
