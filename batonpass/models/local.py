"""A small model that runs on this computer, in a process of its own, with its answers held to the
schema.
"""

import asyncio
import json
import os
import shutil
import sys
import tempfile
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

import structlog
from filelock import AsyncFileLock

from batonpass.errors import SetupError
from batonpass.models import weights
from batonpass.models.base import CallError, Reply, Request, ToolCall, ToolSpec, Turn
from batonpass.models.schemas import text_so_far
from batonpass.protocol.json_schema import target_of
from batonpass.protocol.values import Json, encode

log = structlog.get_logger(__name__)

MAX_TOKENS = 1000
_SETTINGS = (
    "temperature",
    "top_p",
    "max_tokens",
    "frequency_penalty",
    "presence_penalty",
    "logprobs",
)
# Left free, a small model spends a third of its time on indentation.
_COMPACT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_TEXT = {"type": "object", "properties": {"reply": {"type": "string"}}, "required": ["reply"]}


class LocalModel:
    def __init__(self, source: str) -> None:
        self._source = source
        self._process: Process | None = None
        self._starting: asyncio.Task[None] | None = None
        self._turn = asyncio.Lock()

    async def check(self) -> None:
        await self._choose()

    async def _choose(self) -> weights.Weights:
        return await asyncio.to_thread(weights.choose, self._source, weights.available_memory())

    async def prepare(self) -> None:
        """Fetches, quantises and loads the model, once however many callers wait for it."""
        if self._starting is None or (self._starting.done() and not self._alive()):
            self._starting = asyncio.create_task(self._start())
        await asyncio.shield(self._starting)

    def _alive(self) -> bool:
        return self._process is not None and self._process.returncode is None

    async def _start(self) -> None:
        chosen = await self._choose()
        if not self._source and chosen.source != next(iter(weights.DEFAULTS)):
            log.warning("memory is short, so a smaller local model is used", model=chosen.source)
        folder = chosen.quantised
        if folder is None or not folder.exists():
            log.info(
                "fetching the local model",
                model=chosen.source,
                gigabytes=round(chosen.size / weights.GB, 1),
            )
            try:
                original = await asyncio.to_thread(weights.fetch, chosen.source)
            except Exception as error:
                raise SetupError(f"Cannot download {chosen.source}: {error}") from None
            folder = await self._quantise(original, folder) if folder else original
        with tempfile.TemporaryFile() as errors:
            process = await self._spawn(errors, "serve", str(folder))
            assert process.stdout is not None
            if not await process.stdout.readline():
                await process.wait()
                raise SetupError(f"The local model did not load: {_last_line(errors)}")
        log.info("local model loaded", model=chosen.source)

    async def _quantise(self, original: Path, target: Path) -> Path:
        target.parent.mkdir(exist_ok=True)
        async with AsyncFileLock(f"{target}.lock"):
            if not target.exists():
                log.info("quantising the local model, once; this takes a minute or two")
                partial = Path(f"{target}.partial")
                shutil.rmtree(partial, ignore_errors=True)
                partial.mkdir()
                with tempfile.TemporaryFile() as errors:
                    process = await self._spawn(errors, "quantise", str(original), str(partial))
                    if await process.wait():
                        raise SetupError(
                            f"The local model could not be quantised: {_last_line(errors)}"
                        )
                partial.rename(target)
        return target

    async def _spawn(self, errors: IO[bytes], *arguments: str) -> Process:
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-m", "batonpass.models.local_process", *arguments),
            stdin=PIPE,
            stdout=PIPE if arguments[0] == "serve" else errors,
            stderr=errors,
            # The last line of an error has to be its cause.
            env=os.environ | {"RUST_BACKTRACE": "0"},
            limit=2**24,
            start_new_session=True,
        )
        return self._process

    async def ask(self, request: Request) -> Reply:
        async with self._turn:
            await self.prepare()
            process = self._process
            assert process
            assert process.stdin
            assert process.stdout
            try:
                process.stdin.write(json.dumps(chat_request(request)).encode() + b"\n")
                line = await _streamed(request, process.stdout)
            except asyncio.CancelledError:
                # Generation cannot be interrupted, and would hold up the next request.
                await self._stop()
                raise
        if not line:
            await self._stop()
            raise CallError("model_unavailable", "The local model's process died.", transient=True)
        answer = json.loads(line)
        if "error" in answer:
            raise CallError(
                "bad_request", f"The local model refused: {answer['error']}", transient=False
            )
        return _read(request, Reply(**answer))

    async def _stop(self) -> None:
        process, self._process = self._process, None
        if process and process.returncode is None:
            process.kill()
            await process.wait()

    async def close(self) -> None:
        if self._starting:
            self._starting.cancel()
            await asyncio.gather(self._starting, return_exceptions=True)
        await self._stop()


async def _streamed(request: Request, answers: asyncio.StreamReader) -> bytes:
    """The lines before it are pieces of the text. Beside tools, plain text comes inside JSON."""
    written, sent = "", 0
    while (line := await answers.readline()).startswith(b'"') and request.on_text:
        written += json.loads(line)
        text = (
            text_so_far(written, ["reply"]) if request.tools and request.schema is None else written
        )
        if len(text) > sent:
            request.on_text(text[sent:])
            sent = len(text)
    return line


def chat_request(request: Request) -> dict[str, Json]:
    messages = [{"role": "system", "content": request.system}, *map(_message, request.turns)]
    body = {
        "messages": messages,
        "max_tokens": MAX_TOKENS,
        "temperature": 0.3,
        "top_logprobs": 1,
        "stream": request.on_text is not None,
        "enable_thinking": False,  # A grammar leaves no room for it.
    } | {name: request.settings[name] for name in _SETTINGS if name in request.settings}
    if request.schema is None and not request.tools:
        return body
    form, grammar = _grammar(request.schema or _TEXT, request.tools)
    messages[-1]["content"] += f"\n\n{form}"
    guided = _closed(grammar) | {"x-guidance": _COMPACT | {"lenient": True}}
    return body | {"grammar": json.dumps(guided), "grammar_type": "json_schema"}


def _grammar(schema: dict[str, Json], tools: tuple[ToolSpec, ...]) -> tuple[str, dict[str, Json]]:
    """A grammar holds the answer to its schema, but the model never sees it, so the prompt ends
    with its form.
    """
    form, grammar = f"Answer with JSON in this form:\n{_form(schema, schema)}", dict(schema)
    if not tools:
        return form, grammar
    form += '\nTo use a tool first, answer {"tool": ..., "arguments": ...}. Tools:'
    definitions, options = dict(grammar.pop("$defs", {})), []
    for tool in tools:
        form += f"\n- {tool.name}({', '.join(tool.parameters.get('properties', {}))}): {tool.description}"
        # Two tools may each have a definition of the same name.
        arguments = json.loads(
            json.dumps(tool.parameters).replace('"#/$defs/', f'"#/$defs/{tool.name}.')
        )
        definitions |= {
            f"{tool.name}.{name}": part for name, part in arguments.pop("$defs", {}).items()
        }
        call = {"tool": {"const": tool.name}, "arguments": arguments}
        options.append({"type": "object", "properties": call, "required": list(call)})
    return form, {"anyOf": [*options, grammar], "$defs": definitions}


def _form(schema: Json, root: dict[str, Json], about: str = "", depth: int = 0) -> str:
    """A schema as an example with blanks, which a small model follows far better than the schema
    itself.
    """
    about = schema.get("description", about)
    if depth > 4:
        return "..."
    if "$ref" in schema or "anyOf" in schema:
        inner = schema["anyOf"][0] if "anyOf" in schema else target_of(schema["$ref"], root)
        return _form(inner, root, about, depth + 1)
    if "properties" in schema:
        fields = (
            f'"{name}": {_form(part, root, name, depth + 1)}'
            for name, part in schema["properties"].items()
        )
        return f"{{{', '.join(fields)}}}"
    if "items" in schema:
        return f"[{_form(schema['items'], root, about, depth + 1)}, ...]"
    if len(listed := " or ".join(map(encode, schema.get("enum", [])))) in range(1, 100):
        return listed
    return f'"<{about}>"' if schema.get("type") == "string" else f"<{about}>"


def _closed(schema: Json) -> Json:
    """Forbids unlisted fields, which the model would otherwise invent without end."""
    if isinstance(schema, list):
        return [_closed(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    closing = (
        {"additionalProperties": False}
        if schema.get("type") == "object" and "properties" in schema
        else {}
    )
    return closing | {name: _closed(part) for name, part in schema.items()}


def _message(turn: Turn) -> dict[str, str]:
    if turn.role == "tool":
        return {"role": "user", "content": f"Result of {turn.calls[0].tool}: {turn.text}"}
    calls = [encode({"tool": call.tool, "arguments": call.arguments}) for call in turn.calls]
    return {"role": turn.role, "content": "\n".join(calls) or turn.text}


def _read(request: Request, reply: Reply) -> Reply:
    """Beside tools, a call and plain text both come as JSON."""
    with suppress(ValueError):
        answer = json.loads(reply.text) if request.tools else {}
        if answer.keys() == {"tool", "arguments"}:
            return replace(reply, text="", calls=(ToolCall(answer["tool"], answer["arguments"]),))
        if answer and request.schema is None:
            return replace(reply, text=answer["reply"])
    return reply


def _last_line(errors: IO[bytes]) -> str:
    errors.seek(0)
    return (errors.read().decode(errors="replace").strip().splitlines() or ["it was killed"])[-1]
