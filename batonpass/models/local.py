"""A small model that runs on this computer, in a process of its own.

A grammar holds its answers to the schema.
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
_TEXT_SCHEMA = {
    "type": "object",
    "properties": {"reply": {"type": "string"}},
    "required": ["reply"],
}


class LocalModel:
    def __init__(self, source: str) -> None:
        self._source = source
        self._process: Process | None = None
        self._starting: asyncio.Task[None] | None = None
        self._one_at_a_time = asyncio.Lock()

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
            if folder is None:
                folder = original
            else:
                await self._quantise(original, folder)
        with tempfile.TemporaryFile() as errors:
            process = await self._spawn(errors, "serve", str(folder))
            assert process.stdout is not None
            if not await process.stdout.readline():
                await process.wait()
                raise SetupError(f"The local model did not load: {_last_line(errors)}")
        log.info("local model loaded", model=chosen.source)

    async def _quantise(self, original: Path, target: Path) -> None:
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

    async def _spawn(self, errors: IO[bytes], *arguments: str) -> Process:
        self._process = await asyncio.create_subprocess_exec(
            sys.executable,
            "-m",
            "batonpass.models.local_process",
            *arguments,
            stdin=PIPE,
            stdout=PIPE if arguments[0] == "serve" else errors,
            stderr=errors,
            # We report the last line of an error, which must be its cause and no backtrace.
            env=os.environ | {"RUST_BACKTRACE": "0"},
            limit=2**24,
            start_new_session=True,
        )
        return self._process

    async def ask(self, request: Request) -> Reply:
        async with self._one_at_a_time:
            await self.prepare()
            process = self._process
            assert process
            assert process.stdin
            assert process.stdout
            try:
                process.stdin.write(json.dumps(chat_request(request)).encode() + b"\n")
                line = await _read_answer_line(request, process.stdout)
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
        return _unwrapped(request, Reply(**answer))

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


async def _read_answer_line(request: Request, answers: asyncio.StreamReader) -> bytes:
    """Returns the line with the whole answer, and passes on the pieces of text that come first."""
    is_inside_json = bool(request.tools) and request.schema is None  # See `_unwrapped`.
    written = ""
    sent = 0
    while True:
        line = await answers.readline()
        is_piece = line.startswith(b'"')
        if not (is_piece and request.on_text):
            return line
        written += json.loads(line)
        text = text_so_far(written, ["reply"]) if is_inside_json else written
        if len(text) > sent:
            request.on_text(text[sent:])
            sent = len(text)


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
    form, grammar = _grammar(request.schema or _TEXT_SCHEMA, request.tools)
    messages[-1]["content"] += f"\n\n{form}"
    guided = _without_extra_fields(grammar) | {"x-guidance": _COMPACT | {"lenient": True}}
    return body | {"grammar": json.dumps(guided), "grammar_type": "json_schema"}


def _grammar(schema: dict[str, Json], tools: tuple[ToolSpec, ...]) -> tuple[str, dict[str, Json]]:
    """The words that end the prompt, and the grammar that allows an answer or a tool call.

    The model never sees the grammar, so the prompt has to describe the form of the answer.
    """
    form = f"Answer with JSON in this form:\n{_template(schema, schema)}"
    grammar = dict(schema)
    if not tools:
        return form, grammar
    form += '\nTo use a tool first, answer {"tool": ..., "arguments": ...}. Tools:'
    definitions = dict(grammar.pop("$defs", {}))
    options = []
    for tool in tools:
        parameters = ", ".join(tool.parameters.get("properties", {}))
        form += f"\n- {tool.name}({parameters}): {tool.description}"
        # Two tools may each have a definition of the same name, so each gets its tool's prefix.
        prefixed = json.dumps(tool.parameters).replace('"#/$defs/', f'"#/$defs/{tool.name}.')
        arguments = json.loads(prefixed)
        for name, part in arguments.pop("$defs", {}).items():
            definitions[f"{tool.name}.{name}"] = part
        call = {"tool": {"const": tool.name}, "arguments": arguments}
        options.append({"type": "object", "properties": call, "required": list(call)})
    return form, {"anyOf": [*options, grammar], "$defs": definitions}


def _template(schema: Json, root: dict[str, Json], about: str = "", depth: int = 0) -> str:
    """A schema as an example with blanks, which a small model follows far better than a schema."""
    about = schema.get("description", about)
    if depth > 4:
        return "..."
    if "$ref" in schema or "anyOf" in schema:
        inner = schema["anyOf"][0] if "anyOf" in schema else target_of(schema["$ref"], root)
        return _template(inner, root, about, depth + 1)
    if "properties" in schema:
        fields = (
            f'"{name}": {_template(part, root, name, depth + 1)}'
            for name, part in schema["properties"].items()
        )
        return f"{{{', '.join(fields)}}}"
    if "items" in schema:
        return f"[{_template(schema['items'], root, about, depth + 1)}, ...]"
    choices = " or ".join(map(encode, schema.get("enum", [])))
    if 0 < len(choices) < 100:
        return choices
    return f'"<{about}>"' if schema.get("type") == "string" else f"<{about}>"


def _without_extra_fields(schema: Json) -> Json:
    """Forbids unlisted fields, which the model would otherwise invent without end."""
    if isinstance(schema, list):
        return [_without_extra_fields(part) for part in schema]
    if not isinstance(schema, dict):
        return schema
    inside = {name: _without_extra_fields(part) for name, part in schema.items()}
    if schema.get("type") == "object" and "properties" in schema:
        return {"additionalProperties": False} | inside
    return inside


def _message(turn: Turn) -> dict[str, str]:
    if turn.role == "tool":
        return {"role": "user", "content": f"Result of {turn.calls[0].tool}: {turn.text}"}
    calls = [encode({"tool": call.tool, "arguments": call.arguments}) for call in turn.calls]
    return {"role": turn.role, "content": "\n".join(calls) or turn.text}


def _unwrapped(request: Request, reply: Reply) -> Reply:
    """Takes a tool call, or plain text, out of the JSON in which both come when there are tools."""
    with suppress(ValueError):
        answer = json.loads(reply.text) if request.tools else {}
        if answer.keys() == {"tool", "arguments"}:
            return replace(reply, text="", calls=(ToolCall(answer["tool"], answer["arguments"]),))
        if answer and request.schema is None:
            return replace(reply, text=answer["reply"])
    return reply


def _last_line(errors: IO[bytes]) -> str:
    errors.seek(0)
    lines = errors.read().decode(errors="replace").strip().splitlines()
    return lines[-1] if lines else "it was killed"
