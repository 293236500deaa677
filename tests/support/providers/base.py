"""Requests and replies in neutral terms, and the server that each wire format fills in."""

import base64
import json
import re
import secrets
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, repeat
from os.path import commonprefix
from urllib.parse import unquote

from tests.support.loopback import Handler, LoopbackServer
from tests.support.providers.schemas import constrained

THOUGHT = "Let me work this out."
FILLER = "and so on " * 1000


@dataclass
class Say:
    output: object = None
    text: str = ""
    calls: list = field(default_factory=list)  # (name, arguments), or (name, arguments, id) to choose the id
    refusal: str | None = None
    status: int = 200
    error: str = "The server had an error."
    headers: dict = field(default_factory=dict)
    usage: bool = True
    truncated: bool = False
    endless: bool = False
    pause: float = 0
    breaks_at: str | None = None  # The stream closes in good order, just after the event that has this text.
    finish_reason: str | None = "usual"  # Only for Chat Completions.


@dataclass
class Part:
    role: str
    kind: str  # text, thought, call, result, or marker (of the cache)
    text: str = ""
    id: str = ""
    name: str = ""
    signature: str = ""


@dataclass
class Shape:
    """A declared tool, or a native output format."""

    name: str
    schema: dict
    strict: bool = False
    description: str = ""

    def fit(self, value):
        return constrained(value, self.schema, self.schema) if self.strict else value


@dataclass
class Asked:
    body: dict
    model: str
    parts: list
    declared: list
    format: Shape | None
    only: list | None  # The tools that the tool choice leaves; None leaves all.
    forced: bool
    thinking: bool
    streamed: bool

    def __post_init__(self):
        self.tools = [tool.name for tool in self.declared]
        self.allowed = [name for name in self.tools if self.only is None or name in self.only]
        self.may_call = bool(self.allowed)
        self.output_tool = next((tool for tool in self.declared if tool.name.startswith("final_result")), None)
        shape = self.format or self.output_tool
        self.schema = shape.schema if shape else None
        self.mode = "native" if self.format else "tool" if self.output_tool else "text"
        self.strict = [shape for shape in (self.format, *self.declared) if shape and shape.strict]
        self.system = "\n".join(part.text for part in self.of("text") if part.role == "system")
        self.text = "\n".join(part.text for part in self.of("text", "call", "result"))
        self.results = [part.text for part in self.of("result")]
        self.signatures = [part.signature for part in self.parts if part.signature]
        self.cache_markers = len(self.of("marker"))
        self.turns = [
            (run[0].role, "\n".join(part.text for part in run if part.kind in ("text", "result")))
            for run in self.runs()
        ]

    def of(self, *kinds):
        return [part for part in self.parts if part.kind in kinds]

    def runs(self):
        """The parts of each turn. Formats split messages differently, so neighbours of one role are joined."""
        runs = []
        for part in self.parts:
            if part.role == "system" or part.kind == "marker":
                continue
            if runs and runs[-1][0].role == part.role != "tool":
                runs[-1].append(part)
            else:
                runs.append([part])
        return runs

    def prefix(self, end=None):
        """What the model reads before `parts[end]`."""
        parts = [part for part in self.parts[:end] if part.kind != "marker"]
        words = "".join(f"\n{part.role} {part.name}: {part.text}" for part in parts)
        return f"{self.model} {self.declared or ''}{words}"


@dataclass
class Reply:
    say: Say
    texts: list
    calls: list  # (name, arguments, id)
    signature: str | None
    stop: str  # end, calls, length or refusal
    prompt: int  # In tokens, as all that follow; `read` and `written` are the cache's shares of it.
    read: int
    written: int
    output: int  # Includes `reasoning`.
    reasoning: int

    def pieces(self, text):
        size = len(text) // 3 + 1
        return [text[start : start + size] for start in range(0, len(text), size)]

    def deltas(self, text):
        return chain(self.pieces(text), repeat(FILLER) if self.say.endless else ())


class Refused(Exception):
    def __init__(self, reason, status=400):
        super().__init__(reason)
        self.status = status


def require(condition, reason, status=400):
    if not condition:
        raise Refused(reason, status)


def fresh(prefix):
    return prefix + secrets.token_hex(12)


def tokens(text):
    return len(text) // 4


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


class Provider(LoopbackServer):
    """A wire format adds `variables`, `read`, `check`, `whole`, `events` and `failure`."""

    thinking = {"thinking": "low"}
    stream_type = "text/event-stream"
    tool_name = r"[a-zA-Z0-9_-]{1,64}"  # The openai and groq SDKs' FunctionDefinition; botocore's ToolName.
    call_id = r".+"
    call_prefix = "call_"

    def __init__(self, answer):
        super().__init__(Exchange)
        self.answer = answer
        self.asked, self.refused = [], []
        self.issued = {}  # signature -> the prefix that it followed
        self.signed = {}  # id of a call -> the signature that came with it
        self.prompts = deque(maxlen=64)
        self.closing = threading.Event()
        self.environment = {"BATONPASS_MODEL": self.model, **self.variables()}

    def __exit__(self, *_):
        self.closing.set()
        super().__exit__()

    def check_tools(self, asked):
        """Calls and results pair up, in the next turn (error texts; for OpenAI, unique ids are unconfirmed)."""
        for name in asked.tools:
            require(re.fullmatch(self.tool_name, name), f"Tool name {name!r} does not match {self.tool_name}")
        for tool in asked.declared:  # Error texts.
            require(tool.schema.get("type") == "object", "A tool's schema must be of type 'object'")
            require(not tool.schema.keys() & {"oneOf", "anyOf", "allOf"}, "No oneOf, allOf, or anyOf at the top level")
        require(len(set(asked.tools)) == len(asked.tools), "Tool names must be unique")
        require(set(asked.only or ()) <= set(asked.tools), "The tool choice names a tool that is not declared")
        seen, waiting = set(), set()
        for run in [*asked.runs(), [Part("user", "text")]]:
            require(run[0].role == "tool" or not waiting, f"No tool result follows the calls {sorted(waiting)}")
            for part in run:
                if part.kind == "call":
                    require(re.fullmatch(self.call_id, part.id), f"Call id {part.id!r} does not match {self.call_id}")
                    require(part.id not in seen, f"Call ids must be unique: {part.id}")
                    seen.add(part.id)
                    waiting.add(part.id)
                elif part.kind == "result":
                    require(part.id in waiting, f"No tool call found for the result {part.id}")
                    waiting.remove(part.id)

    def keeps_its_thought(self, run):
        """Whether each call that was issued with a thought comes back after it."""
        seen = {None}
        for part in run:
            seen.add(part.signature)
            if part.kind == "call" and self.signed.get(part.id) not in seen:
                return False
        return True

    def cache(self, asked):
        """Tokens read and written. OpenAI and Gemini read any repeated prefix, unasked."""
        prompt = asked.prefix()
        shared = [commonprefix([prompt, earlier]) for earlier in list(self.prompts)]  # noqa: RUF071 (not paths)
        self.prompts.append(prompt)
        return max(map(tokens, shared), default=0), 0

    def compose(self, asked, say):
        texts, wanted = [say.text] if say.text else [], list(say.calls)
        if say.output is not None and asked.output_tool and asked.output_tool.name in asked.allowed:
            wanted.append((asked.output_tool.name, say.output))
        elif say.output is not None:
            texts.append(json.dumps(asked.format.fit(say.output) if asked.format else say.output))
        shapes = {tool.name: tool for tool in asked.declared}
        calls = [
            (name, shapes[name].fit(given) if name in shapes else given, *(chosen or [fresh(self.call_prefix)]))
            for name, given, *chosen in wanted
        ]
        stop = "calls" if calls else "end"
        if say.refusal is not None:
            texts, calls, stop = [], [], "refusal"
        elif say.truncated:
            texts, calls, stop = [*texts[:-1], *(text[: len(text) // 2] for text in texts[-1:])], [], "length"
        elif say.endless:
            texts = texts or [FILLER]
        signature = None
        if asked.thinking and stop != "refusal":
            # Three bytes that give "+" and "/", so that a change of base64 alphabet always shows.
            signature = base64.b64encode(b"\xfb\xff\xfe" + secrets.token_bytes(30)).decode()
            self.issued[signature] = asked.prefix()
            self.signed |= {call[2]: signature for call in calls}
        reasoning = 20 if signature else 0
        output = 1 + tokens(json.dumps([texts, calls])) + reasoning
        return Reply(say, texts, calls, signature, stop, tokens(asked.prefix()), *self.cache(asked), output, reasoning)

    def frame(self, event):
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        return f"{name}data: {as_text(event)}\n\n".encode()

    def failure_headers(self, status):
        return {}


def frames(server, events, say):
    for frame in map(server.frame, events):
        yield frame
        if say.breaks_at and say.breaks_at.encode() in frame:
            return


class Exchange(Handler):
    protocol_version = "HTTP/1.1"  # Without chunked encoding, botocore holds a stream back until it ends.

    def do_POST(self):
        with suppress(ConnectionError):
            self.exchange(self.server, unquote(self.path).partition("?")[0], json.loads(self.content()))

    def exchange(self, server, path, body):
        try:
            require(re.fullmatch(server.route, path), f"Nothing is served at {path}", 404)
            asked = server.read(path, body)
            server.asked.append(asked)
            server.check(asked)
        except Refused as refused:
            server.refused.append(str(refused))
            say = Say(status=refused.status, error=str(refused))
        else:
            say = server.answer(asked)
        headers = {"Connection": "close", **say.headers}
        if say.status != 200:
            content = json.dumps(server.failure(say.status, say.error)).encode()
            self.reply(say.status, content, server.failure_headers(say.status) | headers)
        elif asked.streamed:
            events = server.events(asked, server.compose(asked, say))
            self.flow(frames(server, events, say), {"Content-Type": server.stream_type, **headers}, say)
        elif say.endless:
            chunks = chain([b'{"id": "'], repeat(FILLER.encode() * 10))
            self.flow(chunks, {"Content-Type": "application/json", **headers}, say)
        else:
            self.reply(200, json.dumps(server.whole(asked, server.compose(asked, say))).encode(), headers)

    def flow(self, chunks, headers, say):
        self.send_response(200)
        for name, value in {"Transfer-Encoding": "chunked", **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        for chunk in chunks:
            self.wfile.write(b"%x\r\n%b\r\n" % (len(chunk), chunk))
            if self.server.closing.wait(say.pause):
                return
        self.wfile.write(b"0\r\n\r\n")
