"""Replays recorded exchanges with real providers: `python -m benchmarks.providers FOLDER`.

Each recorded reply is served on loopback to the provider's own SDK. What batonpass reads from it is compared with
what this file reads from the raw JSON. Each signature in a reply with calls must be in the next request.
"""

import asyncio
import json
import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from batonpass.models.base import CallError, Request, ToolSpec, Turn
from batonpass.models.hosted.model import HostedModel
from tests.support.loopback import Handler, LoopbackServer

SIGNATURES = ("signature", "thoughtSignature", "thought_signature", "encrypted_content")


class Recorded(Handler):
    def do_POST(self):
        self.server.sent = self.content().decode()
        status, response = self.server.exchange["status"], self.server.exchange["response"]
        streamed = isinstance(response, str)
        headers = {"Content-Type": "text/event-stream"} if streamed else {}
        self.reply(status, (response if streamed else json.dumps(response)).encode(), headers)


def objects(value):
    if isinstance(value, dict):
        yield value
    for inner in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from objects(inner)


def whole(response):
    """A stream as the one body that it adds up to."""
    if not isinstance(response, str):
        return response
    events = [json.loads(line[5:]) for line in response.splitlines() if line.startswith("data:") and "{" in line]
    if "response" in events[-1]:
        return events[-1]["response"]
    usage = {name: count for o in objects(events) for name, count in (o.get("usage") or {}).items()}
    deltas = [o["delta"] for o in objects(events) if "delta" in o]
    text = "".join(delta.get("text") or delta.get("content") or "" for delta in deltas)
    pieces = [call["function"] for delta in deltas for call in delta.get("tool_calls") or []]
    call = {key: "".join(piece.get(key) or "" for piece in pieces) for key in ("name", "arguments")}
    return {"choices": [{"message": {"content": text, "tool_calls": [call] if pieces else []}}], "usage": usage}


def expected(body):
    """The text, the calls, and the tokens in and out."""
    said = list(objects([body.get(key) for key in ("content", "output", "candidates", "choices")]))
    hidden = [inner for o in said if o.get("type") == "reasoning" or "reasoningContent" in o for inner in objects(o)]
    texts = [o.get("text") or o.get("content") for o in said if o not in hidden and not o.get("thought")]
    calls = [(o["name"], o[key]) for o in said for key in ("input", "args", "arguments") if key in o]
    usage = body.get("usage") or body.get("usageMetadata") or {}
    given = (
        "input_tokens prompt_tokens inputTokens promptTokenCount cache_read_input_tokens cache_creation_input_tokens"
    )
    made = "output_tokens completion_tokens outputTokens candidatesTokenCount thoughtsTokenCount"
    tokens_in, tokens_out = (sum(usage.get(name) or 0 for name in names.split()) for names in (given, made))
    return (
        "".join(text for text in texts if isinstance(text, str)).strip(),
        [(name, as_object(arguments)) for name, arguments in calls],
        tokens_in,
        max(tokens_out, usage.get("total_tokens", 0) - tokens_in),  # Some servers count reasoning only in the total.
    )


def as_object(arguments):
    return json.loads(arguments) if isinstance(arguments, str) else arguments


def model_of(path, exchange):
    named = re.search(r"/models?/([^/]+?)(:\w+Content|/converse)", exchange["path"])
    provider = path.name.partition("--")[0].replace("openai-responses", "openai")
    return HostedModel(f"{provider}:{unquote(named[1]) if named else exchange['request']['model']}")


async def problem_with(model, request, exchange, server):
    """What was misread, if anything, and the reply."""
    body, server.exchange = whole(exchange["response"]), exchange
    streams = isinstance(exchange["response"], str)
    try:
        reply = await model.ask(replace(request, on_text=(lambda _: None) if streams else None))
    except CallError as error:
        return None if exchange["status"] == 400 and error.cause == "bad_request" else str(error), None
    read = reply.text.strip(), [(call.tool, as_object(call.arguments)) for call in reply.calls]
    if exchange["status"] != 200:  # Groq refuses a call whose arguments do not fit, and quotes it.
        call = json.loads(body["error"]["failed_generation"])
        return None if read[1] == [(call["name"], call["arguments"])] else f"{read}", reply
    if (read := (*read, reply.input_tokens, reply.output_tokens)) != expected(body):
        return f"{read} is not {expected(body)}", reply
    if bool(reply.refusal) != ('"SAFETY"' in json.dumps(body)) or reply.truncated != ("MAX_TOKENS" in json.dumps(body)):
        return "its ending was misread", reply
    return None, reply


async def replay(path, server):
    exchanges = json.loads(path.read_text())
    model, wrong, signed, returned = model_of(path, exchanges[0]), 0, 0, 0
    tools = (ToolSpec("any", "A tool.", {"type": "object", "properties": {}}),)
    # With a limit, Pydantic AI does not stream a plain request to Claude.
    request = Request("replay", "Go.", (Turn("user", "Go."),), None, tools, {"max_tokens": 4096})
    marks = ()
    for exchange in exchanges:
        problem, reply = await problem_with(model, request, exchange, server)
        signed, returned = signed + len(marks), returned + sum(mark in server.sent for mark in marks)
        marks = {o[key] for o in objects(exchange["response"]) for key in SIGNATURES if o.get(key)}
        if problem:
            wrong += 1
            print(f"{path.name}: {problem[:600]}")
        if reply and reply.calls:
            said = Turn("assistant", reply.text, reply.calls, original=reply.original)
            request = replace(request, turns=(*request.turns, said, *(Turn("tool", "ok", (c,)) for c in reply.calls)))
    return len(exchanges), len(exchanges) - wrong, signed, returned


async def main(folder):
    with LoopbackServer(Recorded) as server:
        for name in ("OPENAI", "ANTHROPIC", "GOOGLE", "GROQ", "OLLAMA"):
            os.environ |= {f"{name}_API_KEY": "only-for-replay", f"{name}_BASE_URL": server.url}
        os.environ |= dict.fromkeys(("GOOGLE_GEMINI_BASE_URL", "AWS_ENDPOINT_URL"), server.url)
        os.environ |= dict.fromkeys(("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"), "only-for-replay")
        os.environ |= {"AWS_DEFAULT_REGION": "us-east-1", "AWS_EC2_METADATA_DISABLED": "true"}
        counts = [await replay(path, server) for path in sorted(Path(folder).glob("*.json"))]
    replies, right, signed, returned = map(sum, zip(*counts, strict=True))
    print(f"{right} of {replies} replies in {len(counts)} recordings read rightly")
    print(f"{returned} of {signed} signatures sent back")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
